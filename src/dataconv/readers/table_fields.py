"""The columns of a table that --field makes fields of their own: further ones, tags and the key."""

from __future__ import annotations

import re
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dataconv import columns
from dataconv.columns import Column
from dataconv.dtypes import EXACT_IN_FLOAT32, Array
from dataconv.errors import BadSample, UsageError
from dataconv.fields import BOXES, INPUT, KEY, LABEL
from dataconv.messages import Notes, quoted, some
from dataconv.options import Selection
from dataconv.readers.dates import Dates, choose_dates
from dataconv.readers.delimited.cells import Syntax, commonest
from dataconv.readers.number_lists import NumberLists, are_number_lists
from dataconv.readers.sampled_column import ColumnType, SampledColumn
from dataconv.readers.selection import field_flag, kind_given

CellParser = Dates | NumberLists


@dataclass(frozen=True)
class ColumnField:
    """A field of one column of text, or of any columns of numbers. `is_whole` if they look so.

    A `parser` makes numbers of the text. Only a key has several columns of text.
    """

    name: str
    kind: str | None
    places: tuple[int, ...]
    is_text: bool
    is_whole: bool = False
    parser: CellParser | None = None
    is_required: bool = False

    def of_texts(
        self, cells: Sequence[Sequence[str]], names: Sequence[str]
    ) -> tuple[Column, dict[int, str]]:
        """The column, and the problem of each row that has one."""
        title, problems = names[self.places[0]], dict[int, str]()
        texts = cells[0] if len(cells) == 1 else list(map(_joined_key, zip(*cells, strict=True)))
        for place, own in zip(self.places, cells, strict=True) if self.is_required else ():
            problem = f"expected a value in column {names[place]}, found none"
            problems |= {row: problem for row, cell in enumerate(own) if not cell.strip()}
        if self.parser is None:
            return columns.from_strings(texts), problems
        column, bad = parsed(self.parser, texts, title)
        return column, bad | problems

    def parse(
        self, cells: Sequence[Sequence[str]], names: Sequence[str], syntax: Syntax
    ) -> tuple[Array, dict[int, str]]:
        """The numbers in each of its columns' cells, and the problem of each row that has one."""
        problems, values = {}, []
        for place, own in zip(self.places, cells, strict=True):
            numbers = {cell: syntax.number(cell) for cell in set(own)}
            for row, cell in enumerate(own if None in numbers.values() else ()):
                if numbers[cell] is None:
                    problems[row] = (
                        f"expected a number in column {names[place]}, found {quoted(cell)}"
                        f"{syntax.why_no_number(cell)}"
                    )
            values.append([numbers[cell] or 0 for cell in own])
        exact = np.array(values).T
        if not (self.is_whole and exact.dtype.kind == "i"):
            is_large = (np.abs(exact) > EXACT_IN_FLOAT32).any()
            exact = exact.astype(np.float64 if is_large else np.float32)
        return np.ascontiguousarray(exact[:, 0] if len(self.places) == 1 else exact), problems


def _joined_key(cells: Sequence[str]) -> str:
    return "/".join(cell.replace("\\", "\\\\").replace("/", "\\/") for cell in cells)


def parsed(parser: CellParser, cells: Sequence[str], title: str) -> tuple[Column, dict[int, str]]:
    """The numbers in a column's cells, and the problem of each row that has none."""
    known: dict[str, Any] = {}
    for cell in dict.fromkeys(cells):
        try:
            known[cell] = parser.read(cell)
        except BadSample as bad:
            known[cell] = f"in column {title}: {bad.problem}"
    good = [value for value in known.values() if not isinstance(value, str)]
    axes = commonest(map(np.ndim, good)) if good and isinstance(parser, NumberLists) else 0
    for cell, value in known.items() if axes else ():
        if not isinstance(value, str) and value.ndim != axes:
            known[cell] = (
                f"in column {title}: expected a list like the others, found {quoted(cell)}"
            )
    values = [known[cell] for cell in cells]
    problems = {row: value for row, value in enumerate(values) if isinstance(value, str)}
    filler = next((value for value in known.values() if not isinstance(value, str)), 0.0)
    for row in problems:
        values[row] = filler
    if not (axes and isinstance(parser, NumberLists)):
        return np.array(values, np.float64), problems
    lists = columns.from_arrays(values)
    return columns.with_values(lists, parser.finished(columns.values_of(lists))), problems


def parser_for(
    column: SampledColumn, title: str, name: str, options: Selection, notes: Notes
) -> CellParser | None:
    """What makes numbers of the cells of a column that goes into the field `name`."""
    if column.type is ColumnType.DATE:
        return choose_dates(title, map(str, column.values), options.date_order, notes)
    is_asked = kind_given(options, name) == "array" and _has_strings(column)
    if not (column.has_lists or (is_asked and are_number_lists(column.values, True))):
        return None
    notes.guess(
        f"each cell of column {title} is a list of numbers", field_flag(name, "text", title)
    )
    are_whole = not any(re.search(r"[.eEn]", str(cell)) for cell in column.values)
    return NumberLists(are_whole, options.decimal or ".", bool(options.dtype) and name == INPUT)


def column_field(
    name: str,
    options: Selection,
    places: Sequence[int],
    seen: Sequence[SampledColumn],
    names: Sequence[str],
    numbered: Container[str],
    notes: Notes,
) -> ColumnField:
    shown, first = some((names[place] for place in places), 8), seen[places[0]]
    kind = kind_given(options, name)
    if name == KEY:
        return ColumnField(name, kind, tuple(places), True, is_required=bool(options.group_by))
    if len(places) == 1 and kind in (None, "array"):
        if parser := parser_for(first, shown, name, options, notes):
            return ColumnField(name, kind, tuple(places), True, False, parser, name == LABEL)
    if kind in ("image", "mask", "audio", BOXES):
        raise UsageError(
            f"--field {name}: expected the kind array, text, category or tags for the column "
            f"{shown}, found {kind}. A table's cells hold only numbers and text."
        )
    numeric = (ColumnType.NUMBER, ColumnType.EMPTY, ColumnType.INDEX)
    words = [n for n in places if seen[n].type not in numeric or _has_strings(seen[n])]
    is_text = kind == "text" or (kind == "category" and shown not in numbered)
    if len(places) > 1 and is_text:
        raise UsageError(f"--field {name}: expected one column, found {shown}. Name one.")
    if words and (len(places) > 1 or kind == "array"):
        raise UsageError(
            f"--field {name}: expected numbers in the column {names[words[0]]}, found "
            f"{seen[words[0]].type.value}. Make it a category or text field of its own."
        )
    if words and not kind:
        is_named = first.type is ColumnType.CATEGORY
        kind, other = ("category", "text") if is_named else ("text", "category")
        said = "the names in column {} are numbered" if is_named else "column {} is stored as text"
        notes.guess(said.format(shown), field_flag(name, other, names[places[0]]))
    is_text = is_text or bool(words) or (kind == "tags" and len(places) == 1)
    is_whole = not is_text and all(float(v).is_integer() for n in places for v in seen[n].values)
    return ColumnField(name, kind, tuple(places), is_text, is_whole)


def _has_strings(column: SampledColumn) -> bool:
    return any(isinstance(value, str) for value in column.values[:1])
