"""Batches of columns: the one form in which samples travel."""

from __future__ import annotations

import math
import mmap
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Protocol, TypeAlias

import numpy as np

from dataconv.dtypes import Array, DType

# How a column's values stand for its samples. These are the manifest's `encoding`.
RAW = "raw"
UTF8 = "utf-8"
IMAGE_FILE = "image"
# Follows each name in a list of them. It is ASCII's unit separator.
NAME_END = "\x1f"

_LEAST_MAPPED = 1 << 20


@dataclass(frozen=True)
class Ragged:
    """Samples of differing sizes. Sample i is `values[offsets[i]:offsets[i + 1]]`.

    `shapes` has a row a sample: its shape once decoded. Strings have no axes.
    """

    values: Array
    offsets: Array
    shapes: Array
    encoding: str = RAW

    def __len__(self) -> int:
        return len(self.shapes)

    @property
    def dtype(self) -> DType:
        return self.values.dtype

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.offsets.nbytes + self.shapes.nbytes

    def flat_samples(self) -> list[Array]:
        """Each sample's flat values."""
        return [self.values[start:stop] for start, stop in pairwise(self.offsets.tolist())]

    def arrays(self) -> list[Array]:
        shapes = self.shapes.tolist()
        return [
            flat.reshape(shape) for flat, shape in zip(self.flat_samples(), shapes, strict=True)
        ]

    def strings(self) -> list[str]:
        data = self.values.tobytes()
        bounds = pairwise(self.offsets.tolist())
        return [data[start:stop].decode("utf-8", "surrogatepass") for start, stop in bounds]


Column: TypeAlias = Array | Ragged
Batch: TypeAlias = dict[str, Column]


class Rows(Protocol):
    """Random access to stored samples: an open dataset, or a buffer in memory."""

    def gather(self, name: str, rows: Array) -> Column:
        """A fresh copy of one field's samples."""

    def views(self, name: str, rows: Array) -> tuple[list[Array], Array]:
        """Each sample's flat values, read-only and not copied, and the samples' shapes."""


def allocate(shape: tuple[int, ...], dtype: DType) -> Array:
    """An empty array that takes memory only as it is filled, and gives it back when it is dropped.

    Linux's malloc would keep a freed array of up to 32 MB, for each thread that has made one.
    """
    if (size := math.prod(shape) * dtype.itemsize) < _LEAST_MAPPED or sys.platform != "linux":
        return np.empty(shape, dtype)
    try:
        memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    except OSError:
        # NumPy's MemoryError says how much was asked for.
        return np.empty(shape, dtype)
    with suppress(OSError, AttributeError):  # Not every kernel or build has huge pages.
        memory.madvise(mmap.MADV_HUGEPAGE)
    return np.ndarray(shape, dtype, memory)


def offsets_of(sizes: Array | Sequence[int]) -> Array:
    offsets = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=offsets[1:])
    return offsets


def positions_within(counts: Array) -> Array:
    """0, 1, ... for each count: [2, 3] gives [0, 1, 0, 1, 2]."""
    offsets = offsets_of(counts)
    positions: Array = np.arange(offsets[-1]) - offsets[:-1].repeat(counts)
    return positions


def from_shapes(values: Array, shapes: Array) -> Ragged:
    return Ragged(values, offsets_of(shapes.prod(axis=1)), shapes)


def from_strings(strings: Sequence[str]) -> Ragged:
    # File names that are not valid Unicode reach Python as lone surrogates.
    encoded = [string.encode("utf-8", "surrogatepass") for string in strings]
    values = np.frombuffer(b"".join(encoded), np.uint8)
    no_axes = np.empty((len(encoded), 0), np.int64)
    return Ragged(values, offsets_of([len(string) for string in encoded]), no_axes, UTF8)


def join_names(names: Iterable[str]) -> str:
    return "".join(name + NAME_END for name in names)


def split_names(text: str) -> list[str]:
    return text.split(NAME_END)[:-1]


def from_name_lists(lists: Sequence[Sequence[str]]) -> Ragged:
    """Several names for each sample, such as its tags, as text until they are numbered."""
    return from_strings([join_names(names) for names in lists])


def name_lists_of(column: Column) -> list[list[str]]:
    return [split_names(text) for text in strings_of(column)]


def from_files(files: Sequence[bytes], shapes: Array | None = None) -> Ragged:
    """A column of encoded images. Their shapes are unknown until they have been decoded once."""
    values = np.frombuffer(b"".join(files), np.uint8)
    shapes = np.empty((len(files), 0), np.int64) if shapes is None else shapes
    return Ragged(values, offsets_of([len(file) for file in files]), shapes, IMAGE_FILE)


