"""Telling a header from titles and from rows, for tables, text samples and label files alike."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from dataconv.errors import BadSample
from dataconv.options import SPACES
from dataconv.readers.delimited.blocks import Line
from dataconv.readers.delimited.cells import (
    COMMENT,
    Syntax,
    is_missing,
    is_number,
    is_word,
    trimmed,
)
from dataconv.readers.selection import LABEL_NAMES, words_in

_LABEL_HEADINGS = frozenset({*LABEL_NAMES, "labels", "category"})
_COLUMNS_JUDGED = 300


class Evidence(IntEnum):
    """How sure it is that a line is a header. How much is enough depends on the kind of file."""

    NONE = 0
    UNCLEAR = 1
    LIKELY = 2
    CERTAIN = 3


def weigh_header(cells: list[str], rows: list[list[str]]) -> Evidence:
    """Judge a line by how its cells differ from the columns below it."""
    if not rows:
        return Evidence.LIKELY if all(map(is_word, filter(None, cells))) else Evidence.NONE
    columns = list(zip(*rows, strict=False))[: len(cells)]
    numeric = [n for n in _numeric_columns(columns) if _mostly_numbers(columns[n])]
    words = [cells[n] for n in numeric if is_word(cells[n])]
    pairs = list(zip(cells, columns, strict=False))
    if any(cell.casefold() in LABEL_NAMES and cell not in column for cell, column in pairs):
        if len(rows) > 3 or words:
            return Evidence.CERTAIN
    # pandas leaves the corner above its index empty.
    if numeric[:1] == [0] and not cells[0] and _rise_evenly(columns[0][:2], 2):
        if counts_from_zero(cells):
            return Evidence.LIKELY
        numeric = numeric[1:]
    if numeric and 2 * len(words) >= len(numeric) and (len(words) > 1 or len(numeric) == 1):
        return Evidence.CERTAIN
    # Years, wavelengths, or the 0, 1, 2 that pandas gives to nameless columns.
    places = [n for n in numeric if is_number(cells[n])]
    if _rise_evenly([cells[n] for n in places], least=2 if cells[0] in ("", "0") else 3):
        if not any(_rise_evenly([row[n] for n in places], 2) for row in rows[:3]):
            whole = all(re.fullmatch(r"-?\d+", row[n]) for row in rows[:20] for n in places)
            is_likely = not whole or words or not cells[0] or len(places) > 5
            return Evidence.LIKELY if is_likely else Evidence.UNCLEAR
    if numeric:
        return Evidence.UNCLEAR if words else Evidence.NONE
    repeating = [(c, column) for c, column in pairs if 2 * len(set(column)) <= len(column)]
    if any(cell in column for cell, column in repeating):
        return Evidence.NONE
    if any(_is_label_heading(cell, column) for cell, column in pairs):
        return Evidence.CERTAIN
    return Evidence.LIKELY if repeating else Evidence.UNCLEAR


def spans_columns(cells: list[str], filled: int) -> bool:
    """Whether a line of words can name `filled` columns. R leaves out that of the row names."""
    return len(trimmed(cells)) >= max(filled - 1, min(2, filled))


def counts_from_zero(cells: list[str]) -> bool:
    """Whether a line is the 0, 1, 2 that pandas writes above nameless columns."""
    names = trimmed(cells)
    numbers = names[1:] if names[:1] == [""] else names
    return len(names) > 1 and numbers == [str(n) for n in range(len(numbers))]


@dataclass(frozen=True)
class TableTop:
    """`first` is the index of the first line that is no title, and `cells` are its cells."""

    titles: list[str]
    commented_header: tuple[str, ...] | None
    first: int
    cells: list[str]


def skip_titles(lines: list[Line], syntax: Syntax, rows: list[list[str]]) -> TableTop:
    """Find where a table begins, by some of its `rows`. Raises BadSample."""
    columns = list(zip(*rows, strict=True))
    filled, numeric = max(len(trimmed(row)) for row in rows), _numeric_columns(columns)
    titles, commented = [], None
    for top, (_, line) in enumerate(lines[:100]):
        cells = syntax.split(line.lstrip("# \t") if line.lstrip().startswith("# ") else line)
        used = [cell for cell in cells if cell]
        is_comment = COMMENT.match(line.lstrip()) and not re.match(r"\s*#[,;\t|]", line)
        if is_comment and (0 in numeric or len(cells) != len(columns) or " " in line[:2]):
            if len(trimmed(cells)) == filled and all(map(is_word, used)):
                commented = (cells[0].lstrip("# "), *trimmed(cells)[1:])
            else:
                titles.append(line)
            continue
        below = syntax.split(lines[top + 1][1]) if top + 1 < len(lines) else []
        if len(cells) == filled - 1 and spans_columns(cells, filled) and all(map(is_word, cells)):
            if len(below) == filled and not _is_wordy(below, numeric):
                cells = ["", *cells]
        too_few = len(cells) < filled or (filled > 2 and 2 * len(used) <= filled)
        numbers = sum(map(is_number, used))
        is_short_text = too_few and numbers <= (len(used) < filled - 1) and any(map(is_word, used))
        if _is_wordy(below, numeric) and all(map(is_word, used)):
            # The next line could be the header too, so this one must fit the columns as well.
            misfits = len(used) < sum(map(bool, below)) or len(trimmed(cells)) > filled
            is_title = is_short_text or misfits or syntax.delimiter == SPACES
        else:
            is_title = is_short_text and not _looks_like_values(cells, columns, numeric)
        if not is_title:
            return TableTop(titles, commented, top, cells)
        titles.append(line)
    raise BadSample("expected a table, found only text. If it begins later, give --skip-rows", 1)


def _numeric_columns(columns: Sequence[Sequence[str]]) -> list[int]:
    judged = enumerate(columns[:_COLUMNS_JUDGED])
    return [place for place, cells in judged if _mostly_numbers(cells[-200:])]


def _is_label_heading(cell: str, column: Sequence[str]) -> bool:
    """Whether a cell has a word such as `class` that the cells below it don't share."""
    words = _LABEL_HEADINGS.intersection(words_in(cell))
    return bool(words) and cell not in column and not all(words & {*words_in(c)} for c in column)


def _mostly_numbers(cells: Sequence[str]) -> bool:
    present = [cell for cell in cells if not is_missing(cell)]
    return 2 * sum(map(is_number, present)) >= len(present) > 0


def _is_wordy(cells: list[str], numeric: list[int]) -> bool:
    """Whether a row has words where the others have numbers."""
    return 2 * sum(is_word(cells[n]) for n in numeric if n < len(cells)) > len(numeric) > 0


def _looks_like_values(
    cells: list[str], columns: list[tuple[str, ...]], numeric: list[int]
) -> bool:
    """Whether a row that is short, or mostly empty, still agrees with its columns."""
    used = [(n, cell) for n, cell in enumerate(cells[: len(columns)]) if cell]
    agree = [is_number(c) if n in numeric else columns[n].count(c) > 1 for n, c in used]
    return any(agree) and not any(n in numeric and is_word(cell) for n, cell in used)


def _rise_evenly(cells: Sequence[str], least: int) -> bool:
    if len(cells) < least or not all(re.fullmatch(r"\d+", cell) for cell in cells):
        return False
    steps = np.diff([float(cell) for cell in cells])
    return bool(steps[0] > 0 and (steps == steps[0]).all() and (cells[0] != "0" or steps[0] == 1))
