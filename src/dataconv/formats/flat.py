"""Fields as plain named arrays: `x`, and for a ragged one `x.offsets` and `x.shapes` too."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from dataconv.core.columns import Batch, Ragged
from dataconv.core.dtypes import DTYPES, Array, DType, dtype_name
from dataconv.core.manifest import Field, FileEntry
from dataconv.core.wording import show_shape
from dataconv.formats.layout import LayoutError, Placement, ReadRange


@dataclass(frozen=True)
class StoredArray:
    """An array as its file's header describes it."""

    name: str
    file: FileEntry
    start: int
    dtype: DType
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def expect(self, dtype: DType, shape: tuple[int, ...]) -> StoredArray:
        if (self.dtype, self.shape) != (dtype, shape):
            raise LayoutError(
                self.file.path,
                f"expected {self.name} to be {dtype_name(dtype)} {show_shape(shape)}, "
                f"found {dtype_name(self.dtype)} {show_shape(self.shape)}",
            )
        if self.start < 0 or not 0 <= self.size <= self.file.size - self.start:
            raise LayoutError(self.file.path, f"{self.name} reaches past the end of the file")
        return self

    def table(self, shape: tuple[int, ...], read: ReadRange) -> Array:
        """The values of an array of offsets or lengths."""
        self.expect(DTYPES["int64"], shape)
        return read(self.file.path, self.start, self.size).view(np.int64).reshape(shape)


def flatten(batches: Iterable[Batch]) -> Iterator[tuple[str, Array]]:
    """The named arrays of a shard, in stretches to be joined along their first axis."""
    written: dict[str, int] = {}
    for batch in batches:
        for name, column in batch.items():
            if not isinstance(column, Ragged):
                yield name, column
                continue
            yield name, column.values
            ends = column.offsets[1:] + written[name] if name in written else column.offsets
            written[name] = int(ends[-1])
            yield f"{name}.offsets", ends
            if column.shapes.shape[1]:
                yield f"{name}.shapes", column.shapes


def place_flat(
    name: str, field: Field, count: int, find: Callable[[str], StoredArray], read: ReadRange
) -> Placement:
    values = find(name)
    if field.dense:
        values.expect(field.stored_dtype, (count, *field.fixed_shape))
        return Placement(values.file.path, values.start, values.size)
    offsets = find(f"{name}.offsets").table((count + 1,), read)
    values.expect(field.stored_dtype, (int(offsets[-1]),))
    shapes = find(f"{name}.shapes").table((count, len(field.shape)), read) if field.shape else None
    unit = field.stored_dtype.itemsize
    spans = offsets[:-1], offsets[1:]
    return Placement(values.file.path, values.start, values.size, *spans, unit, shapes)


def bytes_of(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
