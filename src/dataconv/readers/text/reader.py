"""The text reader: each file is one array, maybe under a label line."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from dataconv.core import columns
from dataconv.core.dtypes import DTYPES, Array, cast
from dataconv.core.errors import BadSample, DataconvError
from dataconv.core.files import Files
from dataconv.core.notes import Notes
from dataconv.core.options import DIGITS, Options
from dataconv.readers.delimited import bulk
from dataconv.readers.delimited.encoding import WINDOWS, decode
from dataconv.readers.delimited.sniffing import commonest
from dataconv.readers.delimited.syntax import trimmed
from dataconv.readers.labels.values import Label, are_numbers, parse_label
from dataconv.readers.per_file import Loaded, PerFileReader, batch_of
from dataconv.readers.protocol import LINE, Found, Source, Tally
from dataconv.readers.text import detection
from dataconv.readers.text.layout import COMMENT, Body, Layout

_FILES_SEEN = 16
_BYTES_SEEN = 1 << 20
_BLANK_LINES = re.compile(r"\n(?: *\n)+")

IN_CODE_PAGE = (
    f"files read in the Windows code page {WINDOWS}, as they aren't UTF-8: {{}} (--encoding)"
)
EMPTY_ROWS = "empty rows left out from between rows of values: {}"
ROUNDED = (
    "large numbers, such as timestamps or ids, that float32 rounds: {}. "
    "To keep them exactly, give --dtype float64"
)


@dataclass
class _Sample:
    path: str
    label: Label
    text: str
    body: Body
    values: Array | None = None


class TextReader(PerFileReader):
    suffixes = (".txt", ".csv", ".tsv", ".tab", ".dat", ".data", ".asc", ".xyz", ".pts")
    understands = PerFileReader.understands | {
        *("delimiter", "decimal", "header", "row_names", "skip_rows", "encoding")
    }
    largest_file = 64_000_000

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        found = self.detect(source.files, source.options, source.notes)
        self.layout = found.layout
        self.column_names = found.column_names
        self.dtype = DTYPES[self.options.dtype or "float32"]
        self.has_own_labels = bool(found.labels) and detection.labels_come_from_header(self.options)
        self.numeric_labels = are_numbers([c for row in found.labels for c in row], self.options)
        self.label_size = max(1, commonest(map(len, found.labels or [[]])))

    @classmethod
    def detect(cls, files: Files, options: Options, notes: Notes) -> detection.Detected:
        texts, faults = {}, []
        for path in files.spread(_FILES_SEEN):
            try:
                text = decode(cls.load(files, path), options.encoding)[0]
                texts[path] = text[: text.find("\n", _BYTES_SEEN) + 1 or None]
            except BadSample as bad:
                faults.append(bad.within(files.tree.show(path)))
        if not texts:
            raise DataconvError(f"{faults[0]}. No other file that was tried can be read either.")
        try:
            return detection.detect(list(texts.values()), options, notes)
        except BadSample as bad:
            raise DataconvError(f"{bad.within(files.tree.show(next(iter(texts))))}.") from None

    def read_files(self, files: Files, loaded: list[Loaded]) -> Iterator[Found]:
        samples = []
        for path, label, data in loaded:
            try:
                text, encoding = decode(data, self.options.encoding)
                if encoding == WINDOWS and not self.options.encoding:
                    yield Tally(IN_CODE_PAGE)
                samples.append(_Sample(path, label, text, self.layout.body(text)))
            except BadSample as bad:
                yield bad.within(path)
        yield from self._parse(samples)

        good = []
        for sample in samples:
            if sample.values is None:
                continue
            try:
                if self.has_own_labels:
                    sample.label = self._label(sample.body, self.layout)
                good.append((sample, self._squeezed(sample.values)))
            except BadSample as bad:
                yield bad.within(sample.path)
        for _, group in groupby(good, key=lambda pair: pair[1].ndim):
            run, arrays = zip(*group, strict=True)
            labels = [sample.label for sample in run]
            batch = batch_of(files, [s.path for s in run], labels, columns.from_arrays(arrays))
            batch[LINE] = np.array([_last_line(sample) for sample in run])
            yield batch

    def _squeezed(self, values: Array) -> Array:
        """As numpy.loadtxt has it: one column, or one row, is a vector."""
        if self.layout.one_row and len(values) == 1:
            return values[0]  # type: ignore[no-any-return]
        return values[:, 0] if self.layout.width == 1 == values.shape[1] else values

    def _label(self, body: Body, layout: Layout) -> Label:
        cells = body.label or []
        try:
            if len(cells) != self.label_size and cells:
                raise BadSample(f"expected a label of {self.label_size} values, found {len(cells)}")
            return parse_label(cells, self.numeric_labels, layout.syntax)
        except BadSample as bad:
            raise BadSample(bad.problem, body.label_line) from None

    def _parse(self, samples: list[_Sample]) -> Iterator[Found]:
        """Give the samples their values: all at once, or else by halves down to the odd files."""
        if not samples:
            return
        bodies = [self._bare_rows(sample.body.text) for sample in samples]
        counts = [body.count("\n") + 1 for body in bodies]
        wide = self._parse_in_bulk("\n".join(bodies).encode()) if all(bodies) else None
        values = None if wide is None else bulk.narrow(wide, self.dtype)
        if wide is not None and values is not None and len(values) == sum(counts):
            yield Tally(ROUNDED, bulk.count_rounded(wide, self.dtype))
            start = 0
            for sample, count in zip(samples, counts, strict=True):
                sample.values = values[start : (start := start + count)]
        elif len(samples) > 1:
            yield from self._parse(samples[: len(samples) // 2])
            yield from self._parse(samples[len(samples) // 2 :])
        else:
            try:
                yield from self._parse_closely(samples[0])
            except BadSample as bad:
                yield bad.within(samples[0].path)

    def _bare_rows(self, text: str) -> str:
        """A file's rows without comments and blank lines, and with the last like the rest."""
        if "#" in text:
            text = COMMENT.sub("", text)
        text = text.strip("\n")
        if "\n\n" in text and self.layout.width > 1:
            text = _BLANK_LINES.sub("\n", text)
        delimiter = self.layout.syntax.delimiter
        return text + delimiter if self.layout.trailing and not text.endswith(delimiter) else text

    def _parse_in_bulk(self, data: bytes) -> Array | None:
        layout = self.layout
        if layout.syntax.delimiter == DIGITS:
            codes = np.frombuffer(data + b"\n", np.uint8)
            if layout.row_names or len(codes) % (layout.width + 1):
                return None
            rows = codes.reshape(-1, layout.width + 1)
            digits = rows[:, :-1] - ord("0")
            return digits if digits.max() <= 9 and (rows[:, -1] == ord("\n")).all() else None
        end = layout.row_names + layout.width
        if end > bulk.WIDEST or (layout.width == 1 and b"\n\n" in data):
            return None
        numeric, spare = range(layout.row_names, end), range(end, end + layout.trailing)
        parsed = bulk.parse_rows(data, layout.syntax, spare.stop, numeric, spare)
        if parsed is None or any(bulk.text_size(column) for column in parsed[1]):
            return None
        values = parsed[0]
        maybe_empty = values[np.isnan(values[:, 0])]
        return None if np.isnan(maybe_empty).all(axis=1).any() else values

    def _parse_closely(self, sample: _Sample) -> Iterator[Found]:
        try:
            values, empty = self.layout.parse(sample.body, self.dtype)
            fault = None
        except BadSample as bad:
            fault = bad
        if (fault or values.shape[1] != self.layout.width) and (own := self._own_dialect(sample)):
            (values, empty), fault = own, None
            yield Tally("files with another delimiter or decimal mark than the rest: {}")
        if fault:
            raise fault
        yield Tally(EMPTY_ROWS, empty)
        yield Tally(ROUNDED, bulk.count_rounded(values, self.dtype))
        sample.values = cast(values, self.dtype)[0]

    def _own_dialect(self, sample: _Sample) -> tuple[Array, int] | None:
        """The rows of a file that was saved another way, if that makes it like the others."""
        try:
            layout = replace(
                self.layout, syntax=detection.sniff_syntax([sample.text], self.options)
            )
            body = layout.body(sample.text)
            values, empty = layout.parse(body, self.dtype)
        except BadSample:
            return None
        if layout == self.layout or values.shape[1] != layout.width:
            return None
        label = body.label and [layout.syntax.spelled(cell) or cell for cell in trimmed(body.label)]
        sample.body = replace(body, label=label)
        return values, empty


def _last_line(sample: _Sample) -> int:
    return sample.body.first_line + sample.body.text.rstrip().count("\n")
