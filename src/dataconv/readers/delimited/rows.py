"""The one parser of rows, for tables and for text samples.

`parse_fast` takes megabytes of regular rows at once, and only ever says yes or no.
What it refuses goes to `parse_cells`, which finds the line and the cause.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from dataconv.dtypes import EXACT_IN_FLOAT32, EXACT_IN_FLOAT64, Array, DType, cast, is_whole
from dataconv.errors import BadSample
from dataconv.messages import counted, quoted
from dataconv.options import DIGITS, SPACES
from dataconv.readers.delimited.cells import MISSING, Syntax, is_word, parse_label, trimmed
from dataconv.readers.delimited.plain_rows import split_rows

# Beyond this, Arrow's cost for each column outweighs its speed for each cell.
_WIDEST = 20_000


ROUNDED = (
    "large numbers, such as timestamps or ids, that float32 rounds: {}. "
    "To keep them exactly, give --dtype float64"
)


_SPLIT = re.compile(r"(?<![^,])-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?(?![^,])")


_MISSING_SPELLINGS = sorted({spell(word) for word in MISSING for spell in (str, str.upper)})


class ParsedRows(NamedTuple):
    """A row for each that was parsed. `rounded` counts the numbers that float32 has rounded."""

    numbers: Array
    labels: Array | None
    texts: dict[int, list[str]]
    rounded: int
    # Only `parse_cells` knows them.
    lines: Sequence[int] = ()
    # Each way in which a label is written, if the parser `keeps_spellings`.
    spellings: Sequence[str] = ()


@dataclass(frozen=True)
class RowParser:
    """Rows of `width` cells. The tuples list columns by their places; any others are ignored."""

    syntax: Syntax
    width: int
    # The columns that are cast to `dtype`.
    numbers: tuple[int, ...]
    dtype: DType
    # The label's columns. Their numbers stay exact.
    labels: tuple[int, ...] = ()
    # The columns that are kept as strings, which may include the label.
    texts: tuple[int, ...] = ()
    # The columns that must be empty, as after a trailing delimiter.
    spare: tuple[int, ...] = ()
    # For messages: the names of a table's columns, and a sample's number of leading row names.
    names: tuple[str, ...] | None = None
    row_names: int = 0
    # For one numeric label whose values repeat.
    keeps_spellings: bool = False

    @property
    def _numeric_labels(self) -> list[int]:
        return [place for place in self.labels if place not in self.texts]

    @property
    def _delimiter(self) -> str:
        """As `parse_fast` has it, once runs of spaces are tabs."""
        return "\t" if self.syntax.delimiter == SPACES else self.syntax.delimiter

    def parse_fast(self, data: bytes, count: int) -> ParsedRows | None:
        """Parse UTF-8 that should hold `count` rows. None if any of them needs a closer look."""
        numeric = [*self.numbers, *self._numeric_labels]
        if self.syntax.delimiter == DIGITS:
            parsed = self._digits(data, numeric)
        else:
            data = _tabs_for_spaces(data) if self.syntax.delimiter == SPACES else data
            parsed = self._plain(data, numeric, count)
            if parsed is None and self.width <= _WIDEST:
                parsed = self._with_arrow(data, numeric)
        if parsed is None or len(parsed[0]) != count:
            return None
        values, texts = parsed
        narrowed = _narrow(values[:, : len(self.numbers)], self.dtype)
        labels = values[:, len(self.numbers) :].astype(np.float64) if self._numeric_labels else None
        has_empty_row = numeric and np.isnan(values[np.isnan(values[:, 0])]).all(axis=1).any()
        if narrowed is None or has_empty_row:
            return None
        if labels is not None and not (np.abs(labels) < EXACT_IN_FLOAT64).all():
            return None
        spellings = texts.pop(self.labels[0]) if self.keeps_spellings else ()
        return ParsedRows(narrowed[0], labels, texts, narrowed[1], spellings=spellings)

    def _digits(self, data: bytes, numeric: list[int]) -> tuple[Array, dict[int, list[str]]] | None:
        codes = np.frombuffer(data, np.uint8)
        if self.texts or self.spare or not len(codes) or len(codes) % (self.width + 1):
            return None
        rows = codes.reshape(-1, self.width + 1)
        digits = rows[:, :-1] - ord("0")
        if digits.max() > 9 or (rows[:, -1] != ord("\n")).any():
            return None
        values = digits if numeric == list(range(self.width)) else digits.take(numeric, axis=1)
        return values, {self.labels[0]: []} if self.keeps_spellings else {}

    def _plain(
        self, data: bytes, numeric: list[int], count: int
    ) -> tuple[Array, dict[int, list[str]]] | None:
        """As `_with_arrow`, for rows without quotes, blank lines or words for a missing number."""
        if not numeric or not self._delimiter.isascii() or self.syntax.quote.encode() in data:
            return None
        places = np.array(numeric)
        # A row has a byte for each cell, unless it is of another width.
        values, row = np.empty((min(count, len(data) // self.width + 1), len(numeric))), 0
        texts: dict[int, list[str]] = {place: [] for place in self.texts}
        spellings: set[str] = set()
        for cells in split_rows(data, self.width, self._delimiter):
            if (
                cells is None
                or row + len(cells) > count
                or not all(map(cells.are_empty, self.spare))
            ):
                return None
            if (numbers := cells.numbers(places, self.syntax.decimal)) is None:
                return None
            values[row : (row := row + len(cells))] = numbers
            for place, column in texts.items():
                column += cells.texts(place)
            if self.keeps_spellings:
                spellings |= cells.distinct(self.labels[0])
        if self.keeps_spellings:
            texts[self.labels[0]] = list(spellings)
        return (values, texts) if row == count > 0 else None

    def _with_arrow(
        self, data: bytes, numeric: list[int]
    ) -> tuple[Array, dict[int, list[str]]] | None:
        """The numeric columns as float64, and the texts. Blank lines drop out."""
        import pyarrow as pa

        types = {str(n): pa.float64() for n in numeric}
        types |= {str(n): pa.string() for n in self.texts + self.spare}
        if self.keeps_spellings:
            types[str(self.labels[0])] = pa.dictionary(pa.int32(), pa.string())
        if (table := self._read_csv(data, self.width, types)) is None or not table.num_rows:
            return None
        if any(_text_size(chunk) for place in self.spare for chunk in table[str(place)].chunks):
            return None
        texts = {place: table[str(place)].to_pylist() for place in self.texts}
        if self.keeps_spellings:
            chunks = table[str(self.labels[0])].unify_dictionaries().chunks
            spellings = chunks[0].dictionary.to_pylist()
            lines = "\n".join(spellings).encode()
            distinct = replace(self, syntax=replace(self.syntax, delimiter="\t"))._read_csv(
                lines, 1, {"0": pa.float64()}
            )
            if distinct is None or distinct.num_rows != len(spellings):
                return None
            labels = _values(distinct, 1)[:, 0]
            own = [_as_arrow(labels.take(_indices(chunk))) for chunk in chunks]
            table = table.set_column(len(numeric) - 1, "label", pa.chunked_array(own))
            texts[self.labels[0]] = list(map(str.strip, spellings))
        return _values(table, len(numeric)), texts

    def _read_csv(self, data: bytes, width: int, types: dict[str, Any]) -> Any:
        """An Arrow table of the columns that `types` has by their places, or None."""
        import pyarrow as pa
        from pyarrow import csv

        names = [str(n) for n in range(width)]
        # Small blocks stay in the processor's cache, but each must hold a whole row.
        block = max(1 << 18, 200 * width, 4 * data.find(b"\n"))
        try:
            return csv.read_csv(
                pa.py_buffer(data),
                csv.ReadOptions(use_threads=False, block_size=block, column_names=names),
                csv.ParseOptions(delimiter=self._delimiter, quote_char=self.syntax.quote),
                csv.ConvertOptions(
                    column_types=types,
                    include_columns=list(types),
                    null_values=_MISSING_SPELLINGS,
                    decimal_point=self.syntax.decimal,
                ),
            )
        except pa.ArrowInvalid:
            return None

    def parse_cells(
        self, rows: Iterable[tuple[int, list[str]]]
    ) -> Iterator[BadSample | ParsedRows]:
        """From (line, cells), yield an error for each bad row, and last the good ones, if any."""
        names = [self.names[place] if self.names else place + 1 for place in self.numbers]
        lines, numbers, labels = [], [], []
        texts: dict[int, list[str]] = {place: [] for place in self.texts}
        spellings = set()
        for line, cells in rows:
            try:
                self._check_width(cells)
                values = self.syntax.numbers([cells[n] for n in self.numbers], self.dtype, names)
                labels.append(self._label(cells))
            except BadSample as bad:
                yield BadSample(bad.problem, line)
                continue
            lines.append(line)
            numbers.append(values)
            if self.keeps_spellings:
                spellings.add(cells[self.labels[0]])
            for place, column in texts.items():
                column.append(cells[place])
        if lines:
            wide = np.array(numbers)
            exact = np.array(labels).reshape(len(lines), -1) if self._numeric_labels else None
            rounded = count_rounded(wide, self.dtype)
            yield ParsedRows(cast(wide, self.dtype)[0], exact, texts, rounded, lines, [*spellings])

    def _check_width(self, cells: list[str]) -> None:
        width = self.width
        while width - 1 in self.spare:
            width -= 1
        if len(cells) < width or len(trimmed(cells)) > width:
            raise BadSample(self._wrong_width(cells, width))
        for place in self.spare:
            if place < width and cells[place]:
                raise BadSample(
                    f"expected column {place} to be empty, found {quoted(cells[place])}"
                )

    def _wrong_width(self, cells: list[str], width: int) -> str:
        count = len(cells) if len(cells) < width else len(trimmed(cells))
        split = count > width and self.syntax.delimiter == "," and _SPLIT.search(",".join(cells))
        why = f". If {split[0]} is one number, remove its thousands separator" if split else ""
        if self.names:
            found = f"{count}: {quoted(', '.join(cells), 60)}"
            return f"expected {counted(width, 'cell')}, found {found}{why}"
        expected = counted(width - self.row_names, "value")
        expected += " after the row name" if self.row_names else ""
        word = next(filter(is_word, cells[self.row_names :]), None)
        among = f", among them {quoted(word)}" if word else ""
        return f"expected {expected}, found {max(0, count - self.row_names)}{among}{why}"

    def _label(self, cells: list[str]) -> object:
        if not (labels := [cells[place] for place in self.labels]):
            return None
        is_numeric = self.labels[0] not in self.texts
        if is_numeric and len(labels) > 1 and not any(map(is_word, labels)):
            return [self.syntax.number(cell) for cell in labels]
        return parse_label(labels, is_numeric, self.syntax)


def _narrow(values: Array, dtype: DType) -> tuple[Array, int] | None:
    """The numbers as `dtype` and how many it rounds, or None if some may not fit."""
    if dtype == np.float32:
        with np.errstate(over="ignore"):
            narrow = values.astype(dtype)
        if _largest(narrow) < EXACT_IN_FLOAT32:
            return narrow, 0
    largest = _largest(values)
    result, damaged = cast(values, dtype)
    if damaged is not None or largest >= (EXACT_IN_FLOAT64 if is_whole(dtype) else np.inf):
        return None
    return result, count_rounded(values, dtype)


def _largest(values: Array) -> Any:
    return max(np.fmax.reduce(values, None, initial=0), -np.fmin.reduce(values, None, initial=0))


def count_rounded(values: Array, dtype: DType) -> int:
    """How many numbers are too large for float32 to tell them from their whole neighbours."""
    if dtype != np.float32 or values.dtype not in (np.float64, np.int64):
        return 0
    large = values[np.abs(values) > EXACT_IN_FLOAT32]
    large = large[np.abs(large) < 2**64]
    return int((large.astype(np.float32) != large).sum())


def _tabs_for_spaces(data: bytes) -> bytes:
    """Turn each run of spaces into one tab, since Arrow splits at single characters."""
    codes = np.frombuffer(data.replace(b" ", b"\t"), np.uint8)
    blank = codes == ord("\t")
    after_gap = np.concatenate([[True], blank[:-1] | (codes[:-1] == ord("\n"))])
    tabbed: bytes = codes[~(blank & after_gap)].tobytes()
    return tabbed.replace(b"\t\n", b"\n").rstrip(b"\t")


def _values(table: Any, count: int) -> Array:
    """The first columns of an Arrow table. Arrow's other ways to and from NumPy import pandas."""
    if not count:
        return np.empty((table.num_rows, 0))
    batches = table.select(range(count)).to_batches()
    return np.concatenate([b.to_tensor(null_to_nan=True).to_numpy() for b in batches if len(b)])


def _as_arrow(values: Array) -> Any:
    import pyarrow as pa

    return pa.Array.from_buffers(pa.float64(), len(values), [None, pa.py_buffer(values)])


def _indices(column: Any) -> Array:
    return np.frombuffer(column.buffers()[1], np.int32, len(column), 4 * column.offset)


def _text_size(column: Any) -> int:
    """The number of bytes in an Arrow array of strings."""
    offsets = np.frombuffer(column.buffers()[1], np.int32)
    return int(offsets[column.offset + len(column)] - offsets[column.offset])
