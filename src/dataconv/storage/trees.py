"""The one interface through which readers reach files, and its two simplest kinds."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import IO, ClassVar

from dataconv.storage import system
from dataconv.storage.locations import REQUESTS_AT_ONCE, Url

_CLUTTER = re.compile(
    r"\..*|~\$.*|__macosx|__pycache__|(eh)?thumbs\.db|desktop\.ini"
    r"|read_?me(\.\w+)?|(read_?me[^0-9]*|licen[cs]e)\.(txt|md|rst)|licen[cs]e",
    re.IGNORECASE | re.DOTALL,
)


def is_clutter(name: str) -> bool:
    """Whether a file or folder is hidden, the system's own, or a README."""
    return name[0] in ".~_eEtTdDrRlL" and _CLUTTER.fullmatch(name) is not None


class Tree(ABC):
    """Files by relative path, with forward slashes. It can be pickled."""

    # How many files are worth reading at once.
    readers: ClassVar[int] = 1

    @abstractmethod
    def show(self, path: str) -> str:
        """The file as a message should name it."""

    @abstractmethod
    def open(self, path: str) -> IO[bytes]: ...

    @abstractmethod
    def stamp(self, path: str) -> tuple[int, int]:
        """The file's size, and a number that changes when the file does."""

    def read(self, path: str, most: int) -> bytes:
        """The file's bytes, up to `most` of them."""
        with self.open(path) as file:
            return file.read(most)

    def local(self, path: str) -> str | None:
        """The path that the operating system knows the file by, if any."""
        return None

    def location(self, path: str) -> str | None:
        """The file's own path or URL, if it has one."""
        return self.local(path)

    def narrowed(self, paths: Sequence[str]) -> Tree:
        """A tree with at least these files that is cheap to send to a worker."""
        return self


@dataclass(frozen=True)
class Folder(Tree):
    root: str
    shown: str
    # Reading a file learns its stamp at no cost, and from before its bytes were taken.
    _stamps: dict[str, tuple[int, int]] = field(default_factory=dict, compare=False)

    def narrowed(self, paths: Sequence[str]) -> Tree:
        return Folder(self.root, self.shown)

    def show(self, path: str) -> str:
        return os.path.normpath(os.path.join(self.shown, path))

    def local(self, path: str) -> str:
        return f"{self.root}/{path}"

    def open(self, path: str) -> IO[bytes]:
        return open(self.local(path), "rb")

    def stamp(self, path: str) -> tuple[int, int]:
        if stamp := self._stamps.pop(path, None):
            return stamp
        status = os.stat(self.local(path))
        return status.st_size, status.st_mtime_ns

    def read(self, path: str, most: int) -> bytes:
        # A file object would double the cost of reading a small file.
        descriptor = os.open(f"{self.root}/{path}", system.READ_BINARY)
        try:
            status = os.fstat(descriptor)
            self._stamps[path] = status.st_size, status.st_mtime_ns
            size = min(most, status.st_size)
            data = os.read(descriptor, size)
            while len(data) < size and (more := os.read(descriptor, size - len(data))):
                data += more
            return data
        finally:
            os.close(descriptor)

    def walk(self, prefix: str = "", above: tuple[str, ...] = ()) -> Iterator[tuple[str, int]]:
        """Each file's path and disk position. Links are followed unless they lead in a circle."""
        real = os.path.realpath(self.local(prefix))
        if real in above:
            return
        folders = []
        with os.scandir(self.local(prefix)) as entries:
            for entry in entries:
                if is_clutter(entry.name):
                    continue
                # A broken link is listed, so that reading it reports it.
                if entry.is_symlink() and not os.path.isdir(entry):
                    yield prefix + entry.name, 0
                elif entry.is_file():
                    yield prefix + entry.name, system.disk_position(entry)
                elif entry.is_dir():
                    folders.append(entry.name)
        for name in folders:
            yield from self.walk(f"{prefix}{name}/", (*above, real))


@dataclass(frozen=True)
class Mounts(Tree):
    """Several trees as one, each under a prefix that ends with a slash."""

    trees: dict[str, Tree]

    def _find(self, path: str) -> tuple[Tree, str]:
        end = len(path)
        while path[:end] not in self.trees:
            end = path.rfind("/", 0, end - 1) + 1
            if end == 0 and "" not in self.trees:
                raise FileNotFoundError(path)
        return self.trees[path[:end]], path[end:]

    def show(self, path: str) -> str:
        tree, rest = self._find(path)
        return tree.show(rest)

    def open(self, path: str) -> IO[bytes]:
        tree, rest = self._find(path)
        return tree.open(rest)

    def read(self, path: str, most: int) -> bytes:
        tree, rest = self._find(path)
        return tree.read(rest, most)

    def stamp(self, path: str) -> tuple[int, int]:
        tree, rest = self._find(path)
        return tree.stamp(rest)

    def local(self, path: str) -> str | None:
        tree, rest = self._find(path)
        return tree.local(rest)

    def location(self, path: str) -> str | None:
        tree, rest = self._find(path)
        return tree.location(rest)

    @property
    def readers(self) -> int:  # type: ignore[override]
        return max((tree.readers for tree in self.trees.values()), default=1)

    def narrowed(self, paths: Sequence[str]) -> Tree:
        trees = {}
        for prefix, tree in self.trees.items():
            if inside := [path[len(prefix) :] for path in paths if path.startswith(prefix)]:
                trees[prefix] = tree.narrowed(inside)
        return Mounts(trees)


@dataclass(frozen=True)
class Bucket(Tree):
    """The files below a URL. `stamps` fills as they are listed."""

    root: Url
    stamps: dict[str, tuple[int, int]]

    readers = REQUESTS_AT_ONCE

    def walk(self, prefix: str = "") -> Iterator[tuple[str, int]]:
        for path, stamp in (self.root / prefix).listing().items():
            if not any(map(is_clutter, filter(None, path.split("/")))):
                self.stamps[prefix + path] = stamp
                yield prefix + path, 0

    def narrowed(self, paths: Sequence[str]) -> Tree:
        return Bucket(self.root, {path: self.stamps[path] for path in paths if path in self.stamps})

    def show(self, path: str) -> str:
        return str(self.root / path)

    def location(self, path: str) -> str:
        return self.show(path)

    def stamp(self, path: str) -> tuple[int, int]:
        if path not in self.stamps:
            self.stamps[path] = (self.root / path).stamp() or (0, 0)
        return self.stamps[path]

    def open(self, path: str) -> IO[bytes]:
        return (self.root / path).open(size=self.stamp(path)[0])
