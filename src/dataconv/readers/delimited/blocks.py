"""Cutting a table of any size into blocks of whole rows."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import IO

import numpy as np

from dataconv.codecs.text import detect_encoding
from dataconv.errors import BadSample
from dataconv.messages import show_size
from dataconv.options import DIGITS, SPACES
from dataconv.readers.delimited.cells import Syntax
from dataconv.storage.compression import unpacked

LONGEST_ROW = 32_000_000
# Stands for a line end within quotes, so that a row is a line.
INNER_BREAK = "\x01"
_BLOCK = 4 << 20

# A row's first line in the file, and its text.
Line = tuple[int, str]


@dataclass(frozen=True)
class Block:
    """Whole rows from line `line`: `size` bytes at `start`, or `data` if the file can't seek."""

    line: int
    start: int
    size: int
    data: bytes | None
    is_last: bool
    line_ends: int


class TableStream:
    """A table's bytes, decompressed. UTF-16 and lone CRs are recoded, so lines end in LF."""

    def __init__(self, file: IO[bytes], encoding: str | None) -> None:
        self._plain = unpacked(file)
        head = self._plain.read(1 << 16)
        self._plain.seek(0)
        wide: str | None = encoding or detect_encoding(head)
        if wide and "\n".encode(wide).removeprefix(codecs.BOM_UTF8) == b"\n":
            wide = None
        self.encoding = "utf-8" if wide else encoding
        self._decoder = codecs.getincrementaldecoder(wide)() if wide else None
        text = head.decode(wide or "latin-1", "replace")
        self._only_returns = text.count("\r") > 2 * text.count("\n") + ("\n" in text)
        self.is_the_file = self._plain is file and not wide and not self._only_returns

    def read(self, size: int) -> bytes:
        if self.is_the_file:
            # Ending with a line spares two copies of the block.
            start = self._plain.tell()
            self._plain.seek(start + size)
            size += len(self._plain.readline(1 << 16))
            self._plain.seek(start)
        data = self._plain.read(size)
        if self._decoder is not None:
            try:
                data = self._decoder.decode(data, final=not data).encode()
            except UnicodeError as error:
                raise BadSample(f"its text is damaged ({error}). Check --encoding") from None
        if self._only_returns:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        return data

    def tail(self, size: int) -> bytes:
        """The last whole lines, if they are cheap to reach."""
        if not self.is_the_file or self._plain.seek(0, io.SEEK_END) < 2 * size:
            return b""
        self._plain.seek(-size, io.SEEK_END)
        return self._plain.read().partition(b"\n")[2]


def blocks_of(
    stream: TableStream, syntax: Syntax, first_line: int
) -> Iterator[tuple[Block, bytes]]:
    """The blocks from a line on, each with its bytes. Raises BadSample."""
    line, start, rest, ahead = 1, 0, b"", stream.read(_BLOCK)
    while ahead:
        data, fault = rest + ahead, None
        try:
            ahead = stream.read(_BLOCK)
        except BadSample as bad:
            ahead, fault = b"", bad
        while line < first_line and (end := data.find(b"\n") + 1):
            line, start, data = line + 1, start + end, data[end:]
        end = _end_of_rows(data, syntax) if ahead or fault else len(data)
        data, rest = data[:end], data[end:]
        if data and line >= first_line:
            carried = None if stream.is_the_file else data
            yield (block := Block(line, start, end, carried, not ahead, count_lines(data))), data
            line, start = line + block.line_ends, start + end
        if fault:
            raise BadSample(fault.problem, line)
        if len(rest) > LONGEST_ROW:
            raise too_long(line)


def too_long(line: int) -> BadSample:
    return BadSample(
        f"expected a row of at most {show_size(LONGEST_ROW)}, found no end to it. "
        "Look for a quote that is not closed",
        line,
    )


def count_lines(data: bytes) -> int:
    # In pieces that stay in the processor's cache, this is four times as fast as bytes.count.
    pieces = np.array_split(np.frombuffer(data, np.uint8), 1 + len(data) // (1 << 18))
    return sum(int(np.count_nonzero(piece == ord("\n"))) for piece in pieces)


def _end_of_rows(data: bytes, syntax: Syntax) -> int:
    end = data.rfind(b"\n") + 1
    if _may_span_lines(data, syntax.quote):
        cells = _quoted_cell(syntax.delimiter, syntax.quote).finditer(data[:end].decode("latin-1"))
        for start, stop in reversed([cell.span() for cell in cells if "\n" in cell[0]]):
            if start < end <= stop:
                end = data.rfind(b"\n", 0, start) + 1
    return end


def _may_span_lines(data: bytes, quote: str) -> bool:
    if quote.encode() not in data:
        return False
    codes = np.frombuffer(data, np.uint8)
    quotes, breaks = np.flatnonzero(codes == ord(quote)), np.flatnonzero(codes == ord("\n"))
    return bool((quotes.searchsorted(breaks) % 2).any())


@cache
def _quoted_cell(delimiter: str, quote: str) -> re.Pattern[str]:
    """A whole quoted cell, or one that is still open at the end of the text."""
    marks = {SPACES: r" \t", DIGITS: "", "": r" \t,;|"}.get(delimiter, re.escape(delimiter))
    inside = f"[^{quote}]*+(?:{quote}{quote}[^{quote}]*+)*+"
    ending = rf"(?:({quote})(?= *(?:[{marks}\r\n]|\Z))|\Z)"
    return re.compile(rf"(?<![^{marks}\n]) ?{quote}{inside}{ending}")


def joined_rows(text: str, syntax: Syntax) -> str:
    """Replace line ends within quotes by INNER_BREAK. The delimiter '' stands for any."""
    if syntax.quote not in text or not _may_span_lines(text.encode(), syntax.quote):
        return text
    return _quoted_cell(syntax.delimiter, syntax.quote).sub(
        lambda cell: cell[0].replace("\n", INNER_BREAK) if cell[1] else cell[0], text
    )


def numbered_lines(text: str, first: int, empty: list[Line] | None = None) -> list[Line]:
    """Split the result of `joined_rows` into (line number, row). Blank rows go to `empty`."""
    rows = []
    for row in text.split("\n"):
        if row.strip(" \t,;|\"'\xa0") and not row.isspace():
            rows.append((first, row))
        elif empty is not None:
            empty.append((first, row))
        first += 1 + row.count(INNER_BREAK)
    return rows


def rows_of(text: str, syntax: Syntax, first: int = 1) -> list[Line]:
    """The rows of a text whose first line has the number `first`."""
    return numbered_lines(joined_rows(text, syntax), first)
