"""What a format must do: write a shard, and say where in it each field's bytes lie."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeAlias

import numpy as np

from dataconv.core.columns import RAW, Batch, Column
from dataconv.core.dtypes import Array
from dataconv.core.manifest import Field, FileEntry

# (file name, first byte, number of bytes) -> those bytes
ReadRange: TypeAlias = Callable[[str, int, int], Array]


class LayoutError(Exception):
    """A file does not hold what the manifest says. Its arguments are the file and the problem."""


@dataclass(frozen=True)
class Shard:
    """A run of samples that is written as a unit."""

    number: int
    first: int
    count: int
    fields: dict[str, Field]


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
    def is_shared(self) -> bool:
        """Whether it is a whole file in which the fields take turns. Others follow a header."""
        return self.start == 0

    def spans(self, rows: slice = slice(None)) -> tuple[Array, Array]:
        """Each sample's first byte, counted from `start`, and its number of bytes."""
        assert self.begins is not None and self.ends is not None
        return self.begins[rows] * self.unit, (self.ends[rows] - self.begins[rows]) * self.unit

    def is_sound(self, field: Field) -> bool:
        """Whether every sample lies inside the stretch and has the size that its shape needs."""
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


class Rows(Protocol):
    """Samples by their numbers: an open dataset, or a part of it in memory."""

    def gather(self, name: str, rows: Array) -> Column:
        """A fresh copy of one field's samples."""

    def pieces(self, name: str, rows: Array) -> tuple[list[Array], Array]:
        """Each sample's flat values, not copied, and the samples' shapes."""


class Format(Protocol):
    sharded: bool
    dataset_class: str

    def overhead(self, fields: dict[str, Field]) -> int:
        """About how many bytes a sample takes beyond its values."""

    def write(self, folder: Path, shard: Shard, batches: Iterable[Batch]) -> list[str]:
        """Write a shard, and name the files that hold it."""

    def locate(
        self, files: list[FileEntry], fields: dict[str, Field], read: ReadRange
    ) -> dict[str, Placement]:
        """Find each field in a shard's files, or raise LayoutError."""
