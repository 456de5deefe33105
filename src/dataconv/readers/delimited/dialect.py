"""How delimited text is written: its delimiter, decimal mark, titles and header.

`detect_dialect` takes a table through all the steps. Text samples and label files know which
lines are rows, and use the same steps for the rest.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from itertools import zip_longest
from typing import IO

import numpy as np

from dataconv.codecs.text import decode_text
from dataconv.errors import BadSample
from dataconv.messages import Notes, quoted, some
from dataconv.options import DIGITS, SPACES, TextOptions
from dataconv.readers.delimited import blocks
from dataconv.readers.delimited.blocks import INNER_BREAK, Line, TableStream
from dataconv.readers.delimited.cells import (
    COMMENT,
    NUMBER_LIST,
    Syntax,
    are_plain_numbers,
    commonest,
    is_missing,
    is_number,
    is_word,
    trimmed,
)
from dataconv.readers.delimited.other_text import refuse_other_formats
from dataconv.readers.selection import LABEL_NAMES, LABEL_WORDS, words_in
from dataconv.storage.files import spread

MOST_COLUMNS = 1_000_000
PADDING = re.compile(",+$", re.MULTILINE)
_HEAD = 1 << 20
_CELLS_SEEN = 50_000
_ROWS_SEEN = 2000

_CANDIDATES = ("\t", ";", ",", "|", SPACES)
_CELLS_JUDGED = 50
_MARKED_JUDGED = 2000
_UNSPLIT = re.compile(r"[\t;,|]|^[-+.\deE]*\d +[-+.]?\d[-+.\deE ]*$")

_LABEL_HEADINGS = frozenset({*LABEL_NAMES, "labels", "category"})
_COLUMNS_JUDGED = 300


@dataclass(frozen=True)
class Dialect:
    """How one table is written.

    `width` counts empty cells at a row's end too; `rows` are a sample. `titles` and `empty` are
    the lines above `first_line` that are left out. With `padded`, lines end in stray commas.
    """

    syntax: Syntax
    encoding: str | None
    first_line: int
    width: int
    names: tuple[str, ...] | None
    rows: list[list[str]] = field(default_factory=list, compare=False)
    titles: tuple[int, ...] = ()
    empty: tuple[int, ...] = ()
    padded: bool = False


def detect_dialect(file: IO[bytes], options: TextOptions, notes: Notes) -> Dialect:
    """Examine the start and the end of a table. Raises BadSample."""
    stream = TableStream(file, options.encoding)
    text = _head(stream)
    delimiter, skip = options.delimiter, options.skip_rows
    if hint := re.match(r'"?sep=(.)"?\n', text):  # Excel's way to name the delimiter
        delimiter, skip = delimiter or hint[1], max(1, skip)
    skipped = blocks.numbered_lines("\n".join(text.split("\n", skip)[:skip]), 1)[bool(hint) :]
    text = "".join(text.split("\n", skip)[skip:])
    if delimiter is None:
        refuse_other_formats(text)
    if not (lines := _without_comments(blocks.rows_of(text, Syntax(""), skip + 1))):
        raise BadSample("expected rows, found none", skip + 1)
    seen = spread(lines, max(3, min(40, 200_000 // len(lines[-1][1]))))
    syntax = detect_syntax([[row for _, row in seen]], delimiter, options.decimal)

    tail = _decoded(stream.tail(_HEAD // 2), stream.encoding)
    if padded := syntax.delimiter == ";" and _are_padded([row for _, row in seen]):
        notes.guess("the commas that end lines are a spreadsheet's padding", "--delimiter")
        text, tail = PADDING.sub("", text), PADDING.sub("", tail)
    blank: list[Line] = []
    lines = blocks.numbered_lines(blocks.joined_rows(text, syntax), skip + 1, blank)
    plain = _without_comments(lines)
    width = commonest(len(syntax.split(row)) for _, row in spread(plain, 50)[::-1])
    if width > MOST_COLUMNS:
        raise BadSample(f"expected at most {MOST_COLUMNS:,} columns, found {width:,}", plain[0][0])
    count = min(_ROWS_SEEN, max(30, _CELLS_SEEN // width))
    rows = [syntax.split(row) for _, row in spread(plain[1:], count) or plain]
    rows = [row for row in rows if len(row) == width] or [syntax.split(plain[-1][1])]
    top, names, titles = _find_first_row(lines, syntax, rows, options, notes)
    body = [line for line in plain if line[0] >= lines[top][0]] if top < len(lines) else []
    if not body:
        raise BadSample("expected rows below the header, found none", lines[-1][0])

    body += blocks.rows_of(tail, syntax, 0)
    width = max(width, len(names or ()))
    rows = [syntax.split(row) for _, row in spread(body, count)]
    rows = [(row + [""] * width)[:width] for row in rows if abs(len(row) - width) <= 1] or rows
    syntax = detect_decimal(
        syntax,
        [row[:200] for row in rows],
        options.decimal,
        not delimiter,
        names or (),
        options.has_tags,
    )
    if delimiter is None and width > 1:
        notes.guess(str(syntax), "--delimiter, --decimal")
    rows = [row for row in rows if len(row) == width and tuple(trimmed(row)) != names]
    first, above = lines[top][0], lines[top - 1][0] if top else 0
    empty = tuple(n for n, row in blank if above < n < first and (row.strip(" ") or width == 1))
    left_out = tuple(n for n, _ in skipped + titles)
    return Dialect(syntax, stream.encoding, first, width, names, rows, left_out, empty, padded)


def _are_padded(lines: list[str]) -> bool:
    """Whether a spreadsheet split lines at their decimal commas, and filled up the short ones."""
    ends = sum(re.search(r"[;\d],+$", line) is not None for line in lines)
    has_decimals = any(re.search(r"\d,\d", line) for line in lines)
    return has_decimals and (lines[0].endswith(",") or 4 * ends > len(lines))


def _without_comments(lines: list[Line]) -> list[Line]:
    return [line for line in lines if not COMMENT.match(line[1].lstrip())] or lines


def _find_first_row(
    lines: list[Line], syntax: Syntax, rows: list[list[str]], options: TextOptions, notes: Notes
) -> tuple[int, tuple[str, ...] | None, list[Line]]:
    """The index of the first row of values, the names above it, and the other lines above it."""
    top, filled = skip_titles(lines, syntax, rows), max(len(trimmed(row)) for row in rows)
    is_header = asked = options.header
    if top.titles:
        notes.guess(f"the table begins below {quoted(top.titles[-1][1])}", "--skip-rows")
    if asked is None:
        below = [syntax.split(row) for _, row in spread(lines[top.first + 1 :], len(rows))]
        evidence = weigh_header(top.cells, [row for row in below if len(row) >= filled])
        if evidence in (Evidence.UNCLEAR, Evidence.HEADING):
            raise BadSample(
                f"the row {some(top.cells, 6)} could be a header or values. "
                "Give --header or --no-header",
                lines[top.first][0],
            )
        names = some(filter(None, top.cells), 5)
        if is_header := evidence is not Evidence.NONE:
            notes.guess(f"the columns have a header: {names}", "--no-header")
        elif not top.commented_header:
            notes.guess(f"the first row ({names}) is no header", "--header")
    if is_header:
        if len(syntax.split(lines[top.first][1])) < len(top.cells) and not options.row_names:
            _check_row_names(lines[top.first][0], rows, filled, notes)
        header = tuple(cell.replace(INNER_BREAK, " ") for cell in trimmed(top.cells))
        return top.first + 1, header, lines[: top.first]
    if top.commented_header and asked is not False:
        return top.first, top.commented_header, top.titles
    if top.titles and syntax.delimiter != SPACES:
        line, cells = top.titles[-1][0], trimmed(syntax.split(top.titles[-1][1]))
        if 1 < len(cells) < filled and all(map(is_word, cells)):
            notes.notice(
                f"Line {line} ({some(cells)}) may be a header, but it has {len(cells)} names and "
                f"the rows have {filled} cells, so it is not used. To use it, name every column."
            )
    return top.first, None, lines[: top.first]


def _check_row_names(line: int, rows: list[list[str]], filled: int, notes: Notes) -> None:
    """A header that is one name short is R's, if the first column can name the rows."""
    firsts = [row[0] for row in rows]
    fractions = sum(is_number(cell) and not cell.lstrip("-").isdigit() for cell in firsts)
    found = f"the header has {filled - 1} names and the rows have {filled} cells"
    if 2 * fractions > len(firsts) or 2 * len(set(firsts)) <= len(firsts):
        raise BadSample(
            f"expected a name for each column, but {found}: {some(rows[0], 6)}. Add the missing "
            "name, or give --row-names if the first column names the rows. A number with a comma, "
            "such as 2,201, counts as two cells unless it is in quotes",
            line,
        )
    notes.guess(f"{found}, so the first column names the rows", "a name for each column")


