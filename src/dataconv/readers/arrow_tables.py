"""Tables whose columns have types: Parquet files and DataFrames, both by way of Arrow."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from dataconv import columns
from dataconv.dtypes import EXACT_IN_FLOAT64, Array
from dataconv.errors import BadSample
from dataconv.fields import KEY
from dataconv.messages import shell_word
from dataconv.readers.base import Found, Tally
from dataconv.readers.sampled_column import ColumnType, SampledColumn
from dataconv.readers.table_columns import ColumnRoles
from dataconv.storage.files import spread

_ROWS_SEEN = 2000
_DIGITS_IN_FLOAT64 = 15
# Extension types whose values are names, whatever they are stored as.
_NAMES = ("arrow.uuid", "pandas.period", "pandas.interval")


def is_flat(schema: Any, features: str | None = None) -> bool:
    """Whether every cell is one value, rather than a list, a record or a file."""
    from pyarrow import types

    for field in schema:
        kind = getattr(field.type, "storage_type", field.type)
        if getattr(field.type, "extension_name", None) in _NAMES:
            continue
        is_bytes = "binary" in str(kind)
        if is_bytes and (types.is_fixed_size_binary(kind) or types.is_dictionary(kind)):
            # Among other columns, these are hashes or names.
            is_bytes = len(schema) <= 2 or field.name in (features or "").split(",")
        if is_bytes or types.is_nested(kind) or is_list(kind):
            return False
    return True


def is_list(kind: Any) -> bool:
    import pyarrow as pa

    return hasattr(kind, "value_field") and not pa.types.is_map(kind)


def survey_frame(table: Any) -> list[SampledColumn]:
    import pyarrow as pa

    rows = np.array(spread(range(len(table)), _ROWS_SEEN), np.int64)
    seen = []
    for name, whole in zip(table.column_names, table.columns, strict=True):
        # Arrow can't take rows from views.
        column = plain_column(whole) if "view" in str(whole.type) else whole
        column = plain_column(column.take(rows)).drop_null()
        if _is_numeric(column.type):
            values = _numbers(column).astype(np.float64)
            seen.append(SampledColumn(name, ColumnType.NUMBER, values[~np.isnan(values)].tolist()))
        elif pa.types.is_temporal(column.type):
            seen.append(SampledColumn(name, ColumnType.DATE, _strings(column)))
        else:
            seen.append(SampledColumn.of_strings(name, _strings(column)))
    return seen


def read_frame(
    table: Any, roles: ColumnRoles, key: str, rows: Array, has_nulls: Callable[[], bool] = bool
) -> Iterator[Found]:
    """Yield the rows of an Arrow table as a batch. `rows` are their numbers in the file.

    `has_nulls` tells whether the features have a null in other rows, which makes floats of all.
    """
    import pyarrow as pa

    places = (*roles.features, *roles.labels, *roles.field_places)
    used = {place: plain_column(table.column(place)) for place in places}
    texts = {
        place: _strings(used[place], not (roles.input_is_text and place in roles.features))
        for place in roles.texts
    }
    features = [_numbers(used[place]) for place in roles.numeric_features]
    has_names = len(features) < len(roles.features)
    dtype = np.result_type(*(f.dtype for f in features), *[np.dtype(roles.float_dtype)] * has_names)
    x = np.empty((len(table), len(features)), dtype)
    for number, values in enumerate(features):
        x[:, number] = values
    is_large = (
        dtype in (np.int64, np.uint64)
        and max(int(x.max(initial=0)), -int(x.min(initial=0))) > EXACT_IN_FLOAT64
    )
    if dtype.kind == "f" or (is_large and has_nulls()):
        for place in roles.numeric_features:
            yield from rounding(roles.names[place], used[place], True)
    y, missing = None, np.zeros(len(table), bool)
    if roles.labels and roles.labels[0] in roles.texts:
        missing = np.array([not name for name in texts[roles.labels[0]]], bool)
    elif len(roles.labels) == 1 and pa.types.is_integer((label := used[roles.labels[0]]).type):
        # Not by way of NaN, as floats would round large numbers.
        y, missing = np.asarray(label.fill_null(0))[:, None], np.asarray(label.is_null())
    elif roles.labels:
        y = np.stack([_numbers(used[place]) for place in roles.labels], axis=1)
        missing = ~np.isfinite(y[:, 0]) if y.shape[1] == 1 else missing
        for place in roles.labels:
            yield from rounding(roles.names[place], used[place], y.dtype.kind == "f")
    batch, problems = roles.batch(x, texts, y)
    problems |= dict.fromkeys(np.flatnonzero(missing).tolist(), "expected a label, found none")
    batch[KEY] = columns.row_keys(key, rows)
    for own in roles.fields:
        if own.is_text:
            cells = [_strings(used[place], own.kind != "text") for place in own.places]
            batch[own.name], bad = own.of_texts(cells, roles.names)
            problems |= bad
            continue
        batch[own.name] = values = np.stack([_numbers(used[place]) for place in own.places], axis=1)
        if len(own.places) == 1:
            batch[own.name] = values[:, 0]
        for place in own.places:
            yield from rounding(roles.names[place], used[place], values.dtype.kind == "f")
    yield from (BadSample(problems[n], None, f"{key}:{rows[n]}") for n in sorted(problems))
    good = np.delete(np.arange(len(rows)), list(problems)) if problems else slice(None)
    yield columns.take_batch(batch, good)


def rounding(name: str, column: Any, as_floats: bool) -> Iterator[Tally]:
    """What float64 does to a column's numbers: to decimals, and `as_floats` to whole ones."""
    import pyarrow as pa

    kind, found = column.type, None
    if pa.types.is_decimal(kind) and kind.precision > _DIGITS_IN_FLOAT64:
        digits = f"{kind.precision} digits, which float64 rounds to about {_DIGITS_IN_FLOAT64}"
        found = Tally(f"column {name} has decimals of up to {digits}")
    elif as_floats and pa.types.is_integer(kind) and kind.bit_width == 64:
        values = np.asarray(column.drop_null() if column.null_count else column)
        large = values[(values > EXACT_IN_FLOAT64) | (values < -EXACT_IN_FLOAT64)].tolist()
        if count := sum(float(value) != value for value in large):
            found = Tally(f"whole numbers in column {name} that float64 rounds: {{}}", count)
    if found:
        advice = f"To leave the column out, give --drop {shell_word(name)}"
        yield Tally(f"{found.text}. {advice}", found.count)


def plain_column(column: Any) -> Any:
    """The same values, without a dictionary, a view or an extension type around them."""
    import pyarrow as pa

    kind = column.type
    if pa.types.is_dictionary(kind):
        return plain_column(column.cast(kind.value_type))
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        plain = pa.large_string() if pa.types.is_string_view(kind) else pa.large_binary()
        try:
            return column.cast(plain)
        except pa.ArrowNotImplementedError:  # before Arrow 18
            return pa.array(column.to_pylist(), plain)
    if getattr(kind, "extension_name", None) in (None, *_NAMES):
        return column
    whole = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return plain_column(whole.storage)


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


def _strings(column: Any, stripped: bool = True) -> list[str]:
    values = column.to_pylist()
    if "duration" in str(column.type):
        values = [value if value is None else f"{value.total_seconds()} s" for value in values]
    if "binary" in str(column.type):
        values = [(value and value.decode(errors="backslashreplace")) or "" for value in values]
    texts = ["" if value is None else str(value) for value in values]
    return [text.strip() for text in texts] if stripped else texts
