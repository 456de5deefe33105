"""The layout that a folder's text files share, and reading one file by it."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from dataconv.dtypes import Array, DType
from dataconv.errors import BadSample
from dataconv.messages import Notes, counted, quoted, some
from dataconv.options import DIGITS, Options
from dataconv.readers.delimited.cells import (
    COMMENT,
    TOTAL,
    Syntax,
    is_missing,
    is_number,
    is_word,
    trimmed,
)
from dataconv.readers.delimited.dialect import (
    commonest,
    sniff_decimal,
    sniff_delimiter,
    sniff_digits,
)
from dataconv.readers.splits import words_in

NAMED_LABEL = re.compile(
    r"""\s*(?:\#\s*(?=\w+\s*[:=\t]))?["']?(label|class|target|category|y)["']?"""
    r"(?: *[:=][\t,;]?| *[\t,;|]| |$)(.*)",
    re.IGNORECASE,
)

_LINES_SEEN = 60


_INDEX_WORDS = {"time", "timestamp", "date", "datetime", "index", "idx", "step", "frame", "row"}
_EPOCH_SECONDS = 1e8


def label_cells(line: str, syntax: Syntax) -> list[str]:
    """The label's value or values in a line such as `label 1`, `digit: 1` or `1`."""
    if syntax.delimiter == DIGITS:
        syntax = Syntax(" ")
    if named := NAMED_LABEL.fullmatch(line):
        cells = trimmed(syntax.split(named[2]))
        return [" ".join(cells)] if syntax.delimiter == " " and any(map(is_word, cells)) else cells
    cells = trimmed(syntax.split(re.sub(r"^\W*[^\W\d][\w ]*[:=]\s*", "", line)))
    return cells[1:] if len(cells) > 1 and is_word(cells[0]) else cells


def is_data(line: str, syntax: Syntax) -> bool:
    """Whether a line is mostly numbers, after what may be a row name."""
    cells = [cell for cell in syntax.split(line) if cell]
    if syntax.delimiter == DIGITS:
        return 2 * sum(map(is_number, cells)) > len(cells)
    values = cells[1:50] or cells
    return bool(values) and 2 * sum(map(is_word, values)) <= len(values)


def is_blank(line: str) -> bool:
    return not line.strip(' \t,;"\xa0') or line.isspace()


@dataclass(frozen=True)
class Head:
    """What stands above a file's rows. Any file that begins with a `whole` one has the same."""

    text: str
    lines: int
    whole: bool
    label: tuple[str, ...]
    label_line: int