def _head(stream: TableStream) -> str:
    """The first megabyte or so of a table, in whole lines."""
    data = b""
    while more := stream.read(max(_HEAD, len(data))):
        data += more
        if len(data) >= _HEAD and (data.count(b"\n") > 8 or b"\0" in data[:_HEAD]):
            data = data[: data.rfind(b"\n") + 1] or data
            break
        if len(data) > blocks.LONGEST_ROW:
            if b"\n" not in data:
                raise blocks.too_long(1)
            data = data[: data.rfind(b"\n") + 1]
            break
    decode_text(data[: data.find(b"\n") + 1 or None], stream.encoding)
    return _decoded(data, stream.encoding)


def _decoded(data: bytes, encoding: str | None) -> str:
    """Decode leniently: a damaged line is reported when it is read, and must not stop detection."""
    try:
        return decode_text(data.replace(b"\0", b"?"), encoding)[0]
    except BadSample:
        return decode_text(data.decode(encoding or "utf-8", "replace").encode(), None)[0]


def detect_syntax(
    files: Sequence[Sequence[str]], delimiter: str | None, decimal: str | None
) -> Syntax:
    """How most files split their lines, from some lines of each. Raises BadSample."""
    if delimiter is None and _are_digit_rows([line for lines in files for line in lines]):
        return Syntax(DIGITS)
    found = [detect_delimiter(lines, delimiter, decimal) for lines in files if lines]
    return commonest(found or [Syntax()])


