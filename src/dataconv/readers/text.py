"""The text reader: each file is one array, maybe under a label line."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby, pairwise

import numpy as np

from dataconv import columns
from dataconv.codecs.text import CODE_PAGE, decode_text
from dataconv.dtypes import DTYPES, Array, cast
from dataconv.errors import BadSample, DataconvError
from dataconv.messages import Notes
from dataconv.options import DIGITS, TEXT_OPTIONS, Options
from dataconv.readers.base import LINE, Found, Source, Tally
from dataconv.readers.delimited.cells import COMMENT, Label, are_numbers, parse_label
from dataconv.readers.delimited.dialect import commonest
from dataconv.readers.delimited.rows import (
    ROUNDED,
    WIDEST,
    count_rounded,
    narrow,
    parse_rows,
    text_size,
)
from dataconv.readers.per_file import Loaded, PerFileReader, batch_of
from dataconv.readers.text_layout import (
    Detected,
    Head,
    detect_layout,
    labels_come_from_header,
    sniff_syntax,
)
from dataconv.storage import compression
from dataconv.storage.files import Files

_FILES_SEEN = 16
_BYTES_SEEN = 1 << 20

IN_CODE_PAGE = (
    f"files read in the Windows code page {CODE_PAGE}, as they aren't UTF-8: {{}} (--encoding)"
)
EMPTY_ROWS = "empty rows left out from between rows of values: {}"


@dataclass(slots=True)
class _Sample:
    path: str
    label: Label
    text: str
    head: Head
    values: Array | None = None
    last_line: int = 0


class TextReader(PerFileReader):
    suffixes = (".txt", ".csv", ".tsv", ".tab", ".dat", ".data", ".asc", ".xyz", ".pts")
    understands = PerFileReader.understands | TEXT_OPTIONS
    largest_file = 64_000_000
    has_lines = True

    @classmethod
    def claim(cls, files: Files, options: Options) -> Files:
        packed = compression.suffixes_for(*cls.suffixes)
        return super().claim(files, options) or files.ending_in(packed)

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        found = self.detect(source.files, source.options, source.notes)
        self.layout = found.layout
        self.column_names = found.column_names
        self.dtype = DTYPES[self.options.dtype or "float32"]
        self.has_own_labels = bool(found.labels) and labels_come_from_header(self.options)
        self.numeric_labels = are_numbers([c for row in found.labels for c in row], self.options)
        self.label_size = max(1, commonest(map(len, found.labels or [[]])))

    @classmethod
    def detect(cls, files: Files, options: Options, notes: Notes) -> Detected:
        texts, faults = {}, []
        for path in files.spread(_FILES_SEEN):
            try:
                text = decode_text(cls.load(files, path), options.encoding)[0]
                texts[path] = text[: text.find("\n", _BYTES_SEEN) + 1 or None]
            except BadSample as bad:
                faults.append(bad.within(files.tree.show(path)))
        if not texts:
            raise DataconvError(f"{faults[0]}. No other file that was tried can be read either.")
        try:
            return detect_layout(list(texts.values()), options, notes)
        except BadSample as bad:
            raise DataconvError(f"{bad.within(files.tree.show(next(iter(texts))))}.") from None

    def read_files(self, files: Files, loaded: list[Loaded]) -> Iterator[Found]:
        samples = []
        heads: dict[str, Head] = {}
        size = 0
        for path, label, data in loaded:
            try:
                text, is_legacy = decode_text(data, self.options.encoding)
                if is_legacy:
                    yield Tally(IN_CODE_PAGE)
                if (head := heads.get(text[:size])) is None:
                    head = self.layout.head(text)
                    if head.whole:
                        heads[head.text], size = head, len(head.text)
                samples.append(_Sample(path, label, text, head))
            except BadSample as bad:
                yield bad.within(path)
        yield from self._parse(samples)

        good = []
        labels: dict[tuple[str, ...], Label] = {}
        for sample in samples:
            if sample.values is None:
                continue
            try:
                if self.has_own_labels:
                    if (cells := sample.head.label) not in labels:
                        labels[cells] = self._label(sample.head)
                    sample.label = labels[cells]
                good.append((sample, self._squeezed(sample.values)))
            except BadSample as bad:
                yield bad.within(sample.path)
        for _, group in groupby(good, key=lambda pair: pair[1].ndim):
            run, arrays = zip(*group, strict=True)
            x = columns.from_arrays(arrays)
            batch = batch_of(files, [s.path for s in run], [s.label for s in run], x)
            batch[LINE] = np.array([sample.last_line for sample in run])
            yield batch

    def _squeezed(self, values: Array) -> Array:
        """As numpy.loadtxt has it: one column, or one row, is a vector."""
        if self.layout.one_row and len(values) == 1:
            return values.reshape(-1)
        return values[:, 0] if self.layout.width == 1 == values.shape[1] else values

    def _label(self, head: Head) -> Label:
        cells = head.label
        try:
            if len(cells) != self.label_size and cells:
                raise BadSample(f"expected a label of {self.label_size} values, found {len(cells)}")
            return parse_label(cells, self.numeric_labels, self.layout.syntax)
        except BadSample as bad:
            raise BadSample(bad.problem, head.label_line) from None

    def _parse(self, samples: list[_Sample]) -> Iterator[Found]:
        """Give the samples their values: all at once, or else by halves down to the odd files."""
        if not samples:
            return
        data, lines, rows = self._join(samples)
        wide = self._parse_in_bulk(data) if rows.all() else None
        narrowed = None if wide is None else narrow(wide, self.dtype)
        if narrowed is not None and len(values := narrowed[0]) == rows.sum():
            yield Tally(ROUNDED, narrowed[1])
            bounds = pairwise(columns.offsets_of(rows).tolist())
            for sample, count, (start, stop) in zip(samples, lines.tolist(), bounds, strict=True):
                sample.values, sample.last_line = values[start:stop], sample.head.lines + count
        elif len(samples) > 1:
            yield from self._parse(samples[: len(samples) // 2])
            yield from self._parse(samples[len(samples) // 2 :])
        else:
            samples[0].last_line = samples[0].head.lines + int(lines[0])
            try:
                yield from self._parse_closely(samples[0])
            except BadSample as bad:
                yield bad.within(samples[0].path)

    def _join(self, samples: list[_Sample]) -> tuple[bytes, Array, Array]:
        """The files' rows as one text, and how many lines and how many rows each file has."""
        # Editors strip the delimiter that ends the last row.
        end = self.layout.syntax.delimiter if self.layout.trailing else ""
        bodies = []
        for sample in samples:
            text = sample.text[len(sample.head.text) :]
            text = (COMMENT.sub("", text) if "#" in text else text).rstrip("\n")
            bodies.append((text if text.endswith(end) else text + end).encode())
        data = b"\n".join([*bodies, b""])
        line_ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        firsts = line_ends.searchsorted(columns.offsets_of([len(body) + 1 for body in bodies]))
        filled = columns.offsets_of(np.diff(line_ends, prepend=-1) > 1)
        # In a single column a blank line may be a missing value, which deserves a notice.
        return data, np.diff(firsts), np.diff(filled[firsts] if self.layout.width > 1 else firsts)

    def _parse_in_bulk(self, data: bytes) -> Array | None:
        layout = self.layout
        if layout.syntax.delimiter == DIGITS:
            codes = np.frombuffer(data, np.uint8)
            if layout.row_names or len(codes) % (layout.width + 1):
                return None
            rows = codes.reshape(-1, layout.width + 1)
            digits = rows[:, :-1] - ord("0")
            return digits if digits.max() <= 9 and (rows[:, -1] == ord("\n")).all() else None
        end = layout.row_names + layout.width
        if end > WIDEST:
            return None
        numeric, spare = range(layout.row_names, end), range(end, end + layout.trailing)
        parsed = parse_rows(data, layout.syntax, spare.stop, numeric, spare)
        if parsed is None or any(text_size(column) for column in parsed[1]):
            return None
        values = parsed[0]
        maybe_empty = values[np.isnan(values[:, 0])]
        return None if np.isnan(maybe_empty).all(axis=1).any() else values

    def _parse_closely(self, sample: _Sample) -> Iterator[Found]:
        try:
            values, empty = self.layout.parse(sample.text, sample.head, self.dtype)
            fault = None
        except BadSample as bad:
            fault = bad
        if (fault or values.shape[1] != self.layout.width) and (own := self._own_dialect(sample)):
            (values, empty), fault = own, None
            yield Tally("files with another delimiter or decimal mark than the rest: {}")
        if fault:
            raise fault
        yield Tally(EMPTY_ROWS, empty)
        yield Tally(ROUNDED, count_rounded(values, self.dtype))
        sample.values = cast(values, self.dtype)[0]

    def _own_dialect(self, sample: _Sample) -> tuple[Array, int] | None:
        """The rows of a file that was saved another way, if that makes it like the others."""
        try:
            layout = replace(self.layout, syntax=sniff_syntax([sample.text], self.options))
            head = layout.head(sample.text)
            values, empty = layout.parse(sample.text, head, self.dtype)
        except BadSample:
            return None
        if layout == self.layout or values.shape[1] != layout.width:
            return None
        label = tuple(layout.syntax.spelled(cell) or cell for cell in head.label)
        sample.head = replace(head, label=label)
        return values, empty
