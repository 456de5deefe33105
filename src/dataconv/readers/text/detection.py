"""Working out a folder's layout from some of its files. A damaged one is outvoted."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace

from dataconv.core.errors import BadSample
from dataconv.core.notes import Notes
from dataconv.core.options import DIGITS, Options
from dataconv.core.wording import counted, quoted, some
from dataconv.readers.delimited import sniffing
from dataconv.readers.delimited.sniffing import commonest
from dataconv.readers.delimited.syntax import TOTAL, Syntax, is_number, is_word, trimmed
from dataconv.readers.text.label_line import find_label
from dataconv.readers.text.layout import (
    NAMED_LABEL,
    Layout,
    header_names,
    is_data,
    label_cells,
)
from dataconv.readers.text.outline import Outline
from dataconv.readers.text.row_names import count_row_names


def sniff_syntax(texts: list[str], options: Options) -> Syntax:
    outlines = [Outline.of(text, options.skip_rows) for text in texts]
    tails = [
        [line for line in outline.lines if not NAMED_LABEL.fullmatch(line)][-8:]
        for outline in outlines
    ]
    lines = [line for tail in tails for line in tail]
    if options.delimiter is None and sniffing.sniff_digits(lines):
        return Syntax(DIGITS)
    syntax = commonest(
        [sniffing.sniff_delimiter(tail, options) for tail in tails if tail] or [Syntax()]
    )
    if options.delimiter is None:
        # Files in another dialect must not sway the decimal mark.
        alike = [o for o, t in zip(outlines, tails, strict=True) if _fits(t, syntax, options)]
        outlines = alike or outlines
    rows = [syntax.split(line)[:200] for outline in outlines for line in outline.lines[-20:]]
    return sniffing.sniff_decimal(syntax, rows, options)


def _fits(lines: list[str], syntax: Syntax, options: Options) -> bool:
    return sniffing.sniff_delimiter(lines, options) == syntax


@dataclass(frozen=True)
class Detected:
    layout: Layout
    labels: list[list[str]]
    column_names: list[str] | None
    has_text_columns: bool


def detect(texts: list[str], options: Options, notes: Notes) -> Detected:
    """Raises BadSample where the files can be read in two ways."""
    syntax = sniff_syntax(texts, options)
    outlines = [o for text in texts if (o := Outline.of(text, options.skip_rows)).lines]
    if not outlines:
        raise BadSample("expected rows of numbers, found none", 1)
    if options.delimiter is None:
        one_column = all(outline.width(syntax) == 1 for outline in outlines)
        notes.guess("a line has one value" if one_column else str(syntax), "--delimiter, --decimal")
    label = find_label(outlines, syntax, options, notes)
    for outline in outlines:
        start = next((n for n, line in enumerate(outline.lines) if is_data(line, syntax)), 0)
        outline.above = outline.lines[:start]
        outline.rows = [syntax.split(line) for line in outline.lines[start:]]
    outlines = [outline for outline in outlines if outline.rows]
    if not outlines:
        raise BadSample("expected rows of numbers after the label, found none", 2)

    cells = commonest(len(row) for outline in outlines for row in outline.rows[::-1])
    header, numeric_header = _take_header(outlines, syntax, cells, options, notes)
    titles = commonest(len(outline.above) for outline in outlines)
    if titles:
        example = next(outline.above[0] for outline in outlines if outline.above)
        above = f"{counted(titles, 'line')} above the rows, such as {quoted(example)}"
        notes.guess(f"leaving out {above}", "--label-from header, --skip-rows")
    headers = Counter(header_names(line, syntax) for line in header)
    names = next((n for n, count in headers.items() if 2 * count > len(outlines)), None)
    shown = header and names and next(h for h in header if header_names(h, syntax) == names)
    titled = trimmed(syntax.split(shown or _commented_header(outlines[0], syntax, cells)))

    rows = [row for outline in outlines for row in outline.rows]
    trailing = commonest(
        min((len(row) - len(trimmed(row)) for row in outline.rows[:-1] or outline.rows), default=0)
        for outline in outlines
    )
    row_names = count_row_names(outlines, syntax, titled, cells - trailing, options, notes)
    if row_names and (total := next((r[0] for r in rows if TOTAL.fullmatch(r[0])), None)):
        notes.notice(f"A row named {total!r} is kept as values. Remove it if it sums up the rest.")
    if len(titled) > cells - trailing and shown:
        trailing = max(0, cells - len(titled))
    width = max(1, cells - trailing - row_names)
    layout = Layout(syntax, width, options.skip_rows, titles, label, bool(header), numeric_header)
    one_row = 10 * sum(len(outline.rows) == 1 for outline in outlines) > 9 * len(outlines) - 10
    one_row = one_row and 2 * sum(len(outline.rows) == 1 for outline in outlines) > len(outlines)
    full = [row[row_names:200] for row in rows if len(row) == cells]
    return Detected(
        replace(layout, names=names, row_names=row_names, trailing=trailing, one_row=one_row),
        [label_cells(o.label, syntax) for o in outlines if o.label is not None],
        titled[-width:] if len(titled) >= width else None,
        any(2 * sum(map(is_word, column)) > len(full) for column in zip(*full, strict=True)),
    )


def _take_header(
    outlines: list[Outline], syntax: Syntax, cells: int, options: Options, notes: Notes
) -> tuple[list[str], bool]:
    """Take the header lines out of the outlines. The flag says that they look like rows."""
    filled = commonest(len(trimmed(row)) for outline in outlines for row in outline.rows)
    headed = [
        outline
        for outline in outlines
        if outline.above
        and syntax.delimiter != DIGITS
        and (
            options.header
            or max(filled - 1, min(2, filled)) <= len(header_names(outline.above[-1], syntax))
            or (filled == 2 and is_word(outline.rows[0][0]))
        )
    ]
    if 2 * len(headed) > len(outlines):
        lines = [outline.above.pop() for outline in headed]
        if options.header is False:
            return [], False
        if options.header is None:
            names = some(filter(None, syntax.split(lines[0])))
            notes.guess(f"the columns have a header: {names}", "--no-header")
        return lines, False
    if options.header or (options.header is None and _counts_columns(outlines, syntax)):
        lines = [outline.lines[len(outline.above)] for outline in outlines]
        for outline in outlines:
            outline.rows = outline.rows[1:] or outline.rows
        if options.header is None:
            notes.guess(f"the first row, {quoted(lines[0])}, is a header", "--no-header")
        return lines, True
    return [], False


def _counts_columns(outlines: list[Outline], syntax: Syntax) -> bool:
    """Whether the first rows are the 0, 1, 2 that pandas writes above nameless columns."""
    first = trimmed(outlines[0].rows[0])
    numbers = first[1:] if first[:1] == [""] else first
    if syntax.delimiter == DIGITS or numbers != [str(n) for n in range(len(numbers))]:
        return False
    if any(len(o.rows) < 2 or trimmed(o.rows[0]) != first for o in outlines):
        return False
    below = [cell for outline in outlines for cell in outline.rows[1] if is_number(cell)]
    fractions = not all(cell.lstrip("-").isdigit() for cell in below)
    return len(numbers) < len(first) or (len(numbers) > 1 and (fractions or len(outlines) > 2))


def _commented_header(outline: Outline, syntax: Syntax, cells: int) -> str:
    lines = [line.lstrip("# \t") for line in outline.comments[:20]]
    return next((line for line in lines[::-1] if len(syntax.split(line)) == cells > 1), "")
