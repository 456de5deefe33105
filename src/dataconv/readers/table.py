"""The table reader: text tables and Parquet files, a row a sample."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dataconv import columns
from dataconv.codecs.text import decode_text
from dataconv.columns import Batch
from dataconv.dtypes import DTYPES
from dataconv.errors import BadSample, DataconvError, UsageError, naming
from dataconv.messages import Notes, counted, some
from dataconv.options import TEXT_OPTIONS, Options
from dataconv.readers.base import Found, Part, Reader, Source
from dataconv.readers.delimited import blocks
from dataconv.readers.delimited.blocks import Block, Stream
from dataconv.readers.delimited.cells import Label, is_number
from dataconv.readers.delimited.dialect import Dialect, detect_dialect, sniff_delimiter
from dataconv.readers.delimited.rows import RowParser
from dataconv.readers.label_table import labels_in_order, locate_label_file, partner_files
from dataconv.readers.labels import without_label_tables
from dataconv.readers.objects.records import Roles, choose_roles
from dataconv.readers.parquet import RowGroup, read_row_group, row_groups, survey_parquet
from dataconv.readers.per_file import label_column
from dataconv.readers.selection import LABEL_NAMES, plain
from dataconv.readers.splits import find_splits, named_as_collections
from dataconv.readers.table_columns import Kind, Plan, Seen, plan_columns
from dataconv.readers.text import TextReader
from dataconv.readers.text_layout import detect_layout
from dataconv.storage import compression
from dataconv.storage.files import Files, name_of, stem_of

_PARQUET = (".parquet", ".parq", ".pq")
_UCR = re.compile(r"_(TRAIN|TEST)(\.\w+)*$")
_FILES_SEEN = 4

_HEAD = 1 << 16


@dataclass(frozen=True)
class _TextPart:
    parser: RowParser
    block: Block
    labels: dict[int, Label] | None


class TableReader(Reader):
    suffixes = compression.also_compressed(*TextReader.suffixes)
    understands = TEXT_OPTIONS | {"label", "label_from", "label_file", "features", "drop"}

    @classmethod
    def claim(cls, files: Files, options: Options) -> Files:
        if typed := files.ending_in(_PARQUET):
            return typed
        text = super().claim(files, options)
        return text if text and are_tables(text, options) else files.pick([])

    @classmethod
    def recognises(cls, head: bytes) -> bool:
        return head.startswith(b"PAR1") or has_rows_of_numbers(head)

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        if self.options.label_from not in (None, "none"):
            raise UsageError("A table's label is a column. Name it with --label.")
        _refuse_twins(source)
        self.label_files = partner_files(source)
        files = source.files.where(lambda path: path not in self.label_files.values())
        if self.label_files:
            self.options = replace(self.options, label_from="none")
        self.is_parquet = files.head(files.paths[0], 4) == b"PAR1"
        if self.is_parquet and (self.options.label_file or self.label_files):
            raise UsageError("A Parquet file's label is a column. Name it with --label.")
        self.roles: Roles | None = None
        first, seen = self._survey(files, source.notes)
        self.headed = any(column.name is not None for column in seen)
        self.empty = tuple(n for n, column in enumerate(seen) if column.kind is Kind.EMPTY)
        if self.roles is None:
            shown = files.tree.show(first)
            with naming(shown):
                label_first = _UCR.search(first) is not None
                self.plan = plan_columns(seen, self.options, source.notes, shown, label_first)
            if self.headed and not self.plan.x_is_text:
                self.column_names = [self.plan.names[place] for place in self.plan.features]

    def _survey(self, files: Files, notes: Notes) -> tuple[str, list[Seen]]:
        """The file that has the most columns among a few, and those columns."""
        surveys = {}
        for path in files.spread(_FILES_SEEN):
            with naming(files.tree.show(path)):
                surveys[path] = self._survey_file(files, path, notes)
        first = max(surveys, key=lambda p: sum(c.kind is not Kind.EMPTY for c in surveys[p]))
        seen = surveys[first]
        # A file may hold one class alone, so the others' values count too.
        for other in surveys.values():
            if other is not seen and [c.name for c in other] == [c.name for c in seen]:
                seen = [_merged(a, b) for a, b in zip(seen, other, strict=True)]
        return first, seen

    def _survey_file(self, files: Files, path: str, notes: Notes) -> list[Seen]:
        if self.is_parquet:
            if isinstance(record := survey_parquet(files, path), list):
                return record
            self.roles = self.roles or choose_roles(record, self.options, notes, path)
            self.store = self.roles.store(record, self.options, notes)
            return []
        with files.tree.open(path) as file:
            dialect = detect_dialect(file, self.options, notes)
        names = [*dialect.names, *[""] * dialect.width] if dialect.names else [None] * dialect.width
        cells = list(zip(*dialect.rows, strict=True)) or [()] * dialect.width
        seen = [Seen.of_cells(n, c, dialect.syntax) for n, c in zip(names, cells, strict=False)]
        if self.options.row_names:
            seen[0] = Seen(seen[0].name, Kind.INDEX, seen[0].values)
        elif self.options.row_names is False and seen[0].name == "":
            seen[0] = replace(seen[0], name="0")
        return seen

    def parts(self, source: Source) -> Iterator[Part]:
        files = source.files.where(lambda path: path not in self.label_files.values())
        splits = find_splits(replace(source, files=files), many_in_a_file=True)
        total = sum(files.stamp(path)[0] for path in files.paths) or 1
        given = self.options.label_file and labels_in_order(
            source, *locate_label_file(source, self.options.label_file)
        )
        labels = iter(given) if given else None
        for number, (path, split) in enumerate(zip(files.paths, splits, strict=True)):
            one = files.pick([number])
            if path in self.label_files:
                labels = iter(labels_in_order(source, source.files.tree, self.label_files[path]))
            details = (
                row_groups(one, self.roles or partial(self._placed, one))
                if self.is_parquet
                else self._blocks(one, source, labels)
            )
            try:
                for detail, size in details:
                    yield Part(one, split, detail, size / total)
            except BadSample as bad:
                yield Part(one, split, bad, 0)
            if labels and (path in self.label_files or number == len(files) - 1):
                if spare := sum(1 for _ in labels):
                    raise miscounted(one, f"{counted(spare, 'label')} too many")
                labels = None

    def _blocks(
        self, one: Files, source: Source, labels: Iterator[Label] | None
    ) -> Iterator[tuple[_TextPart, float]]:
        path = one.paths[0]
        with one.tree.open(path) as file:
            # What is guessed of the first files is said; many more would drown it.
            notes = source.notes if len(source.files) <= _FILES_SEEN else Notes(quiet=True)
            dialect = detect_dialect(file, self.options, notes)
            parser = self._parser(one, dialect)
            file.seek(0)
            stream, done = Stream(file, self.options.encoding), 0
            for block, data in blocks.blocks_of(stream, dialect.syntax, dialect.first_line):
                own = labels_by_line(one, labels, block, data, dialect) if labels else None
                position = block.start + block.size if stream.is_the_file else file.tell()
                yield _TextPart(parser, block, own), position - done
                done = position

    def _parser(self, one: Files, dialect: Dialect) -> RowParser:
        plan = self._placed(one, dialect.names, dialect.width)
        if dialect.names is None or not self.headed:
            spare = [n for n in range(dialect.width) if n in self.empty or n >= len(plan.names)]
        else:
            spare = list(range(len(dialect.names), dialect.width))
            spare = [n for n in spare if not any(row[n] for row in dialect.rows)]
        used = {*plan.features, *plan.labels}
        return RowParser(
            one.key(one.paths[0]),
            replace(dialect, rows=[]),
            plan,
            tuple(place for place in spare if place not in used),
            DTYPES[self.options.dtype or "float32"],
        )

    def _placed(self, one: Files, names: Sequence[str] | None, width: int) -> Plan:
        """The plan for one file, whose columns may be in another order, or lack the label."""
        plan, shown = self.plan, one.tree.show(one.paths[0])
        filled = [name for n, name in enumerate(plan.names) if n not in self.empty]
        if names is None or not self.headed:
            needed = len(plan.names) - sum(n >= len(filled) for n in self.empty)
            if not needed <= width <= len(plan.names) + 1:
                raise DataconvError(
                    f"{shown}: expected {needed} columns like the other tables, found {width}. "
                    "Convert it separately, or leave it out with --exclude."
                )
            return plan
        own = [plain(name) or str(place) for place, name in enumerate(names)]
        if own == [plain(name) for name in plan.names[: len(own)]] and len(own) >= len(filled):
            return plan
        places = {n: own.index(plain(c)) for n, c in enumerate(plan.names) if plain(c) in own}
        lacking = [plan.names[n] for n in plan.features if n not in places]
        further = [names[n] for n in range(len(own)) if n not in places.values() and names[n]]
        if lacking or further or len(set(own)) < len(own):
            found = f"no {some(lacking)}" if lacking else f"also {some(further or names)}"
            raise DataconvError(
                f"{shown}: expected the columns {some(filled, 8)} like the other tables, found "
                f"{found}. Convert it separately, or leave it out with --exclude."
            )
        labels = plan.labels if places.keys() >= set(plan.labels) else ()
        return Plan(
            tuple(names),
            tuple(places[n] for n in plan.features),
            tuple(places[n] for n in labels),
            tuple(places[n] for n in plan.texts if n in plan.features or n in labels),
            plan.x_is_text,
        )

    def read(self, part: Part) -> Iterator[Found]:
        files, detail = part.files, part.detail
        if isinstance(detail, RowGroup):
            yield from read_row_group(files, detail)
            return
        if (data := detail.block.data) is None:
            with files.tree.open(files.paths[0]) as file:
                file.seek(detail.block.start)
                data = file.read(detail.block.size)
        for found in detail.parser.parse(detail.block, data):
            if isinstance(found, dict) and detail.labels is not None:
                yield from with_outside_labels(found, detail.labels)
            else:
                yield found


def _merged(one: Seen, other: Seen) -> Seen:
    values: Any = [*one.values, *other.values]
    if one.kind is other.kind:
        return Seen(one.name, one.kind, values)
    return one if one.values else other


def _refuse_twins(source: Source) -> None:
    stems: dict[str, str] = {}
    for path in source.files.paths:
        stem = re.sub(r"\.[A-Za-z]+$", "", compression.without_compression(path))
        # In data.train and data.test the ending is the split.
        if (twin := stems.setdefault(stem, path)) != path and path.lower().endswith(
            (*TableReader.suffixes, *_PARQUET)
        ):
            raise DataconvError(
                f"{source.name}: {twin} and {path} look like one table saved twice. "
                f"Choose one, as with --include {name_of(twin)}."
            )


def are_tables(files: Files, options: Options) -> bool:
    if options.reader is not None:
        return options.reader == "table"
    if options.label_regex or options.label_from not in (None, "none"):
        return False
    # A label file is a table whatever the samples are, and --label then names one of its columns.
    count, files = len(files), without_label_tables(files)
    has_label_file = options.label_file or len(files) < count
    if options.features or options.drop or (options.label and not has_label_file):
        return True
    probes = files.spread(3)
    if any(files.stamp(path)[0] > TextReader.largest_file for path in probes):
        return True
    texts = [text for path in probes if (text := text_of(files.head(path, _HEAD), options))]
    try:
        found = detect_layout(texts, options, Notes(quiet=True))
    except BadSample:
        found = None
    names = {plain(name) for name in (found and found.column_names) or ()}
    if len(files) > 1 and found and found.layout.label:
        return False
    if found and found.layout.label == "named" and not names and found.layout.row_names:
        return False
    is_numbered = stem_of(key := files.key(probes[0])).isdigit() and ("/" in key or options.append)
    if (len(files) == 1 and not is_numbered) or named_as_collections(files):
        return True
    # x, y and z are axes.
    labelled = not names.isdisjoint(LABEL_NAMES[:3] if "x" in names else LABEL_NAMES)
    return not options.label_file and (labelled or (found is not None and found.has_text_columns))


def text_of(head: bytes, options: Options) -> str:
    """The whole lines at the start of a file; none if it isn't text."""
    try:
        text = decode_text(head, options.encoding)[0]
    except BadSample:
        try:
            text = decode_text(head[: head.rfind(b"\n") + 1], options.encoding)[0]
        except BadSample:
            return ""
    return text[: text.rfind("\n") + 1] or text if len(head) >= _HEAD else text


