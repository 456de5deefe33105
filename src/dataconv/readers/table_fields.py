"""The columns of a table that --field makes fields of their own: further ones, tags and the key."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass

import numpy as np

from dataconv.dtypes import Array
from dataconv.errors import UsageError
from dataconv.fields import BOXES, KEY
from dataconv.messages import Notes, quoted, some
from dataconv.readers.delimited.cells import Syntax
from dataconv.readers.sampled_column import ColumnType, SampledColumn
from dataconv.readers.selection import field_flag

_EXACT_IN_FLOAT32 = 2**24


@dataclass(frozen=True)
class ColumnField:
    """A field of one column of text, or of any columns of numbers. `is_whole` if they look so."""

    name: str
    kind: str | None
    places: tuple[int, ...]
    is_text: bool
    is_whole: bool = False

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
            is_large = (np.abs(exact) > _EXACT_IN_FLOAT32).any()
            exact = exact.astype(np.float64 if is_large else np.float32)
        return np.ascontiguousarray(exact[:, 0] if len(self.places) == 1 else exact), problems


def column_field(
    name: str,
    kind: str | None,
    places: Sequence[int],
    seen: Sequence[SampledColumn],
    names: Sequence[str],
    numbered: Container[str],
    notes: Notes,
) -> ColumnField:
    shown, first = some((names[place] for place in places), 8), seen[places[0]]
    if kind in ("image", "mask", BOXES):
        raise UsageError(
            f"--field {name}: expected the kind array, text, category or tags for the column "
            f"{shown}, found {kind}. A table's cells hold only numbers and text."
        )
    numeric = (ColumnType.NUMBER, ColumnType.EMPTY, ColumnType.INDEX)
    words = [n for n in places if seen[n].type not in numeric or _has_strings(seen[n])]
    is_text = name == KEY or kind == "text" or (kind == "category" and shown not in numbered)
    if len(places) > 1 and is_text:
        raise UsageError(f"--field {name}: expected one column, found {shown}. Name one.")
    if words and (len(places) > 1 or kind == "array"):
        raise UsageError(
            f"--field {name}: expected numbers in the column {names[words[0]]}, found "
            f"{seen[words[0]].type.value}. Make it a category or text field of its own."
        )
    if words and not kind and name != KEY:
        is_named = first.type is ColumnType.CATEGORY
        kind, other = ("category", "text") if is_named else ("text", "category")
        said = "the names in column {} are numbered" if is_named else "column {} is stored as text"
        notes.guess(said.format(shown), field_flag(name, other, names[places[0]]))
    is_text = is_text or bool(words) or (kind == "tags" and len(places) == 1)
    is_whole = not is_text and all(float(v).is_integer() for n in places for v in seen[n].values)
    return ColumnField(name, kind, tuple(places), is_text, is_whole)


def _has_strings(column: SampledColumn) -> bool:
    return any(isinstance(value, str) for value in column.values[:1])
