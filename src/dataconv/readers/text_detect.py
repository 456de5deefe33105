"""Working out the layout of text samples: a label line, titles, a header and row names."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from dataconv.dtypes import Array
from dataconv.errors import BadSample
from dataconv.messages import LeftOut, Notes, counted, quoted, some
from dataconv.options import DIGITS, LabelOptions, TextOptions
from dataconv.readers.delimited.cells import (
    COMMENT,
    TOTAL,
    Syntax,
    commonest,
    is_number,
    is_word,
    trimmed,
)
from dataconv.readers.delimited.dialect import (
    Evidence,
    counts_from_zero,
    detect_decimal,
    detect_delimiter,
    detect_syntax,
    spans_columns,
    weigh_header,
)
from dataconv.readers.selection import words_in
from dataconv.readers.text_layout import (
    NAMED_LABEL,
    TextLayout,
    header_names,
    is_blank,
    is_data,
    label_cells,
)

_LINES_SEEN = 60
_INDEX_WORDS = {"time", "timestamp", "date", "datetime", "index", "idx", "step", "frame", "row"}
_EPOCH_SECONDS = 1e8


@dataclass
class Outline:
    """The first lines of one file. Detection moves them to `label`, `above` and `rows` in turn."""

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


@dataclass(frozen=True)
class DetectedLayout:
    """`labels` are the cells of each file's label line."""

    layout: TextLayout
    labels: list[list[str]]
    column_names: list[str] | None
    has_text_columns: bool


def detect_layout(
    texts: list[str], options: TextOptions, labels: LabelOptions, notes: Notes
) -> DetectedLayout:
    """Find the layout from some files. A damaged one is outvoted; ambiguity raises BadSample."""
    syntax = detect_sample_syntax(texts, options)
    outlines = [o for text in texts if (o := Outline.of(text, options.skip_rows)).lines]
    if not outlines:
        raise BadSample("expected rows of numbers, found none", 1)
    if options.delimiter is None:
        one_column = all(outline.width(syntax) == 1 for outline in outlines)
        notes.guess("a line has one value" if one_column else str(syntax), "--delimiter, --decimal")
    label = _take_label_line(outlines, syntax, options, labels, notes)
    for outline in outlines:
        start = next((n for n, line in enumerate(outline.lines) if is_data(line, syntax)), 0)
        outline.above = outline.lines[:start]
        outline.rows = [syntax.split(line) for line in outline.lines[start:]]
    outlines = [outline for outline in outlines if outline.rows]
    if not outlines:
        raise BadSample("expected rows of numbers after the label, found none", 2)

    cells = commonest(len(row) for outline in outlines for row in outline.rows[::-1])
    header, numeric_header = _take_header(outlines, syntax, options.header, notes)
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
    row_names = _count_row_names(
        outlines, syntax, titled, cells - trailing, options.row_names, notes
    )
    if row_names:
        left_out = LeftOut("column", "with the rows' names", ["0", "1"][:row_names])
        # Where it was guessed, the guess has said it.
        (notes.leave_out if options.row_names else notes.left_out.append)(left_out)
    if row_names and (total := next((r[0] for r in rows if TOTAL.fullmatch(r[0])), None)):
        notes.notice(f"A row named {total!r} is kept as values. Remove it if it sums up the rest.")
    if len(titled) > cells - trailing and shown:
        trailing = max(0, cells - len(titled))
    width = max(1, cells - trailing - row_names)
    layout = TextLayout(
        syntax, width, options.skip_rows, titles, label, bool(header), numeric_header
    )
    one_row = 10 * sum(len(outline.rows) == 1 for outline in outlines) > 9 * len(outlines) - 10
    one_row = one_row and 2 * sum(len(outline.rows) == 1 for outline in outlines) > len(outlines)
    full = [row[row_names:200] for row in rows if len(row) == cells]
    return DetectedLayout(
        replace(layout, names=names, row_names=row_names, trailing=trailing, one_row=one_row),
        [label_cells(o.label, syntax) for o in outlines if o.label is not None],
        titled[-width:] if len(titled) >= width else None,
        any(2 * sum(map(is_word, column)) > len(full) for column in zip(*full, strict=True)),
    )


def detect_sample_syntax(texts: list[str], options: TextOptions) -> Syntax:
    """The syntax of most files, judged by their last lines. Raises BadSample."""
    outlines = [Outline.of(text, options.skip_rows) for text in texts]
    tails = [
        [line for line in outline.lines if not NAMED_LABEL.fullmatch(line)][-8:]
        for outline in outlines
    ]
    syntax = detect_syntax(tails, options.delimiter, options.decimal)
    if options.delimiter is None:
        # Files in another dialect must not sway the decimal mark.
        own = [detect_delimiter(tail, decimal=options.decimal) for tail in tails]
        outlines = [
            o for o, found in zip(outlines, own, strict=True) if found == syntax
        ] or outlines
    rows = [syntax.split(line)[:200] for outline in outlines for line in outline.lines[-20:]]
    return detect_decimal(syntax, rows, options.decimal, not options.delimiter)


