"""What --label, --features and --drop mean: names, numbers from 0 (-1 the last) and ranges."""

from __future__ import annotations

import re
from collections.abc import Sequence

from dataconv.errors import UsageError
from dataconv.messages import some
from dataconv.readers.known_datasets import SPLIT_WORDS

LABEL_NAMES = ("label", "class", "target", "y")
LABEL_WORDS = frozenset({*LABEL_NAMES, "labels", "targets", "ys", "cls"})


WORD = re.compile("|".join([*SPLIT_WORDS, "[A-Z]?[a-z]+", "[A-Z]+(?![a-z])"]))


def plain(name: str) -> str:
    return name.strip().casefold()


def select(
    what: str | None, names: Sequence[str], flag: str, where: str, counted: int | None = None
) -> list[int]:
    """The places in `names` that `what` picks. `2-5` includes 5; `2:5` is Python's slice.

    Only the first `counted` have numbers. Any others are picked by name.
    """
    if what is None:
        return []
    if plain(what) in map(plain, names) and (whole := _place(what, names)) is not None:
        return [whole]
    chosen: list[int] = []
    for item in what.split(","):
        is_named = plain(item) in map(plain, names)
        if not (places := _places(item.strip(), names if is_named else names[:counted])):
            listed = some((f"{n} {name}".strip() for n, name in enumerate(names)), 30)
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
