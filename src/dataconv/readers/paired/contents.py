"""What a file holds, by its ending or by a look at it, and how it becomes a field's value."""

from __future__ import annotations

import io
import logging
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from dataconv.codecs.image import IMAGE_ENDINGS, image_format
from dataconv.codecs.text import decode_text
from dataconv.dtypes import Array
from dataconv.errors import BadSample
from dataconv.fields import BOXES
from dataconv.messages import quoted, some
from dataconv.readers.base import Tally
from dataconv.readers.delimited.cells import is_number
from dataconv.readers.objects.load import load_objects
from dataconv.readers.objects.structure import unwrapped
from dataconv.readers.objects.values import to_value
from dataconv.readers.paired.boxes import declared_encoding, voc_boxes, yolo_boxes
from dataconv.readers.per_file import PerFileReader, load_file
from dataconv.readers.text import IN_CODE_PAGE
from dataconv.storage.compression import without_compression
from dataconv.storage.files import Files, spread, suffix_of

FILES_SEEN = 8
_LARGEST_TEXT = 16_000_000
_MOST_MASK_VALUES = 64
_IGNORED = 255
_MOST_PIXELS_SEEN = 50_000_000

# It logs an error before it refuses a TIFF of many bands, which Python would print.
logging.getLogger("PIL.TiffImagePlugin").addHandler(logging.NullHandler())


class Family(Enum):
    """Files that are read alike, with their endings."""

    IMAGE = tuple(f".{name}" for name in IMAGE_ENDINGS)
    ARRAY = (".npy", ".npz", ".pt", ".pth", ".safetensors")
    TEXT = (".txt", ".caption", ".cls")
    XML = (".xml",)
    JSON = (".json",)


_FAMILIES = {ending: family for family in Family for ending in family.value}
# The families that can hold each kind.
HOLDERS: dict[str | None, tuple[Family, ...]] = {
    None: (Family.IMAGE, Family.ARRAY, Family.TEXT, Family.XML, Family.JSON),
    "image": (Family.IMAGE, Family.ARRAY),
    "mask": (Family.IMAGE, Family.ARRAY),
    "array": (Family.ARRAY, Family.TEXT),
    "boxes": (Family.TEXT, Family.XML, Family.JSON),
    "text": (Family.TEXT, Family.JSON),
    "category": (Family.TEXT,),
    "tags": (Family.TEXT,),
}


def family_of(path: str) -> Family | None:
    return _FAMILIES.get(suffix_of(without_compression(path)))


class Picture(NamedTuple):
    """`flatness` is 2 for one band of few values, 1 for a few colours, and 0 for a photo."""

    sides: list[int]
    flatness: int
    is_blank: bool = False


def look_at(files: Files, path: str) -> Picture | None:
    """What a mask could be told by; None if the file is no image. Reading it will say why."""
    from PIL import Image

    # Pillow's decoders raise errors of a dozen kinds.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        data = load_file(files, path, PerFileReader.largest_file)
        image = Image.open(io.BytesIO(data), formats=[image_format(data) or ""])
        # Sorted, since EXIF may turn one image of a pair.
        sides, pixels = sorted(image.size), image.width * image.height
        if image.format in ("JPEG", "MPO") or pixels > _MOST_PIXELS_SEEN:
            return Picture(sides, 0)
        # A small drawing has few values too, such as a digit's 30 shades of gray.
        most = min(_MOST_MASK_VALUES, max(8, pixels // 256))
        if len(image.getbands()) > 1:
            count = len(image.getcolors(most) or range(most + 1))
            return Picture(sides, int(count <= most), count == 1)
        values = np.unique(np.asarray(image))
        are_low = values[values != _IGNORED].max(initial=0) < _MOST_MASK_VALUES
        are_classes = (len(values) <= most or are_low) and not (values % 1.0).any()
        return Picture(sides, 2 * are_classes, len(values) == 1)
    # Pillow can't open a TIFF of many bands.
    return Picture([], 0) if image_format(files.head(path, 32)) == "TIFF" else None


def look_like_masks(files: Files, paths: Sequence[str]) -> bool:
    seen = [picture for path in spread(paths, FILES_SEEN) if (picture := look_at(files, path))]
    return 2 * sum(picture.flatness > 0 for picture in seen) > len(seen)


def kind_of_texts(files: Files, paths: Sequence[str]) -> str | None:
    """What most of some text files hold: "boxes", "array", "category", "text", or None if empty."""
    kinds: Counter[str] = Counter()
    # Many of YOLO's files may be empty.
    for path in spread(paths, FILES_SEEN**2):
        if kinds.total() > FILES_SEEN:
            break
        with suppress(BadSample):
            text = decode_text(load_file(files, path, _LARGEST_TEXT))[0]
            if words := text.split():
                kinds[_kind_of_text(text, words)] += 1
    # One damaged file among a few of YOLO's doesn't make them captions.
    return max(kinds, key=lambda kind: (kinds[kind], kind == BOXES, kind == "text"), default=None)


def _kind_of_text(text: str, words: list[str]) -> str:
    with suppress(BadSample):
        if yolo_boxes(text).labels:
            return BOXES
    if len(words) == 1 and words[0].isascii():
        return "category"
    cells = text.replace(",", " ").split()[:200]
    return "array" if 2 * sum(map(is_number, cells)) > len(cells) else "text"


@dataclass(frozen=True)
class FileParser:
    """How one field's files are read."""

    family: Family
    kind: str | None
    encoding: str | None = None
    trust: bool = False
    # For YOLO's files.
    class_count: int | None = None
    has_keypoints: bool = False

    def read(self, files: Files, path: str, remarks: list[Any]) -> Any:
        """Image bytes, an array, a string or Boxes. Raises BadSample."""
        if self.family in (Family.IMAGE, Family.ARRAY):
            if not (data := load_file(files, path, PerFileReader.largest_file)):
                raise BadSample("expected a sample, found an empty file")
            return data if self.family is Family.IMAGE else _array_in(data, self.trust)
        data = load_file(files, path, _LARGEST_TEXT)
        text, is_legacy = decode_text(data, self.encoding or declared_encoding(data))
        remarks += [Tally(IN_CODE_PAGE)] * is_legacy
        if self.family is Family.XML:
            return voc_boxes(text)
        if self.kind == BOXES:
            return yolo_boxes(text, self.class_count, self.has_keypoints)
        if self.kind == "category" and not text.strip():
            raise BadSample("expected the name of a class, found an empty file")
        return _numbers_in(text) if self.kind == "array" else text.strip()


def _array_in(data: bytes, trust: bool) -> Array:
    thing, *more = map(unwrapped, load_objects(io.BytesIO(data), trust))
    if isinstance(thing, dict) and len(thing) == 1:
        (thing,) = thing.values()
    if more or isinstance(thing, dict):
        found = "several" if more else f"the members {some(thing)}"
        raise BadSample(f"expected one array in it, found {found}")
    if not isinstance(value := to_value(thing), np.ndarray):
        raise BadSample("expected an array of numbers, found text or bytes")
    return value


def _numbers_in(text: str) -> Array:
    """Rows of numbers between spaces, or between commas. One row is a vector."""
    rows = [line.replace(", ", " ") for line in text.split("\n") if line.strip()]
    rows = (
        rows if any(len(row.split()) > 1 for row in rows) else [r.replace(",", " ") for r in rows]
    )
    try:
        values = np.array([row.split() for row in rows], np.float64)
    except ValueError:
        raise BadSample(
            f"expected rows of equally many numbers, found {quoted(text.strip())}"
        ) from None
    return values.astype(np.float32).squeeze()