def _take_label_line(
    outlines: list[Outline],
    syntax: Syntax,
    options: TextOptions,
    labels: LabelOptions,
    notes: Notes,
) -> str | None:
    """Take each file's label line out of its outline, and say which kind it is."""
    named = [_named_label(outline, syntax) for outline in outlines]
    found = [line for line in named if line is not None]
    # `label,value` above two columns is a header.
    heads = len(set(found)) == 1 and all(map(is_word, label_cells(found[0], syntax)))
    is_header = heads and outlines[0].width(syntax) == 2 and options.header is not False
    is_header = is_header and not any(is_word(syntax.split(o.lines[-1])[0]) for o in outlines)
    if 2 * len(found) >= len(outlines) and (labels.label_from == "header" or not is_header):
        kind, lines = "named", named
    elif labels.label_from == "header" or (
        not options.skip_rows and _first_line_is_label(outlines, syntax, labels)
    ):
        kind, lines = "first", [outline.lines[0] for outline in outlines]
    else:
        return None
    for outline, line in zip(outlines, lines, strict=True):
        outline.label = line
        if line in outline.lines:
            outline.lines.remove(line)
    example = quoted(" ".join(next(filter(None, lines)).split()))
    if labels_come_from_header(labels):
        notes.guess(f"each file has a label line, such as {example}", "--label-from")
    else:
        notes.guess(f"leaving out each file's label line, such as {example}", "--label-from")
    return kind


def labels_come_from_header(labels: LabelOptions) -> bool:
    elsewhere = labels.label_file or labels.label_regex
    return labels.label_from == "header" or not (labels.label_from or elsewhere)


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


def _first_line_is_label(outlines: list[Outline], syntax: Syntax, labels: LabelOptions) -> bool:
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
    if 2 * len(values) <= len(outlines) or 2 * len(keys) > len(values) + 1:
        return False
    if 2 * sum(map(is_number, values)) <= len(values):
        return 1 < len(set(values)) < len(values) and not any(" " in value for value in values)
    # With one file to go by, `r0 0.5` may as well be a row that was cut short.
    if len(outlines) == 1 and not re.fullmatch(r"-?[0-9]+", values[0]):
        return False
    if is_count and labels_come_from_header(labels):
        raise BadSample(
            f"{values[0]} could be a label or the number of rows. "
            "Give --label-from header for a label, or --skip-rows 1 to leave it out",
            1,
        )
    return True


def _take_header(
    outlines: list[Outline], syntax: Syntax, asked: bool | None, notes: Notes
) -> tuple[list[str], bool]:
    """Take the header lines out of the outlines, and say whether they are numbers.

    `asked` is --header.
    """
    filled = commonest(len(trimmed(row)) for outline in outlines for row in outline.rows)
    headed = [
        outline
        for outline in outlines
        if outline.above
        and syntax.delimiter != DIGITS
        and (
            asked
            or spans_columns(syntax.split(outline.above[-1]), filled)
            or (filled == 2 and is_word(outline.rows[0][0]))
        )
    ]
    if 2 * len(headed) > len(outlines):
        lines = [outline.above.pop() for outline in headed]
        if asked is False:
            return [], False
        if asked is None:
            names = some(filter(None, syntax.split(lines[0])))
            notes.guess(f"the columns have a header: {names}", "--no-header")
        return lines, False
    if asked or (asked is None and syntax.delimiter != DIGITS and _first_row_is_header(outlines)):
        lines = [outline.lines[len(outline.above)] for outline in outlines]
        for outline in outlines:
            outline.rows = outline.rows[1:] or outline.rows
        if asked is None:
            notes.guess(f"the first row, {quoted(lines[0])}, is a header", "--no-header")
        return lines, True
    return [], False


def _first_row_is_header(outlines: list[Outline]) -> bool:
    """A sample may begin with any numbers, so only pandas' 0, 1, 2 in every file can be one."""
    first = trimmed(outlines[0].rows[0])
    if not counts_from_zero(first):
        return False
    if any(len(o.rows) < 2 or trimmed(o.rows[0]) != first for o in outlines):
        return False
    below = [row for outline in outlines for row in outline.rows[1:] if len(row) >= len(first)]
    return len(outlines) > 2 or not first[0] or weigh_header(first, below) is Evidence.LIKELY


def _commented_header(outline: Outline, syntax: Syntax, cells: int) -> str:
    lines = [line.lstrip("# \t") for line in outline.comments[:20]]
    return next((line for line in lines[::-1] if len(syntax.split(line)) == cells > 1), "")


def _count_row_names(
    outlines: list[Outline],
    syntax: Syntax,
    header: list[str],
    cells: int,
    asked: bool | None,
    notes: Notes,
) -> int:
    """How many cells at the start of a row name, count or time it. `asked` is --row-names."""
    rows = [row for outline in outlines for row in outline.rows]
    # A date and a time of day are two cells where spaces separate them.
    count = 1 + all(
        len(row) > 2 and re.fullmatch(r"\d+:\d\d\S*|\d\d?\.\d\d\.\d\d", row[1]) is not None
        for row in rows
    )
    if asked is not None:
        return count * asked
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
