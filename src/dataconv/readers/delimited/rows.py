"""Parsing a block of a text table's rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dataconv import columns
from dataconv.codecs.text import CODE_PAGE, decode_text
from dataconv.dtypes import Array, DType, cast, is_whole
from dataconv.errors import BadSample
from dataconv.messages import counted, quoted
from dataconv.options import DIGITS, SPACES
from dataconv.readers.base import Found, Tally
from dataconv.readers.delimited import blocks
from dataconv.readers.delimited.blocks import INNER_BREAK, Block
from dataconv.readers.delimited.cells import (
    COMMENT,
    MISSING,
    NO_LABEL,
    TOTAL,
    Syntax,
    is_missing,
    is_word,
    parse_label,
    trimmed,
)
from dataconv.readers.delimited.dialect import Dialect
from dataconv.readers.table_columns import Plan

_PIECES = 16

Lines = list[tuple[int, str]]

# Beyond this, Arrow's cost for each column outweighs its speed for each cell.
WIDEST = 20_000
ROUNDED = (
    "large numbers, such as timestamps or ids, that float32 rounds: {}. "
    "To keep them exactly, give --dtype float64"
)
_EXACT_IN_FLOAT32 = 2**24
_EXACT_IN_FLOAT64 = 2**53
_MISSING_SPELLINGS = sorted({spell(word) for word in MISSING for spell in (str, str.upper)})


@dataclass(frozen=True)
class RowParser:
    """`plan` has this file's own places of the columns. `spare` columns must stay empty."""

    key: str
    dialect: Dialect
    plan: Plan
    spare: tuple[int, ...]
    dtype: DType

    def parse(self, block: Block, data: bytes) -> Iterator[Found]:
        is_plain = (
            data.isascii() and 0 not in data and self.dialect.syntax.quote.encode() not in data
        )
        if is_plain and not block.is_last:
            lines = block.line + np.arange(blocks.count_lines(data))
            if (found := self._in_bulk(data, lines)) is not None:
                yield from found
                return
        try:
            text, is_legacy = decode_text(data, self.dialect.encoding)
        except BadSample as bad:
            yield from self._around(bad, block, data)
            return
        if is_legacy:
            yield Tally(f"a table is not UTF-8, and was read in {CODE_PAGE} (--encoding)")
        text = blocks.joined_rows(text, self.dialect.syntax).rstrip("\n")
        if block.is_last and (total := self._total_row(text)):
            yield Tally(f"left out the last row of {self.key}, a total: {quoted(total.strip())}")
            text = text[: text.rindex(total)].rstrip("\n")
        encoded = text.encode()
        if INNER_BREAK not in text:
            lines = block.line + np.arange(blocks.count_lines(encoded) + 1)
            if (found := self._in_bulk(encoded, lines)) is not None:
                yield from found
                return
        rows = blocks.numbered_lines(text, block.line)
        step = max(2000, -(-len(rows) // _PIECES))
        for start in range(0, len(rows), step):
            numbers, texts = zip(*rows[start : start + step], strict=True)
            found = self._in_bulk("\n".join(texts).encode(), np.array(numbers))
            yield from self._closely(rows[start : start + step]) if found is None else found

    def _around(self, bad: BadSample, block: Block, data: bytes) -> Iterator[Found]:
        """The rows that can be decoded, and an error for each of the others."""
        lines = data.split(b"\n")
        for number, line in enumerate(lines):
            try:
                decode_text(line, self.dialect.encoding)
            except BadSample as fault:
                yield BadSample(fault.problem, block.line + number)
                lines[number] = b""
        if (cleaned := b"\n".join(lines)) == data:
            raise BadSample(bad.problem, block.line + (bad.line or 1) - 1)
        yield from self.parse(block, cleaned)

    def _total_row(self, text: str) -> str | None:
        body = text.rstrip(" \t,;\n")
        last = body[body.rfind("\n") + 1 :]
        name = next(filter(None, self.dialect.syntax.split(last)), "")
        is_total = TOTAL.fullmatch(name) and body.count(f"\n{last.partition(name)[0]}{name}") == 1
        return last if is_total else None

    def _in_bulk(self, data: bytes, lines: Array) -> list[Found] | None:
        plan, syntax = self.plan, self.dialect.syntax
        if self.dialect.width > WIDEST or syntax.delimiter == DIGITS:
            return None
        if data.startswith(b"#") or (b"#" in data and b"\n#" in data):
            return None
        features = plan.numeric_features
        numeric = [*features, *(n for n in plan.labels if n not in plan.texts)]
        parsed = parse_rows(data, syntax, self.dialect.width, numeric, plan.texts + self.spare)
        if parsed is None or len(parsed[0]) != len(lines):
            return None
        values, strings = parsed
        narrowed = narrow(values[:, : len(features)], self.dtype)
        if narrowed is None or any(map(text_size, strings[len(plan.texts) :])):
            return None
        y = values[:, len(features) :] if len(numeric) > len(features) else None
        if y is not None and not (np.abs(y) < 2**53).all():
            return None
        if numeric and np.isnan(values[np.isnan(values[:, 0])]).all(axis=1).any():
            return None
        texts = {}
        for place, column in zip(plan.texts, strings, strict=False):
            cells = column.to_pylist()
            cleaned = {cell: self._text(cell.strip(), place) for cell in set(cells)}
            header = self.dialect.names and self.dialect.names[place : place + 1]
            if any(cell.lstrip().startswith(syntax.quote) or (cell,) == header for cell in cleaned):
                return None
            if "" in cleaned.values() and (place in plan.labels or not numeric):
                return None
            texts[place] = [cleaned[cell] for cell in cells]
        batch = plan.batch(narrowed[0], texts, y) | {"key": columns.row_keys(self.key, lines)}
        return [Tally(ROUNDED, narrowed[1]), batch]

    def _text(self, cell: str, place: int) -> str:
        if self.plan.x_is_text and place in self.plan.features:
            return cell.replace(INNER_BREAK, "\n")
        # Words such as None and NA are fair names for a class, but not beside other missing cells.
        missing = cell.lower() in NO_LABEL if place in self.plan.labels else is_missing(cell)
        fair = place not in self.plan.labels and cell in ("None", "none")
        return "" if missing and not fair else cell.replace(INNER_BREAK, "\n")

    def _closely(self, rows: Lines) -> Iterator[Found]:
        plan, features = self.plan, self.plan.numeric_features
        names = [plan.names[place] for place in features]
        lines, xs, ys = [], [], []
        texts: dict[int, list[str]] = {place: [] for place in plan.texts}
        for line, row in rows:
            cells = self.dialect.syntax.split(row)
            if tuple(trimmed(cells)) == self.dialect.names:
                yield Tally("repeated header rows left out: {}")
                continue
            try:
                self._check_width(cells)
                x = self.dialect.syntax.numbers([cells[n] for n in features], self.dtype, names)
                y = self._label(cells)
            except BadSample as bad:
                is_comment = COMMENT.match(row.lstrip())
                yield Tally("comments left out: {}") if is_comment else BadSample(bad.problem, line)
                continue
            lines.append(line)
            xs.append(x)
            ys.append(y)
            for place, column in texts.items():
                column.append(self._text(cells[place], place))
        if lines:
            values = np.array(xs)
            yield Tally(ROUNDED, count_rounded(values, self.dtype))
            labels = None if ys[0] is None else np.array(ys).reshape(len(ys), -1)
            batch = plan.batch(cast(values, self.dtype)[0], texts, labels)
            yield batch | {"key": columns.row_keys(self.key, np.array(lines))}

    def _check_width(self, cells: list[str]) -> None:
        width = self.dialect.width
        while width - 1 in self.spare:
            width -= 1
        if len(cells) < width or len(trimmed(cells)) > width:
            count = len(cells) if len(cells) < width else len(trimmed(cells))
            found = f"{count}: {quoted(', '.join(cells), 60)}"
            raise BadSample(f"expected {counted(width, 'cell')}, found {found}")
        for place in self.spare:
            if place < width and cells[place]:
                raise BadSample(
                    f"expected column {place} to be empty, found {quoted(cells[place])}"
                )

    def _label(self, cells: list[str]) -> object:
        if not (labels := [cells[place] for place in self.plan.labels]):
            return None
        numeric = self.plan.labels[0] not in self.plan.texts
        if numeric and len(labels) > 1 and not any(map(is_word, labels)):
            return [self.dialect.syntax.number(cell) for cell in labels]
        label = parse_label(labels, numeric, self.dialect.syntax)
        return label if numeric else None


def parse_rows(
    data: bytes, syntax: Syntax, width: int, numeric: Sequence[int], textual: Sequence[int] = ()
) -> tuple[Array, list[Any]] | None:
    """The numeric columns as float64 and the textual ones as Arrow arrays. Blank lines drop out."""
    import pyarrow as pa
    from pyarrow import csv

    delimiter = syntax.delimiter
    if delimiter == SPACES:
        data, delimiter = _tabs_for_spaces(data), "\t"
    types = {str(n): pa.float64() for n in numeric} | {str(n): pa.string() for n in textual}
    names = [str(n) for n in range(width)]
    # Small blocks stay in the processor's cache, but each must hold a whole row.
    block = max(1 << 18, 200 * width, 4 * data.find(b"\n"))
    try:
        table = csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(use_threads=False, block_size=block, column_names=names),
            csv.ParseOptions(delimiter=delimiter, quote_char=syntax.quote),
            csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=_MISSING_SPELLINGS,
                decimal_point=syntax.decimal,
            ),
        )
    except pa.ArrowInvalid:
        return None
    if not table.num_rows:
        return None
    values = np.empty((table.num_rows, 0))
    if numeric:
        # Arrow's other ways to NumPy import pandas.
        blocks = table.select(range(len(numeric))).to_batches()
        values = np.concatenate(
            [b.to_tensor(null_to_nan=True).to_numpy() for b in blocks if len(b)]
        )
    return values, [pa.concat_arrays(column.chunks) for column in table.columns[len(numeric) :]]


