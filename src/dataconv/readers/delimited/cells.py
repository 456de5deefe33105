"""How a line splits into cells, and how a cell spells a number or a label."""

from __future__ import annotations

import csv
import math
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cache
from typing import TypeAlias, TypeVar

import numpy as np

from dataconv.dtypes import Array, DType, cast, dtype_name, is_whole
from dataconv.errors import BadSample
from dataconv.messages import quoted
from dataconv.options import DIGITS, SPACES

H = TypeVar("H", bound=Hashable)


MISSING = frozenset({"", "?", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "null", "none"})
INFINITE = re.compile(r"[-+]?inf(inity)?", re.IGNORECASE)
# A spreadsheet's #N/A or #DIV/0! is a cell, not a comment.
COMMENT = re.compile(r"(?:^|(?<=\s))#(?!N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?|NULL!).*", re.MULTILINE)
TOTAL = re.compile(r"(grand |sub)?(total|sum)s?:?", re.IGNORECASE)
DATE = re.compile(
    r"\d{4}-\d\d(-\d\d?)?([T ].*)?|\d{1,4}([-/.])\d\d?\3 ?\d{1,4}([T ,].*)?|\d\d?:\d\d(:\d\d\S*)?"
    r"( ?[AP]M)?|\d\d?\.?[- ][^\W\d]{3,9}\.?[- ,]+\d{2,4}( .*)?|[^\W\d]{3,9}\.? \d\d?,? \d{4}( .*)?"
)
NUMBER_LIST = re.compile(r"[\[( ]*(?:[-+]?[.\d]+(?:[eE][-+]?\d+)?(?:[,;| \n\x01\[\]()]++|$)){3,}+")
_DELIMITER_WORDS = {"\t": "tabs", ",": "commas", ";": "semicolons", SPACES: "spaces"}
_PLAIN = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_ALL_PLAIN = re.compile(f"(?:{_PLAIN.pattern}\0)++")
_RESPELLED = str.maketrans("\u2212dD", "-ee", " '\u2019\xa0\u202f\u2009")

NO_LABEL = ("", "?", "nan")
# None stands for no label, and a BadSample for one that should be there and isn't.

Label: TypeAlias = "int | float | str | tuple[float, ...] | Array | BadSample | None"


@cache
def _number_pattern(decimal: str, grouped: bool) -> re.Pattern[str]:
    point, mark = re.escape(decimal), "," if decimal == "." else r"\."
    # One mark before three digits could be a decimal one, so that needs the dialect's word.
    proof = "" if grouped else f"(?=.*{point}|.*{mark}.*{mark})"
    marked = f"{proof}[1-9][0-9]{{0,2}}(?:{mark}[0-9]{{3}})+"
    spaced = "[1-9][0-9]{0,2}(?:['\u2019\xa0\u202f\u2009][0-9]{3})+"
    whole = f"(?:[0-9]+|{marked}|{spaced})"
    return re.compile(
        f"[-+\u2212]?(?:{whole}(?:{point}[0-9]*)?|{point}[0-9]+)"
        "(?:[eE][-+\u2212]?[0-9]{1,4}|[dD][-+][0-9]{1,4})?"
    )


@cache
def _spaced_cell(quote: str) -> re.Pattern[str]:
    return re.compile(rf"{quote}([^{quote}]*){quote}(?!\S)|(\S+)")


