"""Records: samples as a source has them, such as tuples and dicts, and their members."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from dataconv.fields import INPUT
from dataconv.readers.objects.values import as_text, is_array
from dataconv.readers.selection import words_in

FEATURE_WORDS = frozenset(
    "x xs data feature features sample samples image images img imgs input inputs".split()
    + "pixel pixels signal signals jpg jpeg png webp npy".split()
)
# The name of the one member of a record that has no parts, such as an array.
WHOLE = INPUT
_MOST_MEMBERS = 1000
# A dict with these is one file, as Hugging Face has it.
FILE_KEYS = {"bytes", "path"}


def members_of(record: Any, depth: int = 0) -> dict[str, Any]:
    """A record's members by name or position. Anything else is the one member `x`."""
    if type(record) is tuple and len(record) == 2:
        return {"0": record[0], "1": record[1]}
    if isinstance(record, np.ndarray) and record.dtype.hasobject and record.ndim < 2:
        record = record.tolist()
    if isinstance(record, Mapping) and not ("bytes" in record and is_file(record)):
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
        declared = {own.name: getattr(record, own.name, None) for own in dataclasses.fields(record)}
        return dict(getattr(record, "__dict__", declared))
    return {WHOLE: record}


def is_file(record: Mapping[Any, Any]) -> bool:
    return isinstance(record.get("bytes"), bytes) and record.keys() <= FILE_KEYS


def with_dicts_opened(members: dict[str, Any], dicts: Iterable[str]) -> dict[str, Any]:
    """The members, with those of some dicts among them in place of the dicts."""
    opened: dict[str, Any] = {}
    for name, value in members.items():
        if name in dicts and isinstance(value, Mapping):
            opened |= {f"{name}.{inner}": item for inner, item in members_of(value).items()}
        else:
            opened[name] = value
    return opened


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


def member_names(record: Any) -> tuple[str, ...]:
    return tuple(name for name, value in members_of(record).items() if value is not None)


def keyed(records: Iterable[Any], key: str, first: int) -> Iterator[tuple[str, Any]]:
    prefix = f"{key}:" if key else ""
    return ((f"{prefix}{number}", record) for number, record in enumerate(records, first))