def detect_delimiter(
    lines: Sequence[str], delimiter: str | None = None, decimal: str | None = None
) -> Syntax:
    """Find the split that gives rows of one width and leaves no delimiter in a cell.

    `delimiter` and `decimal` are those that the user named.
    """
    single = sum(len(re.findall(r"(?:^|[\s,;])'[^']*'(?=$|[\s,;])", line)) for line in lines)
    quote = "'" if single >= len(lines) > 0 and not any('"' in line for line in lines) else '"'
    if delimiter is not None:
        return Syntax(delimiter, quote=quote)
    candidates = [
        Syntax(mark, quote=quote)
        for mark in _CANDIDATES
        if mark != decimal and (mark == SPACES or any(mark in line for line in lines))
    ]
    # What stands within quotes says nothing of the delimiter.
    inside = re.compile(f"{quote}([^{quote}]*){quote}")
    lines = [inside.sub(lambda cell: "0" if is_number(cell[1]) else "q", line) for line in lines]
    scores = {syntax: score for syntax in candidates if (score := _score(syntax, lines))}
    words = [word for line in lines for word in line.split()[:_CELLS_JUDGED]]
    if 2 * sum(map(is_number, words)) < len(words):
        # Spaces in prose divide no cells where a delimiter does so evenly.
        even = {own: s for own, s in scores.items() if own.delimiter != SPACES and s[2] > 0.9}
        scores = even or scores
    if own := syntax_of_list_cells(lines, quote):
        return own
    # With one column, any delimiter that is not in the lines will do.
    return max(scores, key=scores.__getitem__, default=Syntax("\t", quote=quote))


