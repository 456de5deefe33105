"""A field, and the kinds that it can be of.

A kind says how its samples are stored, decoded, padded, measured and drawn. docs/architecture.md
says how to add one.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from dataconv import columns
from dataconv.codecs.image_batch import ImageBatcher
from dataconv.columns import IMAGE_FILE, RAW, UTF8, Column, Ragged, Rows
from dataconv.dtypes import DTYPES, Array, DType, cast, computable
from dataconv.geometry import Geometry, Random
from dataconv.messages import quoted, show_shape, some
from dataconv.statistics import FieldStatistics, Moments

# The names that readers give to a sample's input, its label and its place in the source.
INPUT, LABEL, KEY = "x", "y", "key"
# A sample's boxes and their classes, as torchvision names them.
BOXES, BOX_LABELS = "boxes", "labels"
FIELD_NAME = r"[a-z][a-z0-9_]{0,59}"

_MOST_LINES = 8


@dataclass(frozen=True)
class Field:
    """One named part of every sample. `dtype` and `shape` describe a sample once it is decoded.

    docs/format.md explains each member. `kind` is empty only while an old manifest is opened.
    """

    dtype: str
    shape: tuple[int | None, ...]
    encoding: str = RAW
    columns: list[str] | None = None
    categories: dict[str, list[str]] | None = None
    statistics: dict[str, Any] | None = None
    kind: str = ""
    classes: list[str] | None = None
    class_counts: dict[str, int] | None = None

    @property
    def dense(self) -> bool:
        """Whether the samples are stored as the rows of one array."""
        return self.encoding == RAW and None not in self.shape

    @property
    def is_image(self) -> bool:
        return self.kind == ImageKind.name

    @property
    def stored_dtype(self) -> DType:
        return DTYPES[self.dtype if self.encoding == RAW else "uint8"]

    @property
    def fixed_shape(self) -> tuple[int, ...]:
        """The shape, with 0 for a length that varies."""
        return tuple(length or 0 for length in self.shape)

    @property
    def sample_bytes(self) -> int:
        """The size of one sample of a dense field."""
        return math.prod(self.fixed_shape) * self.stored_dtype.itemsize


class DoesNotFit(Exception):
    """A value that the field's dtype can't hold. The arguments are its sample's row, and it."""


class Kind:
    """What is done with one field's samples. It is the kind `array`, which the others refine."""

    name: ClassVar[str] = "array"
    # How many samples a preview draws side by side.
    per_row: ClassVar[int] = 6

    def __init__(self, field: Field, geometry: Geometry) -> None:
        self.field = field

    @property
    def is_valid(self) -> bool:
        """Whether the field's dtype, shape and encoding suit the kind."""
        return self.field.encoding == RAW and self.field.dtype in DTYPES

    def store(self, column: Column) -> Column:
        """Give a staged column the field's dtype and layout. Raises DoesNotFit."""
        before = columns.values_of(column)
        values, damaged = cast(before, self.field.stored_dtype)
        if damaged is not None:
            place = int(damaged.argmax())
            row = columns.offsets_of(columns.sizes_of(column)).searchsorted(place, "right") - 1
            raise DoesNotFit(row, computable(before).flat[place])
        if self.field.dense:
            return values.reshape(len(column), *self.field.fixed_shape)
        return columns.to_ragged(columns.with_values(column, values))

    @property
    def is_plain(self) -> bool:
        """Whether a batch is just rows of the stored array, with nothing to decode."""
        return self.field.dense

    @property
    def uses_threads(self) -> bool:
        """Whether decoding releases the GIL, and so gains from several processors."""
        return False

    def decode(
        self, source: Rows, name: str, rows: Array, random: Random | None, cpus: int
    ) -> Array | list[Any]:
        """Some samples of the field `name`: stacked, or as a list where they can't be."""
        column = source.gather(name, rows)
        return column.arrays() if isinstance(column, Ragged) else column

    @property
    def is_padded(self) -> bool:
        """Whether decoded samples differ in shape, so that a batch is padded to its largest."""
        return None in self.field.shape

    def measure(self, column: Column, sums: Array | None) -> FieldStatistics:
        """Measure a stored column. Encoded images come with their `channel_sums`."""
        return FieldStatistics(Moments.of(columns.values_of(column)))

    def draw(self, axes: Any, sample: Any) -> None:
        """Draw one decoded sample on matplotlib's axes."""
        if not sample.size:
            return _draw_text(axes, "[]")
        values = np.atleast_1d(computable(sample).squeeze()).astype(np.float64)
        values = values.reshape(len(values), -1)
        if min(values.shape) <= _MOST_LINES:
            lines = values if len(values) >= values.shape[1] else values.T
            axes.plot(lines, linewidth=0.9, marker="." if len(lines) < 20 else None)
        else:
            axes.imshow(values, aspect="auto", interpolation="nearest")

    def caption(self, sample: Any) -> str:
        """One decoded sample in a few words."""
        return some(f"{value:.6g}" for value in computable(np.ravel(sample))[:4].tolist())


class CategoryKind(Kind):
    """A class number, with the names in the field's `classes`."""

    name = "category"

    @property
    def is_valid(self) -> bool:
        return super().is_valid and bool(self.field.classes)

    def caption(self, sample: Any) -> str:
        assert self.field.classes is not None
        return self.field.classes[int(computable(np.asarray(sample)))][:26]