def narrow(values: Array, dtype: DType) -> tuple[Array, int] | None:
    """Parsed numbers as `dtype`, and `count_rounded`; or None if some need a closer look."""
    largest = max(np.fmax.reduce(values, None, initial=0), -np.fmin.reduce(values, None, initial=0))
    if largest <= _EXACT_IN_FLOAT32 and dtype == np.float32:
        return values.astype(dtype), 0
    result, damaged = cast(values, dtype)
    if damaged is not None or largest >= (_EXACT_IN_FLOAT64 if is_whole(dtype) else np.inf):
        return None
    return result, count_rounded(values, dtype)


def count_rounded(values: Array, dtype: DType) -> int:
    """How many numbers are too large for float32 to tell them from their whole neighbours."""
    if dtype != np.float32 or values.dtype != np.float64:
        return 0
    large = values[np.abs(values) > _EXACT_IN_FLOAT32]
    large = large[np.abs(large) < 2**64]
    return int((large.astype(np.float32) != large).sum())


def _tabs_for_spaces(data: bytes) -> bytes:
    codes = np.frombuffer(data.replace(b" ", b"\t"), np.uint8)
    blank = codes == ord("\t")
    after_gap = np.concatenate([[True], blank[:-1] | (codes[:-1] == ord("\n"))])
    tabbed: bytes = codes[~(blank & after_gap)].tobytes()
    return tabbed.replace(b"\t\n", b"\n").rstrip(b"\t")


def text_size(column: Any) -> int:
    """The number of bytes in an Arrow array of strings."""
    offsets = np.frombuffer(column.buffers()[1], np.int32)
    return int(offsets[column.offset + len(column)] - offsets[column.offset])
