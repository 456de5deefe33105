"""The xlsx reader: a workbook's sheet is written out as text, and read as any other table."""

from __future__ import annotations

import csv
import gzip
import io
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import IO, Any, NamedTuple

from dataconv.errors import BadSample, DataconvError, UsageError, import_extra, naming_file
from dataconv.messages import LeftOut, Notes, shell_word, some
from dataconv.options import ReadOptions
from dataconv.readers.base import Found, Part, Plan, Source
from dataconv.readers.selection import select
from dataconv.readers.table import TableReader
from dataconv.storage.files import Files, Tree

# A sheet with this many times the cells of any other is the data, and those are notes on it.
_LARGER = 10


class _Fault(NamedTuple):
    """A cell that has no value of its own, and the lines of its row in the text."""

    lines: range
    column: int
    problem: str


@dataclass
class _Sheets(Tree):
    """Workbooks as tab-separated text. It is compressed, so that parts carry it to the workers."""

    books: Tree
    texts: dict[str, bytes] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Sheets, (self.books,)

    def show(self, path: str) -> str:
        return self.books.show(path)

    def open(self, path: str) -> IO[bytes]:
        return io.BytesIO(self.texts[path])

    def stamp(self, path: str) -> tuple[int, int]:
        return self.books.stamp(path)

    def version(self, path: str) -> object:
        return self.books.version(path)


class XlsxReader(TableReader):
    suffixes = (".xlsx", ".xlsm")
    understands = TableReader.understands - {"delimiter", "decimal", "encoding"} | {"sheet"}

    def claim(self, files: Files, options: ReadOptions) -> Files:
        return files.ending_in(self.suffixes)

    def inspect(self, source: Source) -> Plan[None]:
        files, options = source.files, source.options
        sheets, faults = _Sheets(files.tree), {}
        for path in files.paths:
            with naming_file(shown := files.tree.show(path)), files.tree.open(path) as file:
                text, faults[path] = _as_text(_sheet_in(file, options.sheet, shown, source.notes))
            sheets.texts[path] = gzip.compress(text.encode(), 1)
        text_options = replace(options.text, delimiter="\t", decimal=".", encoding="utf-8")
        options, files = replace(options, text=text_options), replace(files, tree=sheets)
        plan = super().inspect(replace(source, files=files, options=options))
        # The parts' shares are of the workbooks' bytes, where they have read the texts'.
        scale = sum(files.stamp(p)[0] for p in files.paths) / sum(map(len, sheets.texts.values()))
        parts = (
            replace(_with_faults(own, faults), share=scale * (own.share or 0)) for own in plan.parts
        )
        return replace(plan, parts=parts)

    def read(self, plan: Plan[None], part: Part) -> Iterator[Found]:
        text, faults = part.detail
        lines, first = text.block.data.split(b"\n"), text.block.line
        for own, problem in faults.items():
            if own.start >= first:
                lines[own.start - first : own.stop - first] = [b""] * len(own)
            yield BadSample(problem)
        damaged = {line for own in faults for line in own}
        for found in text.read(b"\n".join(lines), damaged):
            if isinstance(found, BadSample) and "(--decimal)" in found.problem:
                problem = found.problem.partition(", but the decimal")[0]
                found = BadSample(f"{problem}, which is saved as text", found.line)
            yield found


def _with_faults(part: Part, faults: dict[str, list[_Fault]]) -> Part:
    """The part, and the problem of each of its rows that has one in a column that is stored."""
    if isinstance(text := part.detail, BadSample):
        return part
    roles, dialect, path = text.reader.roles, text.reader.dialect, part.files.paths[0]
    used, lines = (
        {*roles.features, *roles.labels, *roles.field_places},
        text.block.data.count(b"\n"),
    )
    header = max({*range(dialect.first_line)} - {*dialect.empty}) if dialect.names else 0
    found: dict[range, str] = {}
    for fault in faults[path]:
        if header in fault.lines:
            raise DataconvError(f"{part.files.tree.show(path)}: in the header, {fault.problem}.")
        # A first row of nothing but errors was taken for an empty one.
        first = header + 1 if header and text.block.line == dialect.first_line else text.block.line
        if fault.column in used and first <= fault.lines.start < text.block.line + lines:
            found.setdefault(fault.lines, fault.problem)
    return replace(part, detail=(text, found))