def syntax_of_list_cells(lines: Sequence[str], quote: str = '"') -> Syntax | None:
    """The delimiter that a header shows, where each row has a cell of many numbers."""
    for syntax in (Syntax(mark, quote=quote) for mark in ",;|\t" if lines and mark in lines[-1]):
        rows = [syntax.split(line) for line in lines[:50]]
        headed = (
            n
            for n, row in enumerate(rows[:5])
            if len(own := trimmed(row)) > 1 and all(map(is_word, own))
        )
        top = next((n for n in headed if not any(map(NUMBER_LIST.fullmatch, rows[n]))), None)
        if top is None or re.search(r"\d,\d| \d", lines[top]):
            continue
        has_rival = any(mark in lines[top] for mark in ";|\t" if mark != syntax.delimiter)
        fits = [
            len(row) == len(rows[top]) and any(map(NUMBER_LIST.fullmatch, row))
            for row in rows[top + 1 :]
        ]
        if not has_rival and sum(fits) > 0.8 * len(fits) and fits[0]:
            return syntax
    return None


def _score(syntax: Syntax, lines: Sequence[str]) -> tuple[bool, float, float] | None:
    """Rank a split: (most rows have one width, share of clean cells, share of such rows)."""
    rows = [syntax.split(line) for line in lines]
    counts = Counter(map(len, rows))
    width = max(counts, key=lambda width: (counts[width], width), default=0)
    if width < 2:
        return None
    cells = [cell for row in rows if len(row) == width for cell in row[:_CELLS_JUDGED] if cell]
    unsplit = sum(1 for cell in cells if _UNSPLIT.search(cell) and not is_number(cell))
    even = counts[width] / len(rows)
    if syntax.delimiter == SPACES:
        # Spaces also stand between words, and stand in for an empty cell where tabs don't.
        if 2 * sum(map(is_number, cells)) < len(cells) and even < 0.8:
            return None
        even -= 0.25
    return even >= 0.45, 1 - unsplit / max(1, len(cells)), even


def _are_digit_rows(lines: Sequence[str]) -> bool:
    """Whether lines of bare digits are rows of values, rather than one number each."""
    bare = [line.strip() for line in lines if re.fullmatch(r"\s*[0-9]+\s*", line)]
    if 2 * len(bare) <= len(lines):
        return False
    width = commonest(map(len, bare))
    rows = [row for row in bare if len(row) == width]
    if width < 2 or 2 * len(rows) <= len(bare):
        return False
    binary = width >= 4 and not "".join(rows).strip("01")
    if width > 19 or binary or any(row[0] == "0" for row in rows):
        return True
    if width >= 8:
        raise BadSample(
            f"{quoted(rows[0])} could be {width} values or one number. "
            "Give --delimiter none for a digit a value, or --delimiter space for one number"
        )
    return False