def row_keys(path: str, rows: Array) -> Ragged:
    """The strings `path:row` for rising row numbers, made without a loop over them."""
    prefix = from_strings([path and f"{path}:"]).values
    digits = 1 + (10 ** np.arange(1, 18)).searchsorted(rows, "right")
    blocks = [np.empty(0, np.uint8)]
    for width in np.flatnonzero(np.bincount(digits)).tolist():
        numbers = rows[digits == width]
        block = np.empty((len(numbers), len(prefix) + width), np.uint8)
        block[:, : len(prefix)] = prefix
        for place in range(1, width + 1):
            # Dividing by one number is vectorised, and taking a remainder is not.
            tens = numbers // 10
            block[:, -place], numbers = numbers - 10 * tens + ord("0"), tens
        blocks.append(block.ravel())
    no_axes = np.empty((len(rows), 0), np.int64)
    return Ragged(np.concatenate(blocks), offsets_of(digits + len(prefix)), no_axes, UTF8)


def from_arrays(arrays: Sequence[Array]) -> Column:
    """A column of arrays that share their dtype and their number of axes."""
    if len({array.shape for array in arrays}) == 1:
        return np.array(arrays)
    shapes = np.array([array.shape for array in arrays], np.int64)
    return from_shapes(np.concatenate([array.ravel() for array in arrays]), shapes)


def to_ragged(column: Column) -> Ragged:
    if isinstance(column, Ragged):
        return column
    return from_shapes(column.ravel(), shapes_of(column))


def encoding_of(column: Column) -> str:
    return column.encoding if isinstance(column, Ragged) else RAW


def values_of(column: Column) -> Array:
    return column.values if isinstance(column, Ragged) else column


def with_values(column: Column, values: Array) -> Column:
    return replace(column, values=values) if isinstance(column, Ragged) else values


def copy_of(column: Column) -> Column:
    """A column that shares no memory with this one."""
    if isinstance(column, Ragged):
        values, offsets, shapes = map(np.array, (column.values, column.offsets, column.shapes))
        return Ragged(values, offsets, shapes, column.encoding)
    return np.array(column, order="C")


def strings_of(column: Column) -> list[str]:
    assert isinstance(column, Ragged)
    return column.strings()


def string_at(column: Column, row: int) -> str:
    return strings_of(take(column, slice(row, row + 1)))[0]


def shapes_of(column: Column) -> Array:
    if isinstance(column, Ragged):
        return column.shapes
    return np.tile(np.array(column.shape[1:], np.int64), (len(column), 1))


def count_axes(column: Column) -> int:
    """Those of a sample."""
    return column.shapes.shape[1] if isinstance(column, Ragged) else column.ndim - 1


def sizes_of(column: Column) -> Array:
    """How many values each sample has."""
    if isinstance(column, Ragged):
        return np.diff(column.offsets)
    return np.full(len(column), math.prod(column.shape[1:]), np.int64)


def bytes_before(column: Column, row: int) -> int:
    """The bytes of the values of the first `row` samples."""
    if isinstance(column, Ragged):
        return int(column.offsets[row]) * column.dtype.itemsize
    return column[:row].nbytes


def length_of(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def take(column: Column, rows: Array | slice) -> Column:
    """Some rows of a column. A slice shares the column's memory."""
    if not isinstance(column, Ragged):
        return column[rows]
    if isinstance(rows, slice):
        start, stop, _ = rows.indices(len(column))
        offsets = column.offsets[start : stop + 1]
        values = column.values[offsets[0] : offsets[-1]]
        return Ragged(values, offsets - offsets[0], column.shapes[rows], column.encoding)
    starts = column.offsets[rows]
    sizes = column.offsets[rows + 1] - starts
    item = column.dtype.itemsize
    values = join_spans(column.values.view(np.uint8), starts * item, sizes * item)
    return Ragged(
        values.view(column.dtype), offsets_of(sizes), column.shapes[rows], column.encoding
    )


def take_batch(batch: Batch, rows: Array | slice) -> Batch:
    return {name: take(column, rows) for name, column in batch.items()}


def byte_runs(data: Array, size: int) -> Array:
    """A view whose item n is `data[n:n + size]`, so that one NumPy index copies many runs."""
    return np.ndarray(len(data) - size + 1, f"V{size}", data, strides=(1,))


def join_spans(data: Array, starts: Array, sizes: Array) -> Array:
    """A fresh array of the given runs of bytes, one after the other."""
    view = data.data
    bounds = zip(starts.tolist(), (starts + sizes).tolist(), strict=True)
    return np.frombuffer(bytearray().join([view[start:stop] for start, stop in bounds]), np.uint8)


def concatenate(columns: Sequence[Column]) -> Column:
    """Columns of one dtype and encoding, joined. It is ragged if any of them is."""
    if len(columns) == 1:
        return columns[0]
    if not any(isinstance(column, Ragged) for column in columns):
        return np.concatenate([values_of(column) for column in columns])
    parts = [to_ragged(column) for column in columns]
    return Ragged(
        np.concatenate([part.values for part in parts]),
        offsets_of(np.concatenate([sizes_of(part) for part in parts])),
        np.concatenate([part.shapes for part in parts]),
        parts[0].encoding,
    )
