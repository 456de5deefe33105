"""A dataset's files as one address space: mapped where they are local, requested where remote."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np

from dataconv.columns import byte_runs, join_spans, offsets_of
from dataconv.dtypes import Array
from dataconv.errors import DataconvError
from dataconv.manifest import RESTORE, FileEntry
from dataconv.storage import system
from dataconv.storage.locations import REQUESTS_AT_ONCE, Location, Url

T = TypeVar("T")
R = TypeVar("R")

# NumPy multiplies an array's length by its item size, and addresses take up to 48 bits.
_LARGEST_ITEM = 1 << 14


class Access(Protocol):
    """`addresses` has each file's first byte. `readers` is how many reads should run at once."""

    addresses: dict[str, int]
    readers: int

    def peek(self, file: str, start: int, size: int) -> Array:
        """Bytes of a header or an index, up to the file's end. They may be a view."""

    def read(self, file: str, start: int, size: int) -> Array:
        """Bytes in one large read."""

    def announce(self, file: str, start: int, size: int) -> None:
        """Say that these bytes will be read next."""

    def views(self, addresses: Array, sizes: Array) -> list[Array]:
        """Runs of bytes, read-only."""

    def gather(self, addresses: Array, sizes: Array | int) -> Array:
        """A fresh array of runs of bytes, one after the other."""

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """The results of a function that reads, side by side where that is faster."""


def access_to(folder: Location, files: Sequence[FileEntry]) -> Access:
    return RemoteFiles(folder, files) if isinstance(folder, Url) else MappedFiles(folder, files)


def size_problem(folder: Location, file: FileEntry, found: int | None) -> str | None:
    if found is None:
        return f"{folder / file.path} is missing"
    if found != file.size or found == 0:
        state = "cut short" if found < file.size else "damaged"
        return f"{folder / file.path} is {state}: expected {file.size:,} bytes, found {found:,}"
    return None


def _require_size(folder: Location, file: FileEntry, found: int | None) -> None:
    if problem := size_problem(folder, file, found):
        raise DataconvError(f"{problem}. {RESTORE}")


@contextmanager
def _reading(path: Location) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataconvError(f"{path} can't be read: {error.strerror or error}.") from error


class MappedFiles:
    """A batch from all files is one NumPy gather.

    The space has holes between the files, so the array of all of it never leaves this class.
    """

    # Two readers slow each other on a hard disk.
    readers = 1

    def __init__(self, folder: Path, files: Sequence[FileEntry]) -> None:
        self._folder = folder.absolute()
        self._maps: dict[str, Array] = {}
        self._opened: dict[str, os.stat_result] = {}
        for file in files:
            try:
                with open(os.path.join(folder, file.path), "rb", buffering=0) as handle:
                    self._opened[file.path] = os.fstat(handle.fileno())
                    _require_size(folder, file, self._opened[file.path].st_size)
                    self._maps[file.path] = system.map_file(handle, file.size)
            except (FileNotFoundError, IsADirectoryError):
                _require_size(folder, file, None)
        starts = {name: data.__array_interface__["data"][0] for name, data in self._maps.items()}
        lowest = min(starts.values())
        self.addresses: dict[str, int] = {name: at - lowest for name, at in starts.items()}
        size = max(self.addresses[name] + len(data) for name, data in self._maps.items())
        self._bytes = np.asarray(system.Memory(lowest, size, self._maps))
        self._items: dict[int, Array] = {}

    def peek(self, file: str, start: int, size: int) -> Array:
        return self._maps[file][start : start + size]

    def read(self, file: str, start: int, size: int) -> Array:
        path, data = self._folder / file, np.empty(size, np.uint8)
        with _reading(path), path.open("rb") as handle:
            if not os.path.samestat(os.fstat(handle.fileno()), self._opened[file]):
                raise DataconvError(f"{path} was replaced after it was opened. Open it again.")
            system.disable_read_ahead(handle)
            handle.seek(start)
            if handle.readinto(data.data) < size:
                raise DataconvError(f"{path} was cut short after it was opened. {RESTORE}")
        return data

    def announce(self, file: str, start: int, size: int) -> None:
        system.announce_read(self._folder / file, start, size)

    def views(self, addresses: Array, sizes: Array) -> list[Array]:
        bounds = zip(addresses.tolist(), (addresses + sizes).tolist(), strict=True)
        return [self._bytes[start:stop] for start, stop in bounds]

    def gather(self, addresses: Array, sizes: Array | int) -> Array:
        if not isinstance(sizes, int) or not 0 < sizes <= _LARGEST_ITEM:
            return join_spans(self._bytes, addresses, np.broadcast_to(sizes, len(addresses)))
        if sizes not in self._items:
            self._items[sizes] = byte_runs(self._bytes, sizes)
        return self._items[sizes][addresses]

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        return list(map(function, items))


class RemoteFiles:
    readers = REQUESTS_AT_ONCE

    def __init__(self, folder: Url, files: Sequence[FileEntry]) -> None:
        def check(file: FileEntry) -> None:
            with _reading(folder / file.path):
                stamp = (folder / file.path).stamp()
            _require_size(folder, file, stamp[0] if stamp else None)

        # A listing only saves requests. Many servers that give out files have none.
        listed = {}
        with suppress(OSError):
            listed = {path: size for path, (size, _) in folder.listing(1).items() if size}
        self.map(check, [file for file in files if listed.get(file.path) != file.size])
        self._folder, self._sizes = folder, {file.path: file.size for file in files}
        self._names, self._starts = list(self._sizes), offsets_of(list(self._sizes.values()))
        self.addresses = dict(zip(self._names, self._starts.tolist(), strict=False))

    def peek(self, file: str, start: int, size: int) -> Array:
        return self.read(file, start, max(0, min(size, self._sizes[file] - start)))

    def read(self, file: str, start: int, size: int) -> Array:
        with _reading(self._folder / file):
            return np.frombuffer((self._folder / file).read_range(start, size), np.uint8)

    def announce(self, file: str, start: int, size: int) -> None:
        pass

    def views(self, addresses: Array, sizes: Array) -> list[Array]:
        numbers = self._starts[1:-1].searchsorted(addresses, "right")
        starts = (addresses - self._starts[numbers]).tolist()
        ranges = zip((self._names[n] for n in numbers), starts, sizes.tolist(), strict=True)
        return self.map(lambda one: self.read(*one), ranges)

    def gather(self, addresses: Array, sizes: Array | int) -> Array:
        views = self.views(addresses, np.broadcast_to(sizes, len(addresses)))
        return np.concatenate([np.empty(0, np.uint8), *views])

    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        with ThreadPoolExecutor(self.readers, "dataconv-request") as threads:
            return list(threads.map(function, items))
