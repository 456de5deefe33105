"""Which field each of a record's members becomes, and a record's values by those roles."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dataconv.codecs.audio import decode_audio
from dataconv.codecs.image import decode_image
from dataconv.columns import NAME_END
from dataconv.dtypes import Array, computable
from dataconv.errors import BadSample
from dataconv.fields import BOXES, INPUT, KEY, LABEL
from dataconv.messages import Notes, counted, shell_word, some
from dataconv.options import ReadOptions
from dataconv.readers.base import BOX_FRAME, FieldPlan, rate_column
from dataconv.readers.image_store import choose_store, store_for_pil
from dataconv.readers.objects.detection import Boxes, read_boxes, with_target_opened
from dataconv.readers.objects.forms import Form
from dataconv.readers.objects.records import members_of, named_like, with_dicts_opened
from dataconv.readers.objects.values import (
    Value,
    audio_in,
    describe,
    is_pil_image,
    to_value,
    tried_value,
)
from dataconv.readers.selection import LABEL_WORDS


@dataclass(frozen=True)
class MemberRoles:
    """`fields` lists the members that make each field; several are stacked. `members` are all."""

    fields: dict[str, tuple[str, ...]]
    members: tuple[str, ...] = field(compare=False)
    # The dicts among a tuple's members that the user picked from.
    dicts: tuple[str, ...] = ()
    # Members that would be the label, had they not been None.
    unset: tuple[str, ...] = ()
    # If so, as many members as ever can't hide a new one without lacking a needed one.
    uses_all: bool = False
    forms: Mapping[str, Form] = field(default_factory=dict)
    # The member that is a detection target, and how plain numbers give a box.
    target: str | None = None
    box_format: str = "xyxy"
    # What the input becomes, where its numbers were written as text and have no dtype.
    text_dtype: str | None = None

    @property
    def plans(self) -> dict[str, FieldPlan]:
        return {name: form.plan for name, form in self.forms.items() if name != KEY}

    @property
    def has_labels(self) -> bool:
        return LABEL in self.fields or self.target is not None

    @property
    def are_plain(self) -> bool:
        """Whether whole columns of members are columns of the fields as they stand."""
        return not self.target and not any(
            f.read or f.is_list or f.plan.kind == "audio" for f in self.forms.values()
        )

    def members_in(self, record: Any) -> dict[str, Any]:
        members = with_target_opened(record, self.target) if self.target else members_of(record)
        return with_dicts_opened(members, self.dicts) if self.dicts else members

    def store(self, records: Sequence[Any], options: ReadOptions, notes: Notes) -> str | None:
        """How the input is stored, if it is an image in these records."""
        if INPUT in self.forms and self.forms[INPUT].plan.kind not in (None, "image", "array"):
            return None
        found: list[Any] = [self.members_in(own).get(self.fields[INPUT][0]) for own in records]
        if is_pil_image(found[0]):
            return store_for_pil((found[0].height, found[0].width), options.images, notes)
        values = (tried_value(value) for value in found if isinstance(value, bytes | Mapping))
        if files := [data for data in values if isinstance(data, bytes)]:
            return choose_store(files, options.images, options.arrays, notes)
        return None

    def plans_with_store(
        self, records: Sequence[Any], options: ReadOptions, notes: Notes
    ) -> dict[str, FieldPlan]:
        x = replace(self.plans.get(INPUT, FieldPlan()), store=self.store(records, options, notes))
        return self.plans | {INPUT: x}

    def values(self, record: Any, remarks: set[str], further: set[str]) -> dict[str, Value]:
        """A record's value for each field. Unknown members go to `further`. Raises BadSample."""
        members = self.members_in(record)
        if not self.uses_all or len(members) != len(self.members):
            self._check_others(members, further)
        values: dict[str, Value] = {}
        for name, own in self.fields.items():
            try:
                if (form := self.forms.get(name)) and form.plan.kind == BOXES:
                    boxes = self._boxes(members)
                    values |= {name: boxes.corners, BOX_FRAME: np.array(boxes.frame, np.int64)}
                elif form and form.plan.kind == "audio":
                    values[name], rate = _decoded_clip(members[own[0]])
                    values[rate_column(name)] = np.array(rate)
                elif form and form.plan.per_box:
                    values[name] = self._for_each_box(members, own[0], form, values[INPUT])
                elif form and form.read:
                    values[name] = form.read(members[own[0]])
                else:
                    values[name] = self._plain(members, name, remarks)
            except KeyError as error:
                problem = f"expected {error.args[0]} in it, found {some(members, 8)}"
                raise BadSample(problem) from None
            except BadSample as bad:
                drop = f". To leave it out, give --drop {shell_word(own[0])}"
                is_needed = name in (INPUT, LABEL, KEY, BOXES)
                is_lone = len(members) == 1 and form is not None and form.plan.kind == "audio"
                place = "" if is_lone else f"{name}: "
                raise BadSample(f"{place}{bad.problem}{'' if is_needed else drop}") from None
        return values

    def _plain(self, members: dict[str, Any], name: str, remarks: set[str]) -> Value:
        own = self.fields[name]
        found = [to_value(members[n], remarks if name == INPUT else None) for n in own]
        value: Value = found[0] if len(found) == 1 else stacked(found, name)
        if isinstance(value, bytes) and name != INPUT:
            if name not in self.forms or self.forms[name].plan.kind not in ("image", "mask"):
                return decode_image(value, remarks).transpose(2, 0, 1)
        return value

    def _boxes(self, members: dict[str, Any]) -> Boxes:
        own = self.fields[BOXES]
        if len(own) > 1:
            return read_boxes(stacked([to_value(members[n]) for n in own], BOXES), self.box_format)
        # A target that has no boxes may omit them. Its labels then tell if they are just missing.
        return read_boxes(
            members.get(own[0], ()) if self.target else members[own[0]], self.box_format
        )

    def _for_each_box(self, members: dict[str, Any], member: str, form: Form, x: Value) -> Value:
        count = len(self._boxes(members))
        if not count and members.get(member) is None:
            return form.without_boxes(x)
        value = (form.read or to_value)(members[member])
        entries = value.count(NAME_END) if isinstance(value, str) else (*np.shape(value), -1)[0]
        if entries != count:
            found = describe(members[member])
            raise BadSample(
                f"expected an entry for each of {counted(count, 'box', 'boxes')}, found {found}"
            )
        return value if count else form.without_boxes(x)

    def _check_others(self, members: dict[str, Any], further: set[str]) -> None:
        if tuple(members) != self.members and (new := members.keys() - self.members):
            is_label = not self.has_labels and named_like(new, LABEL_WORDS)
            # Boxes under another name would pass for none.
            lacks_boxes = BOXES in self.fields and self.fields[BOXES][0] not in members
            if is_label or lacks_boxes or any(map(str.isdigit, new)) or len(new) == len(members):
                raise BadSample(f"expected {some(self.members, 8)} in it, found {some(members, 8)}")
            # What is within a known member was accounted for with it.
            further.update(name for name in new if name.partition(".")[0] not in self.members)
        for name in self.unset:
            if members.get(name) is not None:
                raise BadSample(
                    f"expected None as {name} like the first samples, found "
                    f"{describe(members[name])}. If that is the label, give --label "
                    f"{shell_word(name)}, so that samples without one are the bad ones"
                )


def _decoded_clip(thing: Any) -> tuple[Array, int]:
    if (data := audio_in(thing)) is None:
        raise BadSample(f"expected a WAV or FLAC file, found {describe(thing)}")
    return decode_audio(data)


def stacked(values: Sequence[Any], name: str) -> Any:
    if not all(isinstance(v, np.ndarray) and v.shape == values[0].shape for v in values):
        found = some(map(describe, values))
        raise BadSample(f"expected the members of {name} to be numbers of one shape, found {found}")
    return np.stack([computable(value) for value in values], axis=-1)
