"""An array that stays in its file until some of its rows are wanted."""

from __future__ import annotations

import math
from typing import IO, Any

import numpy as np

from dataconv.dtypes import Array, DType
from dataconv.errors import BadSample
from dataconv.messages import show_size
from dataconv.storage import system

# Smaller arrays are read at once.
LAZY_FROM = 16 << 20
_DOUBTED_FROM = 1 << 30


class Sealed:
    """A pickle can't set the attributes of such an object."""

    def __setstate__(self, state: object) -> None:
        raise TypeError("the state of this object can't be set")


class FileArray(Sealed):
    """An array read from a file by rows. Unlike a memory map, it works in archives and buckets."""

    def __init__(self, file: IO[bytes], start: int, dtype: DType, shape: tuple[int, ...]) -> None:
        self.file, self.start, self.dtype, self.shape = file, start, dtype, shape
        self.ndim = len(shape)
        self.nbytes = math.prod(shape) * dtype.itemsize
        # Others size their work by the shape before any row is read.
        if self.nbytes > _DOUBTED_FROM:
            file.seek(start)
            _require_length(file, self.nbytes)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: int | slice) -> Any:
        if not isinstance(rows, slice):
            return self[rows % len(self) : rows % len(self) + 1][0]
        start, stop, _ = rows.indices(len(self))
        self.file.seek(self.start + start * (self.nbytes // len(self)))
        return read_array(self.file, self.dtype, (stop - start, *self.shape[1:]))

    def __array__(self, dtype: object = None, copy: object = None) -> Any:
        return self[:]


def array_at(file: IO[bytes], start: int, dtype: DType, shape: tuple[int, ...]) -> Any:
    if min(shape, default=0) < 0 or not dtype.itemsize or len(shape) > 32:
        raise BadSample(f"its header is damaged: it gives the shape {shape!s:.60}")
    if math.prod(shape) * dtype.itemsize >= LAZY_FROM and shape:
        return FileArray(file, start, dtype, shape)
    file.seek(start)
    return read_array(file, dtype, shape)


def read_array(file: IO[bytes], dtype: DType, shape: tuple[int, ...]) -> Array:
    require_values(file, size := math.prod(shape) * dtype.itemsize)
    data = np.empty(size, np.uint8)
    fill(file, data)
    try:
        return np.ndarray(shape, dtype, data)
    except (ValueError, OverflowError):
        raise BadSample(f"its header is damaged: it gives the shape {shape!s:.60}") from None


def fill(file: IO[bytes], data: Array) -> None:
    done = 0
    while done < len(data):
        if not (more := file.read(min(len(data) - done, LAZY_FROM))):
            raise _cut_off(len(data), done)
        data[done : done + len(more)] = np.frombuffer(more, np.uint8)
        done += len(more)


def _cut_off(size: int, found: int, aside: str = "") -> BadSample:
    return BadSample(
        f"it is cut off or damaged: expected {size:,} more bytes of values{aside}, "
        f"found {found:,}. Download or copy it again"
    )


def _require_length(file: IO[bytes], size: int, skip: int = 0, aside: str = "") -> None:
    # It looks no further, since finding the end can take decompressing a large file.
    if (found := len(file.read(LAZY_FROM))) < LAZY_FROM:
        raise _cut_off(size, max(0, found - skip), aside) from None


def require_values(file: IO[bytes], size: int, skip: int = 0) -> None:
    """Require memory for bytes that begin `skip` ahead, and tell a false size from a large one."""
    try:
        require_memory(size)
    except BadSample:
        _require_length(file, size, skip, " (too many to fit in memory)")
        raise


def require_memory(size: float) -> None:
    if size > 4 * LAZY_FROM and size > (free := system.free_memory()) * 0.8:
        raise too_large(f"about {show_size(size)}", free)


def too_large(size: str, free: int) -> BadSample:
    return BadSample(
        f"one object has to fit in memory, but this takes {size} and {show_size(free)} are free. "
        "Save the data in pieces, or convert it on a machine with more memory"
    )
