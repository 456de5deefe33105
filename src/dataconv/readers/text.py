"""The text reader: each file is one array, maybe under a label line."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from itertools import groupby, pairwise

import numpy as np

from dataconv import columns
from dataconv.codecs.text import CODE_PAGE, decode_text
from dataconv.dtypes import DTYPES, Array, DType
from dataconv.errors import BadSample, DataconvError, naming_file
from dataconv.fields import INPUT
from dataconv.messages import LeftOut
from dataconv.options import ReadOptions, TextOptions
from dataconv.readers.base import LINE, FieldPlan, Found, Plan, Source, Tally
from dataconv.readers.delimited.cells import COMMENT, Label, are_numbers, commonest, parse_label
from dataconv.readers.delimited.left_out import ABOVE, COMMENTS, EMPTY, gaps_in, places_left_out
from dataconv.readers.delimited.other_text import refuse_other_formats, refuse_prose
from dataconv.readers.delimited.rows import ROUNDED, ParsedRows
from dataconv.readers.delimited.spellings import merged_spellings, point_out_whole_floats
from dataconv.readers.per_file import Loaded, PerFileReader, batch_of, plan_files, splits_and_labels
from dataconv.readers.text_detect import (
    DetectedLayout,
    detect_layout,
    detect_sample_syntax,
    labels_come_from_header,
)
from dataconv.readers.text_layout import Head, TextLayout
from dataconv.storage import compression
from dataconv.storage.files import Files

_FILES_SEEN = 16


_BYTES_SEEN = 1 << 20


IN_CODE_PAGE = (
    f"files read in the Windows code page {CODE_PAGE}, as they aren't UTF-8: {{}} (--encoding)"
)


@dataclass(slots=True)
class _Sample:
    path: str
    label: Label
    text: str
    head: Head
    values: Array | None = None
    last_line: int = 0
    # Whether some lines below the head may hold no row.
    has_gaps: bool = True


@dataclass(frozen=True)
class _TextFiles:
    """How to read the files. `label_size` is the number of values in a label line that is used.

    `spellings` are the labels of some of the files.
    """

    layout: TextLayout
    options: TextOptions
    dtype: DType
    label_size: int
    numeric_labels: bool
    spellings: tuple[str, ...]
    names: list[str] | None

    def read(self, files: Files, loaded: list[Loaded]) -> Iterator[Found]:
        with suppress(BadSample):  # Reading them one by one says where it is.
            if found := self._read_alike(files, loaded):
                return iter(found)
        return self._read_each(files, loaded)

    def _read_alike(self, files: Files, loaded: list[Loaded]) -> list[Found] | None:
        """Plain ASCII files of one shape, with next to no work for each. None for any others."""
        paths, labels, contents = zip(*loaded, strict=True)
        known: dict[bytes, Head] = {}
        heads, bodies, size = [], [], 0
        for data in contents:
            if (head := known.get(data[:size])) is None:
                head = self.layout.head(decode_text(data, self.options.encoding)[0])
                size = len(data) - len(data.split(b"\n", head.lines)[-1])
                is_as_read = data[:size].replace(b"\r\n", b"\n") == head.text.encode()
                if not (head.whole and head.text.isascii() and is_as_read) or head.left_out:
                    return None
                known[data[:size]] = head
            heads.append(head)
            bodies.append(data[size:].rstrip(b"\r\n"))
        data, rows = b"\n".join([*bodies, b""]), bodies[0].count(b"\n") + 1
        if not data.isascii() or 0 in data or b"#" in data:
            return None
        line_ends = np.flatnonzero((codes := np.frombuffer(data, np.uint8)) == ord("\n"))
        # A lone return would end a row, and so shift the rows of the following files.
        if b"\r" in data and (codes[1:][codes[:-1] == ord("\r")] != ord("\n")).any():
            return None
        file_ends = np.cumsum([len(body) + 1 for body in bodies]) - 1
        if not np.array_equal(line_ends[rows - 1 :: rows], file_ends):
            return None
        parser = self.layout.parser(self.dtype, trailing=self.layout.trailing)
        if (parsed := parser.parse_fast(data, len(line_ends))) is None:
            return None
        own = {h.label: self._label(h) for h in known.values()} if self.label_size else {}
        x = parsed.numbers.reshape(len(paths), *self._squeezed(parsed.numbers[:rows]).shape)
        batch = batch_of(files, paths, [own[head.label] for head in heads] if own else labels, x)
        batch[LINE] = np.array([head.lines for head in heads]) + rows
        return [Tally(ROUNDED, parsed.rounded), *self._spelling_notice(own), batch]

    def _spelling_notice(self, labels: Iterable[tuple[str, ...]]) -> Iterator[Tally]:
        if self.numeric_labels and self.label_size == 1:
            if merged := merged_spellings((cells[0] for cells in labels), self.spellings):
                yield Tally(merged)

    def _read_each(self, files: Files, loaded: list[Loaded]) -> Iterator[Found]:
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
        yield from _lines_left_out([s for s in samples if s.values is not None], self.names)

        good = []
        labels: dict[tuple[str, ...], Label] = {}
        for sample in samples:
            if sample.values is None:
                continue
            try:
                if self.label_size:
                    if (cells := sample.head.label) not in labels:
                        labels[cells] = self._label(sample.head)
                    sample.label = labels[cells]
                good.append((sample, self._squeezed(sample.values)))
            except BadSample as bad:
                yield bad.within(sample.path)
        yield from self._spelling_notice(labels)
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
        """Fill in the samples' values: all at once, or else by halves down to the odd files."""
        if not samples:
            return
        data, lines, rows = self._join(samples)
        parser = self.layout.parser(self.dtype, trailing=self.layout.trailing)
        if rows.all() and (parsed := parser.parse_fast(data, rows.sum())):
            values = parsed.numbers
            yield Tally(ROUNDED, parsed.rounded)
            bounds = pairwise(columns.offsets_of(rows).tolist())
            for sample, count, (start, stop) in zip(samples, lines.tolist(), bounds, strict=True):
                sample.values, sample.last_line = values[start:stop], sample.head.lines + count
                sample.has_gaps = count > stop - start
        elif len(samples) > 1:
            yield from self._parse(samples[: len(samples) // 2])
            yield from self._parse(samples[len(samples) // 2 :])
        else:
            samples[0].last_line = samples[0].head.lines + int(lines[0])
            try:
                yield from self._parse_by_cells(samples[0])
            except BadSample as bad:
                yield bad.within(samples[0].path)

    def _join(self, samples: list[_Sample]) -> tuple[bytes, Array, Array]:
        """The files' rows as one text, and how many lines and how many rows each file has."""
        # Editors strip the delimiter that ends the last row.
        end = self.layout.syntax.delimiter if self.layout.trailing else ""
        bodies = []
        for sample in samples:
            text = sample.text[len(sample.head.text) :]
            text = text.rstrip("\n")
            text = COMMENT.sub("", text) if "#" in text else text
            bodies.append((text if text.endswith((end, "\n")) else text + end).encode())
        data = b"\n".join([*bodies, b""])
        line_ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        firsts = line_ends.searchsorted(columns.offsets_of([len(body) + 1 for body in bodies]))
        filled = columns.offsets_of(np.diff(line_ends, prepend=-1) > 1)
        return data, np.diff(firsts), np.diff(filled[firsts])

    def _parse_by_cells(self, sample: _Sample) -> Iterator[Found]:
        try:
            parsed = self.layout.parse(sample.text, sample.head, self.dtype)
            fault = None
        except BadSample as bad:
            fault = bad
        is_odd = fault or parsed.numbers.shape[1] != self.layout.width
        if is_odd and (own := self._own_dialect(sample)):
            parsed, fault = own, None
            yield Tally("files with another delimiter or decimal mark than the rest: {}")
        if fault:
            raise fault
        yield Tally(ROUNDED, parsed.rounded)
        sample.values = parsed.numbers

    def _own_dialect(self, sample: _Sample) -> ParsedRows | None:
        """The rows of a file that was saved another way, if that makes it like the others."""
        try:
            layout = replace(self.layout, syntax=detect_sample_syntax([sample.text], self.options))
            head = layout.head(sample.text)
            parsed = layout.parse(sample.text, head, self.dtype)
        except BadSample:
            return None
        if layout == self.layout or parsed.numbers.shape[1] != layout.width:
            return None
        label = tuple(layout.syntax.spelled(cell) or cell for cell in head.label)
        sample.head = replace(head, label=label)
        return parsed


def _lines_left_out(samples: list[_Sample], names: list[str] | None) -> Iterator[LeftOut]:
    """The lines that gave no values. A comment that gave the columns' `names` is a header."""
    places: dict[str, list[tuple[str, int]]] = {ABOVE: [], COMMENTS: [], EMPTY: []}
    for sample in samples:
        if sample.head.left_out:
            places[ABOVE] += [(sample.path, line) for line in sample.head.left_out]
        if sample.has_gaps:
            body = sample.text[len(sample.head.text) :].rstrip()
            for reason, line, text in gaps_in(body, sample.head.lines + 1):
                if not (names and all(name in text for name in names)):
                    places[reason].append((sample.path, line))
    return (places_left_out(reason, own) for reason, own in places.items())


class TextReader(PerFileReader[_TextFiles]):
    suffixes = (".txt", ".csv", ".tsv", ".tab", ".dat", ".data", ".asc", ".xyz", ".pts")

    understands = PerFileReader.understands | {option.name for option in fields(TextOptions)}
    largest_file = 64_000_000
    has_lines = True

    def claim(self, files: Files, options: ReadOptions) -> Files:
        packed = compression.suffixes_for(*self.suffixes)
        return super().claim(files, options) or files.ending_in(packed)

    def inspect(self, source: Source) -> Plan[_TextFiles]:
        options, found = source.options, self._detect(source)
        has_own_labels = bool(found.labels) and labels_come_from_header(options.labels)
        text_files = _TextFiles(
            found.layout,
            options.text,
            DTYPES[options.arrays.dtype or "float32"],
            max(1, commonest(map(len, found.labels))) if has_own_labels else 0,
            are_numbers([cell for row in found.labels for cell in row], options.labels.label_dtype),
            tuple(sorted({cell for row in found.labels for cell in row})),
            found.column_names,
        )
        if text_files.label_size == 1 and text_files.numeric_labels:
            point_out_whole_floats(text_files.spellings, options.labels, source.notes)
        planned = {INPUT: FieldPlan(columns=found.column_names)}
        return plan_files(
            source.files, text_files, planned, *splits_and_labels(source, has_own_labels)
        )

    def _detect(self, source: Source) -> DetectedLayout:
        files, options, texts, faults = source.files, source.options, {}, []
        for path in files.spread(_FILES_SEEN):
            try:
                text = decode_text(self.load(files, path), options.text.encoding)[0]
                texts[path] = text[: text.find("\n", _BYTES_SEEN) + 1 or None]
            except BadSample as bad:
                faults.append(bad.within(files.tree.show(path)))
        if not texts:
            raise DataconvError(f"{faults[0]}. No other file that was tried can be read either.")
        with naming_file(files.tree.show(first := next(iter(texts)))):
            if options.text.delimiter is None and not options.text.skip_rows:
                refuse_other_formats(texts[first])
            refuse_prose(list(texts.values()))
            return detect_layout(list(texts.values()), options.text, options.labels, source.notes)

    def read_files(self, layout: _TextFiles, files: Files, loaded: list[Loaded]) -> Iterator[Found]:
        return layout.read(files, loaded)
