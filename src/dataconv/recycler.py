"""Reusing memory. The system zeroes fresh memory, which costs half as much as filling it."""

from __future__ import annotations

import math
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

from dataconv.dtypes import Array, DType

_LEAST_BYTES = 1 << 20
# As many as a Loader can have under way.
_SPARES = 10


class Recycler:
    """Hands out large arrays, and reuses their memory once nobody holds them."""

    def __init__(self) -> None:
        self._spares: deque[Array] = deque(maxlen=_SPARES)

    def __reduce__(self) -> tuple[Any, ...]:
        return Recycler, ()

    def empty(self, shape: tuple[Any, ...], dtype: DType) -> Array:
        if (size := math.prod(shape) * dtype.itemsize) < _LEAST_BYTES:
            return np.empty(shape, dtype)
        memory = None
        with suppress(IndexError):
            memory = self._spares.pop()
        if memory is None or not size <= len(memory) <= 4 * size:
            memory = np.empty(size, np.uint8)
        # Every view and tensor holds the lease, so it ends only when the last of them does.
        lease = _Lease(memory)
        weakref.finalize(lease, self._spares.append, memory).atexit = False
        return np.asarray(lease)[:size].view(dtype).reshape(shape)


class _Lease:
    def __init__(self, memory: Array) -> None:
        self.memory = memory
        self.__array_interface__ = memory.__array_interface__


class Scratch:
    """One thread's bytes, which grow as needed. Whoever asks for them overwrites the last use."""

    def __init__(self) -> None:
        self._memory = np.empty(0, np.uint8)

    def bytes(self, count: int) -> Array:
        if len(self._memory) < count:
            self._memory = np.empty(count + count // 4, np.uint8)
        return self._memory[:count]
