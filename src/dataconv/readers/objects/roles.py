"""Which of a record's members is x, which is y, and which are further fields."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dataconv.core.dtypes import computable
from dataconv.core.errors import BadSample
from dataconv.core.images.decoding import decode
from dataconv.core.notes import Notes
from dataconv.core.options import Options
from dataconv.core.wording import some
from dataconv.readers.objects.records import FEATURE_WORDS, members_of, named_like
from dataconv.readers.objects.values import (
    Value,
    describe,
    is_pil_image,
    outline,
    to_value,
)
from dataconv.readers.selection import LABEL_WORDS, select
from dataconv.readers.storing import choose_store


@dataclass(frozen=True)
class Roles:
    """The members that make each field; several are stacked. `members` are all that there are."""

    fields: dict[str, tuple[str, ...]]
    members: tuple[str, ...] = field(compare=False)

    def store(self, record: Any, options: Options, notes: Notes) -> str | None:
        """How `x` is stored if it is an image in this record."""
        x = members_of(record).get(self.fields["x"][0])
        if is_pil_image(x):
            return options.store or "raw"
        if isinstance(x, bytes | Mapping) and isinstance(data := _tried(x), bytes):
            return choose_store([data], options, notes)
        return None

    def values(self, record: Any, remarks: set[str]) -> dict[str, Value]:
        members = members_of(record)
        if len(members) != len(self.members) and (
            members.keys() - set(self.members) or not members
        ):
            raise BadSample(f"expected {some(self.members, 8)} in it, found {some(members, 8)}")
        values = {}
        for name, own in self.fields.items():
            try:
                found = [to_value(members[n], remarks if name == "x" else None) for n in own]
            except KeyError as error:
                problem = f"expected {error.args[0]} in it, found {some(members, 8)}"
                raise BadSample(problem) from None
            except BadSample as bad:
                hint = "" if name in ("x", "y") else f". To leave it out, give --drop {own[0]}"
                raise BadSample(f"{name}: {bad.problem}{hint}") from None
            value = found[0] if len(found) == 1 else stacked(found, name)
            if isinstance(value, bytes) and name != "x":
                value = decode(value, remarks).transpose(2, 0, 1)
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


def choose_roles(
    record: Any, options: Options, notes: Notes, where: str, whole: Any = None
) -> Roles:
    """Raises BadSample, with a tree of `whole` or else of the record."""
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
    wants_label = not labels and options.label_from != "none"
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
    fields = {"x": tuple(features)} | ({"y": tuple(labels)} if labels else {})
    for name in free:
        if name not in features and name not in labels:
            fields[_field_name(name, fields)] = (name,)
    is_evident = fields == {"x": ("x",), "y": ("y",)}
    if len(names) > 1 and not (is_evident or (options.features and options.label)):
        said = ", ".join(f"{some(own)} as {name}" for name, own in fields.items())
        notes.guess(f"storing each sample's {said}", "--features, --label, --drop")
    unusable = [n for n, value in values.items() if value is None and members[n] is not None]
    if unusable := [name for name in unusable if name not in features + labels]:
        shown = some(f"{name} ({describe(members[name])})" for name in unusable)
        notes.notice(f"Left out what is neither numbers, text nor an image: {shown}")
    return Roles(fields, tuple(names))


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
    while not name[:1].isalpha() or name in ("x", "y", "key", *taken):
        name = f"field_{name}".rstrip("_")
    return name
