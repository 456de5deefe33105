"""COCO's JSON: the boxes or the captions of many images in one file."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

import msgspec
import numpy as np

from dataconv.errors import BadSample, naming_file
from dataconv.fields import BOXES
from dataconv.messages import LeftOut, quoted, some
from dataconv.readers.base import Source
from dataconv.readers.json_rows import malformed
from dataconv.readers.label_table import match_names, read_text
from dataconv.readers.paired.boxes import Boxes
from dataconv.readers.paired.class_names import names_by_number
from dataconv.readers.splits import split_in, split_of
from dataconv.storage.files import Files, Tree, name_of

CROWD = "iscrowd"
_HEAD = 1 << 20
_Side = Annotated[float, msgspec.Meta(ge=0, le=1e9)] | None


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    height: _Side = None
    width: _Side = None


class _Box(msgspec.Struct):
    image_id: int | str
    category_id: Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
    bbox: tuple[float, float, float, float]
    iscrowd: bool | None = None


class _Caption(msgspec.Struct):
    image_id: int | str
    caption: str


class _Category(msgspec.Struct):
    id: int
    name: str | int


class _Document(msgspec.Struct):
    images: list[_Image]
    # Polygons are most of a file. Left as they are, they take no memory of their own.
    annotations: list[msgspec.Raw] | None = None
    categories: list[_Category] = []


def coco_kind(tree: Tree, path: str) -> str | None:
    """What a file that begins as COCO's do holds: "boxes" or "text"."""
    head = Files(tree, [], np.empty(0)).head(path, _HEAD).replace(b"\0", b"")
    if not any(
        re.search(rb'"%b"\s*:\s*\[' % name, head) and member in head
        for name, member in ((b"images", b'"file_name"'), (b"annotations", b'"image_id"'))
    ):
        return None
    are_captions = b'"caption"' in head or "caption" in name_of(path).lower()
    return "text" if are_captions and b'"bbox"' not in head else BOXES


@dataclass
class Annotations:
    """For each image: its value or None, the JSON that has it, and the split that that is for."""

    values: list[Any]
    files: list[str]
    splits: list[str | None]
    categories: dict[int, str] = field(default_factory=dict)
    classes: list[str] | None = None


def read_coco(
    source: Source, splits: Sequence[str], tree: Tree, paths: Sequence[str], kind: str
) -> Annotations:
    count = len(source.files)
    found = Annotations([None] * count, [""] * count, [None] * count)
    for path in paths:
        with naming_file(tree.show(path)):
            _add(found, source, splits, tree, path, kind)
    if kind == BOXES and any(own and any(own.further[CROWD]) for own in found.values):
        source.notes.notice(
            f"Some boxes are around crowds. They are kept, and the field {CROWD} marks them."
        )
    return found


def _add(
    found: Annotations, source: Source, splits: Sequence[str], tree: Tree, path: str, kind: str
) -> None:
    document, shown = _decode(read_text(source, tree, path)), tree.show(path)
    split = split_of(source, path) if path in source.others.paths else split_in(path)
    numbers = _images_for(source.files.paths, splits, path, split)
    names = [image.file_name for image in document.images]
    places = match_names([source.files.paths[number] for number in numbers], names)
    used = {place for own in places.values() for place in own}
    absent = [name for place, name in enumerate(names) if place not in used]
    source.notes.leave_out(LeftOut("file", "missing from the source", absent, f"{shown} has them."))
    for own, (place, *again) in places.items():
        if again or found.files[number := numbers[own]]:
            other = "two" if again else f"another in {tree.show(found.files[number])}"
            raise BadSample(
                f"expected one entry for {quoted(names[place], 80)}, found {other}. Keep one"
            )
        found.files[number], found.splits[number] = path, split
    # That of a test split lists the images alone.
    if not document.annotations and (document.annotations is None or split == "test"):
        return
    by_image = _annotations(document, _Box if kind == BOXES else _Caption, source, shown)
    for own, (place,) in places.items():
        image = document.images[place]
        entries = by_image.get(str(image.id), [])
        found.values[numbers[own]] = (
            _boxes(image, entries) if kind == BOXES else [entry.caption for entry in entries]
        )
    for category in document.categories:
        if (name := found.categories.setdefault(category.id, str(category.name))) != str(
            category.name
        ):
            raise BadSample(
                f"expected category {category.id} to be {quoted(name)} as before, found "
                f"{quoted(str(category.name))}. Give each class one id in all files"
            )
    found.classes = names_by_number(found.categories) or None