def has_rows_of_numbers(head: bytes) -> bool:
    lines = [line for line in text_of(head, Options()).split("\n") if line.strip()][:20]
    syntax = sniff_delimiter(lines, Options())
    rows = [syntax.split(line)[:50] for line in lines]
    numeric = [row for row in rows if len(row) > 1 and 2 * sum(map(is_number, row)) >= len(row)]
    return 2 * len(numeric) > len(rows)


def labels_by_line(
    one: Files, labels: Iterator[Label], block: Block, data: bytes, dialect: Dialect
) -> dict[int, Label]:
    text = blocks.joined_rows(decode_text(data, dialect.encoding)[0], dialect.syntax)
    lines = [n for n, row in blocks.numbered_lines(text, block.line) if row[0] != "#"]
    if len(own := dict(zip(lines, labels, strict=False))) < len(lines):
        raise miscounted(one, f"none for line {lines[len(own)]}")
    return own


def miscounted(one: Files, found: str) -> DataconvError:
    return DataconvError(
        f"{one.tree.show(one.paths[0])}: expected the label file to have a label for each row, "
        f"found {found}. Check that the two belong together, and --header."
    )


def with_outside_labels(batch: Batch, labels: dict[int, Label]) -> Iterator[Found]:
    lines = [int(key.rpartition(":")[2]) for key in columns.strings_of(batch["key"])]
    own = [labels.get(line, BadSample("it has no label")) for line in lines]
    good = [row for row, label in enumerate(own) if not isinstance(label, BadSample)]
    for line, label in zip(lines, own, strict=True):
        if isinstance(label, BadSample):
            yield BadSample(label.problem, line)
    if good:
        y = label_column([own[row] for row in good])
        yield columns.take_batch(batch, np.array(good)) | {"y": y}
