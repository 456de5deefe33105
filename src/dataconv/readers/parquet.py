"""Parquet files: a sample of their columns, and their row groups."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dataconv.errors import BadSample
from dataconv.readers import hugging_face
from dataconv.readers.arrow_records import read_records
from dataconv.readers.arrow_tables import is_flat, read_frame
from dataconv.readers.base import PART_BYTES, Found
from dataconv.readers.objects.roles import MemberRoles
from dataconv.readers.table_columns import ColumnRoles
from dataconv.storage.files import Files

SUFFIXES = (".parquet", ".parq", ".pq")
_ROWS_READ = 50_000
_RECORDS_READ = 16

# The value and the Arrow type of each column that a file's folders add.
Scalars = Mapping[str, tuple[Any, str]]


@dataclass(frozen=True)
class RowGroup:
    """`raw` are the columns of raw bytes. `class_column` is a label in which -1 means none."""

    number: int
    first_row: int
    roles: ColumnRoles | MemberRoles
    partition: Scalars
    raw: tuple[str, ...]
    class_column: str | None = None
    is_unlabelled: bool = False


def first_rows(files: Files, path: str, features: str | None) -> tuple[Any, bool]:
    """A file's first rows, and whether every cell is one value."""
    with _parquet(files, path) as parquet:
        flat = is_flat(parquet.schema_arrow, features)
        batch = next(parquet.iter_batches(_ROWS_READ if flat else _RECORDS_READ), None)
    if batch is None:
        raise BadSample("expected rows, found none")
    return batch, flat


def class_names(files: Files, path: str) -> dict[str, list[str]]:
    with _parquet(files, path) as parquet:
        return hugging_face.class_names(parquet.schema_arrow)


def column_pieces(files: Files, paths: Iterable[str], name: str) -> Iterator[Any]:
    """One column of some files. A file that lacks it or is damaged is reported when it is read."""
    for path in paths:
        with suppress(BadSample), _parquet(files, path) as parquet:
            if name in parquet.schema_arrow.names:
                yield from (batch.column(0) for batch in parquet.iter_batches(columns=[name]))


def with_partition(batch: Any, partition: Scalars) -> Any:
    import pyarrow as pa

    for name, (value, kind) in partition.items():
        batch = batch.append_column(name, pa.repeat(pa.scalar(value, kind), len(batch)))
    return batch


def row_groups(
    one: Files,
    roles_for: Callable[[list[str]], ColumnRoles | MemberRoles],
    partition: Scalars,
    raw: tuple[str, ...],
) -> Iterator[tuple[RowGroup, float]]:
    """Yield one file's row groups, each with its share of the bytes.

    `roles_for` gets the names of this file's columns.
    """
    with _parquet(one, one.paths[0]) as parquet:
        names, metadata = parquet.schema_arrow.names, parquet.metadata
    roles, first = roles_for([*names, *partition]), 0
    for number in range(metadata.num_row_groups):
        rows = metadata.row_group(number).num_rows
        share = rows / max(1, metadata.num_rows)
        yield RowGroup(number, first, roles, partition, raw), share * one.stamp(one.paths[0])[0]
        first += rows


@contextmanager
def _parquet(files: Files, path: str) -> Iterator[Any]:
    import pyarrow as pa
    from pyarrow import parquet

    try:
        with files.tree.open(path) as file:
            yield parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise BadSample(f"expected a whole Parquet file ({error})") from error


def _has_nulls(metadata: Any, places: list[int]) -> bool:
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(n) for group in groups for n in places if n < metadata.num_columns)
    return any(chunk.statistics and chunk.statistics.null_count for chunk in chunks)


def read_row_group(files: Files, group: RowGroup) -> Iterator[Found]:
    key, first = files.key(files.paths[0]), group.first_row
    with _parquet(files, files.paths[0]) as parquet:
        metadata = parquet.metadata.row_group(group.number)
        row_bytes = max(
            metadata.total_byte_size // max(1, metadata.num_rows), 8 * metadata.num_columns
        )
        count = max(1, 4 * PART_BYTES // row_bytes)
        for batch in parquet.iter_batches(count, [group.number], use_threads=False):
            rows = with_partition(batch, group.partition)
            if isinstance(group.roles, ColumnRoles):
                has_nulls = partial(_has_nulls, parquet.metadata, group.roles.numeric_features)
                found = read_frame(rows, group.roles, key, first + np.arange(len(rows)), has_nulls)
            else:
                found = read_records(rows, group.roles, group.raw, key, first)
            for item in found:
                yield from hugging_face.checked(item, group.class_column, group.is_unlabelled)
            first += len(batch)
