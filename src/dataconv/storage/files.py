"""How readers reach files: a `Tree` opens them by relative path, and `Files` lists some of one."""

from __future__ import annotations

import os
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import IO, ClassVar, TypeVar

import numpy as np

from dataconv.dtypes import Array
from dataconv.errors import BadSample, DataconvError, printable
from dataconv.storage import system
from dataconv.storage.compression import read_up_to, unpacked
from dataconv.storage.locations import REQUESTS_AT_ONCE, Url

_LITTER = re.compile(
    r"\._.*|~\$.*|\.~lock\..*|__macosx|__pycache__|(eh)?thumbs\.db|desktop\.ini|\.ds_store"
    r"|\.git(ignore|attributes|keep|modules|hub)?|\.svn|\.hg|\.ipynb_checkpoints|\.directory"
    r"|\.trash(es|-\d+)?|\.spotlight-v100|\.fseventsd|\.temporaryitems|\.appledouble",
    re.IGNORECASE | re.DOTALL,
)
_DOCUMENT = re.compile(
    r"read_?me(\.\w+)?|(read_?me[^0-9]*|licen[cs]e)\.(txt|md|rst)|licen[cs]e",
    re.IGNORECASE | re.DOTALL,
)
_MOST_DEPTH = 1000
_MOST_VISITS = 16

T = TypeVar("T")


def is_litter(name: str) -> bool:
    """Whether a file or folder is the system's own, or an editor's. It goes without a word."""
    return name[:1] in ".~_eEtTdD" and _LITTER.fullmatch(name) is not None


def is_document(name: str) -> bool:
    return name[:1] in "rRlL" and _DOCUMENT.fullmatch(name) is not None


def is_clutter(name: str) -> bool:
    """Whether a file or folder is hidden, litter, or a README or licence."""
    return name.startswith(".") or is_litter(name) or is_document(name)


@dataclass
class Walk:
    """Which hidden folders a listing enters, and what it finds besides files."""

    enters: Callable[[str], object] = lambda name: False
    hidden: list[str] = field(default_factory=list)
    empty: list[str] = field(default_factory=list)
    # Pipes, devices, and links to a folder above.
    special: list[str] = field(default_factory=list)
    # A folder, and the earlier one that is the same through a link.
    repeated: list[tuple[str, str]] = field(default_factory=list)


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

    @abstractmethod
    def version(self, path: str) -> object:
        """Like `stamp`, but never from a cache. It differs once the file is changed or replaced."""

    def read(self, path: str, most: int) -> bytes | None:
        """The file's bytes, or None if there are more than `most`."""
        if (size := self.stamp(path)[0]) > most:
            return None
        with self.open(path) as file:
            return file.read(size + 1)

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
        return printable(os.path.normpath(os.path.join(self.shown, path)))

    def local(self, path: str) -> str:
        return f"{self.root}/{path}"

    def open(self, path: str) -> IO[bytes]:
        return open(self.local(path), "rb")

    def stamp(self, path: str) -> tuple[int, int]:
        if stamp := self._stamps.pop(path, None):
            return stamp
        status = os.stat(self.local(path))
        return status.st_size, status.st_mtime_ns

    def version(self, path: str) -> object:
        status = os.stat(self.local(path))
        return status.st_size, status.st_mtime_ns, status.st_ino

    def read(self, path: str, most: int) -> bytes | None:
        # A file object would double the cost of reading a small file.
        descriptor = os.open(f"{self.root}/{path}", system.READ_BINARY)
        try:
            status = os.fstat(descriptor)
            self._stamps[path] = status.st_size, status.st_mtime_ns
            if (size := status.st_size) > most:
                return None
            data = os.read(descriptor, size)
            while len(data) < size and (more := os.read(descriptor, size - len(data))):
                data += more
            return data
        finally:
            os.close(descriptor)

    def walk(self, prefix: str, found: Walk) -> Iterator[tuple[str, int]]:
        """Each file's path and disk position. Links are followed unless they lead in a circle."""
        visits: dict[str, list[str]] = {}
        # A folder, its real path, and those above it, each with the links that led to it.
        stack = [(prefix, os.path.realpath(self.local(prefix)), 0, dict[str, int]())]
        while stack:
            folder, real, links, above = stack.pop()
            if real in above:
                if links - above[real] > 1 and len(visits[next(reversed(above))]) > 1:
                    raise self._tangled(folder)
                found.special.append(folder)
                continue
            (seen := visits.setdefault(real, [])).append(folder)
            if len(seen) > _MOST_VISITS:
                raise self._tangled(folder)
            if len(seen) > 1:
                found.repeated.append((folder, seen[0]))
            if len(above) > _MOST_DEPTH:
                raise DataconvError(
                    f"{self.show(folder)[:100]}...: expected at most {_MOST_DEPTH:,} levels of "
                    "folders, found more. Move the files up."
                )
            inner: list[os.DirEntry[str]] = []
            yield from self._files_in(folder, inner, found)
            above = above | {real: links}
            for entry in sorted(inner, key=lambda entry: entry.name, reverse=True):
                plain = os.path.join(real, entry.name)
                # A junction on Windows doesn't count as a link.
                own = os.path.realpath(entry) if entry.is_symlink() or system.WINDOWS else plain
                stack.append((f"{folder}{entry.name}/", own, links + (own != plain), above))

    def _files_in(
        self, folder: str, inner: list[os.DirEntry[str]], found: Walk
    ) -> Iterator[tuple[str, int]]:
        """Yield one folder's files, and add its folders to `inner`."""
        is_empty = True
        with os.scandir(self.local(folder)) as entries:
            for entry in entries:
                if is_litter(name := entry.name):
                    continue
                is_empty = False
                # A broken link is listed, so that reading it reports it.
                if entry.is_symlink() and not os.path.isdir(entry):
                    yield folder + name, 0
                elif entry.is_file():
                    yield folder + name, system.disk_position(entry)
                elif not entry.is_dir():
                    found.special.append(folder + name)
                elif name[0] == "." and not found.enters(name):
                    found.hidden.append(f"{folder}{name}/")
                else:
                    inner.append(entry)
        if is_empty:
            found.empty.append(folder)

    def _tangled(self, folder: str) -> DataconvError:
        return DataconvError(
            f"{self.show(folder)}: expected to come to each folder once, found links that lead "
            "to the same folders again and again, which would repeat their samples. Remove the "
            "links, or convert a copy without them."
        )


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

    def read(self, path: str, most: int) -> bytes | None:
        tree, rest = self._find(path)
        return tree.read(rest, most)

    def stamp(self, path: str) -> tuple[int, int]:
        tree, rest = self._find(path)
        return tree.stamp(rest)

    def version(self, path: str) -> object:
        tree, rest = self._find(path)
        return tree.version(rest)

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

    def walk(self, prefix: str, found: Walk) -> Iterator[tuple[str, int]]:
        for path, stamp in (self.root / prefix).listing().items():
            if not any(map(is_litter, filter(None, path.split("/")))):
                self.stamps[prefix + path] = stamp
                yield prefix + path, 0

    def narrowed(self, paths: Sequence[str]) -> Tree:
        return Bucket(self.root, {path: self.stamps[path] for path in paths if path in self.stamps})

    def show(self, path: str) -> str:
        return printable(self.root / path)

    def location(self, path: str) -> str:
        return str(self.root / path)

    def stamp(self, path: str) -> tuple[int, int]:
        if path not in self.stamps:
            self.stamps[path] = (self.root / path).stamp() or (0, 0)
        return self.stamps[path]

    def version(self, path: str) -> object:
        return (self.root / path).stamp()

    def open(self, path: str) -> IO[bytes]:
        return (self.root / path).open(size=self.stamp(path)[0])


