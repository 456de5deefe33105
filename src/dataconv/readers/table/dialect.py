"""Working out how one text table is written: its syntax, its header, and where its rows begin."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import IO

from dataconv.core.errors import BadSample
from dataconv.core.files import spread
from dataconv.core.notes import Notes
from dataconv.core.options import DIGITS, Options
from dataconv.readers.delimited import sniffing
from dataconv.readers.delimited.encoding import decode
from dataconv.readers.delimited.sniffing import commonest
from dataconv.readers.delimited.syntax import (
    COMMENT,
    Syntax,
    trimmed,
)
from dataconv.readers.table import blocks
from dataconv.readers.table.blocks import Line, Stream
from dataconv.readers.table.header import find_top

MOST_COLUMNS = 1_000_000
_HEAD = 1 << 20
_CELLS_SEEN = 50_000
_ROWS_SEEN = 2000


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
    syntax = _sniff_delimiter(lines, options)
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
    syntax = sniffing.sniff_decimal(syntax, [row[:200] for row in rows], options)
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
    decode(data[: data.find(b"\n") + 1 or None], stream.encoding)
    return _decoded(data, stream.encoding)


def _decoded(data: bytes, encoding: str | None) -> str:
    """A damaged line is reported when it is read, and must not stop the detection."""
    try:
        return decode(data.replace(b"\0", b"?"), encoding)[0]
    except BadSample:
        return decode(data.decode(encoding or "utf-8", "replace").encode(), None)[0]


def _sniff_delimiter(lines: list[Line], options: Options) -> Syntax:
    plain = [line for line in lines if not COMMENT.match(line[1].lstrip())] or lines
    count = max(3, min(40, 200_000 // len(plain[-1][1])))
    seen = [row for _, row in spread(plain, count)]
    if options.delimiter is None and sniffing.sniff_digits(seen):
        return Syntax(DIGITS)
    return sniffing.sniff_delimiter(seen, options)
