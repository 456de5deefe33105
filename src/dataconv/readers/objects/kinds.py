"""Which kind each of a record's fields has: the one that --field gives, or a printed guess."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dataconv.codecs.audio import import_soundfile
from dataconv.codecs.image import image_format
from dataconv.dtypes import computable, dtype_name
from dataconv.fields import BOX_LABELS, BOXES, INPUT, KEY, LABEL
from dataconv.messages import LeftOut, Notes, shell_word
from dataconv.options import ArrayOptions, ReadOptions
from dataconv.readers.base import FieldPlan
from dataconv.readers.image_store import choose_store
from dataconv.readers.objects import forms
from dataconv.readers.objects.detection import Boxes, are_boxes, is_tv_tensor
from dataconv.readers.objects.forms import Form, are_names
from dataconv.readers.objects.records import is_single
from dataconv.readers.objects.values import (
    audio_in,
    is_picture,
    is_pil_image,
    to_value,
    tried_value,
)
from dataconv.readers.selection import field_flag, kind_given, words_in

_MASK_WORDS = frozenset(
    "mask masks annotation annotations segmentation seg label labels trimap gt".split()
)
_BOX_WORDS = frozenset("box boxes bbox bboxes".split())
CLASS_MEMBERS = (BOX_LABELS, "label", "class_labels", "category", "category_id", "classes", LABEL)
_PER_BOX = (*CLASS_MEMBERS, "area", "iscrowd", "masks", "keypoints", "difficult", "scores")
_PER_IMAGE = ("image_id", "size", "orig_size", "image_size")
_FEW_VALUES, _FEW_COLOURS = 64, 256


def last_part(member: str) -> str:
    return member.rpartition(".")[2]


def _opened(picture: Any) -> Any:
    from PIL import Image

    if is_pil_image(picture):
        return picture
    data: Any = to_value(picture)
    return Image.open(io.BytesIO(data), formats=[str(image_format(data))])


def _looks_like_mask(member: str, record: Mapping[str, Any]) -> bool:
    """Whether a picture holds class numbers, by its name, its size and how few values it has."""
    is_named = not _MASK_WORDS.isdisjoint(words_in(member))
    try:
        image = _opened(record[member])
        others = [own for name, own in record.items() if name != member]
        sizes = [_opened(v).size if is_picture(v) else getattr(v, "shape", ())[-2:] for v in others]
        # EXIF may have turned one of the two. What is called a mask is told of a wrong size.
        has_partner = sorted(image.size) in map(sorted, sizes) or "mask" in words_in(member)
        if image.mode in ("P", "F") or not has_partner:
            return has_partner and image.mode == "P"
        is_lossless = image.format != "JPEG"
        if len(image.getbands()) > 1:
            return is_named and is_lossless and image.getcolors(_FEW_COLOURS) is not None
        if is_named or not is_lossless:
            return is_named
        most = min(_FEW_VALUES, image.width * image.height // 4)
        return len(np.unique(np.asarray(image))) <= most
    except Exception:  # The converter says what is wrong with the file.
        return is_named


@dataclass(frozen=True)
class Examples:
    """The members of a source's first records."""

    records: Sequence[Mapping[str, Any]]

    def of(self, member: str) -> list[Any]:
        return [own[member] for own in self.records if own.get(member) is not None]

    def are_masks(self, member: str) -> bool:
        having = [own for own in self.records if own.get(member) is not None]
        found = [is_picture(own[member]) and _looks_like_mask(member, own) for own in having]
        # A few may be damaged, which is then said of them.
        return 2 * sum(found) > len(found)

    def has_entry_for_each(self, member: str, boxes: str) -> bool:
        pairs = [
            (own[member], own[boxes])
            for own in self.records
            if own.get(member) is not None and own.get(boxes) is not None
        ]
        return bool(pairs) and all(
            _is_list(value) and _is_list(rows) and len(value) == len(rows) for value, rows in pairs
        )


def _is_list(thing: Any) -> bool:
    return hasattr(thing, "__len__") and not is_single(thing) and not isinstance(thing, Mapping)


