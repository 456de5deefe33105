"""Stored samples in memory, not yet decoded."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dataconv import columns
from dataconv.columns import Column, Ragged
from dataconv.dtypes import Array
from dataconv.loading.spans import Spans


@dataclass(frozen=True)
class Mixed:
    """A column of several datasets' samples. Sample i is `parts[owners[i]][indices[i]]`."""

    parts: dict[int, Column]
    owners: Array
    indices: Array

    @classmethod
    def of(cls, parts: dict[int, Column], owners: Array) -> Mixed:
        """From each dataset's samples, in the order in which `owners` names it."""
        indices = np.empty(len(owners), np.int32)
        for _, places in by_owner(owners):
            indices[places] = np.arange(len(places))
        return cls(parts, owners.astype(np.int32), indices)

    def stacked(self, rows: Array) -> Array:
        """Some samples as one array, where all parts are dense and alike."""
        first = columns.values_of(next(iter(self.parts.values())))
        stacked, indices = np.empty((len(rows), *first.shape[1:]), first.dtype), self.indices[rows]
        for owner, places in by_owner(self.owners[rows]):
            stacked[places] = columns.values_of(self.parts[owner]).take(indices[places], 0)
        return stacked


def by_owner(owners: Array) -> Iterator[tuple[int, Array]]:
    """Each owner that occurs, and its places."""
    for owner in np.flatnonzero(np.bincount(owners)).tolist():
        yield owner, np.flatnonzero(owners == owner)


@dataclass(frozen=True)
class Buffer:
    columns: Mapping[str, Any]

    def gather(self, name: str, rows: Array) -> Column:
        column = self.columns[name]
        return column.stacked(rows) if isinstance(column, Mixed) else _taken(column, rows)

    def views(self, name: str, rows: Array) -> tuple[list[Array], Array]:
        column = self.columns[name]
        if not isinstance(column, Ragged):
            shapes = np.tile(column.shape[1:], (len(rows), 1))
            return [column[row].reshape(-1) for row in rows.tolist()], shapes
        bounds = zip(column.offsets[rows].tolist(), column.offsets[rows + 1].tolist(), strict=True)
        return [column.values[start:stop] for start, stop in bounds], column.shapes[rows]

    def filled_bytes(self, count: int) -> int:
        """What one dataset's first samples take."""
        return sum(
            own.values.nbytes if isinstance(own, Spans) else columns.bytes_before(own, count)
            for own in self.columns.values()
        )

    def whole(self, name: str) -> Array:
        """All values of a dense field."""
        column = self.columns[name]
        if isinstance(column, Mixed):
            return column.stacked(np.arange(len(column.owners)))
        return columns.values_of(column)

    def taken(self, rows: Array) -> Buffer:
        """A copy of some samples."""
        return Buffer({name: _taken(column, rows) for name, column in self.columns.items()})

    @staticmethod
    def joined(buffers: Sequence[Buffer]) -> Buffer:
        """Copies of samples, one after the other."""
        names = buffers[0].columns
        return Buffer({name: _joined([own.columns[name] for own in buffers]) for name in names})


def _taken(column: Any, rows: Array) -> Any:
    if isinstance(column, Spans):
        return column.taken(rows)
    if not isinstance(column, Mixed):
        return columns.take(column, rows) if isinstance(column, Ragged) else column.take(rows, 0)
    owners, indices = column.owners[rows], column.indices[rows]
    parts = {n: _taken(column.parts[n], indices[places]) for n, places in by_owner(owners)}
    return Mixed.of(parts, owners)


def _joined(pieces: list[Any]) -> Any:
    if isinstance(pieces[0], Spans):
        return Spans.joined(pieces)
    if not isinstance(pieces[0], Mixed):
        return columns.concatenate(pieces)
    owned = defaultdict(list)
    for piece in pieces:
        for owner, column in piece.parts.items():
            owned[owner].append(column)
    parts = {owner: _joined(own) for owner, own in owned.items()}
    return Mixed.of(parts, np.concatenate([piece.owners for piece in pieces]))


@dataclass(frozen=True)
class Run:
    """Samples to yield in order: their `indices` in the buffer, and their `rows` in the dataset."""

    buffer: Buffer
    indices: Array
    rows: Array

    def __len__(self) -> int:
        return len(self.indices)

    def cut(self, start: int, stop: int | None = None) -> Run:
        return Run(self.buffer, self.indices[start:stop], self.rows[start:stop])

    def copied(self) -> Run:
        """The same with a buffer of its own, so that the large one can be freed."""
        return Run(self.buffer.taken(self.indices), np.arange(len(self)), self.rows.copy())

    def joined(self, other: Run) -> Run:
        """Two copied runs as one."""
        rows = np.concatenate([self.rows, other.rows])
        return Run(Buffer.joined([self.buffer, other.buffer]), np.arange(len(rows)), rows)
