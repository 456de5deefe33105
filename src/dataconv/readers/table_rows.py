"""From a block of a text table to a batch: repeated headers, comments, totals and labels."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace

import numpy as np

from dataconv import columns
from dataconv.codecs.text import CODE_PAGE, decode_text
from dataconv.columns import Batch
from dataconv.dtypes import Array, cast
from dataconv.errors import BadSample, DataconvError
from dataconv.fields import KEY, LABEL
from dataconv.messages import quoted, some
from dataconv.readers.base import LINE, Found, Tally
from dataconv.readers.delimited import blocks
from dataconv.readers.delimited.blocks import INNER_BREAK, Block, Line
from dataconv.readers.delimited.cells import (
    COMMENT,
    NO_LABEL,
    TOTAL,
    Label,
    Syntax,
    is_missing,
    is_word,
    trimmed,
)
from dataconv.readers.delimited.dialect import PADDING, Dialect
from dataconv.readers.delimited.left_out import ABOVE, COMMENTS, EMPTY, lines_left_out
from dataconv.readers.delimited.rows import ROUNDED, ParsedRows, RowParser
from dataconv.readers.delimited.spellings import merged_spellings
from dataconv.readers.per_file import label_column
from dataconv.readers.table_columns import ColumnRoles
from dataconv.storage.files import Files

# A block that the fast parser refuses is tried again in this many groups of rows.
_GROUPS = 16


@dataclass(frozen=True)
class BlockReader:
    """Reads the blocks of one file. `roles` has the columns' places in this file.

    `partition` has the cells that the file's folders add to each row, by their places.
    `spellings` are those of the label in a sample of the rows.
    """

    path: str
    key: str
    dialect: Dialect
    roles: ColumnRoles
    parser: RowParser
    partition: dict[int, str]
    spellings: tuple[str, ...]

    def read(self, block: Block, data: bytes, damaged: Container[int] = ()) -> Iterator[Found]:
        """`damaged` are the lines that were reported as bad, and blanked."""
        syntax = self.dialect.syntax
        if block.line == self.dialect.first_line:
            yield lines_left_out(ABOVE, self.path, self.dialect.titles)
            yield lines_left_out(EMPTY, self.path, self.dialect.empty)
        is_plain = data.isascii() and 0 not in data and syntax.quote.encode() not in data
        if is_plain and not block.is_last and not self.dialect.padded:
            if found := self._fast(data, block.line + np.arange(block.line_ends)):
                yield from found
                return
        try:
            text, is_legacy = decode_text(data, self.dialect.encoding)
        except BadSample as bad:
            yield from self._around_undecodable(bad, block, data)
            return
        if is_legacy:
            yield Tally(f"a table is not UTF-8, and was read in {CODE_PAGE} (--encoding)")
        text = blocks.joined_rows(PADDING.sub("", text) if self.dialect.padded else text, syntax)
        text = text.rstrip("\n") if block.is_last else text.removesuffix("\n")
        if block.is_last and (total := self._total_row(text)):
            text = text[: text.rindex(total)]
            line = block.line + text.count("\n") + text.count(INNER_BREAK)
            yield lines_left_out(f"with a total, {quoted(total.strip())}", self.path, [line])
            text = text.rstrip("\n")
        if INNER_BREAK not in text:
            encoded = text.encode()
            if found := self._fast(
                encoded, block.line + np.arange(blocks.count_lines(encoded) + 1)
            ):
                yield from found
                return
        blank: list[Line] = []
        rows = blocks.numbered_lines(text, block.line, blank)
        end = math.inf if not block.is_last else rows[-1][0] if rows else 0
        empty = [n for n, row in blank if n < end or row.strip(" ")]
        yield lines_left_out(EMPTY, self.path, [n for n in empty if n not in damaged])
        if INNER_BREAK in text:
            yield from self._stray_quotes(rows)
        step = max(2000, -(-len(rows) // _GROUPS))
        for start in range(0, len(rows), step):
            numbers, texts = zip(*rows[start : start + step], strict=True)
            found = self._fast("\n".join(texts).encode(), np.array(numbers))
            yield from found or self._by_cells(rows[start : start + step])

    def _around_undecodable(self, bad: BadSample, block: Block, data: bytes) -> Iterator[Found]:
        """The rows that can be decoded, and an error for each of the others."""
        lines, damaged = data.split(b"\n"), set()
        for number, line in enumerate(lines):
            try:
                decode_text(line, self.dialect.encoding)
            except BadSample as fault:
                yield BadSample(fault.problem, block.line + number)
                lines[number] = b""
                damaged.add(block.line + number)
        if (cleaned := b"\n".join(lines)) == data:
            raise BadSample(bad.problem, block.line + (bad.line or 1) - 1)
        yield from self.read(block, cleaned, damaged)

    def _stray_quotes(self, rows: list[Line]) -> Iterator[Tally]:
        """Point out a quoted cell whose lines would each be a good row without the quotes."""
        syntax, width, parser = self.dialect.syntax, self.dialect.width, self.parser
        unquoted = replace(syntax, quote="\0")
        numeric = {*parser.numbers, *parser.labels}.difference(parser.texts)
        whole = [cells for _, row in rows[:200] if len(cells := syntax.split(row)) == width]
        names = {n: {cells[n] for cells in whole} for n in parser.labels if n in parser.texts}

        def is_row(line: str) -> bool:
            cells = unquoted.split(line)
            return (
                len(cells) == width > 1
                and not any(is_word(cells[n]) for n in numeric)
                and (bool(numeric) or all(cells[n] in own for n, own in names.items()))
            )

        spans = []
        for line, row in rows:
            end = row.find(INNER_BREAK)
            if end > 0 and row.count(syntax.delimiter, 0, end) >= width - 1:
                if all(map(is_row, filter(str.strip, row.split(INNER_BREAK)))):
                    spans.append(f"{line} to {line + row.count(INNER_BREAK)}")
        if spans:
            yield Tally(
                f"in {self.path}, quotes join lines {some(spans, 10)} into one row, though each "
                "line looks like a row of its own. If the quotes are stray, remove them"
            )

    def _total_row(self, text: str) -> str | None:
        body = text.rstrip(" \t,;\n")
        last = body[body.rfind("\n") + 1 :]
        name = next(filter(None, self.dialect.syntax.split(last)), "")
        is_total = TOTAL.fullmatch(name) and body.count(f"\n{last.partition(name)[0]}{name}") == 1
        return last if is_total else None

    def _fast(self, data: bytes, lines: Array) -> list[Found] | None:
        has_comment = data.startswith(b"#") or (b"#" in data and b"\n#" in data)
        if has_comment or (parsed := self.parser.parse_fast(data, len(lines))) is None:
            return None
        has_numbers = bool(self.parser.numbers) or parsed.labels is not None
        texts = {}
        for place, cells in parsed.texts.items():
            cleaned = {cell: self._cleaned(cell.strip(), place) for cell in set(cells)}
            header = self.dialect.names and self.dialect.names[place : place + 1]
            quote = self.dialect.syntax.quote
            if any(cell.lstrip().startswith(quote) or (cell,) == header for cell in cleaned):
                return None
            if "" in cleaned.values() and (place in self.roles.labels or not has_numbers):
                return None
            texts[place] = [cleaned[cell] for cell in cells]
        return self._found(parsed, texts, lines)

    def _by_cells(self, rows: list[Line]) -> Iterator[Found]:
        split = [(line, self.dialect.syntax.split(row)) for line, row in rows]
        headers = {n for n, cells in split if tuple(trimmed(cells)) == self.dialect.names}
        yield lines_left_out("with the header again", self.path, sorted(headers))
        marked = {line for line, row in rows if COMMENT.match(row.lstrip())}
        comments = []
        for parsed in self.parser.parse_cells(row for row in split if row[0] not in headers):
            if not isinstance(parsed, BadSample):
                texts = {n: [self._cleaned(c, n) for c in own] for n, own in parsed.texts.items()}
                yield from self._found(parsed, texts, np.array(parsed.lines))
            elif parsed.line and parsed.line in marked:
                comments.append(parsed.line)
            else:
                yield parsed
        yield lines_left_out(COMMENTS, self.path, comments)

    def _found(self, parsed: ParsedRows, texts: dict[int, list[str]], lines: Array) -> list[Found]:
        roles, x, y = self.roles, parsed.numbers, parsed.labels
        if self.partition:
            if not all(self.partition.get(place, True) for place in roles.labels):
                return [BadSample("expected a label, found none", n) for n in lines.tolist()]
            texts |= {n: [cell] * len(lines) for n, cell in self.partition.items()}
            x = self._with_partition(x, roles.numeric_features)
            if numeric := [place for place in roles.labels if place not in roles.texts]:
                y = self._with_partition(np.empty((len(x), 0)) if y is None else y, numeric)
        batch, problems = roles.batch(x, texts, y)
        batch[KEY] = columns.row_keys(self.key, lines)
        merged = merged_spellings(parsed.spellings, self.spellings) if parsed.spellings else None
        found = self._with_fields(batch, problems, texts, lines)
        return [Tally(ROUNDED, parsed.rounded), *found, *([Tally(merged)] if merged else [])]

    def _with_fields(
        self, batch: Batch, problems: dict[int, str], texts: dict[int, list[str]], lines: Array
    ) -> Iterator[Found]:
        for own in self.roles.fields:
            cells = [texts[place] for place in own.places]
            if own.is_text:
                batch[own.name], bad = own.of_texts(cells, self.roles.names)
            else:
                batch[own.name], bad = own.parse(cells, self.roles.names, self.dialect.syntax)
            problems |= bad
            if own.name == KEY:  # The keys no longer tell the lines.
                batch[LINE] = lines
        yield from (BadSample(problem, int(lines[row])) for row, problem in problems.items())
        good = np.delete(np.arange(len(lines)), list(problems)) if problems else slice(None)
        yield columns.take_batch(batch, good)

    def _with_partition(self, values: Array, places: list[int]) -> Array:
        for number, place in enumerate(places):
            if place in self.partition:
                cell = Syntax().numbers([self.partition[place]], values.dtype, [place])
                values = np.insert(values, number, cast(cell, values.dtype)[0], axis=1)
        return values

    def _cleaned(self, cell: str, place: int) -> str:
        """A cell of text as it is stored; empty if it stands for a missing value."""
        is_input = self.roles.input_is_text and place in self.roles.features
        if is_input or place in self.roles.field_places:
            return cell.replace(INNER_BREAK, "\n")
        # Words such as None and NA are fair names for a class, but not beside other missing cells.
        missing = cell.lower() in NO_LABEL if place in self.roles.labels else is_missing(cell)
        fair = place not in self.roles.labels and cell in ("None", "none")
        return "" if missing and not fair else cell.replace(INNER_BREAK, "\n")


def labels_by_line(
    one: Files, labels: Iterator[Label], block: Block, data: bytes, dialect: Dialect
) -> dict[int, Label]:
    """Give each row of a block the next label of a label file."""
    rows = blocks.rows_of(decode_text(data, dialect.encoding)[0], dialect.syntax, block.line)
    lines = [line for line, row in rows if row[0] != "#"]
    if len(own := dict(zip(lines, labels, strict=False))) < len(lines):
        raise miscounted(one, f"none for line {lines[len(own)]}")
    return own


def miscounted(one: Files, found: str) -> DataconvError:
    return DataconvError(
        f"{one.tree.show(one.paths[0])}: expected the label file to have a label for each row, "
        f"found {found}. Check that the two belong together, and --header."
    )


def with_outside_labels(batch: Batch, labels: dict[int, Label]) -> Iterator[Found]:
    if LINE in batch:
        lines = columns.values_of(batch[LINE]).tolist()
    else:
        lines = [int(key.rpartition(":")[2]) for key in columns.strings_of(batch[KEY])]
    own = [labels.get(line, BadSample("it has no label")) for line in lines]
    good = [row for row, label in enumerate(own) if not isinstance(label, BadSample)]
    for line, label in zip(lines, own, strict=True):
        if isinstance(label, BadSample):
            yield BadSample(label.problem, line)
    if good:
        y = label_column([own[row] for row in good])
        yield columns.take_batch(batch, np.array(good)) | {LABEL: y}
