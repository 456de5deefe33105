"""Records: samples as a source has them, such as tuples and dicts.

This finds a record's members, decides which field each becomes, and batches them.
"""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dataconv import columns
from dataconv.codecs.image import decode_image
from dataconv.columns import Batch, Column
from dataconv.dtypes import computable, dtype_name
from dataconv.errors import BadSample
from dataconv.fields import INPUT, KEY, LABEL
from dataconv.messages import Notes, some
from dataconv.options import ReadOptions, Selection
from dataconv.readers.base import PART_BYTES, Found, Tally
from dataconv.readers.image_store import choose_store
from dataconv.readers.objects.values import (
    Value,
    as_text,
    describe,
    is_array,
    is_pil_image,
    outline,
    to_value,
)
from dataconv.readers.selection import LABEL_WORDS, select, words_in

FEATURE_WORDS = frozenset(
    "x xs data feature features sample samples image images img imgs input inputs".split()
    + "pixel pixels signal signals jpg jpeg png webp npy".split()
)
# The name of the one member of a record that has no parts, such as an array.
WHOLE = INPUT
_MOST_MEMBERS = 1000


_MOST_IN_A_BATCH = 16_384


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


@dataclass(frozen=True)
class MemberRoles:
    """`fields` lists the members that make each field; several are stacked. `members` are all."""

    fields: dict[str, tuple[str, ...]]
    members: tuple[str, ...] = field(compare=False)

    def store(self, record: Any, options: ReadOptions, notes: Notes) -> str | None:
        """How the input is stored, if it is an image in this record."""
        value = members_of(record).get(self.fields[INPUT][0])
        if is_pil_image(value):
            return options.images.store or "raw"
        if isinstance(value, bytes | Mapping) and isinstance(data := _tried(value), bytes):
            return choose_store([data], options.images, options.arrays, notes)
        return None

    def values(self, record: Any, remarks: set[str]) -> dict[str, Value]:
        """A record's value for each field. Raises BadSample."""
        members = members_of(record)
        if len(members) != len(self.members) and (
            members.keys() - set(self.members) or not members
        ):
            raise BadSample(f"expected {some(self.members, 8)} in it, found {some(members, 8)}")
        values = {}
        for name, own in self.fields.items():
            try:
                found = [to_value(members[n], remarks if name == INPUT else None) for n in own]
            except KeyError as error:
                problem = f"expected {error.args[0]} in it, found {some(members, 8)}"
                raise BadSample(problem) from None
            except BadSample as bad:
                hint = "" if name in (INPUT, LABEL) else f". To leave it out, give --drop {own[0]}"
                raise BadSample(f"{name}: {bad.problem}{hint}") from None
            value = found[0] if len(found) == 1 else stacked(found, name)
            if isinstance(value, bytes) and name != INPUT:
                value = decode_image(value, remarks).transpose(2, 0, 1)
            values[name] = value
        return values


def stacked(values: Sequence[Any], name: str) -> Any:
    if not all(isinstance(v, np.ndarray) and v.shape == values[0].shape for v in values):
        found = some(map(describe, values))
        raise BadSample(f"expected the members of {name} to be numbers of one shape, found {found}")
    return np.stack([computable(value) for value in values], axis=-1)


def _tried(thing: Any) -> Value | None:
    try:
        return to_value(thing)
    except BadSample:
        return None


def typical_record(examples: list[Any]) -> Any:
    """A record that has the commonest set of members. A BadSample may stand for a record."""
    records = [record for record in examples if not isinstance(record, BadSample)]
    if not records:
        raise examples[0] if examples else BadSample("expected samples, found none")
    members = list(map(member_names, records))
    return records[members.index(max(members, key=members.count))]


def member_names(record: Any) -> tuple[str, ...]:
    return tuple(name for name, value in members_of(record).items() if value is not None)