def _sheet_in(file: IO[bytes], wanted: str | None, where: str, notes: Notes) -> Any:
    calamine = import_extra("python_calamine", "xlsx", "Reading a workbook")
    try:
        book = calamine.CalamineWorkbook.from_filelike(file)
        kind = calamine.SheetTypeEnum.WorkSheet
        names = [about.name for about in book.sheets_metadata if about.typ == kind]
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=True) for name in names}
    except calamine.CalamineError as error:
        raise BadSample(
            f"expected a whole .xlsx workbook without a password ({error}). Copy it again, or "
            "save it as CSV"
        ) from None
    sizes = {name: own.height * own.width for name, own in sheets.items() if own.height}
    if wanted is not None:
        if len(places := select(wanted, names, "--sheet", where)) > 1:
            raise UsageError(
                f"--sheet: expected one sheet, found {some(names[n] for n in places)}."
            )
        chosen = names[places[0]]
    elif sizes:
        chosen = max(sizes, key=sizes.__getitem__)
        if sum(size * _LARGER > sizes[chosen] for size in sizes.values()) > 1:
            flags = "".join(f"\n  --sheet {shell_word(name)}" for name in sizes)
            raise BadSample(f"expected one sheet with a table, found several. Choose one:{flags}")
    else:
        raise BadSample("expected rows, found only empty sheets")
    others = [name for name in sizes if name != chosen]
    notes.leave_out(LeftOut("sheet", f"beside {chosen}", others, "To read another, give --sheet."))
    return sheets[chosen]


def _as_text(sheet: Any) -> tuple[str, list[_Fault]]:
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    # Empty columns before the table are none of its own.
    left = sheet.start[1] if sheet.start else 0
    text, starts, faults = io.StringIO(), [1], []
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    for number, row in enumerate(rows):
        cells = list(map(_spelled, row[left:]))
        starts.append(starts[-1] + 1 + "".join(filter(None, cells)).count("\n"))
        for column in (n for n, cell in enumerate(cells) if cell is None) if None in cells else ():
            problem = (
                f"expected a value in cell {_address(number, left + column)} of {sheet.name}, "
                f"found the error {row[left + column].value}"
            )
            faults.append(_Fault(range(*starts[-2:]), column, problem))
        writer.writerow(cells)
    for (top, first), (bottom, last) in sheet.merged_cell_ranges:
        problem = (
            f"expected a value in each cell, found that {_address(top, first)}:"
            f"{_address(bottom, last)} of {sheet.name} are merged. Unmerge them, and fill each"
        )
        faults += [
            _Fault(range(*starts[row : row + 2]), column - left, problem)
            for row in range(top, min(bottom + 1, len(rows)))
            for column in range(first, min(last + 1, len(rows[0])))
        ]
    return text.getvalue(), faults


def _spelled(cell: Any) -> str | None:
    """None for an error."""
    if isinstance(cell, str):
        return cell.replace("\r\n", "\n").replace("\r", "\n")
    if isinstance(cell, int | float):
        return repr(float(cell)).removesuffix(".0")
    if isinstance(cell, timedelta):
        return repr(cell.total_seconds())
    return str(cell) if hasattr(cell, "isoformat") else None


def _address(row: int, column: int) -> str:
    letters, column = "", column + 1
    while column:
        column, letter = divmod(column - 1, 26)
        letters = chr(ord("A") + letter) + letters
    return f"{letters}{row + 1}"
