"""A field, and the kinds that it can be of.

A kind says how its samples are stored, decoded, padded, measured and drawn. docs/architecture.md
says how to add one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from dataconv import columns
from dataconv.codecs.audio import rescaled
from dataconv.codecs.image_batch import ImageBatcher
from dataconv.codecs.mask import unpack_mask
from dataconv.columns import IMAGE_FILE, RAW, UTF8, Column, Ragged, Rows
from dataconv.drawing import draw_pixels, draw_text, shown_bands, stretched, thinned
from dataconv.dtypes import DTYPES, Array, DType, cast, computable, is_whole
from dataconv.geometry import Geometry, Layout, Random
from dataconv.messages import counted, quoted, show_shape, some
from dataconv.moves import Move, in_proportion, moved_boxes, picked, proportions, source_pixels
from dataconv.statistics import ColumnMoments, FieldStatistics, Moments, pixel_counts

# The names that readers give to a sample's input, its label and its place in the source.
INPUT, LABEL, KEY = "x", "y", "key"
# A sample's boxes and their classes, as torchvision names them.
BOXES, BOX_LABELS = "boxes", "labels"
FIELD_NAME = r"[a-z][a-z0-9_]{0,59}"

_MOST_LINES = 8
# By chance, a table or a list of boxes could have the size of a smaller image.
_LEAST_SIDE = 5
# A longer axis without names is a signal's, not a table's.
_MOST_COLUMNS, _MOST_NAMED_COLUMNS = 4096, 100_000
# Arrays with two axes are taken for pictures from these sides on: square ones, and nearly square.
_LEAST_SQUARE_SIDE, _LEAST_PICTURE_SIDE = 8, 24
# They are taken for (channels, T) if the second is this long, and far longer than the first.
_LEAST_SIGNAL = 32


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
    per_box: bool = False
    in_target: bool = False
    sample_rate: int | None = None
    # For a category or mask that would pass for the label, in a split that lacks the real one.
    never_label: bool = False

    @property
    def dense(self) -> bool:
        """Whether the samples are stored as the rows of one array."""
        return self.encoding == RAW and None not in self.shape

    @property
    def is_image(self) -> bool:
        return self.kind == ImageKind.name

    @property
    def is_mask(self) -> bool:
        return self.kind == MaskKind.name

    @property
    def is_audio(self) -> bool:
        return self.kind == AudioKind.name

    @property
    def column_axis(self) -> int | None:
        """The axis, from the end, whose entries each have a scale of their own, as columns do."""
        shape = self.shape
        if self.kind != Kind.name or len(shape) not in (1, 2) or 0 in shape:
            return None
        if self.columns:
            return -1 if (shape[-1] or math.inf) <= _MOST_NAMED_COLUMNS else None
        first, last = shape[0] or math.inf, shape[-1] or math.inf
        shorter, longer = sorted((first, last))
        least = _LEAST_SQUARE_SIDE if shorter == longer else _LEAST_PICTURE_SIDE
        is_picture = len(shape) == 2 and shorter >= least and longer < 2 * shorter
        if is_picture or self.dtype in ("uint8", "bool"):
            return None
        axis = -2 if len(shape) == 2 and last >= max(_LEAST_SIGNAL, 4 * first) else -1
        return axis if (shape[axis] or math.inf) <= _MOST_COLUMNS else None

    @property
    def time_axis(self) -> int:
        """The first, but the second in audio and in (channels, T)."""
        if len(self.shape) != 2 or self.columns or self.shape[0] is None:
            return 0
        return int(self.is_audio or self.shape[1] is None or self.column_axis == -2)

    @property
    def category_places(self) -> list[int]:
        """The columns that hold the numbers of names."""
        names = self.columns or []
        return [names.index(n) if n in names else int(n) for n in self.categories or ()]

    @property
    def is_spatial(self) -> bool:
        """Whether a crop, resize or flip of the input changes it too."""
        return self.is_image or self.is_mask or self.kind == BoxesKind.name

    def with_classes(self, classes: list[str] | None) -> Field:
        shape = (len(classes),) if classes and self.kind == TagsKind.name else self.shape
        return replace(self, classes=classes, shape=shape)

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


@dataclass
class Decoding:
    """What the fields of one batch share while they are decoded, the input first."""

    random: Random | None = None
    cpus: int = 1
    # What was done to the input's images.
    moves: Sequence[Move] = ()
    # By a mask's name, the value of any border that it gets.
    border: Callable[[str], float] = lambda name: 0
    # Where sequences are cropped: the step at which each crop starts, and how many it finds.
    steps: tuple[Array, Array] | None = None
    # Whether the input will be cast to float32, which a kind may do while it copies.
    wants_float32: bool = False


class DoesNotFit(Exception):
    """A value that the field's dtype can't hold. The arguments are its sample's row, and it."""


