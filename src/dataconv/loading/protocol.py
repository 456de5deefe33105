"""All that the Loader knows of a dataset."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch

from dataconv import columns
from dataconv.columns import Batch, Column, Ragged
from dataconv.dtypes import Array
from dataconv.loading.value_scale import Scale
from dataconv.tasks import Gate
from dataconv.transform_context import Padding, StoredInput


@dataclass(frozen=True)
class Buffer:
    """Stored samples in memory, not yet decoded."""

    columns: Batch

    def gather(self, name: str, rows: Array) -> Column:
        column = self.columns[name]
        return columns.take(column, rows) if isinstance(column, Ragged) else column.take(rows, 0)

    def views(self, name: str, rows: Array) -> tuple[list[Array], Array]:
        column = self.columns[name]
        if not isinstance(column, Ragged):
            shapes = np.tile(column.shape[1:], (len(rows), 1))
            return [column[row].reshape(-1) for row in rows.tolist()], shapes
        bounds = zip(column.offsets[rows].tolist(), column.offsets[rows + 1].tolist(), strict=True)
        return [column.values[start:stop] for start, stop in bounds], column.shapes[rows]


@dataclass(frozen=True)
class Run:
    """Samples to yield in order. `indices` index the buffer; `rows` maps those to dataset rows."""

    buffer: Buffer
    indices: Array
    rows: Array

    def copied(self, indices: Array) -> Run:
        """A run of some samples with a buffer of its own, so that the large one can be freed."""
        own = {name: self.buffer.gather(name, indices) for name in self.buffer.columns}
        return Run(Buffer(own), np.arange(len(indices)), self.rows[indices])

    def joined(self, other: Run) -> Run:
        """Two copied runs as one."""
        both = {
            name: columns.concatenate([column, other.buffer.columns[name]])
            for name, column in self.buffer.columns.items()
        }
        rows = np.concatenate([self.rows, other.rows])
        return Run(Buffer(both), np.arange(len(rows)), rows)


class SampleBytes(NamedTuple):
    """The most that a sample takes in a batch, besides while that is being made, and in a thread.

    A decoding thread has several samples at a time, which take at most `most_scratch`.
    """

    in_batch: int = 0
    working: int = 0
    scratch: int = 0
    most_scratch: int = 0


@dataclass(frozen=True)
class Description:
    """Facts about a dataset and its batches. The Loader asks anew for each epoch."""

    # What messages call the dataset.
    name: str
    # Tells this dataset from others in a saved state.
    checksum: int
    # What a batch holds, in order, and the dtypes of those that are cast on reading.
    fields: tuple[str, ...]
    dtypes: dict[str, torch.dtype]
    # The field that a batch transform gets, and how it is stored.
    input: str
    stored_input: StoredInput | None
    # The field of class numbers, if there is one.
    label: str | None
    # The stored fields that can be read without reading through the others.
    separate: frozenset[str]
    # Whether a batch is just rows of the stored arrays, so that many can be gathered at once.
    is_plain: bool
    # How many threads gain from making batches side by side; 0 if they must be made in turn.
    threads: int
    # Whether `batch` draws random numbers.
    is_random: bool
    bytes: SampleBytes = SampleBytes()  # noqa: RUF009
    # What has become of an input of bytes by the time that a batch transform gets it.
    scale: Scale = Scale.UNKNOWN


class MadeBatch(NamedTuple):
    """A batch, a function that its input still needs once it is on the device, and its padding."""

    parts: Any
    finish: Callable[[torch.Tensor], torch.Tensor] | None = None
    padding: Padding | None = None

    def finished(self, about: Description) -> MadeBatch:
        if self.finish is None:
            return self
        named = zip(about.fields, self.parts, strict=True)
        parts = tuple(self.finish(part) if name == about.input else part for name, part in named)
        return MadeBatch(parts, None, self.padding)


@runtime_checkable
class Loadable(Protocol):
    """Samples that can be read from the disk in bulk, and made into batches later."""

    def __len__(self) -> int: ...

    def describe(self) -> Description: ...

    def sizes(self, rows: Array | None) -> dict[str, Array | int]:
        """For each stored field that a batch needs, the bytes of each row, or one size for all."""

    def read(self, names: Sequence[str], rows: Array, spare_bytes: int, gate: Gate) -> Batch:
        """Read stored fields of sorted rows, with about `spare_bytes` of reads under way."""

    def batch(self, run: Run, random: np.random.Generator | None, at_once: int) -> MadeBatch:
        """Make one batch. `at_once` batches, this among them, share the processors."""
