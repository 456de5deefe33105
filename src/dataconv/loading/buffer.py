"""Reading some of a dataset's samples into memory, in the order in which they lie on the disk."""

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
from dataconv.tasks import run_in_order

# Reading through a smaller gap costs a hard disk less than a seek.
_GAP_BYTES = 1_000_000
_LARGEST_READ = 12_000_000


class Stopped(Exception):
    """Nobody wants the result any more."""


@dataclass(frozen=True)
class Window:
    """Samples in memory, which are asked for by their places in it."""

    columns: Batch

    def gather(self, name: str, rows: Array) -> Column:
        column = self.columns[name]
        return columns.take(column, rows) if isinstance(column, Ragged) else column.take(rows, 0)

    def pieces(self, name: str, rows: Array) -> tuple[list[Array], Array]:
        column = self.columns[name]
        if not isinstance(column, Ragged):
            shapes = np.tile(column.shape[1:], (len(rows), 1))
            return [column[row].reshape(-1) for row in rows.tolist()], shapes
        bounds = zip(column.offsets[rows].tolist(), column.offsets[rows + 1].tolist(), strict=True)
        return [column.values[start:stop] for start, stop in bounds], column.shapes[rows]

    def part(self, rows: Array) -> Window:
        return Window({name: self.gather(name, rows) for name in self.columns})

    def joined(self, other: Window) -> Window:
        return Window(
            {n: columns.concatenate([c, other.columns[n]]) for n, c in self.columns.items()}
        )


def read_window(
    opened: OpenDataset, names: Sequence[str], rows: Array, spare_bytes: int, stop: threading.Event
) -> Batch:
    """The samples at rising `rows`. Reads that are under way take about `spare_bytes`."""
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
    """The bounds, as places in `rows`, of the samples that each read fetches."""
    gaps = np.flatnonzero(np.diff(rows) > 1 + min(_GAP_BYTES, largest // 8) / row_bytes) + 1
    for first, last in pairwise([0, *gaps.tolist(), len(rows)]):
        low, high = rows[first], rows[last - 1] + 1
        count = min(high - low, int((high - low) * row_bytes // max(1, largest)) + 1)
        cuts = first + rows[first:last].searchsorted(np.linspace(low, high, count + 1))
        yield from pairwise(np.unique(cuts).tolist())
