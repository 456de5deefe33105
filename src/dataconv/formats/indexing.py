"""One field's samples in all shards, by their numbers."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

import numpy as np

from dataconv.core.columns import Column, Ragged, offsets_of
from dataconv.core.dtypes import Array
from dataconv.core.manifest import Field
from dataconv.formats.access import Access, MappedFiles
from dataconv.formats.layout import Placement

# A table of addresses makes a batch a fifth faster, for 8 bytes a sample in each process.
_MOST_TABULATED = 1_000_000


class FieldIndex:
    def __init__(
        self, space: Access, field: Field, places: list[Placement], shard_starts: Array
    ) -> None:
        self._space, self._field = space, field
        self._dtype, self._size = field.stored_dtype, field.sample_bytes
        self._shape = field.fixed_shape if field.dense else None
        self._places, self._shard_starts = places, shard_starts
        self._whole: Array | None = None
        if isinstance(space, MappedFiles) and field.dense and len(places) == 1:
            self._whole = _as_one_array(space, field, places[0], int(shard_starts[-1]))
        if self._shape is None:
            self.sizes = np.concatenate([place.spans()[1] for place in places])
            self.shapes = np.empty((shard_starts[-1], 0), np.int64)
            if field.shape:
                self.shapes = np.concatenate([p.shapes for p in places if p.shapes is not None])

    @cached_property
    def _addresses(self) -> Callable[[Array], Array]:
        places = self._places
        bases = np.array([self._space.addresses[place.file] + place.start for place in places])
        if places[0].begins is None:
            return _spaced_evenly(bases, self._shard_starts, self._size)
        pairs = zip(bases, places, strict=True)
        starts: Array = np.concatenate([base + p.spans()[0] for base, p in pairs])
        return starts.take

    def gather(self, rows: Array) -> Column:
        if self._whole is not None:
            return self._whole.take(rows, 0)
        addresses = self._addresses(rows)
        if self._shape is not None:
            values = self._space.gather(addresses, self._size)
            return np.ndarray((len(rows), *self._shape), self._dtype, values)
        sizes = self.sizes[rows]
        values = self._space.gather(addresses, sizes).view(self._dtype)
        offsets = offsets_of(sizes // self._dtype.itemsize)
        return Ragged(values, offsets, self.shapes[rows], self._field.encoding)

    def pieces(self, rows: Array) -> tuple[list[Array], Array]:
        if self._shape is not None:
            sizes, shapes = np.full(len(rows), self._size), np.tile(self._shape, (len(rows), 1))
        else:
            sizes, shapes = self.sizes[rows], self.shapes[rows]
        views = self._space.views(self._addresses(rows), sizes)
        return [view.view(self._dtype) for view in views], shapes


def _as_one_array(files: MappedFiles, field: Field, place: Placement, count: int) -> Array | None:
    """The samples where they lie side by side, since `take` is the fastest gather."""
    if place.begins is not None:
        return None
    data = files.peek(place.file, place.start, place.size)
    whole: Array = np.ndarray((count, *field.fixed_shape), field.stored_dtype, data)
    # Otherwise `take` would copy all of it for each batch.
    return whole if whole.flags.aligned else None


def _spaced_evenly(bases: Array, starts: Array, size: int) -> Callable[[Array], Array]:
    """The addresses of rows of `size` bytes in shards at `bases`, or IndexError."""
    origins, count = bases - starts[:-1] * size, int(starts[-1])
    if count <= _MOST_TABULATED:
        table: Array = origins.repeat(np.diff(starts)) + np.arange(count) * size
        return table.take

    def address(rows: Array) -> Array:
        # Seen as unsigned, a negative number is huge, so one pass checks both ends.
        if rows.view(np.uint64).max(initial=0) >= count:
            if rows.min() < -count or rows.max() >= count:
                raise IndexError
            rows = rows % count
        addresses: Array = rows * size + origins.take(starts[1:].searchsorted(rows, "right"))
        return addresses

    return address
