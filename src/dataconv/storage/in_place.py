"""Writing a file over its own earlier version, so that only the bytes that differ are written."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from dataconv.storage import system

# Small enough to stay in the processor's cache between its checksum and its write.
_STEP = 1 << 20
_FLUSH_EVERY = 16 << 20


class InPlaceFile:
    """`checksum` is the CRC-32 of all that `write` was given."""

    def __init__(self, file: IO[bytes], old_size: int) -> None:
        self._file, self._old_size, self._unflushed = file, old_size, 0
        self.position = self.checksum = 0

    def write(self, data: bytes | memoryview) -> None:
        view = memoryview(data)
        for start in range(0, len(view), _STEP):
            block = view[start : start + _STEP]
            if not self._has(block):
                self._file.seek(self.position)
                self._file.write(block)
                self._unflushed += len(block)
            self.position += len(block)
            self.checksum = zlib.crc32(block, self.checksum)
            if self._unflushed >= _FLUSH_EVERY:
                system.start_flushing(self._file)
                self._unflushed = 0

    def _has(self, block: memoryview) -> bool:
        if self.position + len(block) > self._old_size:
            return False
        self._file.seek(self.position)
        old = self._file.read(len(block))
        return np.array_equal(np.frombuffer(old, np.uint8), np.frombuffer(block, np.uint8))


@contextmanager
def written_in_place(path: Path, ends_there: bool = True) -> Iterator[InPlaceFile]:
    """If it `ends_there`, the file loses any older bytes after the last position."""
    path.touch()
    with path.open("r+b") as file:
        yield (output := InPlaceFile(file, old_size := path.stat().st_size))
        if ends_there and old_size > output.position:
            file.truncate(output.position)
        system.start_flushing(file)
