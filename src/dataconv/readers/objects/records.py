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
from dataconv.dtypes import DTYPES, computable, dtype_name, is_whole
from dataconv.errors import BadSample, UsageError
from dataconv.fields import INPUT, KEY, LABEL
from dataconv.messages import LeftOut, Notes, shell_word, some
from dataconv.options import ReadOptions, Selection
from dataconv.readers.base import PART_BYTES, Found, Tally
from dataconv.readers.image_store import choose_store, store_for_pil
from dataconv.readers.objects.values import (
    NO_AUDIO,
    Value,
    as_text,
    describe,
    is_array,
    is_audio,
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
# A dict with these is one file, as Hugging Face has it.
_FILE_KEYS = {"bytes", "path"}
_TARGET_WORDS = LABEL_WORDS | set(
    "box boxes bbox mask masks segmentation keypoints annotation annotations category".split()
)
# Stands for a member that is in the account already, so that the others keep their positions.
ACCOUNTED = object()

_MOST_IN_A_BATCH = 16_384


def members_of(record: Any, depth: int = 0) -> dict[str, Any]:
    """A record's members by name or position. Anything else is the one member `x`."""
    if type(record) is tuple and len(record) == 2:
        return {"0": record[0], "1": record[1]}
    if isinstance(record, np.ndarray) and record.dtype.hasobject and record.ndim < 2:
        record = record.tolist()
    if isinstance(record, Mapping) and not ("bytes" in record and _is_file(record)):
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


def _is_file(record: Mapping[Any, Any]) -> bool:
    return isinstance(record.get("bytes"), bytes) and record.keys() <= _FILE_KEYS


def _opened(members: dict[str, Any], dicts: Iterable[str]) -> dict[str, Any]:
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


@dataclass(frozen=True)
class MemberRoles:
    """`fields` lists the members that make each field; several are stacked. `members` are all."""

    fields: dict[str, tuple[str, ...]]
    members: tuple[str, ...] = field(compare=False)
    # The dicts among a tuple's members that the user picked from.
    dicts: tuple[str, ...] = ()
    # Members that would be the label, had they not been None.
    unset: tuple[str, ...] = ()
    # If so, as many members as ever can't hide a new one without lacking a needed one.
    uses_all: bool = False

    def store(self, record: Any, options: ReadOptions, notes: Notes) -> str | None:
        """How the input is stored, if it is an image in this record."""
        value: Any = _opened(members_of(record), self.dicts).get(self.fields[INPUT][0])
        if is_pil_image(value):
            return store_for_pil((value.height, value.width), options.images, notes)
        if isinstance(value, bytes | Mapping) and isinstance(data := _tried(value), bytes):
            return choose_store([data], options.images, options.arrays, notes)
        return None

    def values(self, record: Any, remarks: set[str], further: set[str]) -> dict[str, Value]:
        """A record's value for each field. Unknown members go to `further`. Raises BadSample."""
        members = _opened(members_of(record), self.dicts) if self.dicts else members_of(record)
        if not self.uses_all or len(members) != len(self.members):
            self._check_others(members, further)
        values = {}
        for name, own in self.fields.items():
            try:
                found = [to_value(members[n], remarks if name == INPUT else None) for n in own]
            except KeyError as error:
                problem = f"expected {error.args[0]} in it, found {some(members, 8)}"
                raise BadSample(problem) from None
            except BadSample as bad:
                drop = f". To leave it out, give --drop {shell_word(own[0])}"
                hint = "" if name in (INPUT, LABEL) else drop
                raise BadSample(f"{name}: {bad.problem}{hint}") from None
            value = found[0] if len(found) == 1 else stacked(found, name)
            if isinstance(value, bytes) and name != INPUT:
                value = decode_image(value, remarks).transpose(2, 0, 1)
            values[name] = value
        return values

    def _check_others(self, members: dict[str, Any], further: set[str]) -> None:
        if tuple(members) != self.members and (new := members.keys() - self.members):
            is_label = LABEL not in self.fields and named_like(new, LABEL_WORDS)
            if is_label or any(name.isdigit() for name in new) or len(new) == len(members):
                raise BadSample(f"expected {some(self.members, 8)} in it, found {some(members, 8)}")
            # What is within a known member was accounted for with it.
            further.update(name for name in new if name.partition(".")[0] not in self.members)
        for name in self.unset:
            if members.get(name) is not None:
                raise BadSample(
                    f"expected None as {name} like the first samples, found "
                    f"{describe(members[name])}. If that is the label, give --label "
                    f"{shell_word(name)}, so that samples without one are the bad ones"
                )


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
    record: Any,
    options: Selection,
    notes: Notes,
    where: str,
    whole: Any = None,
    has_only_own_labels: bool = False,
) -> MemberRoles:
    """Decide which members are the input, the label and further fields, and account for the rest.

    Where that is unclear it raises BadSample, with a tree of `whole` or else of the record.
    """
    members, dicts, (features, labels, dropped) = _picked(members_of(record), options, where)
    names = list(members)
    values = {n: _tried(v) for n, v in members.items() if n not in dropped}
    free = [n for n in values if n not in (*features, *labels) and values[n] is not None]
    if len(names) == 1 and not features:
        features, free = names, []
    wants_label = not labels and not options.unlabelled
    if wants_label:
        labels = _guess_label(free, values, bool(features))
    if not features:
        candidates = [n for n in free if n not in labels]
        is_first = dicts and "0" in candidates
        features = ["0"] if is_first else _guess_features(candidates, values, bool(labels))
    for name in (n for n in values if values[n] is None and n not in features):
        # A dict where the target belongs, in samples that would go without it.
        is_second = name == "1" and not dicts
        is_missed = wants_label and (not labels or is_second)
        if (keys := _keys_in(members[name])) and (is_missed or name in labels):
            is_pair = is_second and len(names) == 2 and has_only_own_labels
            if name in labels or is_pair or named_like([name, *keys], _TARGET_WORDS):
                raise _dict_as_target(name, members[name], keys)
    audio = [name for name in values if is_audio(members[name])]
    if inputs := [name for name in audio if name in features or not features]:
        raise BadSample(f"member {inputs[0]}: {NO_AUDIO}")
    if not features or (wants_label and len(labels) > 1):
        tree = "\n".join(outline(record if whole is None else whole))
        problem = (
            f"the label could be any of {some(labels)}" if features else "its parts are unclear"
        )
        others = [*labels, *reversed(names), "1"]
        raise BadSample(
            f"{problem}. It holds:\n{tree}\n  Pick by name or position, as in --features "
            f"{shell_word([*features, *names, '0'][0])} --label {shell_word(others[0])}, or give "
            "--label-from none. --drop leaves a member out."
        )
    fields = {INPUT: tuple(features)} | ({LABEL: tuple(labels)} if labels else {})
    for name in free:
        if name not in features and name not in labels:
            short = name.partition(".")[2] if name.partition(".")[0] in dicts else name
            fields[_field_name(short, fields)] = (name,)
    is_evident = fields == {INPUT: (INPUT,), LABEL: (LABEL,)}
    if len(names) > 1 and not (is_evident or (options.features and options.label)):
        said = ", ".join(f"{some(own)} as {name}" for name, own in fields.items())
        notes.guess(f"storing each sample's {said}", "--features, --label, --drop")
    for name in audio:
        notes.notice(
            f"{name} holds audio files, which are not decoded: their bytes are stored. To leave "
            f"it out, give --drop {shell_word(name)}."
        )
    used = {name for own in fields.values() for name in own}
    _account(members, used, dropped, notes)
    empty = [name for name in values if members[name] is None and wants_label and not labels]
    unset = [name for name in empty if may_be_label(name)]
    return MemberRoles(fields, tuple(names), dicts, tuple(unset), len(used) == len(names))


