"""The table reader: text tables and Parquet files, a row a sample."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from dataconv.codecs.text import decode_text
from dataconv.dtypes import DTYPES, DType
from dataconv.errors import BadSample, DataconvError, UsageError, naming_file
from dataconv.fields import INPUT
from dataconv.messages import Notes, counted, some
from dataconv.options import ReadOptions, Selection
from dataconv.readers.arrow_tables import RowGroup, read_row_group, row_groups, survey_parquet
from dataconv.readers.base import FieldPlan, Found, Part, Plan, Reader, Source
from dataconv.readers.delimited import blocks
from dataconv.readers.delimited.blocks import Block, TableStream
from dataconv.readers.delimited.cells import Label, is_number
from dataconv.readers.delimited.dialect import Dialect, detect_delimiter, detect_dialect
from dataconv.readers.delimited.rows import RowParser
from dataconv.readers.known_datasets import may_have_label_first
from dataconv.readers.label_table import labels_in_order, locate_label_file, partner_files
from dataconv.readers.objects.records import MemberRoles, choose_roles
from dataconv.readers.selection import LABEL_NAMES, plain
from dataconv.readers.side_files import without_label_tables
from dataconv.readers.splits import find_splits, named_as_collections
from dataconv.readers.table_columns import ColumnRoles, ColumnType, SampledColumn, choose_columns
from dataconv.readers.table_rows import BlockReader, labels_by_line, miscounted, with_outside_labels
from dataconv.readers.text import TextReader
from dataconv.readers.text_detect import detect_layout
from dataconv.storage import compression
from dataconv.storage.files import Files, name_of, stem_of

_PARQUET = (".parquet", ".parq", ".pq")
_FILES_SEEN = 4
_HEAD = 1 << 16


@dataclass(frozen=True)
class _Columns:
    """The columns that a source's tables share. `empty` are those without a name or a value."""

    roles: ColumnRoles
    headed: bool
    empty: tuple[int, ...]

    def roles_in(self, one: Files, names: Sequence[str] | None, width: int) -> ColumnRoles:
        """The roles in one file, whose columns may be in another order, or lack the label."""
        roles, shown = self.roles, one.tree.show(one.paths[0])
        filled = [name for n, name in enumerate(roles.names) if n not in self.empty]
        if names is None or not self.headed:
            needed = len(roles.names) - sum(n >= len(filled) for n in self.empty)
            if not needed <= width <= len(roles.names) + 1:
                raise DataconvError(
                    f"{shown}: expected {needed} columns like the other tables, found {width}. "
                    "Convert it separately, or leave it out with --exclude."
                )
            return roles
        own = [plain(name) or str(place) for place, name in enumerate(names)]
        if own == [plain(name) for name in roles.names[: len(own)]] and len(own) >= len(filled):
            return roles
        places = {n: own.index(plain(c)) for n, c in enumerate(roles.names) if plain(c) in own}
        lacking = [roles.names[n] for n in roles.features if n not in places]
        further = [names[n] for n in range(len(own)) if n not in places.values() and names[n]]
        if lacking or further or len(set(own)) < len(own):
            found = f"no {some(lacking)}" if lacking else f"also {some(further or names)}"
            raise DataconvError(
                f"{shown}: expected the columns {some(filled, 8)} like the other tables, found "
                f"{found}. Convert it separately, or leave it out with --exclude."
            )
        labels = roles.labels if places.keys() >= set(roles.labels) else ()
        return ColumnRoles(
            tuple(names),
            tuple(places[n] for n in roles.features),
            tuple(places[n] for n in labels),
            tuple(places[n] for n in roles.texts if n in roles.features or n in labels),
            roles.input_is_text,
        )

    def reader_for(self, one: Files, dialect: Dialect, dtype: DType) -> BlockReader:
        roles = self.roles_in(one, dialect.names, dialect.width)
        if dialect.names is None or not self.headed:
            spare = [n for n in range(dialect.width) if n in self.empty or n >= len(roles.names)]
        else:
            spare = list(range(len(dialect.names), dialect.width))
            spare = [n for n in spare if not any(row[n] for row in dialect.rows)]
        used = {*roles.features, *roles.labels}
        parser = RowParser(
            dialect.syntax,
            dialect.width,
            tuple(roles.numeric_features),
            dtype,
            labels=roles.labels,
            texts=roles.texts,
            spare=tuple(place for place in spare if place not in used),
            names=roles.names,
        )
        return BlockReader(one.key(one.paths[0]), replace(dialect, rows=[]), roles, parser)


