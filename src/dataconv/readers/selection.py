"""What --label, --features, --field and --drop pick: names, numbers from 0 and ranges."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from dataconv.errors import UsageError
from dataconv.fields import INPUT, KEY, LABEL
from dataconv.messages import shell_word, some
from dataconv.options import FieldChoice, Selection
from dataconv.readers.known_datasets import SPLIT_WORDS

LABEL_NAMES = ("label", "class", "target", "y")
LABEL_WORDS = frozenset({*LABEL_NAMES, "labels", "targets", "ys", "cls"})


WORD = re.compile("|".join([*SPLIT_WORDS, "[A-Z]?[a-z]+", "[A-Z]+(?![a-z])"]))


def plain(name: str) -> str:
    return name.strip().casefold()


def with_x_and_y(selection: Selection) -> Selection:
    """With `--field x=` as the features and `--field y=` as the label, if it is to have one."""
    given = {choice.name: choice.what for choice in selection.fields}
    label = None if selection.unlabelled else given.get(LABEL)
    return replace(
        selection, features=selection.features or given.get(INPUT), label=selection.label or label
    )


def asked_fields(selection: Selection) -> dict[str, tuple[str, str]]:
    """For each field that the user chose, what it is made of and the flag that says so."""
    selection = with_x_and_y(selection)
    asked = {INPUT: (selection.features, "--features"), LABEL: (selection.label, "--label")}
    for name, _, what in selection.fields:
        asked[name] = (asked[name][0] if name in asked else what, f"--field {name}")
    if selection.group_by:
        asked[KEY] = selection.group_by, "--group-by"
    return {name: (what, flag) for name, (what, flag) in asked.items() if what is not None}


def kind_given(selection: Selection, name: str) -> str | None:
    return next((choice.kind for choice in selection.fields if choice.name == name), None)


def field_flags(choices: Sequence[object]) -> str:
    """A --field for each choice, for a command that is advised."""
    return " ".join(f"--field {shell_word(choice)}" for choice in choices)


def field_flag(name: str, kind: str | None, what: str) -> str:
    return field_flags([FieldChoice(name, kind, what)])


def select(
    what: str | None,
    names: Sequence[str],
    flag: str,
    where: str,
    counted: int | None = None,
    further: Iterable[str] = (),
) -> list[int]:
    """The places in `names` that `what` picks. `2-5` includes 5; `2:5` is Python's slice.

    Only the first `counted` have numbers. Any others are picked by name. `further` are names
    that the caller takes too, for the error to list.
    """
    if what is None:
        return []
    if plain(what) in map(plain, names) and (whole := _place(what, names)) is not None:
        return [whole]
    chosen: list[int] = []
    for item in what.split(","):
        is_named = plain(item) in map(plain, names)
        if not (places := _places(item.strip(), names if is_named else names[:counted])):
            listed = some([*(f"{n} {name}".strip() for n, name in enumerate(names)), *further], 30)
            raise UsageError(f"{flag}: {where} has no {item.strip()!r}. It has: {listed}.")
        chosen += places
    return list(dict.fromkeys(chosen))


def _place(item: str, names: Sequence[str]) -> int | None:
    for same in (str, plain):
        if len(found := [n for n, name in enumerate(names) if same(name) == same(item)]) == 1:
            return found[0]
    if re.fullmatch(r"-?[0-9]+", item) and -len(names) <= int(item) < len(names):
        return int(item) % len(names)
    return None


def _places(item: str, names: Sequence[str]) -> list[int]:
    if (place := _place(item, names)) is not None:
        return [place]
    if bounds := re.fullmatch(r"(-?[0-9]+)?:(-?[0-9]+)?", item):
        start, stop = (int(bound) if bound else None for bound in bounds.groups())
        return list(range(len(names))[slice(start, stop)])
    for mark in re.finditer(r"-|:|\.\.", item):
        first = _place(item[: mark.start()], names)
        last = _place(item[mark.end() :] or "-1", names)
        if mark.start() and first is not None and last is not None:
            return list(range(first, last + 1))
    return []


def words_in(name: str) -> list[str]:
    """The words of a name such as `trainingDigits` or `X_TEST`, in lower case."""
    return [word.lower() for word in WORD.findall(name)]