def detect_decimal(
    syntax: Syntax,
    rows: Sequence[Sequence[str]],
    decimal: str | None,
    may_be_one_column: bool,
    names: Sequence[str] = (),
    has_tags: bool = False,
) -> Syntax:
    """Add the decimal mark, unless the user named it. Raises BadSample if it is ambiguous.

    `may_be_one_column` says that a comma was only guessed to be the delimiter.
    """
    if decimal is not None or syntax.delimiter == DIGITS:
        return replace(syntax, decimal=decimal or ".", grouped=True)
    if syntax.delimiter == "," and may_be_one_column:
        _refuse_one_column_of_decimals(rows)
    marked = {cell for row in rows for cell in row if "," in cell or "." in cell}
    if len(marked) > _MARKED_JUDGED:
        commas = sorted(cell for cell in marked if "," in cell)
        kinds = commas, sorted(marked.difference(commas))
        step = len(marked) // _MARKED_JUDGED
        marked = {cell for own in kinds for cell in (*own[::step], *own[-50:])}
    point, comma = (
        {cell for cell in marked if Syntax(decimal=mark, grouped=True).spelled(cell)}
        for mark in ".,"
    )
    only_point, only_comma = point - comma, comma - point
    if only_point or only_comma:
        decimal = "," if len(only_comma) > len(only_point) else "."
        if decimal == "," and syntax.delimiter != ";":
            if _may_be_lists(rows, only_comma, syntax.delimiter == ",", names):
                if has_tags:
                    return syntax
                raise BadSample(
                    f"{min(only_comma)!r} among whole numbers could be a list of labels, or a "
                    "number with a decimal comma. Give --decimal , for a number, or --field "
                    "y:tags=COLUMN for a list"
                )
        # 1,234 among decimal points has a thousands mark only if 1,234.5 shows the habit.
        mark, proofs = (".", only_comma) if decimal == "," else (",", only_point)
        return replace(syntax, decimal=decimal, grouped=any(mark in cell for cell in proofs))
    with_comma = sorted(cell for cell in point if "," in cell)
    if with_comma and syntax.delimiter == ";":
        return replace(syntax, decimal=",")
    if with_comma:
        raise _unclear_mark(with_comma[0])
    if syntax.delimiter == ";":
        for column in zip_longest(*rows, fillvalue=""):
            if (dotted := point.intersection(column)) and any(map(str.isdigit, column)):
                raise _unclear_mark(min(dotted))
    return syntax


def _may_be_lists(
    rows: Sequence[Sequence[str]], decimals: set[str], is_quoted: bool, names: Sequence[str]
) -> bool:
    """Whether every cell that speaks for decimal commas may as well list its column's classes."""
    if not all(re.fullmatch(r"(0|[1-9]\d*),(?!\1$)(0|[1-9]\d*)", cell) for cell in decimals):
        return False
    for place, column in enumerate(map(set, zip_longest(*rows, fillvalue="")), 1):
        if not (pairs := column & decimals):
            continue
        is_named = place <= len(names) and LABEL_WORDS.intersection(words_in(names[place - 1]))
        if not (is_quoted or is_named) and place < len(rows[-1]):
            return False  # It is a feature.
        firsts, seconds = map(set, zip(*(cell.split(",") for cell in pairs), strict=True))
        are_halves = len(pairs) > 1 and seconds == {"5"}
        least = 0.5 if is_quoted else 1
        are_classes = all(
            len(own & column) >= least * len(own) for own in (firsts | seconds, seconds)
        )
        has_longer = any(re.fullmatch(r"\d+(,\d\d?){2,}", cell) for cell in column)
        if not has_longer and (are_halves or not are_classes):
            return False
    return True


def _refuse_one_column_of_decimals(rows: Sequence[Sequence[str]]) -> None:
    if any(len(row) > 2 and all(map(is_number, row)) for row in rows):
        return
    numeric = [row for row in rows if row and all(map(is_number, row))]
    lines = [",".join(row) for row in numeric]
    if all(re.fullmatch(r"[-+]?\d+(,\d+([eE][-+]?\d+)?)?", line) for line in lines):
        for line in lines:
            if re.search(r",0\d|^-0,", line):
                raise BadSample(
                    f"{quoted(line)} could be one number or two. "
                    "Give --decimal , for one, or --delimiter , for two"
                )


def _unclear_mark(cell: str) -> BadSample:
    mark, other = (",", ".") if "," in cell else (".", ",")
    return BadSample(
        f"the {mark!r} in {cell} could be a decimal mark or separate thousands. "
        f"Give --decimal {mark} for the first, or --decimal {other} for the second"
    )


