"""The dtypes that a dataset may hold, and casts that report what they would damage."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dataconv.errors import UsageError

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

# A .npy file can't name bfloat16, so a one-member record carries the bits. ml_dtypes converts them.
BFLOAT16: DType = np.dtype([("bfloat16", "<u2")])

_NUMPY_NAMES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64"
DTYPES: dict[str, DType] = {name: np.dtype(name) for name in _NUMPY_NAMES.split()}
DTYPES["bfloat16"] = BFLOAT16

# Each holds every whole number up to this one.
EXACT_IN_FLOAT32 = 2**24
EXACT_IN_FLOAT64 = 2**53


def dtype_name(dtype: DType) -> str:
    return "bfloat16" if dtype == BFLOAT16 else dtype.name


def parse_dtype(dtype: Any, flag: str) -> str:
    """The name of a dtype that is given by name, or as NumPy's or torch's object."""
    name = np.dtype(dtype).name if isinstance(dtype, type) else str(dtype).removeprefix("torch.")
    if name not in DTYPES:
        raise UsageError(f"{flag}: expected one of {', '.join(DTYPES)}; found {name!r}.")
    return name


def is_whole(dtype: DType) -> bool:
    return dtype.kind in "biu"


def holds_exactly(dtype: DType, other: DType) -> bool:
    """Whether every value of `other` is one of `dtype`."""
    if BFLOAT16 in (dtype, other):
        return dtype == other or (other == BFLOAT16 and holds_exactly(dtype, DTYPES["float32"]))
    return bool(np.can_cast(other, dtype)) and not (
        dtype.kind == "f" != other.kind and other.itemsize == 8
    )


def computable(values: Array) -> Array:
    """The same numbers in a dtype that NumPy can compute with."""
    if values.dtype != BFLOAT16:
        return values
    return values.view(_ml_bfloat16()).astype(np.float32)


def cast(values: Array, dtype: DType) -> tuple[Array, Array | None]:
    """The values as `dtype`, and a mask of those that don't fit it, if any.

    Rounding to a narrower float is what such a cast asks for. Overflowing, wrapping and
    dropping a fraction are not.
    """
    if values.dtype == dtype:
        return values, None
    values = computable(values)
    with np.errstate(all="ignore"):
        result = values.astype(_ml_bfloat16() if dtype == BFLOAT16 else dtype).view(dtype)
        if is_whole(dtype):
            damaged = (result.astype(values.dtype) != values) | ((result < 0) != (values < 0))
            if values.dtype.kind == "f" and dtype.kind != "b":
                # Processors that saturate would pass the round trip at the very top.
                damaged |= values >= np.float64(np.iinfo(dtype).max + 1)
        else:
            damaged = np.isinf(computable(result))
            if damaged.any():
                damaged &= ~np.isinf(values)
    return result, damaged if damaged.any() else None


def _ml_bfloat16() -> DType:
    import ml_dtypes  # It is slow to import, and few datasets need it.

    dtype: DType = np.dtype(ml_dtypes.bfloat16)
    return dtype
