"""What a file holds, by its ending or by a look at it, and how it becomes a field's value."""

from __future__ import annotations

import io
import logging
import math
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, IntEnum
from itertools import islice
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
NOUNS = {"image": "image", "mask": "mask", BOXES: "boxes", "text": "caption"}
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
    return _FAMILIES.get(path[path.rfind(".") :]) or _FAMILIES.get(
        suffix_of(without_compression(path))
    )


class Flatness(IntEnum):
    PHOTO = 0
    FEW_COLOURS = 1
    CLASSES = 2  # One band of few values.


class Picture(NamedTuple):
    sides: list[int]
    flatness: Flatness = Flatness.PHOTO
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
            return Picture(sides)
        # A small drawing has few values too, such as a digit's 30 shades of gray.
        most = min(_MOST_MASK_VALUES, max(8, pixels // 256))
        if len(image.getbands()) > 1:
            count = len(image.getcolors(most) or range(most + 1))
            return Picture(
                sides, Flatness.FEW_COLOURS if count <= most else Flatness.PHOTO, count == 1
            )
        values = np.unique(np.asarray(image))
        are_low = values[values != _IGNORED].max(initial=0) < _MOST_MASK_VALUES
        are_classes = (len(values) <= most or are_low) and not (values % 1.0).any()
        return Picture(sides, Flatness.CLASSES if are_classes else Flatness.PHOTO, len(values) == 1)
    # Pillow can't open a TIFF of many bands.
    return Picture([]) if image_format(files.head(path, 32)) == "TIFF" else None


def look_like_masks(files: Files, paths: Sequence[str]) -> bool:
    seen = [picture for path in spread(paths, FILES_SEEN) if (picture := look_at(files, path))]
    return 2 * sum(picture.flatness > Flatness.PHOTO for picture in seen) > len(seen)


def some_texts(files: Files, paths: Sequence[str]) -> Iterator[str]:
    """Those of some files that can be read and aren't empty, as many of YOLO's are."""
    for path in spread(paths, FILES_SEEN**2):
        with suppress(BadSample):
            if (text := decode_text(load_file(files, path, _LARGEST_TEXT))[0]).strip():
                yield text


def kind_of_texts(files: Files, paths: Sequence[str]) -> str | None:
    """What most of some text files hold: "boxes", "array", "category", "text", or None if empty."""
    kinds = Counter(map(_kind_of_text, islice(some_texts(files, paths), FILES_SEEN + 1)))
    # One damaged file among a few of YOLO's doesn't make them captions.
    return max(kinds, key=lambda kind: (kinds[kind], kind == BOXES, kind == "text"), default=None)


def _kind_of_text(text: str) -> str:
    with suppress(BadSample):
        if yolo_boxes(text, has_keypoints=True).labels:
            return BOXES
    if len(words := text.split()) == 1 and words[0].isascii():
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
    class_count: int = 0
    has_keypoints: bool = False
    # For rows of numbers: the axes that are 1 long in all files seen, and so are left out.
    flat_axes: tuple[int, ...] = ()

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
        return _numbers_in(text, self.flat_axes) if self.kind == "array" else text.strip()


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


def flat_axes(texts: Iterable[str]) -> tuple[int, ...]:
    shapes = [(len(rows), len(rows[0])) for rows in map(_rows_in, texts)]
    return tuple(axis for axis in (0, 1) if all(shape[axis] == 1 for shape in shapes))


def _rows_in(text: str) -> list[list[str]]:
    """Numbers between spaces, or between commas."""
    rows = [line.replace(", ", " ").split() for line in text.split("\n") if line.strip()]
    return rows if any(len(row) != 1 for row in rows) else [row[0].split(",") for row in rows]


def _numbers_in(text: str, flat: tuple[int, ...]) -> Array:
    rows = _rows_in(text)
    try:
        shape = np.array(rows, np.float64).shape if rows else (0, 0)
    except ValueError:
        raise BadSample(
            f"expected rows of equally many numbers, found {quoted(text.strip())}"
        ) from None
    cells = [cell for row in rows for cell in row]
    kept = [length for axis, length in enumerate(shape) if axis not in flat]
    if math.prod(kept) != len(cells):
        wanted = ("one row", "one number in a row")[flat[0]] if kept else "one number"
        raise BadSample(f"expected {wanted} as in the other files, found {quoted(text.strip())}")
    return exact_numbers(cells, float).reshape(kept)


def exact_numbers(cells: list[str], number: Callable[[str], float | None]) -> Array:
    """Whole numbers if all are, else floats with NaN for gaps: float32 if that keeps all digits."""
    if all(re.fullmatch(r"-?[0-9]{1,18}", cell) for cell in cells):
        return np.array(list(map(int, cells)), np.int64)
    values = np.array([number(cell) for cell in cells], np.float64)
    with np.errstate(over="ignore"):
        short = values.astype(np.float32)
    return short if np.array_equal(short.astype(str).astype(np.float64), values, True) else values
