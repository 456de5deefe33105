"""Parsing a block of a text table's rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dataconv.core import columns
from dataconv.core.dtypes import Array, DType, cast
from dataconv.core.errors import BadSample
from dataconv.core.options import DIGITS
from dataconv.core.wording import counted, quoted
from dataconv.readers.delimited import bulk
from dataconv.readers.delimited.encoding import WINDOWS, decode
from dataconv.readers.delimited.syntax import COMMENT, TOTAL, is_missing, is_word, trimmed
from dataconv.readers.labels.values import NO_LABEL, parse_label
from dataconv.readers.protocol import Found, Tally
from dataconv.readers.table import blocks
from dataconv.readers.table.blocks import INNER_BREAK, Block
from dataconv.readers.table.dialect import Dialect
from dataconv.readers.table.plan import Plan

_PIECES = 16

Lines = list[tuple[int, str]]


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
            text, encoding = decode(data, self.dialect.encoding)
        except BadSample as bad:
            yield from self._around(bad, block, data)
            return
        if encoding == WINDOWS and not self.dialect.encoding:
            yield Tally(f"a table is not UTF-8, and was read in {WINDOWS} (--encoding)")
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
                decode(line, self.dialect.encoding)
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
        if self.dialect.width > bulk.WIDEST or syntax.delimiter == DIGITS:
            return None
        if data.startswith(b"#") or (b"#" in data and b"\n#" in data):
            return None
        features = plan.numeric_features
        numeric = [*features, *(n for n in plan.labels if n not in plan.texts)]
        parsed = bulk.parse_rows(data, syntax, self.dialect.width, numeric, plan.texts + self.spare)
        if parsed is None or len(parsed[0]) != len(lines):
            return None
        values, strings = parsed
        narrowed = bulk.narrow(values[:, : len(features)], self.dtype)
        if narrowed is None or any(map(bulk.text_size, strings[len(plan.texts) :])):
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
        return [Tally(bulk.ROUNDED, narrowed[1]), batch]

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
            yield Tally(bulk.ROUNDED, bulk.count_rounded(values, self.dtype))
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
