"""--group-by: the rows that share a key become one sequence."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dataconv import columns
from dataconv.columns import Batch, Column, Ragged
from dataconv.converter.append import Existing
from dataconv.converter.chunks import Chunk, without_hidden
from dataconv.converter.rework import restaging
from dataconv.converter.schema import Schema
from dataconv.converter.staged_source import Staging
from dataconv.dtypes import Array
from dataconv.errors import DataconvError, UsageError
from dataconv.fields import KEY, Field, Kind, TagsKind
from dataconv.formats.base import bytes_of
from dataconv.messages import counted, quoted, show_shape, show_size
from dataconv.readers.base import Found, Part, plans_of_stored
from dataconv.storage import system

# Sorting holds the rows as they were read, joined, and in their new order.
_COPIES_WHILE_SORTING = 3
_ROWS_IN_A_PART = 1 << 16


@dataclass(frozen=True)
class _Groups:
    """The rows of whole groups. Group n has those from `offsets[n]` to `offsets[n + 1]`."""

    rows: Batch
    offsets: Array

    def varying(self, name: str) -> int | None:
        """The first row of a group in which a field has several values."""
        changes = np.setdiff1d(_changes(self.rows[name]), self.offsets, assume_unique=True)
        return int(changes[0]) if len(changes) else None

    def sequences(self, per_row: set[str]) -> Iterator[Found]:
        batch = columns.take_batch(self.rows, self.offsets[:-1])
        for name in per_row & batch.keys():
            values = columns.values_of(self.rows[name])
            shapes = np.tile(np.array(values.shape, np.int64), (len(self.offsets) - 1, 1))
            shapes[:, 0] = np.diff(self.offsets)
            batch[name] = columns.from_shapes(values.reshape(-1), shapes)
        yield batch


def grouped(rows: Staging, schema: Schema, existing: Existing | None) -> Staging:
    """A field has a value for each row, unless all groups keep to one. The input always has."""
    main, notes = rows.rules.input, rows.source.notes
    splits: dict[str, list[Chunk]] = {}
    for chunk in rows.chunks:
        splits.setdefault(chunk.split, []).append(chunk)
    scattered = {split: _scattered_key(chunks, schema) for split, chunks in splits.items()}
    if (example := next(filter(None, scattered.values()), None)) is not None:
        notes.notice(
            f"The rows of some groups, such as {quoted(example)}, lie apart, and are joined in the "
            "order of the source. If they are different sequences, add a column that tells them "
            "apart to --group-by."
        )
    if len({*rows.source.files.paths} - {*rows.plan.side_files}) > len(splits):
        notes.notice(
            "Rows with one value are joined even if they are in different files. If each file "
            "counts its sequences anew, convert the files one by one, with --append."
        )
    if any(rows.skipped.values()):
        notes.notice("Where a bad row is skipped, the later steps of its sequence move up by one.")

    def groups(split: str, is_last_reading: bool = False) -> Iterator[_Groups]:
        def batches() -> Iterator[Batch]:
            for chunk in splits[split]:
                yield without_hidden(schema.load(chunk))
                if is_last_reading:
                    chunk.batch.discard_file()

        return _sorted(splits[split], batches()) if scattered[split] else _adjacent(batches())

    per_row, old = {main}, existing.fields if existing else {}
    per_row |= {
        n for n, own in schema.fields.items() if n in old and len(old[n].shape) > len(own.shape)
    }
    _require_numbers(main, schema.fields[main], "")
    undecided = schema.fields.keys() - {*per_row, KEY}
    for own in (own for split in splits if undecided for own in groups(split)):
        for name in sorted(own.rows.keys() & undecided - per_row):
            if (row := own.varying(name)) is not None:
                key = columns.string_at(own.rows[KEY], row)
                _require_numbers(name, schema.fields[name], key)
                per_row.add(name)
                notes.guess(
                    f"{name} has a value for each row, as it changes in {key}", "--group-by"
                )
    fields = {n: _as_sequence(own) if n in per_row else own for n, own in schema.fields.items()}
    total = sum(chunk.kept for chunk in rows.chunks)
    no_files = rows.source.files.pick([])
    parts = (
        Part(no_files, split, None, int(own.offsets[-1]) / total, partial(own.sequences, per_row))
        for split in splits
        for own in groups(split, is_last_reading=True)
    )
    return restaging(rows, parts, plans_of_stored(fields, main), existing)


def _as_sequence(field: Field) -> Field:
    if field.kind == TagsKind.name:
        field = replace(field, kind=Kind.name, columns=field.classes, classes=None)
    return replace(field, shape=(None, *field.shape))


def _require_numbers(name: str, field: Field, key: str) -> None:
    if not field.dense or field.is_spatial or field.is_audio:
        what = f"{field.kind} of shape {show_shape(field.shape)}" if field.shape else field.kind
        raise UsageError(
            f"--group-by: expected {name} to be numbers of one shape in each row"
            f"{key and ', or the same throughout a group'}; found {what}"
            f"{key and f' that changes in {quoted(key)}'}. Choose other columns, or give names the "
            f"kind category, as in --field {name}:category=COLUMN."
        )


def _codes(column: Ragged) -> Array:
    """A number for each different sample, in the order in which they first come."""
    import pyarrow as pa

    offsets = column.offsets * column.dtype.itemsize
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(bytes_of(column.values))]
    coded = pa.Array.from_buffers(pa.large_binary(), len(column), buffers).dictionary_encode()
    return np.frombuffer(coded.indices.buffers()[1], np.int32, len(column))


def _changes(column: Column) -> Array:
    """The rows that differ from the one before. Bytes are compared, so that NaN equals NaN."""
    return 1 + np.flatnonzero(np.diff(_codes(columns.to_ragged(column))))


def _scattered_key(chunks: Sequence[Chunk], schema: Schema) -> str | None:
    """A key whose rows don't follow each other."""
    seen: set[int] = set()
    last = None
    for chunk in chunks:
        keys = Schema({KEY: schema.by_name[KEY]}).load(chunk)[KEY]
        for key in columns.strings_of(columns.take(keys, np.append(0, _changes(keys)))):
            if key != last and hash(key) in seen:
                return key
            seen.add(hash(last := key))
    return None