@dataclass(frozen=True)
class _TextBlock:
    """`labels` are by line, where they come from a label file."""

    reader: BlockReader
    block: Block
    labels: dict[int, Label] | None


class TableReader(Reader[None]):
    """Each file may be written its own way, so each part carries all that is needed to read it."""

    suffixes = compression.also_compressed(*TextReader.suffixes)
    understands = (TextReader.understands - {"label_regex"}) | {"features", "drop"}

    def claim(self, files: Files, options: ReadOptions) -> Files:
        if typed := files.ending_in(_PARQUET):
            return typed
        text = super().claim(files, options)
        return text if text and _are_tables(text, options) else files.pick([])

    def recognises(self, head: bytes) -> bool:
        return head.startswith(b"PAR1") or _has_rows_of_numbers(head)

    def inspect(self, source: Source) -> Plan[None]:
        options = source.options
        if options.labels.label_from not in (None, "none"):
            raise UsageError("A table's label is a column. Name it with --label.")
        _refuse_twins(source)
        partners = partner_files(source)
        files = source.files.where(lambda path: path not in partners.values())
        has_label_file = bool(partners or options.labels.label_file)
        is_parquet = files.head(files.paths[0], 4) == b"PAR1"
        if is_parquet and has_label_file:
            raise UsageError("A Parquet file's label is a column. Name it with --label.")
        selection = options.selection.without_label() if has_label_file else options.selection
        shared, field = _survey(source, files, is_parquet, selection)
        splits = find_splits(replace(source, files=files), many_in_a_file=True)
        side_files, labels = tuple(partners.values()), None
        if given := options.labels.label_file:
            tree, label_file = locate_label_file(source, given)
            labels = iter(labels_in_order(source, tree, label_file))
            side_files += (label_file,)
        parts = _parts(source, files, splits, shared, is_parquet, partners, labels)
        return Plan(None, parts, {INPUT: field}, side_files=side_files)

    def read(self, plan: Plan[None], part: Part) -> Iterator[Found]:
        files, detail = part.files, part.detail
        if isinstance(detail, RowGroup):
            yield from read_row_group(files, detail)
            return
        if (data := detail.block.data) is None:
            with files.tree.open(files.paths[0]) as file:
                file.seek(detail.block.start)
                data = file.read(detail.block.size)
        for found in detail.reader.read(detail.block, data):
            if isinstance(found, dict) and detail.labels is not None:
                yield from with_outside_labels(found, detail.labels)
            else:
                yield found


def _survey(
    source: Source, files: Files, is_parquet: bool, selection: Selection
) -> tuple[_Columns | MemberRoles, FieldPlan]:
    """Decide the columns' roles from a few files. Parquet with lists or files has records."""
    surveys = {}
    for path in files.spread(_FILES_SEEN):
        with naming_file(files.tree.show(path)):
            found = survey_parquet(files, path) if is_parquet else _survey_text(source, path)
            if isinstance(found, dict):
                members = choose_roles(found, selection, source.notes, path)
                return members, FieldPlan(members.store(found, source.options, source.notes))
        surveys[path] = found
    widest = max(surveys, key=lambda p: sum(c.type is not ColumnType.EMPTY for c in surveys[p]))
    seen = surveys[widest]
    # A file may hold one class alone, so the others' values count too.
    for other in surveys.values():
        if other is not seen and [c.name for c in other] == [c.name for c in seen]:
            seen = [_merged(a, b) for a, b in zip(seen, other, strict=True)]
    with naming_file(shown := files.tree.show(widest)):
        roles = choose_columns(seen, selection, source.notes, shown, may_have_label_first(widest))
    headed = any(column.name is not None for column in seen)
    empty = tuple(n for n, column in enumerate(seen) if column.type is ColumnType.EMPTY)
    return _Columns(roles, headed, empty), FieldPlan(
        columns=roles.feature_names if headed else None
    )


def _survey_text(source: Source, path: str) -> list[SampledColumn]:
    options = source.options.text
    with source.files.tree.open(path) as file:
        dialect = detect_dialect(file, options, source.notes)
    names = [*dialect.names, *[""] * dialect.width] if dialect.names else [None] * dialect.width
    cells = list(zip(*dialect.rows, strict=True)) or [()] * dialect.width
    seen = [
        SampledColumn.of_cells(n, c, dialect.syntax) for n, c in zip(names, cells, strict=False)
    ]
    if options.row_names:
        seen[0] = replace(seen[0], type=ColumnType.INDEX)
    elif options.row_names is False and seen[0].name == "":
        seen[0] = replace(seen[0], name="0")
    return seen


