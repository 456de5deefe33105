"""Applying --dtype, --shape and the image options to what a reader yields."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from dataconv.converter.imaging import store_images
from dataconv.core import columns
from dataconv.core.columns import IMAGE, RAW, Batch, Ragged
from dataconv.core.dtypes import DTYPES, Array, cast, computable
from dataconv.core.errors import BadSample, UsageError
from dataconv.core.options import Options
from dataconv.core.wording import show_shape
from dataconv.readers.protocol import LINE, Found, Reader


def conform(batch: Batch, reader: Reader) -> Iterator[Found]:
    """Image files are decoded and then cast; arrays get their shape, and then are images."""
    options = reader.options
    store = reader.store or options.store_for_arrays
    steps = [lambda batch: _cast_and_reshape(batch, options)]
    if columns.encoding_of(batch["x"]) == IMAGE:
        steps.insert(0, lambda batch: store_images(batch, options, store))
    elif options.changes_images:
        steps.append(lambda batch: store_images(batch, options, store))
    for found in steps[0](batch):
        more = isinstance(found, dict) and columns.length_of(found) and len(steps) > 1
        yield from steps[1](found) if more else [found]


def _cast_and_reshape(batch: Batch, options: Options) -> Iterator[Found]:
    """The batch with `x` cast and reshaped, less the samples for which that can't be done."""
    x = batch["x"]
    if options.dtype is None and options.shape is None:
        yield batch
        return
    if columns.encoding_of(x) != RAW:
        raise UsageError("--dtype and --shape apply to arrays of numbers, and x holds none.")
    problems: dict[int, str] = {}
    sizes = columns.sizes_of(x)
    if options.dtype is not None:
        before = columns.values_of(x)
        values, damaged = cast(before, DTYPES[options.dtype])
        if damaged is not None:
            places = np.flatnonzero(damaged)
            rows = columns.offsets_of(sizes).searchsorted(places, "right") - 1
            for row, first in zip(*np.unique(rows, return_index=True), strict=True):
                found = computable(before.ravel())[places[first]]
                problems[row] = f"expected numbers that fit --dtype {options.dtype}, found {found}"
        x = columns.with_values(x, values)
    if options.shape is not None:
        step = abs(math.prod(options.shape))
        for row in np.flatnonzero(sizes % step if -1 in options.shape else sizes != step).tolist():
            expected = f"the values to fill --shape {show_shape(options.shape)}"
            problems[row] = f"expected {expected}, found {sizes[row]:,} values"
    batch = {**batch, "x": x}
    if problems:
        yield from bad_samples(batch, problems)
        batch = columns.take_batch(batch, np.delete(np.arange(len(x)), list(problems)))
    if options.shape is not None and columns.length_of(batch):
        batch["x"] = _reshape(batch["x"], options.shape)
    yield batch


def bad_samples(batch: Batch, problems: dict[int, str]) -> Iterator[BadSample]:
    keys = columns.strings_of(batch["key"])
    for row in sorted(problems):
        line = int(columns.values_of(batch[LINE])[row]) if LINE in batch else None
        yield BadSample(problems[row], line, keys[row])


def _reshape(x: Array | Ragged, shape: tuple[int, ...]) -> Array | Ragged:
    if not isinstance(x, Ragged):
        return x.reshape(len(x), *shape)
    shapes = np.tile(np.array(shape, np.int64), (len(x), 1))
    if -1 in shape:
        shapes[:, shape.index(-1)] = columns.sizes_of(x) // abs(math.prod(shape))
    return Ragged(x.values, x.offsets, shapes)