def _joined(batches: list[Batch]) -> Batch:
    if any(batch.keys() != batches[0].keys() for batch in batches):
        raise DataconvError(
            "--group-by: expected the same columns in all tables of a split, found some without "
            "the label. Convert them separately."
        )
    return {name: columns.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def _whole_groups(rows: Batch) -> _Groups:
    return _Groups(rows, np.concatenate([[0], _changes(rows[KEY]), [columns.length_of(rows)]]))


def _adjacent(batches: Iterable[Batch]) -> Iterator[_Groups]:
    """Of the rows, only a chunk and the group that runs into it are in memory."""
    held: list[Batch] = []
    for rows in batches:
        if len(changes := _changes(rows[KEY])):
            yield _whole_groups(_joined([*held, columns.take_batch(rows, slice(changes[-1]))]))
            held, rows = [], columns.take_batch(rows, slice(changes[-1], None))
        elif held and columns.string_at(held[-1][KEY], 0) != columns.string_at(rows[KEY], 0):
            yield _whole_groups(_joined(held))
            held = []
        held.append(rows)
    yield _whole_groups(_joined(held))


def _sorted(chunks: Sequence[Chunk], batches: Iterable[Batch]) -> Iterator[_Groups]:
    size = _COPIES_WHILE_SORTING * sum(sum(chunk.sizes.values()) for chunk in chunks)
    if size > (free := system.free_memory()):
        raise DataconvError(
            f"--group-by: the rows of a group lie apart, and sorting "
            f"{counted(sum(chunk.kept for chunk in chunks), 'row')} takes about {show_size(size)} "
            f"of memory, where {show_size(free)} are free. Sort the table by that column first."
        )
    rows = _joined(list(batches))
    codes = _codes(columns.to_ragged(rows[KEY]))
    order, offsets = codes.argsort(kind="stable"), columns.offsets_of(np.bincount(codes))
    cuts = offsets[:-1][np.diff(offsets[:-1] // _ROWS_IN_A_PART, prepend=0) > 0]
    for own in np.split(order, cuts):
        yield _whole_groups(columns.take_batch(rows, own))