@dataclass(frozen=True)
class Layout:
    """From the top: skipped lines, titles and a label line, a header, and then the rows.

    A row is `row_names` names, `width` values and `trailing` empty cells.
    """

    syntax: Syntax
    width: int
    skip: int = 0
    titles: int = 0
    label: str | None = None  # "named" for `label 1`, or "first" for whatever the first line has
    header: bool = False
    numeric_header: bool = False
    names: tuple[str, ...] | None = None
    row_names: int = 0
    trailing: int = 0
    one_row: bool = False

    def head(self, text: str) -> Head:
        label: list[str] = []
        label_line = 0
        wants_label, titles, wants_header = bool(self.label), self.titles, self.header
        start, number = 0, 1
        while start < len(text) and (wants_label or titles or wants_header or number <= self.skip):
            end = text.find("\n", start)
            end = len(text) if end < 0 else end
            line = text[start:end]
            if number <= self.skip or is_blank(line):
                pass
            elif wants_label and self.label == "named" and NAMED_LABEL.fullmatch(line):
                label, label_line, wants_label = label_cells(line, self.syntax), number, False
            elif COMMENT.match(line.lstrip()):
                pass
            elif wants_label and self.label == "first":
                label, label_line, wants_label = label_cells(line, self.syntax), number, False
                if len(label) > 1 and len(label) == self.width:
                    raise BadSample("expected a label line, found a row of values", number)
            elif titles and not is_data(line, self.syntax) and not self._has_names(line):
                titles -= 1
            elif wants_label:
                raise BadSample(f"expected a line such as 'label 1', found {quoted(line)}", number)
            elif wants_header and (self.numeric_header or not is_data(line, self.syntax)):
                self._check_header(line, number)
                titles, wants_header = 0, False
            else:
                break
            start, number = end + 1, number + 1
        whole = start <= len(text) and not (wants_label or titles or wants_header)
        return Head(
            text[:start], number - 1, whole and number > self.skip, tuple(label), label_line
        )

    def _has_names(self, line: str) -> bool:
        return self.names is not None and header_names(line, self.syntax) == self.names

    def _check_header(self, line: str, number: int) -> None:
        """Columns in another order would be misread without a sign."""
        if self.names is not None and not self._has_names(line):
            words = [re.findall(r"\w+", text) for text in (line.casefold(), " ".join(self.names))]
            if words[0] != words[1]:
                expected = quoted(", ".join(self.names), 80)
                raise BadSample(f"expected the header {expected}, found {quoted(line, 80)}", number)

    def parse(self, text: str, head: Head, dtype: DType) -> tuple[Array, int]:
        """The rows, read cell by cell, and the number of rows of empty cells among them."""
        rows: dict[int, list[str]] = {}
        empty, pending = 0, 0
        for number, line in enumerate(text[len(head.text) :].split("\n"), head.lines + 1):
            line = COMMENT.sub("", line) if "#" in line else line
            if not is_blank(line):
                rows[number] = self.syntax.split(line)[self.row_names :]
                empty, pending = empty + pending, 0
            elif rows and (line.strip(" ") or self.width == 1):
                pending += 1
        if not rows:
            raise BadSample("expected rows of numbers, found the end of the file", head.lines + 1)
        self._drop_trailing(list(rows.values()))
        widths = [len(cells) for cells in rows.values()]
        width = self.width if self.width in widths else commonest(widths)
        values = []
        for number, cells in rows.items():
            try:
                if len(cells) != width or not width:
                    raise BadSample(self._wrong_width(cells, width or self.width))
                places = range(self.row_names + 1, self.row_names + width + 1)
                values.append(self.syntax.numbers(cells, dtype, places))
            except BadSample as bad:
                hint = (
                    ". If it is a title, give --skip-rows" if not values and len(rows) > 1 else ""
                )
                raise BadSample(bad.problem + hint, number) from None
        return np.array(values), empty

    def _drop_trailing(self, rows: list[list[str]]) -> None:
        """Tell delimiters that end a row from empty cells that are missing values."""
        own = min(len(cells) - len(trimmed(cells)) for cells in rows)
        trailing = self.trailing
        if (
            not own
            and len(rows) > 2
            and sum(cells[-1:] == [""] for cells in rows) <= len(rows) // 2
        ):
            trailing = 0
        for cells in rows:
            filled = len(trimmed(cells))
            keep = max(filled, len(cells) - trailing)
            del cells[min(keep, max(filled, self.width)) :]

    def _wrong_width(self, cells: list[str], width: int) -> str:
        name = " after the row name" if self.row_names else ""
        words = [cell for cell in cells if not is_number(cell) and not is_missing(cell)]
        found = f"{len(cells)}" + (f", among them {quoted(words[0])}" if words else "")
        return f"expected {counted(width, 'value')}{name}, found {found}"


def header_names(line: str, syntax: Syntax) -> tuple[str, ...]:
    return tuple(cell.casefold() for cell in trimmed(syntax.split(line)))


@dataclass
class Outline:
    """The top of one file, taken apart from the top down."""

    lines: list[str]
    comments: list[str]
    line_count: int
    label: str | None = None
    above: list[str] = field(default_factory=list)
    rows: list[list[str]] = field(default_factory=list)

    @classmethod
    def of(cls, text: str, skip: int) -> Outline:
        lines = [line for line in text.split("\n")[skip:] if not is_blank(line)]
        comments = [line for line in lines if COMMENT.match(line.lstrip())]
        rest = [COMMENT.sub("", line) for line in lines if not COMMENT.match(line.lstrip())]
        return cls(rest[:_LINES_SEEN], comments, len(rest))

    def width(self, syntax: Syntax) -> int:
        return commonest(len(trimmed(syntax.split(line))) for line in self.lines[::-1][:9])


def sniff_syntax(texts: list[str], options: Options) -> Syntax:
    outlines = [Outline.of(text, options.skip_rows) for text in texts]
    tails = [
        [line for line in outline.lines if not NAMED_LABEL.fullmatch(line)][-8:]
        for outline in outlines
    ]
    lines = [line for tail in tails for line in tail]
    if options.delimiter is None and sniff_digits(lines):
        return Syntax(DIGITS)
    syntax = commonest([sniff_delimiter(tail, options) for tail in tails if tail] or [Syntax()])
    if options.delimiter is None:
        # Files in another dialect must not sway the decimal mark.
        alike = [o for o, t in zip(outlines, tails, strict=True) if _fits(t, syntax, options)]
        outlines = alike or outlines
    rows = [syntax.split(line)[:200] for outline in outlines for line in outline.lines[-20:]]
    return sniff_decimal(syntax, rows, options)