def may_be_label(name: str) -> bool:
    return name == "1" or bool(named_like([name], LABEL_WORDS))


def _picked(
    members: dict[str, Any], options: Selection, where: str
) -> tuple[dict[str, Any], tuple[str, ...], list[list[str]]]:
    """The members, the dicts that were opened, and what --features, --label and --drop pick.

    A member of the dict in `(image, target)` is picked as `1.boxes`, or as `boxes`.
    """
    names = list(members)
    inner = {
        spelling: (name, f"{name}.{key}")
        for name, value in members.items()
        if name.isdigit() and isinstance(value, Mapping) and not _is_file(value)
        for key in members_of(value)
        for spelling in (key, f"{name}.{key}")
        if spelling not in members
    }
    picks, dicts = [], dict[str, None]()
    flags = {"--features": options.features, "--label": options.label, "--drop": options.drop}
    for flag, what in flags.items():
        chosen: list[str] = []
        words = [word.strip() for word in (what or "").split(",")]
        for word in words if inner.keys() & words else [what]:
            if word is not None and word in inner:
                dicts[inner[word][0]] = None
                chosen.append(inner[word][1])
            else:
                chosen += [names[n] for n in select(word, names, flag, where)]
        picks.append(chosen)
    opened, (features, labels, dropped) = _opened(members, dicts), picks
    # --label 1.labels --drop 1 keeps nothing else of the dict.
    rest = [n for n in opened if n not in members and n.partition(".")[0] in dropped]
    dropped = [n for n in dropped + rest if n in opened and n not in features + labels]
    if whole := [name for name in features + labels if name not in opened]:
        raise UsageError(f"Pick either {whole[0]} or its members, not both.")
    return opened, tuple(dicts), [features, labels, dropped]


