"""Reading a run of one shard's samples with as few, and as large, reads as there can be."""

from __future__ import annotations

import numpy as np

from dataconv.core.columns import Batch, Column, Ragged, join_spans, offsets_of, runs_in
from dataconv.core.dtypes import Array
from dataconv.core.manifest import Field
from dataconv.formats.layout import Placement, ReadRange

# Fields that lie this close are fetched in one read.
_GAP = 1 << 15


class RowRange:
    """Some fields of a run of one shard's samples. `extents` are the reads that fetch them."""

    def __init__(
        self, placements: dict[str, Placement], fields: dict[str, Field], rows: slice
    ) -> None:
        self._placements, self._fields, self._rows = placements, fields, rows
        self._spans = {
            name: _spans(placements[name], field, rows) for name, field in fields.items()
        }
        waiting = sorted(
            (placements[name].file, int(starts.min()), int((starts + sizes).max()), name)
            for name, (starts, sizes) in self._spans.items()
        )
        self.extents: dict[tuple[str, int, int], list[str]] = {}
        while waiting:
            file, first, last, _ = waiting[0]
            names = []
            while waiting and waiting[0][0] == file and waiting[0][1] <= last + _GAP:
                _, _, end, name = waiting.pop(0)
                last = max(last, end)
                names.append(name)
            self.extents[file, first, last - first] = names

    def read(self, read: ReadRange) -> Batch:
        """A column may be a view of the bytes that `read` gave."""
        batch: Batch = {}
        for (file, first, size), names in self.extents.items():
            data = read(file, first, size)
            for name in names:
                starts, sizes = self._spans[name]
                layout = self._placements[name], self._fields[name], self._rows
                batch[name] = _column(data, starts - first, sizes, *layout)
        return batch


def _spans(placement: Placement, field: Field, rows: slice) -> tuple[Array, Array]:
    """Where the samples' bytes begin in the file, and how many they are; dense ones as one span."""
    if placement.begins is None:
        start, count = placement.start + rows.start * field.sample_bytes, rows.stop - rows.start
        return np.array([start]), np.array([count * field.sample_bytes])
    starts, sizes = placement.spans(rows)
    return starts + placement.start, sizes


def _column(
    data: Array, starts: Array, sizes: Array, placement: Placement, field: Field, rows: slice
) -> Column:
    dtype, count, size = field.stored_dtype, rows.stop - rows.start, int(sizes[0])
    if (starts[1:] == (starts + sizes)[:-1]).all():
        values = data[starts[0] : starts[-1] + sizes[-1]]
        # Neither a misaligned view, nor one that keeps other fields' bytes alive.
        values = values if len(values) == len(data) else values.copy()
    elif field.dense and size:
        values = runs_in(data, size)[starts]
    else:
        values = join_spans(data, starts, sizes)
    if field.dense:
        return np.ndarray((count, *field.fixed_shape), dtype, values)
    shapes = np.empty((count, 0), np.int64) if placement.shapes is None else placement.shapes[rows]
    offsets = offsets_of(sizes // dtype.itemsize)
    return Ragged(values.view(dtype), offsets, np.array(shapes), field.encoding)