class Kind:
    """What is done with one field's samples. It is the kind `array`, which the others refine."""

    name: ClassVar[str] = "array"
    # How many samples a preview draws side by side.
    per_row: ClassVar[int] = 6

    def __init__(self, field: Field, geometry: Geometry, is_input: bool) -> None:
        self.field, self._geometry, self._is_input = field, geometry, is_input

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

    def decode(self, source: Rows, name: str, rows: Array, batch: Decoding) -> Array | list[Any]:
        """Some samples of the field `name`: stacked, or as a list where they can't be."""
        column = source.gather(name, rows)
        return column.arrays() if isinstance(column, Ragged) else column

    @property
    def is_padded(self) -> bool:
        """Whether decoded samples differ in shape, so that a batch is padded to its largest."""
        return None in self.field.shape

    def measure(self, column: Column, sums: Array | None) -> FieldStatistics:
        """Measure a stored column. Files come with their `channel_sums` or `pixel_counts`."""
        values, axis = columns.values_of(column), self.field.column_axis
        if axis is None:
            return FieldStatistics(Moments.of(values))
        if axis == -1:
            rows = values.reshape(-1, self.field.fixed_shape[-1])
        elif isinstance(column, Ragged):
            rows = np.concatenate(column.arrays(), axis=1).T
        else:
            rows = column.swapaxes(0, 1).reshape(column.shape[1], -1).T
        by_column = ColumnMoments.of(rows)
        return FieldStatistics(by_column.pooled(values), columns=by_column)

    def draw(self, axes: Any, sample: Any) -> None:
        """Draw one decoded sample on matplotlib's axes."""
        if not sample.size:
            return draw_text(axes, "[]")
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
    """A class number, or one for each box, with the names in the field's `classes`."""

    name = "category"

    @property
    def is_valid(self) -> bool:
        return super().is_valid and bool(self.field.classes)

    def caption(self, sample: Any) -> str:
        assert self.field.classes is not None
        numbers = computable(np.ravel(sample)).tolist()
        return some(dict.fromkeys(self.field.classes[int(number)][:26] for number in numbers))


class TextKind(Kind):
    """A string. A batch is a list of them."""

    name = "text"

    @property
    def is_valid(self) -> bool:
        return (self.field.encoding, self.field.dtype, self.field.shape) == (UTF8, "str", ())

    def store(self, column: Column) -> Column:
        return column

    def decode(self, source: Rows, name: str, rows: Array, batch: Decoding) -> list[str]:
        return columns.strings_of(source.gather(name, rows))

    def measure(self, column: Column, sums: Array | None) -> FieldStatistics:
        return FieldStatistics()

    def draw(self, axes: Any, sample: Any) -> None:
        draw_text(axes, sample)

    def caption(self, sample: Any) -> str:
        return quoted(sample, 24)


class TagsKind(Kind):
    """A 0 or a 1 for each of the field's `classes`."""

    name = "tags"

    @property
    def is_valid(self) -> bool:
        return super().is_valid and self.field.shape == (len(self.field.classes or ()),)

    def caption(self, sample: Any) -> str:
        assert self.field.classes is not None
        return some((self.field.classes[place] for place in np.flatnonzero(sample)), 8) or "no tags"


class AudioKind(Kind):
    """Sound of shape (channels, T), at the field's `sample_rate`."""

    name = "audio"

    @property
    def is_valid(self) -> bool:
        shape, rate = self.field.shape, self.field.sample_rate or 0
        return super().is_valid and len(shape) == 2 and bool(shape[0]) and rate > 0

    def store(self, column: Column) -> Column:
        channels = self.field.fixed_shape[0]
        if (columns.shapes_of(column)[:, 0] != channels).any():
            clips = columns.to_ragged(column).arrays()
            column = columns.from_arrays([np.resize(c, (channels, c.shape[1])) for c in clips])
        values = rescaled(columns.values_of(column), self.field.stored_dtype)
        return super().store(columns.with_values(column, values))

    def caption(self, sample: Any) -> str:
        return f"{sample.shape[1] / (self.field.sample_rate or 1):.2f} s of audio"


