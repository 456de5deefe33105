"""`crop=` for sequences and audio: so many steps of each, from the middle or a random place."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dataconv.columns import RAW, Rows
from dataconv.dtypes import DTYPES, Array, cast
from dataconv.errors import UsageError
from dataconv.fields import Decoding, Field, Kind, TagsKind
from dataconv.formats.open_dataset import OpenDataset
from dataconv.geometry import Geometry
from dataconv.messages import show_shape
from dataconv.recycler import Recycler


def is_sequence(field: Field) -> bool:
    """Whether its samples have an axis of time. A row of a table or a small picture has none."""
    if field.is_spatial or field.encoding != RAW or not field.shape:
        return False
    if field.is_audio or None in field.shape:
        return None not in row_shape(field)
    if len(field.shape) == 1:
        return not field.columns and field.kind != TagsKind.name
    return len(field.shape) == 2 and field.column_axis is not None


def steps_in(opened: OpenDataset, name: str) -> Array:
    """The length of each sample, or one for all."""
    return opened.shapes(name)[:, opened.manifest.fields[name].time_axis]


def fields_in_step(opened: OpenDataset) -> list[str]:
    """The input, and the fields that have a value for each of its steps in every sample."""
    fields, main = opened.manifest.fields, opened.manifest.input
    return [main] + [
        name
        for name, field in fields.items()
        if name != main and field.encoding == RAW and field.shape and field.kind != TagsKind.name
        if not (field.columns and len(field.shape) == 1) and None not in row_shape(field)
        if (steps_in(opened, name) == steps_in(opened, main)).all()
    ]


def row_shape(field: Field) -> list[int | None]:
    """The shape of one step."""
    return [length for axis, length in enumerate(field.shape) if axis != field.time_axis]


@dataclass(frozen=True)
class TimeCrop:
    """`names` are the fields that are cut, all at the same place."""

    length: int
    is_random: bool
    names: tuple[str, ...]

    @classmethod
    def of(cls, opened: OpenDataset, crop: Any, is_random: bool) -> TimeCrop:
        main = opened.manifest.fields[opened.manifest.input]
        if not isinstance(crop, int | np.integer) or crop < 1:
            raise UsageError(
                f"crop: expected a number of steps for sequences of shape "
                f"{show_shape(main.shape)}, such as 16000; found {crop!r}."
            )
        steps = main.shape[main.time_axis]
        if steps is not None and steps < crop and not main.is_audio:
            raise UsageError(
                f"crop: expected at most the {steps:,} steps that every sample of shape "
                f"{show_shape(main.shape)} has, found {crop:,}."
            )
        return cls(operator.index(crop), is_random, tuple(fields_in_step(opened)))

    def kinds(self, stored: Mapping[str, Field]) -> dict[str, Kind]:
        return {name: CroppedKind(stored[name], self) for name in self.names if name in stored}


class CroppedKind(Kind):
    """Its `field` has the shape of the crops. A sample that is too short is padded at its end."""

    def __init__(self, field: Field, crop: TimeCrop) -> None:
        self._axis, self._crop, shape = field.time_axis, crop, list(field.shape)
        shape[self._axis], self._recycler = crop.length, Recycler()
        super().__init__(replace(field, shape=tuple(shape)), Geometry(), False)

    @property
    def is_plain(self) -> bool:
        return False

    def decode(self, source: Rows, name: str, rows: Array, batch: Decoding) -> Array:
        views, shapes = source.views(name, rows)
        length, steps = self._crop.length, shapes[:, self._axis]
        if batch.steps is None:
            spare, random = np.maximum(0, steps - length), batch.random
            starts = (
                random.integers(0, spare + 1) if random and self._crop.is_random else spare // 2
            )
            batch.steps = starts, np.minimum(steps, length)
        starts, counts = batch.steps
        shape, dtype = self.field.fixed_shape, self.field.stored_dtype
        # Casting while copying spares a second pass over the batch.
        if name == self._crop.names[0] and batch.wants_float32 and dtype.kind == "i":
            dtype = DTYPES["float32"]
        crops = self._recycler.empty((len(rows), *shape), dtype)
        if len(short := np.flatnonzero(counts < length)):
            fill, damaged = cast(np.array([value := batch.border(name)]), dtype)
            if damaged is not None:
                raise UsageError(
                    f"pad_value={value} does not fit {self.field.dtype}. Choose one that does."
                )
            crops[short] = fill
        # The steps of each channel follow each other, as do those of a sequence of rows.
        lines = shape[0] if self._axis else 1
        width = crops[:1].size // (lines * length)
        flat = crops.reshape(len(rows), lines, length * width)
        bounds = zip((starts * width).tolist(), (counts * width).tolist(), strict=True)
        for row, (view, (start, count)) in enumerate(zip(views, bounds, strict=True)):
            if lines == 1:
                flat[row, 0, :count] = view[start : start + count]
            else:
                flat[row, :, :count] = view.reshape(lines, -1)[:, start : start + count]
        return crops
