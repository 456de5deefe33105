"""The headers of .npy and safetensors files, both in our datasets and in sources."""

from __future__ import annotations

import io
import json
import math
import operator
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import IO

from numpy.lib import format as npy

from dataconv.dtypes import DTYPES, DType
from dataconv.errors import BadSample, DataconvError

_CODES = "BOOL U8 U16 U32 U64 I8 I16 I32 I64 F16 F32 F64 BF16"
_DTYPE_BY_CODE = dict(zip(_CODES.split(), DTYPES.values(), strict=True))
_CODE_BY_DTYPE = {dtype: code for code, dtype in _DTYPE_BY_CODE.items()}
# The safetensors library's own order, which keeps every array aligned.
_WIDEST_FIRST = "U64 I64 F64 F32 U32 I32 BF16 F16 U16 I16 I8 U8 BOOL".split()
_LONGEST_HEADER = 100_000_000
_LONGEST_NPY_HEADER = 1 << 16
_MALFORMED = ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError


@dataclass(frozen=True)
class ArrayHeader:
    """An array whose values begin at byte `start` of its file."""

    start: int
    dtype: DType
    shape: tuple[int, ...]
    fortran_order: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@lru_cache(maxsize=4096)
def npy_header(dtype: DType, shape: tuple[int, ...]) -> bytes:
    header = io.BytesIO()
    entries = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy.write_array_header_1_0(header, entries)
    return header.getvalue()


def read_npy_header(file: IO[bytes]) -> ArrayHeader:
    """Parse the header at the file's position, and leave the file at the first value."""
    try:
        is_old = npy.read_magic(file) == (1, 0)
        read = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
        # NumPy reserves as many bytes as the header claims before it looks at their number.
        length = int.from_bytes(prefix := file.read(2 if is_old else 4), "little")
        if length > _LONGEST_NPY_HEADER:
            raise ValueError(f"it claims {length:,} bytes")
        shape, fortran_order, dtype = read(io.BytesIO(prefix + file.read(length)))
    except DataconvError:
        raise
    except Exception as error:  # NumPy lets its tokenizer's and evaluator's errors out.
        raise BadSample(f"its NumPy header is damaged ({error!s:.100})") from error
    return ArrayHeader(file.tell(), dtype, shape, fortran_order)


def safetensors_header(
    arrays: Mapping[str, tuple[DType, tuple[int, ...]]],
) -> tuple[bytes, list[str]]:
    """The header for arrays of these dtypes and shapes, and the order in which they follow it."""
    codes = {name: _CODE_BY_DTYPE[dtype] for name, (dtype, _) in arrays.items()}
    order = sorted(arrays, key=lambda name: (_WIDEST_FIRST.index(codes[name]), name))
    entries, end = {}, 0
    for name in order:
        dtype, shape = arrays[name]
        start, end = end, end + math.prod(shape) * dtype.itemsize
        entries[name] = {"dtype": codes[name], "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text, order


def read_safetensors_header(file: IO[bytes]) -> dict[str, ArrayHeader]:
    """The file's tensors by name. The safetensors library does not give out their offsets."""
    length = int.from_bytes(file.read(8), "little")
    arrays = {}
    try:
        if length > _LONGEST_HEADER or len(text := file.read(length)) < length:
            raise ValueError(f"it claims {length} bytes")
        header = json.loads(text)
        header.pop("__metadata__", None)
        for name, entry in header.items():
            start, end = map(operator.index, entry["data_offsets"])
            shape = tuple(map(int, entry["shape"]))
            arrays[name] = ArrayHeader(8 + length + start, _DTYPE_BY_CODE[entry["dtype"]], shape)
            if not 0 <= start < 1 << 62 or end - start != arrays[name].size:
                raise ValueError(f"the offsets of {name} don't fit its shape")
    except _MALFORMED as error:
        problem = f"its safetensors header is damaged, or has a rare dtype ({error})"
        raise BadSample(problem) from error
    return arrays