class _Pixels(Kind):
    """The kinds whose last axes are a height and a width, and which may be stored as files."""

    @property
    def _is_encoded(self) -> bool:
        return self.field.encoding == IMAGE_FILE

    @property
    def is_plain(self) -> bool:
        return super().is_plain and not self._geometry.steps

    @property
    def uses_threads(self) -> bool:
        return self._is_encoded or bool(self._geometry.steps)

    @property
    def is_padded(self) -> bool:
        shape = self.field.shape
        if self._geometry.steps and self._geometry.is_uneven:
            return True
        return None in (shape[:-2] if self._geometry.fixes_size else shape)


class ImageKind(_Pixels):
    """Pixels of shape (C, H, W), stored as they are or as JPEG and PNG files."""

    name = "image"
    per_row = 8

    @cached_property
    def _batcher(self) -> ImageBatcher:
        field, fast = self.field, self._geometry.fast_decode
        stacks = not self.is_padded
        return ImageBatcher(field.shape, field.stored_dtype, self._is_encoded, stacks, fast)

    @property
    def is_valid(self) -> bool:
        field = self.field
        if len(field.shape) != 3 or not field.shape[0]:
            return False
        if self._is_encoded:
            return field.dtype == "uint8" and field.shape[0] in (1, 3)
        return super().is_valid

    def store(self, column: Column) -> Column:
        if self.field.shape[0] == 3:
            column = _in_colour(column)
        return column if self._is_encoded else super().store(column)

    def decode(self, source: Rows, name: str, rows: Array, batch: Decoding) -> Array | list[Any]:
        if not self.uses_threads:
            return super().decode(source, name, rows, batch)
        views, shapes = source.views(name, rows)
        if self._is_input:
            layout = self._geometry.lay_out(shapes[:, 1:], batch.random)
            batch.moves = layout.moves
        else:
            layout = Layout.following(batch.moves, shapes[:, 1:])
        return self._batcher.read(views, shapes, layout, batch.cpus)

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
        pixels: Array = thinned(sample)[shown_bands(len(sample))].astype(np.float32)
        if len(sample) not in (1, 3):
            # Bands have scales of their own, and a few glints would leave the rest black.
            pixels = np.stack([stretched(band, 2) for band in pixels])
        else:
            pixels = pixels / 255 if sample.dtype == np.uint8 else stretched(pixels, 0)
        draw_pixels(axes, pixels.transpose(1, 2, 0), sample.shape, cmap="gray", vmin=0, vmax=1)

    def caption(self, sample: Any) -> str:
        return f"image {show_shape(sample.shape)}"


class MaskKind(_Pixels):
    """A class number for each pixel of the input: (H, W), or a stack of those."""

    name = "mask"

    @property
    def is_valid(self) -> bool:
        field = self.field
        return len(field.shape) > 1 and field.encoding != UTF8 and field.dtype in DTYPES

    def store(self, column: Column) -> Column:
        return column if self._is_encoded else super().store(column)

    def decode(self, source: Rows, name: str, rows: Array, batch: Decoding) -> Array | list[Any]:
        if not self.uses_threads:
            return super().decode(source, name, rows, batch)
        views, shapes = source.views(name, rows)
        moves = in_proportion(batch.moves, shapes[:, -2:])
        sizes = moves[-1].sizes.tolist() if moves else []
        down, across = (source_pixels(moves, axis) if moves else np.empty(0) for axis in (0, 1))
        dtype, fill, masks = DTYPES[self.field.dtype], batch.border(name), []
        for row, (view, shape) in enumerate(zip(views, shapes.tolist(), strict=True)):
            height = max(1, int(down[row].max()) + 1) if moves else None
            whole = (
                unpack_mask(view, shape, dtype, height) if self._is_encoded else view.reshape(shape)
            )
            if moves:
                height, width = sizes[row]
                masks.append(picked(whole, down[row, :height], across[row, :width], fill))
            else:
                masks.append(whole.copy())
        return masks if self.is_padded else np.stack(masks)

    def measure(self, column: Column, sums: Array | None) -> FieldStatistics:
        if sums is None and not is_whole(column.dtype):
            return super().measure(column, sums)
        return FieldStatistics.of_pixels(
            pixel_counts(columns.values_of(column)) if sums is None else sums.reshape(-1, 2)
        )

    def draw(self, axes: Any, sample: Any) -> None:
        """As amounts on one scale for all samples. A preview lays classes over their image."""
        if not sample.size:
            return super().draw(axes, sample)
        low, high = ((self.field.statistics or {}).get(name) for name in ("min", "max"))
        pixels = thinned(sample).astype(np.float32)
        pixels = pixels.reshape(-1, *pixels.shape[-2:]).max(axis=0)
        draw_pixels(axes, pixels, sample.shape, vmin=low, vmax=high)

    def caption(self, sample: Any) -> str:
        return f"mask of {some(np.unique(sample).tolist())}"