def spread(items: Sequence[T], count: int) -> list[T]:
    """Up to `count` items, evenly spaced from the first to the last."""
    places = np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)
    return [items[place] for place in places]


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def stem_of(path: str) -> str:
    return os.path.splitext(name_of(path))[0]


def suffix_of(path: str) -> str:
    return os.path.splitext(name_of(path))[1].lower()


@dataclass(frozen=True)
class Files:
    """Some files of a tree, in natural order.

    With `named_splits`, each path begins with the split that the user named for it.
    """

    tree: Tree
    paths: list[str]
    positions: Array
    named_splits: bool = False

    def __len__(self) -> int:
        return len(self.paths)

    def key(self, path: str) -> str:
        return path.partition("/")[2] if self.named_splits else path

    def pick(self, numbers: Sequence[int]) -> Files:
        paths = [self.paths[number] for number in numbers]
        positions = self.positions[np.asarray(numbers, np.int64)]
        return replace(self, tree=self.tree.narrowed(paths), paths=paths, positions=positions)

    def where(self, keep: Callable[[str], object]) -> Files:
        numbers = [number for number, path in enumerate(self.paths) if keep(path)]
        return self if len(numbers) == len(self) else self.pick(numbers)

    def without(self, other: Files) -> Files:
        """These files less some of them."""
        if len(other) in (0, len(self)):
            return self.pick([]) if other else self
        taken = set(other.paths)
        return self.where(lambda path: path not in taken)

    @cached_property
    def endings(self) -> Counter[str]:
        """How many paths end in each way, from their last dot."""
        # Most large folders have one ending, and one search shows that at a tenth of the cost.
        if self.paths and "." in (first := self.paths[0]):
            ending = first[first.rfind(".") :]
            if "\0".join([*self.paths, ""]).count(ending + "\0") == len(self):
                return Counter({ending: len(self)})
        return Counter(path[path.rfind(".") :] for path in self.paths)

    def ending_in(self, suffixes: tuple[str, ...]) -> Files:
        lasts = {suffix[suffix.rfind(".") :] for suffix in suffixes}
        if lasts.isdisjoint(map(str.lower, self.endings)):
            return self.pick([])
        if set(suffixes).issuperset(map(str.lower, self.endings)):
            return self
        return self.where(lambda path: path.lower().endswith(suffixes))

    def head(self, path: str, size: int) -> bytes:
        """A file's first bytes, decompressed; none if it can't be read."""
        try:
            with self.tree.open(path) as file:
                return read_up_to(unpacked(file), size)
        except (OSError, BadSample):
            return b""

    def mention(self, *words: str) -> bool:
        """Whether any path contains one of the words. It is a quick test before a slow one."""
        text = "/".join(self.paths).lower()
        return any(word in text for word in words)

    def spread(self, count: int) -> list[str]:
        return spread(self.paths, count)

    def stamp(self, path: str) -> tuple[int, int]:
        """As the tree's, but an unreachable file is left for the reader to report."""
        try:
            return self.tree.stamp(path)
        except OSError:
            return 0, 0
