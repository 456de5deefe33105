"""Tables whose columns have types: Parquet files and DataFrames, both by way of Arrow."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from dataconv import columns
from dataconv.dtypes import EXACT_IN_FLOAT64, Array
from dataconv.errors import BadSample
from dataconv.fields import KEY
from dataconv.readers.base import PART_BYTES, Found, Tally
from dataconv.readers.objects.records import MemberRoles, batches_of
from dataconv.readers.table_columns import ColumnRoles, ColumnType, SampledColumn
from dataconv.storage.files import Files, spread

_ROWS_SEEN = 2000

_ROWS_READ = 50_000


def is_flat(schema: Any) -> bool:
    """Whether every cell is one value, rather than a list, a record or a file."""
    import pyarrow as pa

    kinds = (pa.types.is_nested, pa.types.is_binary, pa.types.is_large_binary)
    return not any(is_kind(field.type) for field in schema for is_kind in kinds)


def survey_frame(table: Any) -> list[SampledColumn]:
    import pyarrow as pa

    rows = np.array(spread(range(len(table)), _ROWS_SEEN), np.int64)
    seen = []
    for name, column in zip(table.column_names, table.take(rows).columns, strict=True):
        column = _plain(column).drop_null()
        if _is_numeric(column.type):
            values = _numbers(column).astype(np.float64)
            seen.append(SampledColumn(name, ColumnType.NUMBER, values[~np.isnan(values)].tolist()))
        elif pa.types.is_temporal(column.type):
            seen.append(SampledColumn(name, ColumnType.DATE, _strings(column[:1])))
        else:
            seen.append(SampledColumn.of_strings(name, _strings(column)))
    return seen


def read_frame(table: Any, roles: ColumnRoles, key: str, first_row: int) -> Iterator[Found]:
    """Yield the rows of an Arrow table as a batch."""
    texts = {place: _strings(_plain(table.column(place))) for place in roles.texts}
    features = [_numbers(_plain(table.column(place))) for place in roles.numeric_features]
    has_names = len(features) < len(roles.features)
    dtype = np.result_type(*(f.dtype for f in features), *[np.float32] * has_names)
    x = np.empty((len(table), len(features)), dtype)
    for number, values in enumerate(features):
        x[:, number] = values
        if dtype.kind == "f" and values.dtype.kind in "iu" and values.itemsize == 8:
            large = values[(values > EXACT_IN_FLOAT64) | (values < -EXACT_IN_FLOAT64)].tolist()
            yield Tally(
                "whole numbers, such as long ids, that float64 rounds: {}. Leave them out (--drop)",
                sum(float(value) != value for value in large),
            )
    y, missing = None, np.zeros(len(table), bool)
    if roles.labels and roles.labels[0] in roles.texts:
        missing = np.array([not name for name in texts[roles.labels[0]]], bool)
    elif roles.labels:
        y = np.stack([_numbers(_plain(table.column(place))) for place in roles.labels], axis=1)
        missing = ~np.isfinite(y[:, 0]) if y.shape[1] == 1 else missing
    rows = first_row + np.arange(len(table))
    for row in rows[missing].tolist():
        yield BadSample("expected a label, found none", None, f"{key}:{row}")
    batch = roles.batch(x, texts, y) | {KEY: columns.row_keys(key, rows)}
    yield columns.take_batch(batch, np.flatnonzero(~missing)) if missing.any() else batch


def _plain(column: Any) -> Any:
    import pyarrow as pa

    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def _is_numeric(kind: Any) -> bool:
    from pyarrow import types

    tests = (types.is_integer, types.is_floating, types.is_boolean, types.is_decimal, types.is_null)
    return any(test(kind) for test in tests)


def _numbers(column: Any) -> Array:
    import pyarrow as pa

    if not _is_numeric(column.type):
        raise BadSample(f"expected numbers as in the first rows, found a column of {column.type}")
    if not pa.types.is_floating(column.type) and (
        column.null_count or pa.types.is_decimal(column.type) or pa.types.is_null(column.type)
    ):
        column = column.cast(pa.float64(), safe=False)
    return np.asarray(column)


def _strings(column: Any) -> list[str]:
    return ["" if value is None else str(value).strip() for value in column.to_pylist()]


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
        batch = next(parquet.iter_batches(_ROWS_READ if flat else 1), None)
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
