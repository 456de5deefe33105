"""A record is one sample as the source has it, such as a tuple or a dict. These are its members."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from dataconv.readers.objects.values import (
    as_text,
    is_array,
)
from dataconv.readers.splits import words_in

FEATURE_WORDS = frozenset(
    "x xs data feature features sample samples image images img imgs input inputs".split()
    + "pixel pixels signal signals jpg jpeg png webp npy".split()
)
WHOLE = "x"
_MOST_MEMBERS = 1000


def members_of(record: Any, depth: int = 0) -> dict[str, Any]:
    """A record's members by name or position. Anything else is the one member `x`."""
    if type(record) is tuple and len(record) == 2:
        return {"0": record[0], "1": record[1]}
    if isinstance(record, np.ndarray) and record.dtype.hasobject and record.ndim < 2:
        record = record.tolist()
    if isinstance(record, Mapping) and not isinstance(record.get("bytes"), bytes):
        members: dict[str, Any] = {}
        for key, value in record.items():
            nested = isinstance(value, Mapping) and depth < 4 and len(value) * len(record) < 200
            if nested and "bytes" not in value:
                inner = members_of(value, depth + 1)
                members |= {f"{as_text(key)}.{name}": item for name, item in inner.items()}
            else:
                members[as_text(key)] = value
        return members
    if isinstance(record, tuple | list):
        if hasattr(record, "_asdict"):
            return dict(record._asdict())
        is_pair = isinstance(record, tuple) and len(record) == 2
        kinds = {is_single(item) + isinstance(item, str | bytes) for item in record[:_MOST_MEMBERS]}
        has_arrays = isinstance(record, tuple) and len(record) <= 8 and any(map(is_array, record))
        if len(record) <= _MOST_MEMBERS and (is_pair or has_arrays or len(kinds) > 1):
            return {str(place): item for place, item in enumerate(record)}
        if len(record) == 1 and isinstance(record, tuple):
            record = record[0]
    elif isinstance(record, np.void) and record.dtype.names and record.dtype.names != ("bfloat16",):
        return {name: record[name] for name in record.dtype.names}
    elif dataclasses.is_dataclass(record):
        return dict(vars(record))
    return {WHOLE: record}


def is_single(thing: Any) -> bool:
    """Whether a thing is one number or name."""
    if is_array(thing):
        return not thing.shape
    return thing is None or isinstance(thing, int | float | str | bytes | np.generic)


def named_like(names: Iterable[str], words: frozenset[str]) -> list[str]:
    """The names that are one of the words, or else those that have one."""
    split = {name: words_in(name.rpartition("/")[2]) for name in names}
    exact = [name for name, own in split.items() if len(own) == 1 and own[0] in words]
    lists = {"names", "name", "text", "length", "len", "path", "paths", "file", "files"}
    return exact or [n for n, own in split.items() if words & set(own) and not lists & set(own)]