@dataclass(frozen=True)
class KindChooser:
    """`in_target` are the members of a target dict, and `classes` the names of members' numbers."""

    examples: Examples
    fields: Mapping[str, tuple[str, ...]]
    in_target: Sequence[str]
    classes: Mapping[str, list[str]]
    options: ReadOptions
    notes: Notes

    def forms(self) -> dict[str, Form]:
        """The form of each field that is more than its plain value."""
        found = {}
        has_boxes = self._has_boxes()
        for name, own in self.fields.items():
            if name == KEY:
                form = Form(FieldPlan(), forms.as_string)
            elif name == BOXES and has_boxes:
                form = Form(FieldPlan(kind=BOXES), is_list=True)
            elif has_boxes and name != INPUT and self._is_per_box(name, own[0]):
                form = self._per_box(name, own[0])
            else:
                form = self._of_field(name, own)
            if own[0] in self.in_target and name not in (INPUT, KEY):
                form = replace(form, plan=replace(form.plan, in_target=True))
            if form != Form(FieldPlan()):
                found[name] = form
        return found

    def _guess(self, name: str, what: str, other_kind: str) -> None:
        member = self.fields[name][0]
        self.notes.guess(f"{member} {what}", field_flag(name, other_kind, member))

    def _has_boxes(self) -> bool:
        kind = kind_given(self.options.selection, BOXES)
        if kind or BOXES not in self.fields:
            return kind == BOXES
        member = self.fields[BOXES][0]
        found = self.examples.of(member)
        if not all(map(are_boxes, found)):
            return False
        is_declared = isinstance(found[0], Boxes) or is_tv_tensor(found[0], "BoundingBoxes")
        if is_declared or member in self.in_target:
            return True
        # Fractions of the image would be taken for its first pixel.
        are_pixels = any(
            np.max(computable(np.asarray(to_value(own))), initial=0) > 1 for own in found
        )
        return are_pixels and bool(self.options.images.geometry_flags)

    def _is_per_box(self, name: str, member: str) -> bool:
        boxes, short = self.fields[BOXES][0], last_part(member)
        if name == BOX_LABELS and kind_given(self.options.selection, BOXES):
            return True
        is_sibling = "." in boxes and member.rpartition(".")[0] == boxes.rpartition(".")[0]
        if short in _PER_IMAGE and not isinstance(self.examples.of(boxes)[0], Boxes):
            return False
        if kind_given(self.options.selection, name) in ("tags", "text", "image"):
            return False
        first = next(iter(self.examples.of(member)), None)
        # A mask of the whole picture may have as many rows as there are boxes.
        if getattr(first, "ndim", 1) == 2 and (short in CLASS_MEMBERS or "mask" in short):
            return False
        return (is_sibling or short in _PER_BOX) and self.examples.has_entry_for_each(member, boxes)

    def _per_box(self, name: str, member: str) -> Form:
        found = self.examples.of(member)
        plan = FieldPlan(per_box=True)
        if any(map(are_names, found)):
            return Form(plan, forms.as_names)
        first = np.asarray(to_value(max(found, key=lambda v: _is_list(v) and len(v), default=[])))
        if name == BOX_LABELS:
            if first.size and first.dtype != np.int64:
                held = dtype_name(first.dtype)
                self.notes.guess(
                    f"the boxes' {held} labels are stored as int64", f"--label {shell_word(member)}"
                )
            plan = replace(plan, classes=self.classes.get(member))
            return Form(plan, forms.as_numbers, True, ("int64", ()))
        if first.ndim == 3 and (self._is_named_mask(member) or self._kind(name) == "mask"):
            plan = replace(plan, kind="mask")
        elif "keypoints" in last_part(member):
            self.notes.notice(
                f"{member} is stored as plain numbers, which no crop, resize or flip moves."
            )
        return Form(plan, None, True, (dtype_name(first.dtype), first.shape[1:]))

    def _kind(self, name: str) -> str | None:
        return kind_given(self.options.selection, name)

    def _is_named_mask(self, member: str) -> bool:
        is_declared = any(is_tv_tensor(value, "Mask") for value in self.examples.of(member))
        return is_declared or last_part(member) in ("mask", "masks")

    def _of_field(self, name: str, own: tuple[str, ...]) -> Form:
        member, kind = own[0], self._kind(name)
        found, classes = self.examples.of(member), self.classes.get(member)
        if len(own) > 1:
            return Form(FieldPlan(kind=kind, columns=list(own) if kind == "tags" else None))
        if kind == "audio" or (kind in (None, "array") and any(map(audio_in, found))):
            return self._audio(name, kind)
        if kind == "text":
            return Form(FieldPlan(kind=kind), forms.as_string)
        if kind == "mask":
            return Form(FieldPlan(kind=kind, classes=classes), forms.as_mask)
        if kind == "tags":
            return self._tags(name, found, classes)
        if name == INPUT or kind == "array":
            return Form(FieldPlan(kind=kind))
        if kind == "image":
            return Form(FieldPlan(self._store(found), kind=kind), forms.as_picture)
        if kind or not found:
            return Form(FieldPlan(kind=kind, classes=classes))
        return self._guessed(name, member, found, classes)

    def _audio(self, name: str, kind: str | None) -> Form:
        if kind == "audio" or (kind is None and name in (INPUT, LABEL)):
            import_soundfile()
            return Form(FieldPlan(kind="audio"))
        if kind is None:
            self._guess(name, "holds audio files, whose bytes are stored as they are", "audio")
        return Form(FieldPlan(kind=kind), to_value)

    def _guessed(self, name: str, member: str, found: list[Any], classes: list[str] | None) -> Form:
        first = found[0]
        is_in_target = member in self.in_target and getattr(first, "ndim", 0) > 1
        if (
            is_tv_tensor(first, "Mask")
            or (is_in_target and self._is_named_mask(member))
            or self.examples.are_masks(member)
        ):
            self._guess(name, "is a mask of class numbers", "image")
            return Form(FieldPlan(kind="mask"))
        if is_picture(first) or (is_tv_tensor(first, "Image") and first.ndim == 3):
            self._guess(name, "is a second image", "mask")
            return Form(FieldPlan(self._store(found), kind="image"))
        if any(map(are_names, found)):
            self.notes.guess(f"{member} is a list of tags", f"--drop {shell_word(member)}")
            return Form(FieldPlan(kind="tags"), forms.as_names)
        if classes and is_single(first):
            # A field with classes is the label of samples that have no other.
            is_wanted = LABEL in self.fields or not self.options.selection.unlabelled
            return Form(FieldPlan(classes=classes, is_label=True) if is_wanted else FieldPlan())
        if classes and self._lists_distinct_numbers(member):
            self._guess(name, "is a list of tags", "array")
            return Form(FieldPlan(kind="tags", classes=classes), forms.as_distinct_numbers, True)
        if classes:
            reason = f"of {member}, which has a class for each item of a list"
            self.notes.leave_out(LeftOut("class name", reason, classes))
        elif not _BOX_WORDS.isdisjoint(words_in(last_part(member))) and all(map(are_boxes, found)):
            self.notes.guess(
                f"{member} is stored as plain numbers, which no crop, resize or flip moves",
                f"{field_flag(BOXES, None, member)} for corners, or with :xywh after it",
            )
        return Form(FieldPlan())

    def _lists_distinct_numbers(self, member: str) -> bool:
        """Not so a class for each word or each box: those repeat, or go with another list."""
        lists = [tried_value(value) for value in self.examples.of(member)]
        if not all(isinstance(v, np.ndarray) and v.shape == np.unique(v).shape for v in lists):
            return False
        others = (name for name in self.examples.records[0] if name != member)
        return not any(self.examples.has_entry_for_each(member, other) for other in others)

    def _tags(self, name: str, found: list[Any], classes: list[str] | None) -> Form:
        plan = FieldPlan(kind="tags", classes=classes)
        if any(isinstance(value, str | bytes) for value in found):
            return Form(plan, forms.as_string)
        rows = [computable(v) for v in map(tried_value, found) if isinstance(v, np.ndarray)]
        # With only empty lists to go by, names are safe: numbers can be names too.
        if any(map(are_names, found)) or not (classes or any(row.size for row in rows)):
            return Form(plan, forms.as_names)
        has_one_length = len({row.shape for row in rows}) == 1 and rows[0].size > 1
        if not classes and has_one_length and np.isin(rows, (0, 1)).all():
            self._guess(name, "has a 0 or a 1 for each tag", "array")
            return Form(plan)
        self._guess(name, "lists the numbers of its tags", "array")
        return Form(plan, forms.as_numbers, is_list=True)

    def _store(self, found: list[Any]) -> str:
        """A second image may be a target, so the flags that lose detail are not for it."""
        files = [data for data in map(tried_value, found) if isinstance(data, bytes)]
        if not files or self.options.images.store == "raw":
            return "raw"
        images = replace(self.options.images, mode=None, store=None, quality=None)
        store = choose_store(files, images, ArrayOptions(), trial := Notes(quiet=True))
        self.notes.repeat(trial)
        return store