def _keys_in(value: Any) -> list[str]:
    """The keys of a dict, or of the first in a list of dicts."""
    if isinstance(value, list | tuple | np.ndarray) and not is_single(value) and len(value):
        value = value[0]
    return list(members_of(value)) if isinstance(value, Mapping) and value else []


def _dict_as_target(name: str, value: Any, keys: list[str]) -> BadSample:
    kind, advice = "list of dicts", "Make arrays of it in a Dataset"
    if isinstance(value, Mapping):
        example = shell_word(f"{name}.{[*named_like(keys, LABEL_WORDS), *keys][0]}")
        kind, advice = "dict", f"Pick a member with --label {example} (the others become fields)"
    return BadSample(
        f"expected numbers or a name as the target, found that {name} is a {kind} of "
        f"{some(keys, 8)}, which can't be stored as one target yet. {advice}, or leave it out "
        f"with --drop {shell_word(name)}"
    )


def _account(members: dict[str, Any], used: set[str], dropped: list[str], notes: Notes) -> None:
    rest = {n: v for n, v in members.items() if n not in used and v is not ACCOUNTED}
    empty = [name for name in rest if name not in dropped and rest[name] is None]
    odd = [f"{n} ({describe(v)})" for n, v in rest.items() if n not in dropped and v is not None]
    beside_files = [
        f"{name}.{as_text(key)}"
        for name, value in members.items()
        if name in used and isinstance(value, Mapping)
        for key in value
        if key not in _FILE_KEYS
    ]
    notes.leave_out(LeftOut("member", "named by --drop", [n for n in dropped if n in rest]))
    notes.leave_out(LeftOut("member", "with None in the first samples", empty))
    notes.leave_out(LeftOut("member", "with neither numbers, text nor an image", odd))
    notes.leave_out(LeftOut("member", "beside a file's bytes", beside_files))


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
    size, kinds, further = 0, None, set[str]()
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
    if further:
        advice = "To keep a member, give every sample a value for it."
        yield LeftOut("member", "that the first samples lack", sorted(further), advice)


def _batch(keys: list[str], run: list[dict[str, Value]]) -> Iterator[Found]:
    batch: Batch = {}
    for name in run[0]:
        values: list[Any] = [sample[name] for sample in run]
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
