"""Getting round the system's file cache, on each operating system."""

from __future__ import annotations

import ctypes
import io
import mmap
import os
import sys
from contextlib import suppress

import numpy as np

from dataconv.core import system

_NO_BUFFERING = 0x20000000


def open_uncached(path: str, writing: bool = False) -> io.FileIO:
    """A file whose reads go to the disk, where the system allows it. They must be page-aligned."""
    if sys.platform == "win32":
        import _winapi
        import msvcrt

        if not writing:
            shared = 0x7
            handle = _winapi.CreateFile(
                path, _winapi.GENERIC_READ, shared, 0, _winapi.OPEN_EXISTING, _NO_BUFFERING, 0
            )
            return io.FileIO(msvcrt.open_osfhandle(handle, os.O_RDONLY))
    elif sys.platform == "darwin":
        import fcntl

        # macOS can't evict a file, so scratch files must never enter its cache.
        file = io.FileIO(path, "w" if writing else "r")
        fcntl.fcntl(file, fcntl.F_NOCACHE, 1)
        return file
    elif not writing:
        with suppress(OSError):
            return io.FileIO(os.open(path, os.O_RDONLY | os.O_DIRECT))
    file = io.FileIO(path, "w" if writing else "r")
    if sys.platform == "linux":
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
    return file


def evict(path: str) -> bool:
    """Take a file out of the cache, and say whether that could be confirmed."""
    if sys.platform == "win32":
        # Opening a file unbuffered drops its cached pages, but nothing reports on that.
        open_uncached(path).close()
        return False
    with open(path, "rb") as file:
        if sys.platform == "linux":
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            if _cached_share(file) > 0.05:
                with suppress(OSError):  # Pages that aren't written yet stay.
                    os.fdatasync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return _cached_share(file) <= 0.05


def _cached_share(file: io.BufferedReader) -> float:
    if not (size := os.fstat(file.fileno()).st_size):
        return 0
    try:
        mapped = system.map_file(file, size)
    except OSError:
        return 1
    pages = np.ones(-(-size // mmap.PAGESIZE), np.uint8)
    arguments = ctypes.c_void_p(mapped.ctypes.data), ctypes.c_size_t(size)
    ctypes.CDLL(None).mincore(*arguments, ctypes.c_void_p(pages.ctypes.data))
    return float((pages & 1).mean())
