"""Tables whose columns have types: Parquet files and DataFrames, as Arrow tables."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from dataconv import columns
from dataconv.dtypes import Array
from dataconv.errors import BadSample
from dataconv.fields import KEY
from dataconv.readers.base import Found, Tally
from dataconv.readers.table_columns import ColumnRoles, ColumnType, SampledColumn
from dataconv.storage.files import spread

_ROWS_SEEN = 2000
_EXACT_IN_FLOAT64 = 2**53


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
            large = values[(values > _EXACT_IN_FLOAT64) | (values < -_EXACT_IN_FLOAT64)].tolist()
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
