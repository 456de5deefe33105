"""Parsing megabytes of regular rows at once, with Arrow.

This only ever says yes or no. Whatever it refuses is read cell by cell, which finds the fault.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dataconv.core.dtypes import Array, DType, cast, is_whole
from dataconv.core.options import SPACES
from dataconv.readers.delimited.syntax import MISSING, Syntax

# Beyond this, Arrow's cost for each column outweighs its speed for each cell.
WIDEST = 20_000
ROUNDED = (
    "large numbers, such as timestamps or ids, that float32 rounds: {}. "
    "To keep them exactly, give --dtype float64"
)
_EXACT_IN_FLOAT32 = 2**24
_EXACT_IN_FLOAT64 = 2**53
_MISSING_SPELLINGS = sorted({spell(word) for word in MISSING for spell in (str, str.upper)})


def parse_rows(
    data: bytes, syntax: Syntax, width: int, numeric: Sequence[int], textual: Sequence[int] = ()
) -> tuple[Array, list[Any]] | None:
    """The numeric columns as float64 and the textual ones as Arrow arrays. Blank lines drop out."""
    import pyarrow as pa
    from pyarrow import csv

    delimiter = syntax.delimiter
    if delimiter == SPACES:
        data, delimiter = _tabs_for_spaces(data), "\t"
    types = {str(n): pa.float64() for n in numeric} | {str(n): pa.string() for n in textual}
    names = [str(n) for n in range(width)]
    # Small blocks stay in the processor's cache, but each must hold a whole row.
    block = max(1 << 18, 200 * width, 4 * data.find(b"\n"))
    try:
        table = csv.read_csv(
            pa.py_buffer(data),
            csv.ReadOptions(use_threads=False, block_size=block, column_names=names),
            csv.ParseOptions(delimiter=delimiter, quote_char=syntax.quote),
            csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=_MISSING_SPELLINGS,
                decimal_point=syntax.decimal,
            ),
        )
    except pa.ArrowInvalid:
        return None
    if not table.num_rows:
        return None
    values = np.empty((table.num_rows, 0))
    if numeric:
        # Arrow's other ways to NumPy import pandas.
        blocks = table.select(range(len(numeric))).to_batches()
        values = np.concatenate(
            [b.to_tensor(null_to_nan=True).to_numpy() for b in blocks if len(b)]
        )
    return values, [pa.concat_arrays(column.chunks) for column in table.columns[len(numeric) :]]


def narrow(values: Array, dtype: DType) -> tuple[Array, int] | None:
    """Parsed numbers as `dtype`, and `count_rounded`; or None if some need a closer look."""
    largest = max(np.fmax.reduce(values, None, initial=0), -np.fmin.reduce(values, None, initial=0))
    if largest <= _EXACT_IN_FLOAT32 and dtype == np.float32:
        return values.astype(dtype), 0
    result, damaged = cast(values, dtype)
    if damaged is not None or largest >= (_EXACT_IN_FLOAT64 if is_whole(dtype) else np.inf):
        return None
    return result, count_rounded(values, dtype)


def count_rounded(values: Array, dtype: DType) -> int:
    """How many numbers are too large for float32 to tell them from their whole neighbours."""
    if dtype != np.float32 or values.dtype != np.float64:
        return 0
    large = values[np.abs(values) > _EXACT_IN_FLOAT32]
    large = large[np.abs(large) < 2**64]
    return int((large.astype(np.float32) != large).sum())


def _tabs_for_spaces(data: bytes) -> bytes:
    codes = np.frombuffer(data.replace(b" ", b"\t"), np.uint8)
    blank = codes == ord("\t")
    after_gap = np.concatenate([[True], blank[:-1] | (codes[:-1] == ord("\n"))])
    tabbed: bytes = codes[~(blank & after_gap)].tobytes()
    return tabbed.replace(b"\t\n", b"\n").rstrip(b"\t")


def text_size(column: Any) -> int:
    """The number of bytes in an Arrow array of strings."""
    offsets = np.frombuffer(column.buffers()[1], np.int32)
    return int(offsets[column.offset + len(column)] - offsets[column.offset])
