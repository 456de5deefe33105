"""Telling a first column that names, counts or times the rows from one of values."""

from __future__ import annotations

import re

import numpy as np

from dataconv.core.dtypes import Array
from dataconv.core.notes import Notes
from dataconv.core.options import DIGITS, Options
from dataconv.core.wording import some
from dataconv.readers.delimited.sniffing import commonest
from dataconv.readers.delimited.syntax import Syntax, is_word, trimmed
from dataconv.readers.splits import words_in
from dataconv.readers.text.outline import Outline

_INDEX_WORDS = {"time", "timestamp", "date", "datetime", "index", "idx", "step", "frame", "row"}
_EPOCH_SECONDS = 1e8


def count_row_names(
    outlines: list[Outline],
    syntax: Syntax,
    header: list[str],
    cells: int,
    options: Options,
    notes: Notes,
) -> int:
    rows = [row for outline in outlines for row in outline.rows]
    # A date and a time of day are two cells where spaces separate them.
    count = 1 + all(
        len(row) > 2 and re.fullmatch(r"\d+:\d\d\S*", row[1]) is not None for row in rows
    )
    if options.row_names is not None:
        return count * options.row_names
    if cells < 2 or syntax.delimiter == DIGITS:
        return 0
    first = some(row[0] for row in outlines[0].rows)
    if 2 * sum(is_word(row[0]) for row in rows) > len(rows):
        notes.guess(f"the first column ({first}) names the rows and is left out", "--no-row-names")
        return count
    tables = [table for outline in outlines if len(table := _numbers(outline, syntax)) > 1]
    rising = [table for table in tables if (np.diff(table[:, 0]) > 0).all()]
    unnamed = bool(header) and (not header[0] or header[0].startswith("Unnamed"))
    if not unnamed and (not rising or len(rising) < 0.8 * len(tables)):
        return 0
    named = bool(header) and (header[0] == "t" or not _INDEX_WORDS.isdisjoint(words_in(header[0])))
    if unnamed or named or len(header) == cells - 1 or _is_counter_or_clock(rising):
        notes.guess(
            f"the first column ({first}) counts rows or time and is left out", "--no-row-names"
        )
        return 1
    notes.guess(f"the first column ({first}) only rises, but is kept as values", "--row-names")
    return 0


def _numbers(outline: Outline, syntax: Syntax) -> Array:
    width = min(8, commonest(len(trimmed(row)) for row in outline.rows))
    rows = [[syntax.number(cell) for cell in row[:width]] for row in outline.rows]
    return np.array([row for row in rows if len(row) == width > 0 and None not in row], np.float64)


def _is_counter_or_clock(tables: list[Array]) -> bool:
    def is_even(column: Array) -> bool:
        steps = np.diff(column)
        return bool(steps[0] > 0 and np.allclose(steps, steps[0], rtol=0.02))

    firsts = [table[:, 0] for table in tables]
    if sum(map(len, firsts)) < 3:
        return False
    counting = [first[0] in (0, 1) and (np.diff(first) == 1).all() for first in firsts]
    if sum(counting) >= 0.8 * len(firsts) or all(first[0] > _EPOCH_SECONDS for first in firsts):
        return True
    # Where other columns rise evenly too, the first is just one of them.
    alone = [len(t) > 3 and is_even(t[:, 0]) and not any(map(is_even, t.T[1:])) for t in tables]
    return sum(alone) >= 0.8 * len(tables)