def _fits(lines: list[str], syntax: Syntax, options: Options) -> bool:
    return sniff_delimiter(lines, options) == syntax


@dataclass(frozen=True)
class Detected:
    layout: Layout
    labels: list[list[str]]
    column_names: list[str] | None
    has_text_columns: bool


def detect_layout(texts: list[str], options: Options, notes: Notes) -> Detected:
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


def find_label(
    outlines: list[Outline], syntax: Syntax, options: Options, notes: Notes
) -> str | None:
    """Take each file's label line out of its outline, and say which kind it is."""
    named = [_named_label(outline, syntax) for outline in outlines]
    found = [line for line in named if line is not None]
    # `label,value` above two columns is a header.
    heads = len(set(found)) == 1 and all(map(is_word, label_cells(found[0], syntax)))
    is_header = heads and outlines[0].width(syntax) == 2 and options.header is not False
    is_header = is_header and not any(is_word(syntax.split(o.lines[-1])[0]) for o in outlines)
    if 2 * len(found) >= len(outlines) and (options.label_from == "header" or not is_header):
        kind, lines = "named", named
    elif options.label_from == "header" or _first_line_is_label(outlines, syntax, options):
        kind, lines = "first", [outline.lines[0] for outline in outlines]
    else:
        return None
    for outline, line in zip(outlines, lines, strict=True):
        outline.label = line
        if line in outline.lines:
            outline.lines.remove(line)
    example = quoted(" ".join(next(filter(None, lines)).split()))
    if labels_come_from_header(options):
        notes.guess(f"each file has a label line, such as {example}", "--label-from")
    else:
        notes.guess(f"leaving out each file's label line, such as {example}", "--label-from")
    return kind


def labels_come_from_header(options: Options) -> bool:
    elsewhere = options.label_file or options.label_regex
    return options.label_from == "header" or not (options.label_from or elsewhere)


def _named_label(outline: Outline, syntax: Syntax) -> str | None:
    for line in outline.lines:
        if named := NAMED_LABEL.fullmatch(line):
            cells = label_cells(line, syntax)
            unlike_a_row = named[1].lower() == "label" or len(cells) + 1 != outline.width(syntax)
            spaced_header = len(syntax.split(line)) == outline.width(syntax) > 2
            if len(cells) <= 1 and not (spaced_header and syntax.delimiter == " "):
                return line
            if unlike_a_row and all(map(is_number, cells)):
                return line
        if is_data(line, syntax):
            break
    return next((line for line in outline.comments[:20] if NAMED_LABEL.fullmatch(line)), None)


def _first_line_is_label(outlines: list[Outline], syntax: Syntax, options: Options) -> bool:
    """Whether the files begin with a lone value, maybe after a name, above wider rows."""
    values, keys, is_count = [], set(), True
    for outline in outlines:
        line = outline.lines[0]
        size = len(line.strip()) if line.strip().isdigit() and syntax.delimiter == DIGITS else 0
        size = size or len(trimmed(syntax.split(line))) * (syntax.delimiter != DIGITS)
        cells = label_cells(line, syntax)
        if len(outline.lines) > 1 and len(cells) == 1 and size < min(3, outline.width(syntax)):
            values.append(cells[0])
            keys.add(line.rpartition(cells[0])[0])
            is_count = is_count and cells[0] == str(outline.line_count - 1)
    if 2 * len(values) <= len(outlines) or 2 * len(keys) > len(values) + 1 or options.skip_rows:
        return False
    if 2 * sum(map(is_number, values)) <= len(values):
        return 1 < len(set(values)) < len(values) and not any(" " in value for value in values)
    # With one file to go by, `r0 0.5` may as well be a row that was cut short.
    if len(outlines) == 1 and not re.fullmatch(r"-?[0-9]+", values[0]):
        return False
    if is_count and labels_come_from_header(options):
        raise BadSample(
            f"{values[0]} could be a label or the number of rows. "
            "Give --label-from header for a label, or --skip-rows 1 to leave it out",
            1,
        )
    return True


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
