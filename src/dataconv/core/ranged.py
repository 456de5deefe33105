"""A file made of a function that reads a range."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any


class RangedFile(io.RawIOBase):
    """`read_range` takes a first byte and a number of bytes, and never gets one past `size`."""

    def __init__(
        self,
        read_range: Callable[[int, int], bytes],
        size: int,
        on_close: Callable[[], object] = lambda: None,
    ) -> None:
        self._read_range, self._size, self._on_close, self._position = read_range, size, on_close, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def readall(self) -> bytes:
        return self._next(self._size)

    def readinto(self, buffer: Any) -> int:
        data = self._next(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _next(self, most: int) -> bytes:
        data = self._read_range(self._position, max(0, min(most, self._size - self._position)))
        self._position += len(data)
        return data

    def close(self) -> None:
        self._on_close()
        super().close()
