"""Parquet files, a row group at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from dataconv.errors import BadSample
from dataconv.readers.base import PART_BYTES, Found
from dataconv.readers.frames import is_flat, read_frame, survey_frame
from dataconv.readers.objects.records import MemberRoles, batches_of
from dataconv.readers.table_columns import ColumnRoles, SampledColumn
from dataconv.storage.files import Files

_ROWS_SEEN = 50_000


@dataclass(frozen=True)
class RowGroup:
    number: int
    first_row: int
    roles: ColumnRoles | MemberRoles


def survey_parquet(files: Files, path: str) -> list[SampledColumn] | dict[str, Any]:
    """A sample of each column; or, where cells hold lists or files, the first row as a record."""
    import pyarrow as pa

    with _parquet(files, path) as parquet:
        flat = is_flat(parquet.schema_arrow)
        batch = next(parquet.iter_batches(_ROWS_SEEN if flat else 1), None)
    if batch is None:
        raise BadSample("expected rows, found none")
    return survey_frame(pa.Table.from_batches([batch])) if flat else next(_records(batch))


def row_groups(
    one: Files, roles_for: Callable[[list[str]], ColumnRoles | MemberRoles]
) -> Iterator[tuple[RowGroup, float]]:
    """Yield one file's row groups, each with its share of the bytes.

    `roles_for` gets the names of this file's columns.
    """
    with _parquet(one, one.paths[0]) as parquet:
        names, metadata = parquet.schema_arrow.names, parquet.metadata
    roles, first = roles_for(names), 0
    for number in range(metadata.num_row_groups):
        rows = metadata.row_group(number).num_rows
        share = rows / max(1, metadata.num_rows)
        yield RowGroup(number, first, roles), share * one.stamp(one.paths[0])[0]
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


def read_row_group(files: Files, group: RowGroup) -> Iterator[Found]:
    key, first = files.key(files.paths[0]), group.first_row
    with _parquet(files, files.paths[0]) as parquet:
        metadata = parquet.metadata.row_group(group.number)
        row_bytes = max(
            metadata.total_byte_size // max(1, metadata.num_rows), 8 * metadata.num_columns
        )
        count = max(1, 4 * PART_BYTES // row_bytes)
        for batch in parquet.iter_batches(count, [group.number], use_threads=False):
            if isinstance(group.roles, ColumnRoles):
                yield from read_frame(batch, group.roles, key, first)
            else:
                records = ((f"{key}:{n}", row) for n, row in enumerate(_records(batch), first))
                yield from batches_of(records, group.roles)
            first += len(batch)


def _records(batch: Any) -> Iterator[dict[str, Any]]:
    """Rows as dicts. Lists of numbers keep their dtype, which Python's lists would lose."""
    import pyarrow as pa

    values = []
    for column in batch.columns:
        is_list = hasattr(column.type, "value_type") and not pa.types.is_dictionary(column.type)
        values.append(column.to_numpy(zero_copy_only=False) if is_list else column.to_pylist())
    return (dict(zip(batch.schema.names, row, strict=True)) for row in zip(*values, strict=True))
