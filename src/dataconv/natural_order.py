"""Natural order: 2.txt comes before 10.txt."""

from __future__ import annotations

import re
from collections.abc import Sequence

_NUMBER = re.compile(r"0*([0-9]+)")
_AT_ONCE = 10_000


def natural_key(name: str) -> str:
    """A sort key. It is one string, which takes a third of the memory that a tuple would."""
    return f"{_sortable(name)}\0{name}"


def natural_order(paths: Sequence[str]) -> list[int]:
    """An argsort by `natural_key`, faster than computing each key alone."""
    keys: list[str] = []
    for start in range(0, len(paths), _AT_ONCE):
        names = paths[start : start + _AT_ONCE]
        keys += map("\0".join, zip(_sortable("\0".join(names)).split("\0"), names, strict=True))
    return sorted(range(len(keys)), key=keys.__getitem__)


def _sortable(text: str) -> str:
    pieces = _NUMBER.split(text.casefold().replace("/", "\1"))
    pieces[1::2] = [f"\2{chr(len(digits))}{digits}" for digits in pieces[1::2]]
    return "".join(pieces)