class BoxesKind(Kind):
    """Rows of left, top, right and bottom, in the input's pixels."""

    name = "boxes"

    @property
    def is_valid(self) -> bool:
        field = self.field
        return (field.encoding, field.dtype, field.shape) == (RAW, "float32", (None, 4))

    def decode(self, source: Rows, name: str, rows: Array, batch: Decoding) -> list[Any]:
        boxes = list(super().decode(source, name, rows, batch))
        return moved_boxes(boxes, batch.moves) if batch.moves else boxes

    def caption(self, sample: Any) -> str:
        return counted(len(sample), "box", "boxes")


KINDS = {
    kind.name: kind
    for kind in (Kind, CategoryKind, TextKind, TagsKind, ImageKind, MaskKind, BoxesKind, AudioKind)
}


def kind_of(field: Field, geometry: Geometry | None = None, is_input: bool = True) -> Kind:
    """The field's kind. The input takes the `geometry`, and other spatial fields follow it."""
    return KINDS[field.kind](field, geometry or Geometry(), is_input)


def with_kind(field: Field, is_image: bool) -> Field:
    """Give a field its kind: an image if the caller says so, else by its encoding and classes."""
    if is_image or field.encoding == IMAGE_FILE:
        return replace(field, kind=ImageKind.name)
    if field.encoding == UTF8:
        return replace(field, kind=TextKind.name)
    return replace(field, kind=CategoryKind.name if field.classes else Kind.name)


def has_bands_first(shape: Sequence[int | None]) -> bool:
    """Whether arrays could be (C, H, W). In (H, W, C) the last axis would be the shortest."""
    if len(shape) != 3 or not shape[0]:
        return False
    bands, height, width = (length or math.inf for length in shape)
    return bands in (1, 3) or width >= min(bands, height)


def guessed_kind(shapes: Array, dtype: DType, images: Array) -> str | None:
    """The kind of arrays that have a value for each pixel of images of these heights and widths.

    Only what could be nothing but a picture is one, since resizing that blends its values.
    """
    if shapes.shape[1] not in (2, 3) or min(shapes[:, -2:].min(), images.min()) < _LEAST_SIDE:
        return None
    ratios = proportions(*np.broadcast_arrays(images, shapes[:, -2:]))
    bands = set(shapes[:, 0].tolist()) if shapes.shape[1] == 3 else set()
    may_be_picture = dtype == np.uint8 or not is_whole(dtype)
    if (ratios == 1).all():
        return ImageKind.name if may_be_picture and bands == {3} else MaskKind.name
    factor = max(ratios.max(), 1 / ratios.min())
    is_scaled = ratios.min() == ratios.max() and math.isclose(factor, round(factor))
    is_picture = may_be_picture and (bands == {3} or (bands == {1} and ratios.min() > 1))
    return ImageKind.name if is_scaled and is_picture else None


def input_of(fields: Mapping[str, Field]) -> str:
    """The field that `transform`, `crop` and the like apply to."""
    return INPUT if INPUT in fields else next(name for name in fields if name != KEY)


def label_of(fields: Mapping[str, Field]) -> str | None:
    """The field that a sample has after its input, and whose `classes` are the dataset's."""
    if LABEL in fields:
        return LABEL
    if target := target_of(fields):
        return BOX_LABELS if BOX_LABELS in target else target[0]
    fields = {name: field for name, field in fields.items() if not field.never_label}
    labels = [name for name, field in fields.items() if field.classes or field.class_counts]
    masks = [name for name, field in fields.items() if field.is_mask and name != INPUT]
    return next(iter(labels + masks), None)


def target_of(fields: Mapping[str, Field]) -> list[str]:
    """The members of torchvision's target: the dict that is a sample's `y` if none is stored."""
    return [name for name, field in fields.items() if field.in_target]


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