def _images_for(paths: list[str], splits: Sequence[str], path: str, split: str | None) -> list[int]:
    """The numbers of the images that a file can tell of, since names recur in other splits."""
    folder = path.removesuffix(name_of(path))
    own = [number for number, its in enumerate(splits) if its == split]
    return (
        own
        or [n for n, its in enumerate(paths) if its.startswith(folder)]
        or list(range(len(splits)))
    )


def _decode(text: str) -> _Document:
    data = text.encode(errors="replace")
    try:
        return msgspec.json.decode(data, type=_Document, strict=False)
    except msgspec.ValidationError as error:
        raise _unlike_coco(error, "") from None
    except msgspec.DecodeError as error:
        cause, _, byte = str(error).removeprefix("JSON is malformed: ").partition(" (byte ")
        place = len(data[: int(byte[:-1])].decode(errors="ignore")) if byte else len(text)
        raise malformed(text, place, cause) from None
    except RecursionError:
        raise BadSample("expected JSON of a few levels, found hundreds") from None


def _unlike_coco(error: msgspec.ValidationError, place: str) -> BadSample:
    cause, _, inner = str(error).replace("`", "").partition(" - at $")
    where = (place + inner).lstrip(".") or "the top"
    return BadSample(
        f"expected COCO's layout, found something else at {where} ({cause}). Mend that, or "
        "export the file again"
    )


def _annotations(
    document: _Document, kind: type[Any], source: Source, shown: str
) -> dict[str, list[Any]]:
    """Each image's annotations, by its id."""
    ids = [str(image.id) for image in document.images]
    if len(known := set(ids)) < len(ids):
        twice = Counter(ids).most_common(1)[0][0]
        raise BadSample(f"expected an id for each image, found {quoted(twice)} twice. Mend that")
    categories = {category.id for category in document.categories}
    entries, members = msgspec.json.Decoder(kind, strict=False), set[str]()
    by_image, strays = defaultdict(list), []
    keys = msgspec.json.Decoder(dict[str, msgspec.Raw])
    for number, raw in enumerate(document.annotations or []):
        try:
            entry = entries.decode(raw)
        except msgspec.ValidationError as error:
            raise _unlike_coco(error, f"annotations[{number}]") from None
        if kind is _Box and categories and entry.category_id not in categories:
            raise BadSample(
                f"expected one of the categories {some(sorted(categories))} at "
                f"annotations[{number}], found {entry.category_id}. Add it to them"
            )
        members.update(keys.decode(raw))
        by_image[str(entry.image_id)].append(entry)
        if str(entry.image_id) not in known:
            strays.append(f"annotations[{number}]")
    unread = [
        "segmentation (polygons)" if name == "segmentation" else name
        for name in sorted(members - {"id", *kind.__struct_fields__})
    ]
    source.notes.leave_out(LeftOut("member", f"of the annotations in {shown}", unread))
    source.notes.leave_out(LeftOut("annotation", f"of no image that {shown} lists", strays))
    return by_image


def _boxes(image: _Image, entries: list[_Box]) -> Boxes:
    sides = int(image.height or 0), int(image.width or 0)
    return Boxes(
        [(x, y, x + width, y + height) for x, y, width, height in (own.bbox for own in entries)],
        [own.category_id for own in entries],
        sides if min(sides) > 1 else (0, 0),
        {CROWD: [int(bool(own.iscrowd)) for own in entries]},
    )