class Evidence(Enum):
    """What speaks for a line being a header.

    A table needs LIKELY or CERTAIN, and asks about the two below. A list of labels takes a HEADING
    but not LIKELY, since any word in it may be a rare class.
    """

    NONE = "it is like the rows"
    UNCLEAR = "it is unlike the rows, but could be one"
    HEADING = "it is unclear, but has a word such as `class`, or one above nothing but numbers"
    LIKELY = "it counts the columns, or has words that are rare in them"
    CERTAIN = "it names a label, or has words above nothing but numbers"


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
    has_index = numeric[:1] == [0] and not cells[0] and _rise_evenly(columns[0][:2], 2)
    has_fractions = any(is_number(c) and not c.lstrip("-").isdigit() for c in rows[0])
    has_row_names = bool(cells[0]) and all(map(is_word, columns[0])) and has_fractions
    if counts_from_zero(cells) and (has_index or has_row_names):
        return Evidence.LIKELY
    numeric = numeric[has_index:]
    is_named = any(_LABEL_HEADINGS & {*words_in(c)} and c not in column for c, column in pairs)
    stands_out = is_named or not any(is_word(c) for n in numeric for c in columns[n])
    if numeric and 2 * len(words) >= len(numeric) and (len(words) > 1 or len(numeric) == 1):
        return Evidence.CERTAIN if stands_out else Evidence.LIKELY
    # Years, wavelengths, or again the 0, 1, 2 of pandas.
    places = [n for n in numeric if is_number(cells[n])]
    if _rise_evenly([cells[n] for n in places], least=2 if cells[0] in ("", "0") else 3):
        if not any(_rise_evenly([row[n] for n in places], 2) for row in rows[:3]):
            whole = all(re.fullmatch(r"-?\d+", row[n]) for row in rows[:20] for n in places)
            is_likely = not whole or words or not cells[0] or len(places) > 5
            return Evidence.LIKELY if is_likely else Evidence.UNCLEAR
    if words:
        return Evidence.HEADING if stands_out else Evidence.UNCLEAR
    if numeric:
        return Evidence.NONE
    repeating = [(c, column) for c, column in pairs if 2 * len(set(column)) <= len(column)]
    if any(cell in column for cell, column in repeating):
        return Evidence.NONE
    if is_named:
        return Evidence.CERTAIN if repeating else Evidence.HEADING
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

    titles: list[Line]
    commented_header: tuple[str, ...] | None
    first: int
    cells: list[str]


def skip_titles(lines: list[Line], syntax: Syntax, rows: list[list[str]]) -> TableTop:
    """Find where a table begins, by some of its `rows`. Raises BadSample."""
    columns = list(zip(*rows, strict=True))
    filled, numeric = max(len(trimmed(row)) for row in rows), _numeric_columns(columns)
    titles: list[Line] = []
    header: list[Line] = []
    commented = None
    for top, (_, line) in enumerate(lines[:100]):
        cells = syntax.split(line.lstrip("# \t") if line.lstrip().startswith("# ") else line)
        used = [cell for cell in cells if cell]
        is_comment = COMMENT.match(line.lstrip()) and not re.match(r"\s*#[,;\t|]", line)
        if is_comment and (0 in numeric or len(cells) != len(columns) or " " in line[:2]):
            if len(trimmed(cells)) == filled and all(map(is_word, used)):
                titles += header
                commented, header = (cells[0].lstrip("# "), *trimmed(cells)[1:]), [lines[top]]
            else:
                titles.append(lines[top])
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
        titles.append(lines[top])
    raise BadSample("expected a table, found only text. If it begins later, give --skip-rows", 1)


def _numeric_columns(columns: Sequence[Sequence[str]]) -> list[int]:
    judged = enumerate(columns[:_COLUMNS_JUDGED])
    return [place for place, cells in judged if _mostly_numbers(cells[-200:])]


def _mostly_numbers(cells: Sequence[str]) -> bool:
    if are_plain_numbers(cells):
        return True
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
