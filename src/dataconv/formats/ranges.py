"""Reading a run of one shard's samples with as few, and as large, reads as there can be."""

from __future__ import annotations

import numpy as np

from dataconv.core.columns import Batch, Column, Ragged, join_spans, offsets_of
from dataconv.core.dtypes import Array
from dataconv.core.manifest import Field
from dataconv.formats.layout import Placement, ReadRange

# Reading through a gap of this size costs less than a seek.
_GAP = 1 << 18


def read_rows(
    placements: dict[str, Placement], fields: dict[str, Field], rows: slice, read: ReadRange
) -> Batch:
    """The fields' samples. A column may be a view of the bytes that `read` gave."""
    spans = {name: _spans(placements[name], field, rows) for name, field in fields.items()}
    extents = sorted(
        (placements[name].file, int(starts.min()), int((starts + sizes).max()), name)
        for name, (starts, sizes) in spans.items()
    )
    batch: Batch = {}
    while extents:
        file, first, last, _ = extents[0]
        names = []
        while extents and extents[0][0] == file and extents[0][1] <= last + _GAP:
            _, _, end, name = extents.pop(0)
            last = max(last, end)
            names.append(name)
        data = read(file, first, last - first)
        for name in names:
            starts, sizes = spans[name]
            batch[name] = _column(data, starts - first, sizes, placements[name], fields[name], rows)
    return {name: batch[name] for name in fields}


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
        values = np.ndarray(len(data) - size + 1, f"V{size}", data, strides=(1,))[starts]
    else:
        values = join_spans(data, starts, sizes)
    if field.dense:
        return np.ndarray((count, *field.fixed_shape), dtype, values)
    shapes = np.empty((count, 0), np.int64) if placement.shapes is None else placement.shapes[rows]
    offsets = offsets_of(sizes // dtype.itemsize)
    return Ragged(values.view(dtype), offsets, np.array(shapes), field.encoding)
