"""From samples that come one by one to batches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from dataconv.core import columns
from dataconv.core.columns import Batch, Column
from dataconv.core.dtypes import computable, dtype_name
from dataconv.core.errors import BadSample
from dataconv.readers.objects.roles import Roles
from dataconv.readers.objects.values import (
    Value,
)
from dataconv.readers.protocol import PART_BYTES, Found, Tally

_MOST_IN_A_BATCH = 16_384


def batches_of(records: Iterable[tuple[str, Any]], roles: Roles) -> Iterator[Found]:
    """Batches from keys and records. A BadSample may stand for a record."""
    keys: list[str] = []
    run: list[dict[str, Value]] = []
    size, kinds = 0, None
    for key, record in records:
        remarks: set[str] = set()
        try:
            if isinstance(record, BadSample):
                raise record
            values = roles.values(record, remarks)
        except BadSample as bad:
            yield bad.within(key)
            continue
        yield from map(Tally, remarks)
        own = [getattr(value, "ndim", type(value)) for value in values.values()]
        if run and (own != kinds or size > 2 * PART_BYTES or len(run) == _MOST_IN_A_BATCH):
            yield from _batch(keys, run)
            keys, run, size = [], [], 0
        for name, value in values.items():
            if isinstance(value, np.ndarray):
                # A generator may fill the same array again for its next sample.
                values[name], size = value.copy(), size + value.nbytes
            else:
                size += len(value)
        keys.append(key)
        run.append(values)
        kinds = own
    if run:
        yield from _batch(keys, run)


def _batch(keys: list[str], run: list[dict[str, Value]]) -> Iterator[Found]:
    batch: Batch = {}
    for name in run[0]:
        values: list[Any] = [sample[name] for sample in run]
        if isinstance(values[0], np.ndarray) and len(dtypes := {v.dtype for v in values}) > 1:
            values = [computable(value) for value in values]
            if name != "y":
                found = " and ".join(sorted(map(dtype_name, dtypes)))
                yield Tally(f"{name} is {found} in different samples, and is stored as the widest")
        batch[name] = _column(values)
    yield batch | {"key": columns.from_strings(keys)}


def _column(values: list[Any]) -> Column:
    if isinstance(values[0], str):
        return columns.from_strings(values)
    return (
        columns.from_files(values) if isinstance(values[0], bytes) else columns.from_arrays(values)
    )