def _merged(one: SampledColumn, other: SampledColumn) -> SampledColumn:
    values: Any = [*one.values, *other.values]
    if one.type is other.type:
        return SampledColumn(one.name, one.type, values)
    return one if one.values else other


def _parts(
    source: Source,
    files: Files,
    splits: list[str],
    shared: _Columns | MemberRoles,
    is_parquet: bool,
    partners: dict[str, str],
    labels: Iterator[Label] | None,
) -> Iterator[Part]:
    """`partners` are single tables' label files, and `labels` those of one file for all."""
    total = sum(files.stamp(path)[0] for path in files.paths) or 1
    for number, (path, split) in enumerate(zip(files.paths, splits, strict=True)):
        one = files.pick([number])
        if path in partners:
            labels = iter(labels_in_order(source, source.files.tree, partners[path]))
        details = (
            _text_blocks(source, one, shared, labels)
            if isinstance(shared, _Columns) and not is_parquet
            else row_groups(one, partial(_roles_in_parquet, shared, one))
        )
        try:
            for detail, size in details:
                yield Part(one, split, detail, size / total)
        except BadSample as bad:
            yield Part(one, split, bad, 0)
        if labels and (path in partners or number == len(files) - 1):
            if spare := sum(1 for _ in labels):
                raise miscounted(one, f"{counted(spare, 'label')} too many")
            labels = None


def _roles_in_parquet(
    shared: _Columns | MemberRoles, one: Files, names: list[str]
) -> ColumnRoles | MemberRoles:
    return shared.roles_in(one, names, len(names)) if isinstance(shared, _Columns) else shared


def _text_blocks(
    source: Source, one: Files, shared: _Columns, labels: Iterator[Label] | None
) -> Iterator[tuple[_TextBlock, float]]:
    """Yield one file's blocks, each with the number of the file's bytes that it stands for."""
    options = source.options
    with one.tree.open(one.paths[0]) as file:
        # What is guessed of the first files is said; many more would drown it.
        notes = source.notes if len(source.files) <= _FILES_SEEN else Notes(quiet=True)
        dialect = detect_dialect(file, options.text, notes)
        reader = shared.reader_for(one, dialect, DTYPES[options.arrays.dtype or "float32"])
        file.seek(0)
        stream, done = TableStream(file, options.text.encoding), 0
        for block, data in blocks.blocks_of(stream, dialect.syntax, dialect.first_line):
            own = labels_by_line(one, labels, block, data, dialect) if labels else None
            position = block.start + block.size if stream.is_the_file else file.tell()
            yield _TextBlock(reader, block, own), position - done
            done = position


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


def _are_tables(files: Files, options: ReadOptions) -> bool:
    """Whether text files have a sample in each row, rather than being one sample each."""
    if options.reader is not None:
        return options.reader == "table"
    labels, selection = options.labels, options.selection
    if labels.label_regex or labels.label_from not in (None, "none"):
        return False
    # A label file is a table whatever the samples are, and --label then names one of its columns.
    count, files = len(files), without_label_tables(files)
    has_label_file = labels.label_file or len(files) < count
    if selection.features or selection.drop or (labels.label and not has_label_file):
        return True
    probes = files.spread(3)
    if any(files.stamp(path)[0] > TextReader.largest_file for path in probes):
        return True
    heads = (_whole_lines(files.head(path, _HEAD), options.text.encoding) for path in probes)
    try:
        found = detect_layout(list(filter(None, heads)), options.text, labels, Notes(quiet=True))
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
    # Beside a column x, the column y is an axis.
    labelled = not names.isdisjoint(LABEL_NAMES[:3] if "x" in names else LABEL_NAMES)
    return not labels.label_file and (labelled or (found is not None and found.has_text_columns))


def _whole_lines(head: bytes, encoding: str | None = None) -> str:
    """The text at the start of a file; empty if it isn't text."""
    # The head may end within a character.
    for data in (head, head[: head.rfind(b"\n") + 1]):
        with suppress(BadSample):
            text = decode_text(data, encoding)[0]
            return text[: text.rfind("\n") + 1] or text if len(head) >= _HEAD else text
    return ""


def _has_rows_of_numbers(head: bytes) -> bool:
    lines = [line for line in _whole_lines(head).split("\n") if line.strip()][:20]
    syntax = detect_delimiter(lines)
    rows = [syntax.split(line)[:50] for line in lines]
    numeric = [row for row in rows if len(row) > 1 and 2 * sum(map(is_number, row)) >= len(row)]
    return 2 * len(numeric) > len(rows)
