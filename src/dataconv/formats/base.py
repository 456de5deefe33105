"""What a format must do: write a shard, and say where in it each field's bytes lie."""

from __future__ import annotations

import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple, Protocol, TypeAlias, TypeVar

import numpy as np

from dataconv.codecs.headers import ArrayHeader
from dataconv.columns import RAW, Batch, Ragged, values_of
from dataconv.dtypes import DTYPES, Array, DType, dtype_name
from dataconv.errors import BadSample
from dataconv.fields import Field
from dataconv.manifest import FileEntry
from dataconv.messages import show_shape
from dataconv.storage.in_place import InPlaceFile
from dataconv.storage.locations import RangedFile

T = TypeVar("T")

# (file name, first byte, number of bytes) -> those bytes
ReadRange: TypeAlias = Callable[[str, int, int], Array]


class LayoutError(Exception):
    """A file does not hold what the manifest says. Its arguments are the file and the problem."""


@dataclass(frozen=True)
class Shard:
    """A run of samples that is written as a unit. A memmap's all go into the same files."""

    number: int
    first: int
    count: int
    fields: dict[str, Field]
    is_last: bool = True

    def entry(self, name: str, file: InPlaceFile) -> FileEntry:
        return FileEntry(name, self.number, self.count, file.position, f"{file.checksum:08x}")


@dataclass(frozen=True)
class Placement:
    """Where one field of one shard lies: `size` bytes of `file` from `start`.

    Without `begins`, samples of one size follow each other. With it, sample i runs from
    `begins[i]` to `ends[i]`, counted from `start` in steps of `unit` bytes.
    """

    file: str
    start: int
    size: int
    begins: Array | None = None
    ends: Array | None = None
    unit: int = 1
    shapes: Array | None = None

    @property
    def is_interleaved(self) -> bool:
        """True for tars, which store a sample's fields together. Others begin with a header."""
        return self.start == 0

    def spans(self, rows: slice = slice(None)) -> tuple[Array, Array]:
        """Each sample's first byte, counted from `start`, and its number of bytes."""
        assert self.begins is not None and self.ends is not None
        return self.begins[rows] * self.unit, (self.ends[rows] - self.begins[rows]) * self.unit

    def is_sound(self, field: Field) -> bool:
        """Whether every sample lies within these bytes and has the size that its shape needs."""
        if self.begins is None or self.ends is None:
            return True
        limit = self.size // self.unit
        sizes = self.ends - self.begins
        if self.begins.min() < 0 or self.ends.max() > limit or (self.begins > self.ends).any():
            return False
        if self.shapes is None:
            return not field.dense or bool((sizes * self.unit == field.sample_bytes).all())
        for axis, length in enumerate(field.shape):
            lengths = self.shapes[:, axis]
            if (lengths < 0 if length is None else lengths != length).any():
                return False
        needed = self.shapes.prod(axis=1, dtype=np.float64) * field.stored_dtype.itemsize
        return field.encoding != RAW or bool((sizes * self.unit == needed).all())


class WrittenShard(NamedTuple):
    """The files that a shard has completed, and where it has put each field's values."""

    files: list[FileEntry]
    placements: dict[str, Placement]


class Format(Protocol):
    sharded: bool
    dataset_class: str

    def overhead(self, fields: dict[str, Field]) -> int:
        """About how many bytes a sample takes beyond its values."""

    def write(self, folder: Path, shard: Shard, batches: Iterable[Batch]) -> WrittenShard:
        """Write a shard over any earlier version of it."""

    def locate(
        self, files: list[FileEntry], fields: dict[str, Field], read: ReadRange
    ) -> dict[str, Placement]:
        """Find each field in a shard's files, or raise LayoutError."""


@dataclass(frozen=True)
class StoredArray:
    """A named array in one of a dataset's files."""

    name: str
    file: FileEntry
    header: ArrayHeader

    def expect(self, dtype: DType, shape: tuple[int, ...]) -> ArrayHeader:
        """The header, once it is known to have this dtype and shape and to fit in the file."""
        found = self.header
        if (found.dtype, found.shape) != (dtype, shape):
            raise LayoutError(
                self.file.path,
                f"expected {self.name} to be {dtype_name(dtype)} {show_shape(shape)}, "
                f"found {dtype_name(found.dtype)} {show_shape(found.shape)}",
            )
        if not 0 <= found.size <= self.file.size - found.start:
            raise LayoutError(self.file.path, f"{self.name} reaches past the end of the file")
        return found

    def table(self, shape: tuple[int, ...], read: ReadRange) -> Array:
        """Read an int64 array of offsets or lengths."""
        header = self.expect(DTYPES["int64"], shape)
        return read(self.file.path, header.start, header.size).view(np.int64).reshape(shape)


def parse_header(file: FileEntry, read: ReadRange, parse: Callable[[IO[bytes]], T]) -> T:
    """Run a header parser on one of a dataset's files."""
    stream = RangedFile(lambda start, size: read(file.path, start, size).tobytes(), file.size)
    try:
        return parse(io.BufferedReader(stream, 4096))
    except BadSample as error:
        raise LayoutError(file.path, error.problem) from error


def flatten(
    batches: Iterable[Batch], values_before: Mapping[str, int] | None = None
) -> dict[str, list[Array]]:
    """A shard's arrays by name, each in pieces that are to be concatenated.

    Where the arrays go on from earlier ones, `values_before` has those of each ragged field.
    """
    arrays: dict[str, list[Array]] = defaultdict(list)
    written = dict(values_before or {})
    for batch in batches:
        for name, column in batch.items():
            arrays[name].append(values_of(column))
            if isinstance(column, Ragged):
                ends = column.offsets[1:] + written[name] if name in written else column.offsets
                written[name] = int(ends[-1])
                arrays[f"{name}.offsets"].append(ends)
                if column.shapes.shape[1]:
                    arrays[f"{name}.shapes"].append(column.shapes)
    return arrays


def write_pieces(file: InPlaceFile, name: str, pieces: Iterable[Array]) -> Placement:
    """Write one array into the file of this name."""
    start = file.position
    for piece in pieces:
        file.write(bytes_of(piece))
    return Placement(name, start, file.position - start)


def place_flat(
    name: str, field: Field, count: int, find: Callable[[str], StoredArray], read: ReadRange
) -> Placement:
    """Locate a field that `flatten` laid out."""
    values = find(name)
    if field.dense:
        header = values.expect(field.stored_dtype, (count, *field.fixed_shape))
        return Placement(values.file.path, header.start, header.size)
    offsets = find(f"{name}.offsets").table((count + 1,), read)
    header = values.expect(field.stored_dtype, (int(offsets[-1]),))
    shapes = find(f"{name}.shapes").table((count, len(field.shape)), read) if field.shape else None
    unit = field.stored_dtype.itemsize
    spans = offsets[:-1], offsets[1:]
    return Placement(values.file.path, header.start, header.size, *spans, unit, shapes)


def bytes_of(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
