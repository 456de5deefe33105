"""COCO's JSON: the boxes or the captions of many images in one file."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any

import msgspec
import numpy as np

from dataconv.errors import BadSample, naming_file
from dataconv.fields import BOXES
from dataconv.messages import LeftOut, merged, quoted, some
from dataconv.readers.base import Source
from dataconv.readers.class_numbers import MOST_CLASSES
from dataconv.readers.json_rows import malformed
from dataconv.readers.label_table import read_text
from dataconv.readers.name_matching import match_names
from dataconv.readers.paired.boxes import Boxes
from dataconv.readers.paired.patterns import numbers_below
from dataconv.readers.splits import plain_split, split_in, split_of
from dataconv.storage.files import Files, Tree, name_of

CROWD = "iscrowd"
_HEAD = 1 << 20
_Class = Annotated[int, msgspec.Meta(ge=0, lt=MOST_CLASSES)]
_Side = Annotated[float, msgspec.Meta(ge=0, le=1e9)] | None


class _Image(msgspec.Struct):
    id: int | str
    file_name: str
    height: _Side = None
    width: _Side = None


class _Box(msgspec.Struct):
    image_id: int | str
    category_id: _Class
    bbox: tuple[float, float, float, float]
    iscrowd: bool | None = None


class _Caption(msgspec.Struct):
    image_id: int | str
    caption: str


class _Category(msgspec.Struct):
    id: _Class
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
    left_out: list[LeftOut] = field(default_factory=list)


def read_coco(
    source: Source, splits: Sequence[str], tree: Tree, paths: Sequence[str], kind: str
) -> Annotations:
    count, inside = len(source.files), set(source.others.paths)
    found = Annotations([None] * count, [""] * count, [None] * count)
    named = {path: split_of(source, path) if path in inside else split_in(path) for path in paths}
    for path, numbers in _images_for(source, splits, named):
        with naming_file(tree.show(path)):
            _add(found, source, tree, path, numbers, kind, named[path])
    for entry in merged(found.left_out):
        source.notes.leave_out(entry)
    if kind == BOXES and any(own and any(own.further[CROWD]) for own in found.values):
        source.notes.notice(
            f"Some boxes are around crowds. They are kept, and the field {CROWD} marks them."
        )
    return found


def _images_for(
    source: Source, splits: Sequence[str], named: dict[str, str | None]
) -> Iterator[tuple[str, list[int]]]:
    """Each file with the images that it can tell of, since names recur in other splits."""
    paths, present = source.files.paths, set(splits)
    below = numbers_below(paths)
    # The folders may name a split even if it is the only one.
    folders = {path.rpartition("/")[0] for path in paths}
    of_folder = {folder: plain_split(split_of(source, folder)) for folder in folders}
    allowed = {None, *map(plain_split, named.values())}
    for path, split in named.items():
        same = {split} & present or {
            own for own in present if plain_split(own) == plain_split(split)
        }
        numbers = below.get(path.rpartition("/")[0], below[""])
        if same:
            own = [n for n in numbers if splits[n] in same]
            numbers = own or [n for n in below[""] if splits[n] in same]
        elif split:
            numbers = [n for n in numbers if of_folder[paths[n].rpartition("/")[0]] in allowed]
        yield path, numbers


def _add(
    found: Annotations,
    source: Source,
    tree: Tree,
    path: str,
    numbers: list[int],
    kind: str,
    split: str | None,
) -> None:
    document = _decode(read_text(source, tree, path))
    names = [image.file_name for image in document.images]
    places = match_names([source.files.paths[number] for number in numbers], names)
    used = {place for own in places.values() for place in own}
    absent = [name for place, name in enumerate(names) if place not in used]
    found.left_out.append(LeftOut("file", "missing from the source", absent, "The JSON has them."))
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
    by_image = _annotations(document, _Box if kind == BOXES else _Caption, found.left_out, path)
    for own, (place,) in places.items():
        image = document.images[place]
        entries = by_image.get(str(image.id), [])
        found.values[numbers[own]] = (
            _boxes(image, entries) if kind == BOXES else [entry.caption for entry in entries]
        )
    # One file may have a name twice, as Roboflow's have for their supercategory.
    earlier = {name: number for number, name in found.categories.items()}
    for number, name in ((own.id, str(own.name)) for own in document.categories):
        before = number if number in found.categories else earlier.get(name, number)
        if before != number or found.categories.setdefault(number, name) != name:
            raise BadSample(
                f"expected category {before} to be {quoted(found.categories[before])} as before, "
                f"found {quoted(name)} as {number}. Give each class one id in all files"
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
    document: _Document, kind: type[Any], left_out: list[LeftOut], path: str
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
            strays.append(f"annotations[{number}] of {path}")
    unread = [
        "segmentation (polygons)" if name == "segmentation" else name
        for name in sorted(members - {"id", *kind.__struct_fields__})
    ]
    left_out.append(LeftOut("member", "of COCO's annotations", unread))
    left_out.append(LeftOut("annotation", "of no image that the JSON lists", strays))
    return by_image


def _boxes(image: _Image, entries: list[_Box]) -> Boxes:
    sides = int(image.height or 0), int(image.width or 0)
    return Boxes(
        [(x, y, x + width, y + height) for x, y, width, height in (own.bbox for own in entries)],
        [own.category_id for own in entries],
        sides if min(sides) > 1 else (0, 0),
        {CROWD: [int(bool(own.iscrowd)) for own in entries]},
    )
