"""The table reader: text tables and Parquet files, a row a sample."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from dataconv.dtypes import DTYPES, DType
from dataconv.errors import BadSample, DataconvError, UsageError, naming_file
from dataconv.fields import INPUT, LABEL
from dataconv.messages import LeftOut, Notes, counted, shell_word, some
from dataconv.options import ReadOptions, Selection
from dataconv.readers import hugging_face, parquet, table_files
from dataconv.readers.arrow_records import survey_records
from dataconv.readers.arrow_tables import survey_frame
from dataconv.readers.base import FieldPlan, Found, Part, Plan, Reader, Source
from dataconv.readers.delimited import blocks
from dataconv.readers.delimited.blocks import Block, TableStream
from dataconv.readers.delimited.cells import Label
from dataconv.readers.delimited.dialect import Dialect, detect_dialect
from dataconv.readers.delimited.rows import RowParser
from dataconv.readers.delimited.spellings import point_out_whole_floats
from dataconv.readers.known_datasets import may_have_label_first
from dataconv.readers.label_table import labels_in_order, locate_label_file, partner_files
from dataconv.readers.objects.roles import MemberRoles
from dataconv.readers.partitions import Partitions
from dataconv.readers.sampled_column import ColumnType, SampledColumn
from dataconv.readers.selection import plain, with_x_and_y
from dataconv.readers.splits import find_splits, split_in
from dataconv.readers.table_columns import TABLE_OPTIONS, ColumnRoles, choose_columns
from dataconv.readers.table_rows import BlockReader, labels_by_line, miscounted, with_outside_labels
from dataconv.readers.text import TextReader
from dataconv.storage import compression
from dataconv.storage.files import Files, name_of

_FILES_SEEN = 4
# More different labels than this, if they seldom repeat, are amounts and not codes.
_FEW_LABELS = 250


@dataclass(frozen=True)
class _Records:
    """The members of Parquet rows that hold lists or files. `raw` are the columns of raw bytes."""

    roles: MemberRoles
    partitions: Partitions
    raw: tuple[str, ...]

    @property
    def label_names(self) -> Sequence[str]:
        return self.roles.fields.get(LABEL, ())


@dataclass(frozen=True)
class _Columns:
    """The columns that a source's tables share. `empty` are those without a name or a value.

    `spellings` are some of a numeric label's, unless it has too many to compare.
    """

    roles: ColumnRoles
    partitions: Partitions
    headed: bool
    empty: tuple[int, ...]
    spellings: tuple[str, ...]
    is_label_given: bool

    @property
    def label_names(self) -> Sequence[str]:
        return self.roles.label_names if self.headed else ()

    def roles_in(self, one: Files, names: Sequence[str], notes: Notes) -> ColumnRoles:
        """The roles in one file, whose columns may be in another order, or lack the label."""
        roles, shown = self.roles, one.tree.show(one.paths[0])
        own = [plain(name) or str(place) for place, name in enumerate(names)]
        filled = [name for n, name in enumerate(roles.names) if n not in self.empty]
        if own == [plain(name) for name in roles.names[: len(own)]] and len(own) >= len(filled):
            return roles
        places = {n: own.index(plain(c)) for n, c in enumerate(roles.names) if plain(c) in own}
        needed = [*roles.features, *(n for n in roles.field_places if n not in roles.label_places)]
        lacking = [roles.names[n] for n in needed if n not in places]
        further = [names[n] for n in range(len(own)) if n not in places.values() and names[n]]
        if lacking or further or len(set(own)) < len(own):
            found = f"no {some(lacking)}" if lacking else f"also {some(further or names)}"
            advice = "Give the tables the same columns"
            if lacking and not further:
                advice = "If that is the label, give --label "
                advice = "To do without, give --drop " if self.is_label_given else advice
                advice += shell_word(",".join(lacking))
            raise DataconvError(
                f"{shown}: expected the columns {some(filled, 8)} like the other tables, found "
                f"{found}. {advice}; or leave the file out with --exclude."
            )
        unnamed = [n for n in range(max(places.values())) if n not in places.values()]
        notes.leave_out(
            LeftOut("column", "with no name", [f"{n} of {one.paths[0]}" for n in unnamed])
        )
        return roles.moved(tuple(names), places)

    def _roles_by_place(self, one: Files, width: int, added: Sequence[str]) -> ColumnRoles:
        """The roles in a file without a header, whose folders add the columns `added`."""
        roles, count = self.roles, len(self.roles.names) - len(self.partitions.types)
        needed = count - sum(n >= count - len(self.empty) for n in self.empty)
        kept = list(range(count))
        if self.is_label_given and width == needed - sum(n < count for n in roles.label_places):
            kept = [n for n in kept if n not in roles.label_places]
        elif not needed <= width <= count + 1:
            advice = "If it only lacks the label, name that with --label"
            raise DataconvError(
                f"{one.tree.show(one.paths[0])}: expected {needed} columns like the other tables, "
                f"found {width}. {advice if width < needed else 'Give the tables the same columns'}"
                "; or leave the file out with --exclude."
            )
        places = {place: n for n, place in enumerate(kept)}
        places |= {roles.names.index(name, count): width + n for n, name in enumerate(added)}
        names = [roles.names[n] for n in kept] + [""]
        return roles.moved((*names[:width], *added), places)

    def reader_for(self, one: Files, dialect: Dialect, dtype: DType, notes: Notes) -> BlockReader:
        key, width = one.key(one.paths[0]), dialect.width
        added = self.partitions.cells(one, one.paths[0])
        if dialect.names is None or not self.headed:
            roles = self._roles_by_place(one, width, list(added))
            count = len(self.roles.names) - len(self.partitions.types)
            spare = [n for n in range(width) if n in self.empty or n >= count]
        else:
            padding = [""] * (width - len(dialect.names)) if added else []
            roles = self.roles_in(one, [*dialect.names, *padding, *added], notes)
            spare = list(range(len(dialect.names), width))
            spare = [n for n in spare if not any(row[n] for row in dialect.rows)]
        used = {*roles.features, *roles.labels, *roles.field_places}
        labels = tuple(place for place in roles.labels if place < width)
        parser = RowParser(
            dialect.syntax,
            width,
            tuple(place for place in roles.numeric_features if place < width),
            dtype,
            labels=labels,
            texts=tuple(place for place in (*roles.texts, *roles.field_places) if place < width),
            spare=tuple(place for place in spare if place not in used),
            names=roles.names,
            keeps_spellings=bool(labels and self.spellings),
        )
        cells = dict(enumerate(added.values(), width))
        dialect = replace(dialect, rows=[])
        return BlockReader(one.paths[0], key, dialect, roles, parser, cells, self.spellings)


@dataclass(frozen=True)
class _TextBlock:
    """`labels` are by line, where they come from a label file."""

    reader: BlockReader
    block: Block
    labels: dict[int, Label] | None

    def read(self, data: bytes, damaged: Container[int] = ()) -> Iterator[Found]:
        for found in self.reader.read(self.block, data, damaged):
            if isinstance(found, dict) and self.labels is not None:
                yield from with_outside_labels(found, self.labels)
            else:
                yield found


class TableReader(Reader[None]):
    """Each file may be written its own way, so each part carries all that is needed to read it."""

    suffixes = compression.also_compressed(*TextReader.suffixes)
    understands = (TextReader.understands - {"label_regex"}) | TABLE_OPTIONS

    def claim(self, files: Files, options: ReadOptions) -> Files:
        # Asides are claimed, or the text reader would take them for samples.
        asides = table_files.asides(files.ending_in(self.suffixes + parquet.SUFFIXES))
        tables = (rest := files.without(asides)).ending_in(parquet.SUFFIXES)
        if not tables:
            tables = table_files.with_split_endings(super().claim(rest, options), rest)
            if not tables or not table_files.are_tables(tables, options):
                return files.pick([])
        return files.where({*tables.paths, *asides.paths}.__contains__) if asides else tables

    def recognises(self, head: bytes) -> bool:
        return head.startswith(b"PAR1") or table_files.has_rows_of_numbers(head)

    def inspect(self, source: Source) -> Plan[None]:
        options = source.options
        if options.labels.label_from not in (None, "none"):
            raise UsageError("A table's label is a column. Name it with --label.")
        asides = table_files.asides(source.files)
        reason = "named as a description or a submission"
        source.notes.leave_out(LeftOut("file", reason, asides.paths))
        source = replace(source, files=source.files.without(asides))
        _refuse_twins(source)
        partners = partner_files(source)
        files = source.files.where(lambda path: path not in partners.values())
        has_label_file = bool(partners or options.labels.label_file)
        is_parquet = files.head(files.paths[0], 4) == b"PAR1"
        if is_parquet and has_label_file:
            raise UsageError("A Parquet file's label is a column. Name it with --label.")
        selection = with_x_and_y(options.selection)
        if has_label_file and selection.label and not options.labels.label:
            raise UsageError("--field y: the labels are in a file. Name its column with --label.")
        selection = selection.without_label() if has_label_file else selection
        splits = find_splits(replace(source, files=files), many_in_a_file=True)
        classes = _class_names(files) if is_parquet else {}
        shared, fields = _survey(source, files, splits, is_parquet, selection, classes)
        side_files, labels = (*partners.values(), *asides.paths), None
        if given := options.labels.label_file:
            tree, label_file = locate_label_file(source, given)
            labels = iter(labels_in_order(source, tree, label_file))
            side_files += (label_file,)
        parts = _parts(source, files, splits, shared, is_parquet, partners, labels)
        label = fields.get(LABEL, FieldPlan())
        if column := hugging_face.class_column(shared.label_names, classes, label):
            parts = _with_class_column(parts, column, files, splits, source.notes)
        label_name = ",".join(shared.label_names) or None
        return Plan(None, parts, fields, side_files=side_files, label_name=label_name)

    def read(self, plan: Plan[None], part: Part) -> Iterator[Found]:
        files, detail = part.files, part.detail
        if isinstance(detail, parquet.RowGroup):
            yield from parquet.read_row_group(files, detail)
            return
        if (data := detail.block.data) is None:
            with files.tree.open(files.paths[0]) as file:
                file.seek(detail.block.start)
                data = file.read(detail.block.size)
        yield from detail.read(data)


def _class_names(files: Files) -> dict[str, list[str]]:
    """Hugging Face's names by column. Files that number them differently can't be joined."""
    found: dict[str, list[str]] = {}
    for path in files.paths:
        own = {}
        with suppress(BadSample):  # A damaged file is reported when it is read.
            own = parquet.class_names(files, path)
        if not own and not found:
            break
        for column, names in own.items():
            if found.setdefault(column, names) != names:
                raise DataconvError(
                    f"{files.tree.show(path)}: expected the classes {some(found[column], 8)} in "
                    f"{column} like the other tables, found {some(names, 8)}, so one number would "
                    "mean two classes. Convert it on its own, or leave it out with --exclude."
                )
    return found


def _with_class_column(
    parts: Iterator[Part], column: str, files: Files, splits: list[str], notes: Notes
) -> Iterator[Part]:
    """The parts, each knowing whether its whole split has Hugging Face's -1 for a label."""
    unlabelled = set()
    for split in dict.fromkeys(splits):
        paths = [path for path, own in zip(files.paths, splits, strict=True) if own == split]
        pieces = parquet.column_pieces(files, paths, column)
        if hugging_face.has_no_labels(pieces, column, split, notes):
            unlabelled.add(split)
    for part in parts:
        if isinstance(group := part.detail, parquet.RowGroup):
            group = replace(group, class_column=column, is_unlabelled=part.split in unlabelled)
        yield replace(part, detail=group)


