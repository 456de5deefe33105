"""Every call that differs between operating systems."""

from __future__ import annotations

import ctypes
import io
import mmap
import os
import signal
import socket
import subprocess
import sys
import weakref
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np

from dataconv.dtypes import Array

WINDOWS = sys.platform == "win32"
READ_BINARY = os.O_RDONLY | getattr(os, "O_BINARY", 0)

if sys.platform != "win32":
    _libc = ctypes.CDLL(None, use_errno=True)
    _libc.mmap.restype = ctypes.c_void_p
    _libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    _libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
else:
    from ctypes.wintypes import DWORD, HANDLE, LPCWSTR, LPVOID

    # Before Python 3.13, _winapi.CreateFile takes only ASCII paths.
    _create_file = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
    _create_file.restype = HANDLE
    _create_file.argtypes = [LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE]

_GENERIC_READ, _SHARE_ALL, _OPEN_EXISTING, _NO_BUFFERING = 0x80000000, 0x7, 3, 0x20000000


@cache
def usable_cpus() -> int:
    """The processors that this process may use, within a container's quota."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    count = len(os.sched_getaffinity(0))
    try:
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
    except (OSError, ValueError):
        return count
    return max(1, min(count, -(-quota // period)))


def seconds_queued(process: int) -> float:
    """How long a process has been ready to run but had no processor, where the system tells."""
    with suppress(OSError, ValueError, IndexError):
        return int(Path(f"/proc/{process}/schedstat").read_text().split()[1]) / 1e9
    return 0


def free_memory() -> int:
    """The bytes that this process can still take without swapping, within its limits."""
    import psutil

    free = int(psutil.virtual_memory().available)
    for limit in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            free = min(free, int(Path(limit).read_text()) - psutil.Process().memory_info().rss)
    if sys.platform == "linux":
        most = psutil.Process().rlimit(psutil.RLIMIT_AS)[0]
        if most != psutil.RLIM_INFINITY:
            free = min(free, most - psutil.Process().memory_info().vms)
    return free


def disk_position(entry: os.DirEntry[str]) -> int:
    """A number that sorts files roughly as they lie on the disk, at no cost in reads."""
    if sys.platform == "win32":
        # The listing has the creation time; the file id would take a seek for each file.
        return entry.stat(follow_symlinks=False).st_ctime_ns
    return entry.inode()


def start_reading(path: str, size: int) -> None:
    """Bring the first `size` bytes of a file into the system's cache."""
    descriptor = os.open(path, READ_BINARY)
    try:
        if sys.platform == "linux":
            # Requests that wait together are merged into fewer, larger reads.
            os.posix_fadvise(descriptor, 0, size, os.POSIX_FADV_WILLNEED)
        else:
            os.read(descriptor, size)
    finally:
        os.close(descriptor)


def disable_read_ahead(file: IO[bytes]) -> None:
    """Have the system read just what is asked for, and not guess at what follows it."""
    if sys.platform == "linux":
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)


def announce_read(path: Path, start: int, size: int) -> None:
    """Have the system begin to read a range, where it can do so in the background."""
    if sys.platform == "linux":
        with suppress(OSError), path.open("rb", buffering=0) as file:
            # Linux cuts a larger request short.
            for first in range(start, start + size, step := 1 << 17):
                length = min(step, start + size - first)
                os.posix_fadvise(file.fileno(), first, length, os.POSIX_FADV_WILLNEED)


def start_flushing(file: IO[bytes]) -> None:
    """Have the disk begin to take a file's new bytes, so that `flush_to_disk` waits less."""
    if sys.platform == "linux":
        whole_file, without_waiting = (ctypes.c_int64(0), ctypes.c_int64(0)), 2
        _libc.sync_file_range(file.fileno(), *whole_file, without_waiting)


def flush_to_disk(path: Path) -> None:
    """fsync a file, or a power cut could leave a finished dataset whose files are hollow."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def map_file(file: IO[bytes], size: int) -> Array:
    """A read-only view of a file's bytes, which lasts after the file is closed."""
    if sys.platform == "win32":
        return np.frombuffer(mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ), np.uint8)
    # The mmap module keeps a descriptor for each map, so many shards would exhaust `ulimit -n`.
    address = _libc.mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
    if address == ctypes.c_void_p(-1).value:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), file.name)
    owner = Memory(address, size)
    weakref.finalize(owner, _libc.munmap, address, size).atexit = False
    return np.asarray(owner)


class Memory:
    """A range of this process's address space, as NumPy takes it. It keeps `owners` alive."""

    def __init__(self, address: int, size: int, owners: object = None) -> None:
        self.owners = owners
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (size,),
            "data": (address, True),
        }


def try_exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step, where the system can."""
    if sys.platform != "linux" or not hasattr(_libc, "renameat2"):
        return False
    current_folder, exchange = -100, 2
    names = current_folder, os.fsencode(first), current_folder, os.fsencode(second)
    return bool(_libc.renameat2(*names, exchange) == 0)


def spawn_worker(command: list[str], **options: Any) -> subprocess.Popen[bytes]:
    """Start a process that leaves Ctrl-C to its parent, from its very first instruction.

    Its `stdout` gives what it writes to `channel_to_parent`. Where it can be, that is a socket,
    which takes more at a time than a pipe does.
    """
    if sys.platform == "win32":
        flags = subprocess.CREATE_NEW_PROCESS_GROUP
        return subprocess.Popen(command, creationflags=flags, stdout=subprocess.PIPE, **options)
    ours, theirs = socket.socketpair()
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        with ours, theirs:
            theirs.setblocking(True)  # Whatever default timeout the user's program has set.
            ours.setblocking(True)
            with suppress(OSError):
                theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
            worker = subprocess.Popen(command, stdout=theirs.fileno(), **options)
            worker.stdout = ours.makefile("rb")
            return worker
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def channel_to_parent() -> IO[bytes]:
    if sys.platform == "win32":
        return os.fdopen(os.dup(1), "wb")
    return socket.socket(fileno=os.dup(1)).makefile("wb")


def open_uncached(path: str, writing: bool = False) -> io.FileIO:
    """A file whose reads go to the disk, where the system allows it. They must be page-aligned."""
    if sys.platform == "win32":
        import msvcrt

        if not writing:
            handle = _create_file(
                path, _GENERIC_READ, _SHARE_ALL, None, _OPEN_EXISTING, _NO_BUFFERING, None
            )
            if handle == HANDLE(-1).value:
                code = ctypes.get_last_error()
                raise OSError(None, ctypes.FormatError(code), path, code)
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
            if cached_share(file) > 0.05:
                with suppress(OSError):  # Pages that aren't written yet stay.
                    os.fdatasync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return cached_share(file) <= 0.05


def cached_share(file: io.BufferedReader) -> float:
    """The share of a file's pages that are in the system's cache."""
    if not (size := os.fstat(file.fileno()).st_size):
        return 0
    try:
        mapped = map_file(file, size)
    except OSError:
        return 1
    pages = np.ones(-(-size // mmap.PAGESIZE), np.uint8)
    arguments = ctypes.c_void_p(mapped.ctypes.data), ctypes.c_size_t(size)
    ctypes.CDLL(None).mincore(*arguments, ctypes.c_void_p(pages.ctypes.data))
    return float((pages & 1).mean())
