"""The top of a text file, as detection sees it."""

from __future__ import annotations

from dataclasses import dataclass, field

from dataconv.readers.delimited.sniffing import commonest
from dataconv.readers.delimited.syntax import COMMENT, Syntax, trimmed
from dataconv.readers.text.layout import (
    is_blank,
)

_LINES_SEEN = 60


@dataclass
class Outline:
    """The top of one file, taken apart from the top down."""

    lines: list[str]
    comments: list[str]
    line_count: int
    label: str | None = None
    above: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)

    @classmethod
    def of(cls, text: str, skip: int) -> Outline:
        lines = [line for line in text.split("\n")[skip:] if not is_blank(line)]
        comments = [line for line in lines if COMMENT.match(line.lstrip())]
        rest = [COMMENT.sub("", line) for line in lines if not COMMENT.match(line.lstrip())]
        return cls(rest[:_LINES_SEEN], comments, len(rest))

    def width(self, syntax: Syntax) -> int:
        return commonest(len(trimmed(syntax.split(line))) for line in self.lines[::-1][:9])