def _survey(
    source: Source,
    files: Files,
    splits: list[str],
    is_parquet: bool,
    selection: Selection,
    classes: dict[str, list[str]],
) -> tuple[_Columns | _Records, dict[str, FieldPlan]]:
    """Decide the columns' roles from a few files. Parquet with lists or files has records."""
    surveys = {}
    for path in files.spread(_FILES_SEEN):
        with naming_file(files.tree.show(path)):
            if not is_parquet:
                surveys[path] = _survey_text(source, path)
                continue
            rows, is_flat = parquet.first_rows(files, path, selection.features)
            if not is_flat:
                partitions = Partitions.of(source, files, splits, rows.schema.names)
                rows = parquet.with_partition(rows, partitions.scalars(files, path))
                options, notes = source.options, source.notes
                members, record, raw = survey_records(rows, options, notes, path, classes)
                plans = members.plans_with_store([record], options, notes)
                return _Records(members, partitions, raw), plans
            surveys[path] = survey_frame(rows)
    widest = max(surveys, key=lambda p: sum(c.type is not ColumnType.EMPTY for c in surveys[p]))
    seen = surveys[widest]
    # A file may hold one class alone, so the others' values count too.
    for other in surveys.values():
        if other is not seen and [c.name for c in other] == [c.name for c in seen]:
            seen = [_merged(a, b) for a, b in zip(seen, other, strict=True)]
    headed = any(column.name is not None for column in seen)
    partitions = Partitions.of(source, files, splits, [column.name or "" for column in seen])
    seen = seen + partitions.sampled
    with naming_file(shown := files.tree.show(widest)):
        roles = choose_columns(
            seen,
            selection,
            source.notes,
            shown,
            may_have_label_first(widest),
            len(partitions.sampled),
            classes,
        )
    is_held_out = len(files) == 1 and split_in(name_of(widest)) not in (None, "train")
    if roles.has_names and is_held_out and not source.options.append:
        source.notes.notice(
            f"The names in {widest} are numbered for it alone, and may have other numbers in "
            "training. To share them, convert the splits at once: train=PATH test=PATH."
        )
    empty = tuple(n for n, column in enumerate(seen) if column.type is ColumnType.EMPTY)
    spellings: tuple[str, ...] = ()
    if len(roles.labels) == 1 and roles.labels[0] not in roles.texts:
        label = seen[roles.labels[0]]
        if len(own := set(label.spellings)) <= max(_FEW_LABELS, len(label.values) // 2):
            spellings = tuple(sorted(own))
        if label.is_whole:
            point_out_whole_floats(label.spellings, source.options.labels, source.notes)
    shared = _Columns(roles, partitions, headed, empty, spellings, selection.label is not None)
    x = FieldPlan(columns=roles.feature_names if headed else None)
    return shared, {INPUT: x} | roles.plans(classes)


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
        return SampledColumn(one.name, one.type, values, [*one.spellings, *other.spellings])
    return one if one.values else other


def _parts(
    source: Source,
    files: Files,
    splits: list[str],
    shared: _Columns | _Records,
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
            else parquet.row_groups(
                one,
                partial(_roles_in_parquet, shared, one, source.notes),
                shared.partitions.scalars(one, path),
                shared.raw if isinstance(shared, _Records) else (),
            )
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
    shared: _Columns | _Records, one: Files, notes: Notes, names: list[str]
) -> ColumnRoles | MemberRoles:
    return shared.roles_in(one, names, notes) if isinstance(shared, _Columns) else shared.roles


def _text_blocks(
    source: Source, one: Files, shared: _Columns, labels: Iterator[Label] | None
) -> Iterator[tuple[_TextBlock, float]]:
    """Yield one file's blocks, each with the number of the file's bytes that it stands for."""
    options = source.options
    with one.tree.open(one.paths[0]) as file:
        # What is guessed of the first files is said; many more would drown it.
        notes = source.notes if len(source.files) <= _FILES_SEEN else Notes(quiet=True)
        dialect = detect_dialect(file, options.text, notes)
        dtype = DTYPES[options.arrays.dtype or shared.roles.float_dtype]
        reader = shared.reader_for(one, dialect, dtype, source.notes)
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
        if table_files.ends_in_split(path):
            continue
        stem = re.sub(r"\.[A-Za-z]+$", "", compression.without_compression(path))
        if (twin := stems.setdefault(stem, path)) != path and path.lower().endswith(
            (*TableReader.suffixes, *parquet.SUFFIXES)
        ):
            raise DataconvError(
                f"{source.name}: {twin} and {path} look like one table saved twice. "
                f"Choose one, as with --include {shell_word(name_of(twin))}."
            )
