"""Judging what a table's column holds from a sample of its cells."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from dataconv.readers.delimited.syntax import Syntax, is_missing

_DATE = re.compile(
    r"\d{4}-\d\d(-\d\d?)?([T ].*)?|\d{1,4}([-/.])\d\d?\3 ?\d{1,4}([T ,].*)?|\d\d?:\d\d(:\d\d\S*)?"
    r"( ?[AP]M)?|\d\d?\.?[- ][^\W\d]{3,9}\.?[- ,]+\d{2,4}( .*)?|[^\W\d]{3,9}\.? \d\d?,? \d{4}( .*)?"
)
_DECORATED = re.compile(r"[-+(<>~$€£ ]*\d+([.,]\d+){0,1}(,\d{3})*(\.\d+)?[-)%$€£ ]*")
_MOST_CLASSES_GUESSED = 100


class Kind(Enum):
    NUMBER = "numbers"
    CATEGORY = "names"
    DATE = "dates"
    TEXT = "free text"
    INDEX = "row names"
    EMPTY = "nothing"


@dataclass(frozen=True)
class Seen:
    """A column as far as it was sampled, less its missing values. `name` is None if it has none."""

    name: str | None
    kind: Kind
    values: Sequence[str] | Sequence[float]

    @classmethod
    def of_cells(cls, name: str | None, cells: Sequence[str], syntax: Syntax) -> Seen:
        present = Counter(cell for cell in cells if not is_missing(cell))
        if not present:
            return cls(name, Kind.NUMBER if name or any(cells) else Kind.EMPTY, [])
        spelled = {cell: syntax.spelled(cell) for cell in present}
        words = {cell: count for cell, count in present.items() if spelled[cell] is None}
        share = sum(words.values()) / present.total()
        # A rare word among numbers is damage. A frequent one among few (2, 3, more) is a name.
        is_rare = share <= 0.1 and max(words.values(), default=0) <= 1
        is_lone = sum(words.values()) == 1 and present.total() > 3
        # (0.5), 12% and <0.01 must not turn a column of numbers into text without a stop.
        decorated = sum(_DECORATED.fullmatch(word) is not None for word in words)
        is_amount = len(present) > 8 and 2 * decorated > len(words)
        if (
            is_rare
            or is_lone
            or is_amount
            or (share < 0.3 and len(present) > 20 and len(words) <= 3)
        ):
            return cls(name, Kind.NUMBER, [float(s) for c in cells if (s := spelled.get(c))])
        return cls.of_strings(name, list(present.elements()))

    @classmethod
    def of_strings(cls, name: str | None, strings: Sequence[str]) -> Seen:
        distinct = set(strings)
        if 2 * sum(_DATE.fullmatch(text) is not None for text in distinct) > len(distinct):
            return cls(name, Kind.DATE, strings)
        wordy = sum(text.count(" ") for text in distinct) >= 3 * len(distinct)
        varied = len(distinct) > (0.2 if wordy else 0.7) * len(strings)
        is_text = (varied and (wordy or len(distinct) > 8)) or len(distinct) == len(strings) > 5
        return cls(name, Kind.TEXT if is_text else Kind.CATEGORY, strings)

    @property
    def is_whole(self) -> bool:
        return self.kind is Kind.NUMBER and all(float(v).is_integer() for v in self.values)

    @property
    def could_be_classes(self) -> bool:
        count = len(set(self.values))
        few = 2 <= count <= min(_MOST_CLASSES_GUESSED, max(3, len(self.values) // 2))
        return count >= 2 if self.kind is Kind.CATEGORY else few and self.is_whole