def choose_roles(
    record: Any, options: Selection, notes: Notes, where: str, whole: Any = None
) -> MemberRoles:
    """Decide which members are the input, the label and further fields.

    Where that is unclear it raises BadSample, with a tree of `whole` or else of the record.
    """
    members = members_of(record)
    names = list(members)

    def picked(what: str | None, flag: str) -> list[str]:
        return [names[n] for n in select(what, names, flag, where)]

    features, labels = picked(options.features, "--features"), picked(options.label, "--label")
    dropped = picked(options.drop, "--drop")
    values = {n: _tried(v) for n, v in members.items() if n not in dropped}
    free = [n for n in values if n not in (*features, *labels) and values[n] is not None]
    if len(names) == 1 and not features:
        features, free = names, []
    wants_label = not labels and not options.unlabelled
    if wants_label:
        labels = _guess_label(free, values, bool(features))
    if not features:
        features = _guess_features([n for n in free if n not in labels], values, bool(labels))
    if not features or (wants_label and len(labels) > 1):
        tree = "\n".join(outline(record if whole is None else whole))
        problem = (
            f"the label could be any of {some(labels)}" if features else "its parts are unclear"
        )
        others = [*labels, *reversed(names), "1"]
        raise BadSample(
            f"{problem}. It holds:\n{tree}\nPick by name or position, as in --features "
            f"{[*features, *names, '0'][0]} --label {others[0]}, or give --label-from none. "
            "--drop leaves a member out."
        )
    fields = {INPUT: tuple(features)} | ({LABEL: tuple(labels)} if labels else {})
    for name in free:
        if name not in features and name not in labels:
            fields[_field_name(name, fields)] = (name,)
    is_evident = fields == {INPUT: (INPUT,), LABEL: (LABEL,)}
    if len(names) > 1 and not (is_evident or (options.features and options.label)):
        said = ", ".join(f"{some(own)} as {name}" for name, own in fields.items())
        notes.guess(f"storing each sample's {said}", "--features, --label, --drop")
    unusable = [n for n, value in values.items() if value is None and members[n] is not None]
    if unusable := [name for name in unusable if name not in features + labels]:
        shown = some(f"{name} ({describe(members[name])})" for name in unusable)
        notes.notice(f"Left out what is neither numbers, text nor an image: {shown}")
    return MemberRoles(fields, tuple(names))


def _is_small(value: Value | None) -> bool:
    return isinstance(value, str) or (isinstance(value, np.ndarray) and value.size == 1)


def _guess_label(free: list[str], values: dict[str, Value | None], has_features: bool) -> list[str]:
    if named := named_like(free, LABEL_WORDS):
        return named
    if not all(re.fullmatch(r"(arr_)?\d+", name) for name in values):
        return []
    small = [name for name in free if _is_small(values[name])]
    numbers = [name for name in small if not isinstance(values[name], str)]
    if len(free) == 2 - has_features:
        return small if len(small) == 1 else free[-1:]
    # (x, y, index) is PyTorch's custom, but with more members the label could be anywhere.
    return free[1:2] if len(free) == 3 and free[1] in small and free[0] not in small else numbers


def _guess_features(free: list[str], values: dict[str, Value | None], labelled: bool) -> list[str]:
    if len(free) == 1:
        return free
    large = [name for name in free if not _is_small(values[name])]
    if len(named := named_like(large or free, FEATURE_WORDS)) == 1 and (large or len(free) < 3):
        return named
    if not labelled:
        return []
    if len(large) == 1 or (large and large[0] == "0" and len(values) == 3):
        return large[:1]
    return [] if large else [name for name in free if not isinstance(values[name], str)]


def _field_name(member: str, taken: Iterable[str]) -> str:
    name = re.sub(r"[^a-z0-9]+", "_", member.lower()).strip("_")[:50]
    while not name[:1].isalpha() or name in (INPUT, LABEL, KEY, *taken):
        name = f"field_{name}".rstrip("_")
    return name


def batches_of(records: Iterable[tuple[str, Any]], roles: MemberRoles) -> Iterator[Found]:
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
            if name != LABEL:
                found = " and ".join(sorted(map(dtype_name, dtypes)))
                yield Tally(f"{name} is {found} in different samples, and is stored as the widest")
        batch[name] = _column(values)
    yield batch | {KEY: columns.from_strings(keys)}


def _column(values: list[Any]) -> Column:
    if isinstance(values[0], str):
        return columns.from_strings(values)
    return (
        columns.from_files(values) if isinstance(values[0], bytes) else columns.from_arrays(values)
    )


def keyed(records: Iterable[Any], key: str, first: int) -> Iterator[tuple[str, Any]]:
    prefix = f"{key}:" if key else ""
    return ((f"{prefix}{number}", record) for number, record in enumerate(records, first))
