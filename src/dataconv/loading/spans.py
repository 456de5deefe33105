"""Overlapping runs of rows, with each row in memory once."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dataconv import columns
from dataconv.dtypes import Array


@dataclass(frozen=True)
class Spans:
    """A column whose sample i is `values[starts[i]:starts[i] + length]`."""

    values: Array
    starts: Array
    length: int

    def cut(self, rows: Array, first: int, count: int) -> Array:
        """`count` rows from the row `first` of some samples, stacked."""
        shape, size = (len(rows), count, *self.values.shape[1:]), self.values[:1].nbytes
        if not size:
            return np.empty(shape, self.values.dtype)
        data = self.values.reshape(-1).view(np.uint8)
        runs = np.ndarray(len(self.values) - count + 1, f"V{count * size}", data, strides=(size,))
        return np.ndarray(shape, self.values.dtype, runs[self.starts[rows] + first])

    def taken(self, rows: Array) -> Spans:
        """A copy with only the values of some samples."""
        begins, counts, starts = covering(self.starts[rows], self.length)
        return Spans(self.values.take(rows_in(begins, counts), 0), starts, self.length)

    @staticmethod
    def joined(pieces: Sequence[Spans]) -> Spans:
        offsets = columns.offsets_of([len(piece.values) for piece in pieces])
        starts = [piece.starts + offset for piece, offset in zip(pieces, offsets, strict=False)]
        values = np.concatenate([piece.values for piece in pieces])
        return Spans(values, np.concatenate(starts), pieces[0].length)


def added_rows(starts: Array, length: int) -> Array:
    """How many rows each span has beyond those of the spans that start before it."""
    if (np.diff(starts) >= 0).all():
        return np.minimum(np.diff(starts, prepend=starts[:1] - length), length)
    order, added = starts.argsort(kind="stable"), np.empty_like(starts)
    added[order] = added_rows(starts[order], length)
    return added


def covering(starts: Array, length: int) -> tuple[Array, Array, Array]:
    """The first row and the size of each run that the spans cover, and their starts in those runs.

    Spans that only touch stay in runs of their own, as they may be from two sequences.
    """
    if (starts[1:] < starts[:-1]).any():
        order, places = starts.argsort(kind="stable"), np.empty_like(starts)
        begins, counts, places[order] = covering(starts[order], length)
        return begins, counts, places
    added = added_rows(starts, length)
    firsts = np.flatnonzero(added == length)
    counts = np.add.reduceat(added, firsts) if len(firsts) else firsts
    np.cumsum(added, out=added)
    added -= length
    return starts[firsts], counts, added


def rows_in(begins: Array, counts: Array) -> Array:
    """All rows of some runs. They are many, so it makes no second array of them."""
    steps = np.ones(counts.sum(), np.int64)
    steps[columns.offsets_of(counts)[:-1]] = begins - np.append(0, begins + counts - 1)[:-1]
    return np.cumsum(steps, out=steps)