@dataclass(frozen=True)
class Syntax:
    """How a file writes its cells. With `grouped`, 1,234 is known to have a thousands mark."""

    delimiter: str = ","
    decimal: str = "."
    grouped: bool = False
    quote: str = '"'

    def __str__(self) -> str:
        if self.delimiter == DIGITS:
            return "each digit is a value"
        name = _DELIMITER_WORDS.get(self.delimiter, repr(self.delimiter))
        commas = ", with decimal commas" if self.decimal == "," else ""
        return f"values are separated by {name}{commas}"

    def split(self, line: str) -> list[str]:
        """A line's cells, without quotes and the spaces around them."""
        if self.delimiter == DIGITS:
            return list(line.strip())
        if self.quote not in line:
            cells = line.split() if self.delimiter == SPACES else line.split(self.delimiter)
        elif self.delimiter == SPACES:
            cells = [inner or bare for inner, bare in _spaced_cell(self.quote).findall(line)]
        else:
            rows = csv.reader(
                [line], delimiter=self.delimiter, quotechar=self.quote, skipinitialspace=True
            )
            try:
                cells = next(rows)
            except csv.Error:
                cells = line.split(self.delimiter)
        return [cell.strip() for cell in cells]

    def spelled(self, cell: str) -> str | None:
        """A number as Python spells it, or None if the cell holds something else."""
        if self.decimal == "." and _PLAIN.fullmatch(cell):
            return cell
        if _number_pattern(self.decimal, self.grouped).fullmatch(cell):
            if self.decimal == ",":
                return cell.replace(".", "").replace(",", ".").translate(_RESPELLED)
            return cell.replace(",", "").translate(_RESPELLED)
        return cell if INFINITE.fullmatch(cell) else None

    def number(self, cell: str) -> int | float | None:
        """A cell's value: exact if it is a whole number that int64 holds, NaN if missing."""
        if (text := self.spelled(cell)) is None:
            return math.nan if is_missing(cell) else None
        value = float(text)
        if value.is_integer() and abs(value) <= 2**63:
            exact = Decimal(text)
            if exact == int(exact) and -(2**63) <= exact < 2**63:
                return int(exact)
        return value

    def why_no_number(self, cell: str) -> str:
        """The end of a message about a cell that is no number, where the cause is known."""
        if replace(self, grouped=True).spelled(cell):
            mark = "," if self.decimal == "." else "."
            return f". If the {mark!r} separates thousands, give --decimal {self.decimal} to say so"
        if is_number(cell):
            return f", but the decimal mark is {self.decimal!r} (--decimal)"
        if DATE.fullmatch(cell):
            return ", which is a date or a time"
        return ", which is many numbers in one cell" if NUMBER_LIST.fullmatch(cell) else ""

    def numbers(self, cells: Sequence[str], dtype: DType, names: Sequence[object]) -> Array:
        """The cells as float64 values that fit `dtype`, or exactly as `dtype` if that is whole."""
        texts = [self.spelled(cell) for cell in cells]

        def refuse(place: int, expected: str) -> BadSample:
            found = quoted(cells[place]) if cells[place] else "an empty cell"
            why = "" if texts[place] else self.why_no_number(cells[place])
            return BadSample(f"expected {expected} in column {names[place]}, found {found}{why}")

        for place, text in enumerate(texts):
            if text is None and not is_missing(cells[place]):
                raise refuse(place, "a number")
        fitting = f"a number that fits {dtype_name(dtype)}"
        if is_whole(dtype):
            low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            exact = [Decimal(text or "inf") for text in texts]
            for place, value in enumerate(exact):
                if not low <= value <= high or value != int(value):
                    raise refuse(place, fitting)
            return np.array([int(value) for value in exact], dtype)
        values = np.array([float(text or "nan") for text in texts])
        damaged = cast(values, dtype)[1]
        suspects = np.isinf(values) | (False if damaged is None else damaged)
        for place in np.flatnonzero(suspects).tolist():
            if not INFINITE.fullmatch(cells[place]):
                raise refuse(place, fitting)
        return values


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def is_number(cell: str) -> bool:
    """Whether a cell is a number with either decimal mark."""
    if _PLAIN.fullmatch(cell):
        return True
    return any(_number_pattern(decimal, True).fullmatch(cell) for decimal in ".,")


def are_plain_numbers(cells: Sequence[str]) -> bool:
    """A quick test of a whole column, which spares a slow one of each cell."""
    joined = "\0".join([*cells, ""])
    return _ALL_PLAIN.fullmatch(joined) is not None and joined.count("\0") == len(cells)


def is_word(cell: str) -> bool:
    return not (is_number(cell) or is_missing(cell) or INFINITE.fullmatch(cell))


def trimmed(cells: list[str]) -> list[str]:
    """Without the empty cells at the end."""
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return cells[:end]


def are_numbers(texts: Sequence[str], label_dtype: str | None) -> bool:
    """Whether labels are numbers. A rare word among them is damage, not a class."""
    if label_dtype is not None:
        return label_dtype != "str"
    present = [text for text in texts if not is_missing(text)]
    words = [text for text in present if not is_number(text)]
    return len(words) <= len(present) // 10 and len(set(words)) == len(words)


def parse_label(cells: Sequence[str], numeric: bool, syntax: Syntax) -> Label:
    """A label from its cells: a number, several numbers, or a name. Raises BadSample."""
    if len(cells) > 1:
        values = [syntax.number(cell) for cell in cells]
        if None in values:
            found = quoted(cells[values.index(None)])
            raise BadSample(f"expected numbers where a label has several values, found {found}")
        return tuple(float(value) for value in values if value is not None)
    text = cells[0] if cells else ""
    # Words such as None and NA are fair names for a class.
    if not numeric and text.lower() not in NO_LABEL:
        return text
    value = syntax.number(text)
    if value is None:
        raise BadSample(
            f"expected a number as the label, like the others, found {quoted(text)}"
            f"{syntax.why_no_number(text)}. If labels are names, give --label-dtype str"
        )
    if not math.isfinite(value):
        raise BadSample(f"expected a label, found {quoted(text) if text else 'none'}")
    return value


def parse_labels(
    rows: Sequence[Sequence[str]], label_dtype: str | None, syntax: Syntax
) -> list[Label]:
    numeric = are_numbers([cell for row in rows for cell in row], label_dtype)
    known: dict[tuple[str, ...], Label] = {}
    for row in set(map(tuple, rows)):
        try:
            known[row] = parse_label(row, numeric, syntax)
        except BadSample as bad:
            known[row] = bad
    return [known[tuple(row)] for row in rows]


def commonest(items: Iterable[H]) -> H:
    return Counter(items).most_common(1)[0][0]
