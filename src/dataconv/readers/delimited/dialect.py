"""Working out how one text table is written: its syntax, its header, and where its rows begin."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import IO, TypeVar

import numpy as np

from dataconv.codecs.text import decode_text
from dataconv.errors import BadSample
from dataconv.messages import Notes, counted, quoted, some
from dataconv.options import DIGITS, SPACES, Options
from dataconv.readers.delimited import blocks
from dataconv.readers.delimited.blocks import INNER_BREAK, Line, Stream
from dataconv.readers.delimited.cells import (
    COMMENT,
    Syntax,
    is_missing,
    is_number,
    is_word,
    trimmed,
)
from dataconv.readers.selection import LABEL_NAMES
from dataconv.storage.files import spread

MOST_COLUMNS = 1_000_000
_HEAD = 1 << 20
_CELLS_SEEN = 50_000
_ROWS_SEEN = 2000

_CANDIDATES = ("\t", ";", ",", "|", SPACES)
_CELLS_JUDGED = 50
_MARKED_JUDGED = 2000
_UNSPLIT = re.compile(r"[\t;,|]|^[-+.\deE]*\d +[-+.]?\d[-+.\deE ]*$")

H = TypeVar("H", bound=Hashable)


@dataclass(frozen=True)
class Dialect:
    """`width` counts a row's cells, with any empty ones at its end. `rows` are a sample."""

    syntax: Syntax
    encoding: str | None
    first_line: int
    width: int
    names: tuple[str, ...] | None
    rows: list[list[str]] = field(default_factory=list, compare=False)


def detect_dialect(file: IO[bytes], options: Options, notes: Notes) -> Dialect:
    """Raises BadSample."""
    stream = Stream(file, options.encoding)
    text = _head(stream)
    skip = options.skip_rows
    if hint := re.match(r'"?sep=(.)"?\n', text):  # Excel's way to name the delimiter
        options, skip = replace(options, delimiter=options.delimiter or hint[1]), max(1, skip)
    text = "".join(text.split("\n", skip)[skip:])
    lines = blocks.numbered_lines(blocks.joined_rows(text, Syntax("")), skip + 1)
    if not lines:
        raise BadSample("expected rows, found none", skip + 1)
    syntax = _sniff_table_delimiter(lines, options)
    lines = blocks.numbered_lines(blocks.joined_rows(text, syntax), skip + 1)
    plain = [line for line in lines if not COMMENT.match(line[1].lstrip())] or lines
    width = commonest(len(syntax.split(row)) for _, row in spread(plain, 50)[::-1])
    if width > MOST_COLUMNS:
        raise BadSample(f"expected at most {MOST_COLUMNS:,} columns, found {width:,}", plain[0][0])
    count = min(_ROWS_SEEN, max(30, _CELLS_SEEN // width))
    rows = [syntax.split(row) for _, row in spread(plain[1:], count) or plain]
    rows = [row for row in rows if len(row) == width] or [syntax.split(plain[-1][1])]
    top, names = find_top(lines, syntax, rows, options, notes)

    body = [line for line in plain if line[0] >= lines[top][0]] if top < len(lines) else []
    if not body:
        raise BadSample("expected rows below the header, found none", lines[-1][0])
    tail = _decoded(stream.tail(_HEAD // 2), stream.encoding)
    body += blocks.numbered_lines(blocks.joined_rows(tail, syntax), 0)
    width = max(width, len(names or ()))
    rows = [syntax.split(row) for _, row in spread(body, count)]
    rows = [(row + [""] * width)[:width] for row in rows if abs(len(row) - width) <= 1] or rows
    syntax = sniff_decimal(syntax, [row[:200] for row in rows], options)
    if options.delimiter is None and width > 1:
        notes.guess(str(syntax), "--delimiter, --decimal")
    rows = [row for row in rows if len(row) == width and tuple(trimmed(row)) != names]
    return Dialect(syntax, stream.encoding, lines[top][0], width, names, rows)


def _head(stream: Stream) -> str:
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
    """A damaged line is reported when it is read, and must not stop the detection."""
    try:
        return decode_text(data.replace(b"\0", b"?"), encoding)[0]
    except BadSample:
        return decode_text(data.decode(encoding or "utf-8", "replace").encode(), None)[0]


def _sniff_table_delimiter(lines: list[Line], options: Options) -> Syntax:
    plain = [line for line in lines if not COMMENT.match(line[1].lstrip())] or lines
    count = max(3, min(40, 200_000 // len(plain[-1][1])))
    seen = [row for _, row in spread(plain, count)]
    if options.delimiter is None and sniff_digits(seen):
        return Syntax(DIGITS)
    return sniff_delimiter(seen, options)


def commonest(items: Iterable[H]) -> H:
    return Counter(items).most_common(1)[0][0]


def sniff_delimiter(lines: Sequence[str], options: Options) -> Syntax:
    """The way of splitting that gives rows of one width and leaves no delimiter in a cell."""
    single = sum(len(re.findall(r"(?:^|[\s,;])'[^']*'(?=$|[\s,;])", line)) for line in lines)
    quote = "'" if single >= len(lines) > 0 and not any('"' in line for line in lines) else '"'
    if options.delimiter is not None:
        return Syntax(options.delimiter, quote=quote)
    candidates = [
        Syntax(delimiter, quote=quote)
        for delimiter in _CANDIDATES
        if delimiter != options.decimal
        and (delimiter == SPACES or any(delimiter in line for line in lines))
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
    # With one column, any delimiter that is not in the lines will do.
    return max(scores, key=scores.__getitem__, default=Syntax("\t", quote=quote))


def _score(syntax: Syntax, lines: Sequence[str]) -> tuple[bool, float, float] | None:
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


def sniff_digits(lines: Sequence[str]) -> bool:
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


def sniff_decimal(syntax: Syntax, rows: Sequence[Sequence[str]], options: Options) -> Syntax:
    """Add the decimal mark. Where a mark could as well separate thousands, stop."""
    if options.decimal is not None or syntax.delimiter == DIGITS:
        return replace(syntax, decimal=options.decimal or ".", grouped=True)
    if syntax.delimiter == "," and options.delimiter is None:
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
