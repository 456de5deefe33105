"""From records to batches, by the roles of their members."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from dataconv import columns
from dataconv.columns import Batch, Column
from dataconv.dtypes import DTYPES, Array, cast, computable, dtype_name, is_whole
from dataconv.errors import BadSample
from dataconv.fields import INPUT, KEY, LABEL
from dataconv.messages import LeftOut
from dataconv.readers.base import PART_BYTES, Found, Tally
from dataconv.readers.delimited.rows import ROUNDED, count_rounded
from dataconv.readers.objects.roles import MemberRoles
from dataconv.readers.objects.values import Value

_MOST_IN_A_BATCH = 16_384


def batches_of(records: Iterable[tuple[str, Any]], roles: MemberRoles) -> Iterator[Found]:
    """Batches from keys and records. A BadSample may stand for a record."""
    keys: list[str] = []
    run: list[dict[str, Value]] = []
    size, kinds, further = 0, None, set[str]()
    clips = [name for name, form in roles.forms.items() if form.plan.kind == "audio"]
    for key, record in records:
        remarks: set[str] = set()
        try:
            if isinstance(record, BadSample):
                raise record
            values = roles.values(record, remarks, further)
        except BadSample as bad:
            yield bad.within(key)
            continue
        yield from map(Tally, remarks)
        own = [getattr(value, "ndim", type(value)) for value in values.values()]
        # The depths of audio have scales of their own, which joining them would hide.
        own += [np.asarray(values[name]).dtype for name in clips]
        if run and (own != kinds or size > 2 * PART_BYTES or len(run) == _MOST_IN_A_BATCH):
            yield from _batch(keys, run, roles)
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
        yield from _batch(keys, run, roles)
    if further:
        yield late_members(further)


def late_members(names: Iterable[str]) -> LeftOut:
    advice = "To keep a member, give every sample a value for it."
    return LeftOut("member", "that the first samples lack", sorted(names), advice)


def _batch(keys: list[str], run: list[dict[str, Value]], roles: MemberRoles) -> Iterator[Found]:
    batch: Batch = {}
    for name in run[0]:
        values: list[Any] = [sample[name] for sample in run]
        if name == INPUT and roles.text_dtype and isinstance(values[0], np.ndarray):
            exact = columns.values_of(column := columns.from_arrays(values))
            batch[name] = columns.with_values(column, narrowed(exact, roles.text_dtype))
            yield Tally(ROUNDED, count_rounded(exact, batch[name].dtype))
            continue
        if isinstance(values[0], np.ndarray) and len(dtypes := {v.dtype for v in values}) > 1:
            values = [computable(value) for value in values]
            is_past_int64 = DTYPES["uint64"] in dtypes and all(map(is_whole, dtypes))
            if is_past_int64 and all((value >= 0).all() for value in values):
                # NumPy would join them as floats.
                values = [value.astype(np.uint64) for value in values]
            elif name != LABEL or is_past_int64:
                found = " and ".join(sorted(map(dtype_name, dtypes)))
                yield Tally(f"{name} is {found} in different samples, and is stored as the widest")
        batch[name] = _column(values)
        if name in roles.forms and roles.forms[name].is_list:
            batch[name] = columns.to_ragged(batch[name])
    batch.setdefault(KEY, columns.from_strings(keys))
    yield batch


def narrowed(values: Array, dtype: str) -> Array:
    """Numbers from text as the dtype; or if they don't fit that, as float32; or as they are."""
    casts = (cast(values, DTYPES[own]) for own in (dtype, "float32"))
    return next((narrow for narrow, damaged in casts if damaged is None), values)


def _column(values: list[Any]) -> Column:
    if isinstance(values[0], str):
        return columns.from_strings(values)
    return (
        columns.from_files(values) if isinstance(values[0], bytes) else columns.from_arrays(values)
    )