class TextKind(Kind):
    """A string. A batch is a list of them."""

    name = "text"

    @property
    def is_valid(self) -> bool:
        return (self.field.encoding, self.field.dtype, self.field.shape) == (UTF8, "str", ())

    def store(self, column: Column) -> Column:
        return column

    def decode(
        self, source: Rows, name: str, rows: Array, random: Random | None, cpus: int
    ) -> list[str]:
        return columns.strings_of(source.gather(name, rows))

    def measure(self, column: Column, sums: Array | None) -> FieldStatistics:
        return FieldStatistics()

    def draw(self, axes: Any, sample: Any) -> None:
        _draw_text(axes, sample)

    def caption(self, sample: Any) -> str:
        return quoted(sample, 24)


class ImageKind(Kind):
    """Pixels of shape (C, H, W), stored as they are or as JPEG and PNG files."""

    name = "image"
    per_row = 8

    def __init__(self, field: Field, geometry: Geometry) -> None:
        super().__init__(field, geometry)
        self._geometry, self._is_encoded = geometry, field.encoding == IMAGE_FILE

    @cached_property
    def _batcher(self) -> ImageBatcher:
        field = self.field
        return ImageBatcher(field.shape, field.stored_dtype, self._is_encoded, self._geometry)

    @property
    def is_valid(self) -> bool:
        field = self.field
        if len(field.shape) != 3:
            return False
        if self._is_encoded:
            return field.dtype == "uint8" and field.shape[0] in (1, 3)
        return super().is_valid

    def store(self, column: Column) -> Column:
        if self.field.shape[0] == 3:
            column = _in_colour(column)
        return column if self._is_encoded else super().store(column)

    @property
    def is_plain(self) -> bool:
        return super().is_plain and not self._geometry.steps

    @property
    def uses_threads(self) -> bool:
        return self._is_encoded or bool(self._geometry.steps)

    def decode(
        self, source: Rows, name: str, rows: Array, random: Random | None, cpus: int
    ) -> Array | list[Any]:
        if not self.uses_threads:
            return super().decode(source, name, rows, random, cpus)
        return self._batcher.read(*source.views(name, rows), random, cpus)

    @property
    def is_padded(self) -> bool:
        return super().is_padded and not self._geometry.fixes_size

    def measure(self, column: Column, sums: Array | None) -> FieldStatistics:
        places = range(self.field.fixed_shape[0])
        if sums is not None:
            channels = [Moments.of_sums(sums[:, n]) for n in places]
        elif isinstance(column, Ragged):
            images = column.arrays()
            planes = (np.concatenate([image[n].ravel() for image in images]) for n in places)
            channels = list(map(Moments.of, planes))
        else:
            channels = [Moments.of(column[:, n]) for n in places]
        return FieldStatistics(sum(channels, Moments()), tuple(channels))

    def draw(self, axes: Any, sample: Any) -> None:
        if not sample.size:
            return super().draw(axes, sample)
        step = 1 + min(sample.shape[1:]) // 400
        pixels = computable(sample)[:, ::step, ::step].transpose(1, 2, 0).astype(np.float32)
        low, high = (0, 255) if sample.dtype == np.uint8 else (pixels.min(), pixels.max())
        axes.imshow((pixels - low) / ((high - low) or 1), cmap="gray", vmin=0, vmax=1)
        axes.axis("off")

    def caption(self, sample: Any) -> str:
        return f"image {show_shape(sample.shape)}"


class TagsKind(Kind):
    """A 0 or a 1 for each of the field's `classes`."""

    name = "tags"


class MaskKind(Kind):
    """A class number for each pixel of the input."""

    name = "mask"


class BoxesKind(Kind):
    """Rows of left, top, right and bottom, in the input's pixels."""

    name = "boxes"


KINDS = {
    kind.name: kind
    for kind in (Kind, CategoryKind, TextKind, TagsKind, ImageKind, MaskKind, BoxesKind)
}


def kind_of(field: Field, geometry: Geometry | None = None) -> Kind:
    """The field's kind. A `geometry` applies to the kinds that have a height and a width."""
    return KINDS[field.kind](field, geometry or Geometry())


def with_kind(field: Field, is_image: bool) -> Field:
    """Give a field its kind: an image if the caller says so, else by its encoding and classes."""
    if is_image or field.encoding == IMAGE_FILE:
        return replace(field, kind=ImageKind.name)
    if field.encoding == UTF8:
        return replace(field, kind=TextKind.name)
    return replace(field, kind=CategoryKind.name if field.classes else Kind.name)


def input_of(fields: Mapping[str, Field]) -> str:
    """The field that `transform`, `crop` and the like apply to."""
    return INPUT if INPUT in fields else next(name for name in fields if name != KEY)


def label_of(fields: Mapping[str, Field]) -> str | None:
    """The field that a sample has after its input, and whose `classes` are the dataset's."""
    if LABEL in fields:
        return LABEL
    labels = (name for name, field in fields.items() if field.classes or field.class_counts)
    return next(labels, None)


def _draw_text(axes: Any, text: str) -> None:
    axes.text(0, 0.5, quoted(text, 28), fontsize=7, parse_math=False)
    axes.axis("off")


def _in_colour(images: Column) -> Column:
    """Repeat the channel of gray images. For encoded ones that happens when they are decoded."""
    if not isinstance(images, Ragged):
        return images if images.shape[1] == 3 else images.repeat(3, axis=1)
    if images.encoding == IMAGE_FILE:
        shapes = images.shapes.copy()
        shapes[:, 0] = 3
        return Ragged(images.values, images.offsets, shapes, IMAGE_FILE)
    if (images.shapes[:, 0] == 3).all():
        return images
    return columns.from_arrays([a if len(a) == 3 else a.repeat(3, axis=0) for a in images.arrays()])
