"""The account of the lines of a text that become no row."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from dataconv.messages import LeftOut

EMPTY = "with no value"
COMMENTS = "with a comment"
ABOVE = "above the rows"

# A file may have a blank line after each row, and the rest of those are only counted.
_MOST_NAMED = 100
_GAP = re.compile(r'\n(?:[^\S\n]*(#.*)|(?:[^\S\n]|[,;"])*+(?=\n))')


def places_left_out(reason: str, places: Sequence[tuple[str, int]]) -> LeftOut:
    """`places` are files and their lines."""
    names = [f"{file} line {line}" for file, line in places[:_MOST_NAMED]]
    return LeftOut("line", reason, names, unnamed=len(places) - len(names))


def lines_left_out(reason: str, file: str, lines: Sequence[int]) -> LeftOut:
    return places_left_out(reason, [(file, line) for line in lines])


def gaps_in(text: str, line: int) -> Iterator[tuple[str, int, str]]:
    """The reason, number and text of each empty line or comment, in a text from `line` on."""
    text, start = f"\n{text}\n", 0
    for gap in _GAP.finditer(text):
        line, start = line + text.count("\n", start, gap.start()), gap.start()
        yield COMMENTS if gap[1] else EMPTY, line, gap[0]
