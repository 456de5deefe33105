"""Records whose members are single numbers and names, read as the rows of a table."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dataconv import columns
from dataconv.errors import BadSample
from dataconv.fields import INPUT
from dataconv.messages import some
from dataconv.readers.arrow_tables import read_frame
from dataconv.readers.base import Found, Tally
from dataconv.readers.delimited.cells import Syntax
from dataconv.readers.delimited.rows import ROUNDED, count_rounded
from dataconv.readers.objects.batches import late_members, narrowed
from dataconv.readers.objects.records import members_of
from dataconv.readers.objects.values import describe
from dataconv.readers.sampled_column import SampledColumn
from dataconv.readers.table_columns import ColumnRoles

_CELLS = {type(None), bool, int, float, str}
_NUMBERS = {type(None), bool, int, float}


def sampled_columns(records: Sequence[Any]) -> list[SampledColumn] | None:
    """None unless the records are dicts of single values."""
    rows = [members_of(own) for own in records if isinstance(own, dict)]
    flat = [row for row in rows if _CELLS.issuperset(map(type, row.values()))]
    # A few may be damaged, which is then said of them.
    if 2 * len(flat) <= len(records):
        return None
    names = dict.fromkeys(name for row in flat for name in row)
    cells = {name: [_spelled(row.get(name)) for row in flat] for name in names}
    return [
        SampledColumn.of_strings(name, list(filter(None, own)))
        # Only in quotes can a number have leading zeros, which make it a code.
        if any(re.fullmatch(r"0\d+", cell) for cell in own)
        and all(isinstance(row.get(name), str | None) for row in flat)
        else SampledColumn.of_cells(name, own, Syntax())
        for name, own in cells.items()
    ]


def _spelled(value: Any) -> str:
    return "" if value is None else str(int(value) if isinstance(value, bool) else value)


@dataclass(frozen=True)
class RecordTable:
    """`dtype` is what x becomes, unless a flag casts it. `unset` is the label that a file lacks."""

    roles: ColumnRoles
    dtype: str | None
    unset: tuple[str, ...] = ()

    def without_label(self) -> RecordTable:
        roles = self.roles
        places = {n: n for n in range(len(roles.names)) if n not in roles.label_places}
        return replace(self, roles=roles.moved(roles.names, places), unset=tuple(roles.label_names))

    def read(self, records: Sequence[tuple[int, Any]], key: str) -> Iterator[Found]:
        import pyarrow as pa

        roles, rows = self.roles, [members_of(record) for _, record in records]
        texts = {*roles.texts, *(n for own in roles.fields if own.is_text for n in own.places)}
        problems = {
            row: f"expected {some(roles.names, 8)} in it, found {some(own, 8) or 'nothing'}"
            for row, own in enumerate(rows)
            if own.keys().isdisjoint(roles.names[place] for place in roles.features)
        }
        for name in self.unset:
            problem = (
                f"expected no {name} like the file's first records, found one. Label all or none"
            )
            problems |= {n: problem for n, row in enumerate(rows) if row.get(name) is not None}
        arrays = [pa.nulls(len(rows))] * len(roles.names)
        for place in {*roles.features, *roles.labels, *roles.field_places}:
            cells = [row.get(roles.names[place]) for row in rows]
            arrays[place] = _as_arrow(cells, place in texts, roles.names[place], problems)
        yield from (BadSample(why, None, f"{key}:{records[n][0]}") for n, why in problems.items())
        further = set().union(*(own for n, own in enumerate(rows) if n not in problems)) - {
            *roles.names
        }
        yield late_members(further)
        good = np.delete(np.arange(len(rows)), list(problems))
        table = pa.Table.from_arrays(arrays, names=roles.names).take(good)
        numbers = np.array([number for number, _ in records], np.int64)[good]
        for found in read_frame(table, roles, key, numbers) if len(good) else ():
            if isinstance(found, dict) and self.dtype and not roles.input_is_text:
                values = columns.values_of(found[INPUT])
                found[INPUT] = narrowed(values, self.dtype)
                yield Tally(ROUNDED, count_rounded(values, found[INPUT].dtype))
            yield found


def _as_arrow(cells: list[Any], is_text: bool, name: str, problems: dict[int, str]) -> Any:
    import pyarrow as pa

    kinds = set(map(type, cells))
    for row, cell in enumerate(cells if not kinds <= (_CELLS if is_text else _NUMBERS) else ()):
        if type(cell) in _NUMBERS or (is_text and type(cell) is str):
            continue
        cells[row] = Syntax().number(cell.strip()) if type(cell) is str else None
        if cells[row] is None:
            expected = "a name or a text" if is_text else "a number"
            problems[row] = f"expected {expected} as {name}, found {describe(cell)}"
    if is_text:
        return pa.array(
            [_spelled(cell).encode(errors="backslashreplace") for cell in cells], pa.binary()
        ).cast(pa.string())
    try:
        return pa.array(
            [int(c) if type(c) is bool else c for c in cells] if bool in kinds else cells
        )
    except (
        pa.ArrowException,
        OverflowError,
    ):  # Whole numbers past int64, or past 2**53 among floats.
        return pa.array([None if cell is None else float(str(cell)) for cell in cells])
