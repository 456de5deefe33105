"""Samples in memory, and reading them there in the order in which they lie on the disk."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from dataconv import columns
from dataconv.columns import Batch, Column, Ragged
from dataconv.dtypes import Array
from dataconv.formats.open_dataset import OpenDataset
from dataconv.loading.threads import Stopped
from dataconv.tasks import run_in_order

# Reading through a smaller gap costs a hard disk less than a seek.
_GAP_BYTES = 1_000_000
_LARGEST_READ = 12_000_000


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


def read_rows(
    opened: OpenDataset, names: Sequence[str], rows: Array, spare_bytes: int, stop: threading.Event
) -> Batch:
    """Read the samples at sorted `rows`, with about `spare_bytes` of reads under way."""
    batch = {name: opened.allocate(name, rows) for name in names}
    if not names or not len(rows):
        return batch

    def read(places: tuple[int, int]) -> tuple[tuple[int, int], Batch]:
        wanted = rows[slice(*places)]
        found = opened.read(names, int(wanted[0]), int(wanted[-1]) + 1)
        is_run = (np.diff(wanted) == 1).all()
        return places, found if is_run else columns.take_batch(found, wanted - wanted[0])

    # The next reads are announced while the last is copied, so the disk never rests.
    at_once = opened.readers + 2
    largest = min(_LARGEST_READ, spare_bytes // at_once)

    def reads() -> Iterator[tuple[int, int]]:
        for first, last in _reads(rows, opened.bytes_on_disk(names), largest):
            opened.announce(names, int(rows[first]), int(rows[last - 1]) + 1)
            yield first, last

    with (
        ThreadPoolExecutor(opened.readers, "dataconv-read") as threads,
        closing(run_in_order(threads, read, reads(), at_once)) as results,
    ):
        for (first, last), found in results:
            if stop.is_set():
                raise Stopped
            for name, target in batch.items():
                if isinstance(target, Ragged):
                    start, end = target.offsets[[first, last]]
                    target.values[start:end] = columns.values_of(found[name])
                else:
                    target[first:last] = found[name]
    return batch


def _reads(rows: Array, row_bytes: float, largest: int) -> Iterator[tuple[int, int]]:
    """Yield the (start, stop) in `rows` of each read, splitting at gaps and at `largest` bytes."""
    gaps = np.flatnonzero(np.diff(rows) > 1 + min(_GAP_BYTES, largest // 8) / row_bytes) + 1
    for first, last in pairwise([0, *gaps.tolist(), len(rows)]):
        low, high = rows[first], rows[last - 1] + 1
        count = min(high - low, int((high - low) * row_bytes // max(1, largest)) + 1)
        cuts = first + rows[first:last].searchsorted(np.linspace(low, high, count + 1))
        yield from pairwise(np.unique(cuts).tolist())
