"""What a table's column holds, judged by some of its values."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

from dataconv.messages import quoted, shell_word, some
from dataconv.readers.delimited.cells import (
    DATE,
    NUMBER_LIST,
    Syntax,
    are_plain_numbers,
    is_missing,
    is_number,
)
from dataconv.readers.number_lists import are_number_lists, has_leading_zeros

_DECORATED = re.compile(r"[-+(<>~$€£ ]*\d+([.,]\d+){0,1}(,\d{3})*(\.\d+)?[-)%$€£ ]*")
_MOST_CLASSES_GUESSED = 100
# Three words, or a run of a script that is written without spaces.
_SENTENCE = re.compile(r"\S\s+\S+\s+\S|[\u0e00-\u0e7f\u3000-\u9fff]{8}")


class ColumnType(Enum):
    NUMBER = "numbers"
    CATEGORY = "names"
    DATE = "dates"
    TEXT = "free text"
    LISTS = "many numbers in one cell"
    INDEX = "row names"
    EMPTY = "nothing"


@dataclass(frozen=True)
class SampledColumn:
    """Some of a column's values, less the missing ones. `name` is None without a header.

    `spellings` are the different cells that numbers were read from.
    """

    name: str | None
    type: ColumnType
    values: Sequence[str] | Sequence[float]
    spellings: Sequence[str] = ()

    @classmethod
    def of_cells(cls, name: str | None, cells: Sequence[str], syntax: Syntax) -> SampledColumn:
        if syntax.decimal == "." and are_plain_numbers(cells):
            return cls(name, ColumnType.NUMBER, list(map(float, cells)), list(dict.fromkeys(cells)))
        present = Counter(cell for cell in cells if not is_missing(cell))
        if not present:
            return cls(name, ColumnType.NUMBER if name or any(cells) else ColumnType.EMPTY, [])
        spelled = {cell: syntax.spelled(cell) for cell in present}
        words = {cell: count for cell, count in present.items() if spelled[cell] is None}
        share = sum(words.values()) / present.total()
        # A rare word among numbers is damage. A frequent one among few (2, 3, more) is a name.
        is_rare = share <= 0.1 and max(words.values(), default=0) <= 1
        is_lone = sum(words.values()) == 1 and present.total() > 3
        # (0.5), 12% and <0.01 must not turn a column of numbers into text without a stop.
        decorated = sum(bool(_DECORATED.fullmatch(w)) and not DATE.fullmatch(w) for w in words)
        is_amount = len(present) > 8 and 2 * decorated > len(words)
        is_grouped = all(is_number(word) and re.search(r"\d[.,]\d{3}$", word) for word in words)
        if (
            is_rare
            or is_lone
            or is_amount
            or is_grouped
            or (share < 0.3 and len(present) > 20 and len(words) <= 3)
        ):
            values = [float(s) for cell in cells if (s := spelled.get(cell))]
            return cls(name, ColumnType.NUMBER, values, list(present))
        return cls.of_strings(name, list(present.elements()))

    @classmethod
    def of_strings(cls, name: str | None, strings: Sequence[str]) -> SampledColumn:
        distinct = set(strings)
        if 2 * sum(DATE.fullmatch(text) is not None for text in distinct) > len(distinct):
            return cls(name, ColumnType.DATE, strings)
        wordy = sum(text.count(" ") for text in distinct) >= 3 * len(distinct)
        varied = len(distinct) > (0.2 if wordy else 0.7) * len(strings)
        is_text = (varied and (wordy or len(distinct) > 8)) or len(distinct) == len(strings) > 5
        if is_text and 2 * sum(map(bool, map(NUMBER_LIST.fullmatch, distinct))) > len(distinct):
            return cls(name, ColumnType.LISTS, strings)
        return cls(name, ColumnType.TEXT if is_text else ColumnType.CATEGORY, strings)

    @property
    def is_whole(self) -> bool:
        return self.type is ColumnType.NUMBER and all(float(v).is_integer() for v in self.values)

    @property
    def has_lists(self) -> bool:
        """Whether its cells hold many numbers each, even if too few differ to be sure."""
        is_text = self.type in (ColumnType.TEXT, ColumnType.CATEGORY)
        found = is_text and are_number_lists(self.values, self.type is ColumnType.TEXT)
        return (found or self.type is ColumnType.LISTS) and not has_leading_zeros(self.values)

    @property
    def has_sentences(self) -> bool:
        return self.type is ColumnType.TEXT and are_sentences(list(map(str, self.values)))

    @property
    def twins(self) -> tuple[str, str] | None:
        """Two names that differ only in case, or in how their letters are encoded."""
        first: dict[str, str] = {}
        for name in map(str, dict.fromkeys(self.values)):
            twin = first.setdefault(unicodedata.normalize("NFKC", name).casefold(), name)
            if twin != name and len(name) > 1:
                return twin, name
        return None

    @property
    def could_be_classes(self) -> bool:
        count = len(set(self.values))
        few = 2 <= count <= min(_MOST_CLASSES_GUESSED, max(3, len(self.values) // 2))
        return count >= 2 if self.type is ColumnType.CATEGORY else few and self.is_whole


def are_sentences(texts: Sequence[str]) -> bool:
    return 2 * sum(_SENTENCE.search(text) is not None for text in texts) > len(texts)


def example(value: object) -> str:
    return quoted(value, 20) if isinstance(value, str) else f"{value:.10g}"


def listed(seen: list[SampledColumn], names: tuple[str, ...]) -> str:
    lines = [
        f"\n  {n:>3}  {column.name or '':{min(24, max(map(len, names)))}}  {column.type.value}: "
        + some(map(example, dict.fromkeys(column.values)), 4)
        for n, column in enumerate(seen)
        if n < 20 or n >= len(seen) - 4
    ]
    return "".join(lines if len(seen) <= 24 else [*lines[:20], "\n  ...", *lines[20:]])


def as_argument(names: Sequence[str], place: int) -> str:
    """A column as --label or --drop takes it, ready for a shell."""
    return shell_word(names[place] if names.count(names[place]) == 1 else place)
