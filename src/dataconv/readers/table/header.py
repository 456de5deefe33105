"""Finding where a text table's rows begin: below its titles, comments and header."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from dataconv.core.errors import BadSample
from dataconv.core.files import spread
from dataconv.core.notes import Notes
from dataconv.core.options import Options
from dataconv.core.wording import counted, quoted, some
from dataconv.readers.delimited.syntax import (
    COMMENT,
    Syntax,
    is_missing,
    is_number,
    is_word,
    trimmed,
)
from dataconv.readers.selection import LABEL_NAMES
from dataconv.readers.table.blocks import INNER_BREAK, Line


def find_top(
    lines: list[Line], syntax: Syntax, rows: list[list[str]], options: Options, notes: Notes
) -> tuple[int, tuple[str, ...] | None]:
    """The place of the first row of values among the lines, and the header above it."""
    columns = list(zip(*rows, strict=True))
    filled = max(len(trimmed(row)) for row in rows)
    numeric = [n for n, cells in enumerate(columns[:300]) if _mostly_numbers(cells[-200:])]
    titles, commented = [], None
    for top, (number, line) in enumerate(lines[:100]):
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
        # R leaves out the name of its column of row names.
        if len(cells) == filled - 1 > 1 and all(map(is_word, cells)) and len(below) == filled:
            if not _is_wordy(below, numeric):
                cells = ["", *cells]
        too_few = len(cells) < filled or (filled > 2 and 2 * len(used) <= filled)
        numbers = sum(map(is_number, used))
        is_short_text = too_few and numbers <= (len(used) < filled - 1) and any(map(is_word, used))
        if _is_wordy(below, numeric) and all(map(is_word, used)):
            # The next line could be the header too, so this one must fit the columns as well.
            misfits = len(used) < sum(map(bool, below)) or len(trimmed(cells)) > filled
            is_title = is_short_text or misfits or syntax.delimiter == " "
        else:
            is_title = is_short_text and not _looks_like_values(cells, columns, numeric)
        if is_title:
            titles.append(line)
            continue
        if titles:
            above = f"{counted(len(titles), 'line')} above the table, such as {quoted(titles[0])}"
            notes.guess(f"leaving out {above}", "--skip-rows")
        header = options.header
        if header is None:
            others = [syntax.split(row) for _, row in spread(lines[top + 1 :], len(rows))]
            header = _is_header(cells, [r for r in others if len(r) >= filled], numeric, number)
            names = some(filter(None, cells), 5)
            if header:
                notes.guess(f"the columns have a header: {names}", "--no-header")
            elif not commented:
                notes.guess(f"the first row ({names}) is no header", "--header")
        if header:
            return top + 1, tuple(cell.replace(INNER_BREAK, " ") for cell in trimmed(cells))
        return top, None if options.header is False else commented
    raise BadSample("expected a table, found only text. If it begins later, give --skip-rows", 1)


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


def _is_header(cells: list[str], rows: list[list[str]], numeric: list[int], line: int) -> bool:
    if not rows:
        return all(map(is_word, filter(None, cells)))
    columns = list(zip(*rows, strict=False))
    pairs = list(zip(cells, columns, strict=False))
    if any(cell.casefold() in LABEL_NAMES and cell not in column for cell, column in pairs):
        if len(rows) > 3 or any(n < len(cells) and is_word(cells[n]) for n in numeric):
            return True
    numeric = [n for n in numeric if n < len(pairs) and _mostly_numbers(columns[n])]
    words = [cells[n] for n in numeric if is_word(cells[n])]
    if numeric and 2 * len(words) >= len(numeric) and (len(words) > 1 or len(numeric) == 1):
        return True
    # Years, wavelengths, or the 0, 1, 2 that pandas gives to nameless columns.
    places = [n for n in numeric if is_number(cells[n])]
    if _rise_evenly([cells[n] for n in places], least=2 if cells[0] in ("", "0") else 3):
        if not any(_rise_evenly([row[n] for n in places], 2) for row in rows[:3]):
            whole = all(re.fullmatch(r"-?\d+", row[n]) for row in rows[:20] for n in places)
            if not whole or words or not cells[0] or len(places) > 5:
                return True
            raise _unclear(cells, line)
    if words:
        raise _unclear(cells, line)
    if numeric:
        return False
    repeating = [(c, column) for c, column in pairs if 2 * len(set(column)) <= len(column)]
    if not repeating:
        raise _unclear(cells, line)
    return not any(cell in column for cell, column in repeating)


def _rise_evenly(cells: list[str], least: int) -> bool:
    if len(cells) < least or not all(re.fullmatch(r"\d+", cell) for cell in cells):
        return False
    steps = np.diff([float(cell) for cell in cells])
    return bool(steps[0] > 0 and (steps == steps[0]).all() and (cells[0] != "0" or steps[0] == 1))


def _unclear(cells: list[str], line: int) -> BadSample:
    return BadSample(
        f"the row {some(cells, 6)} could be a header or values. Give --header or --no-header", line
    )
