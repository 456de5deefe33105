"""A listing of some files, and the parts of their paths."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from dataconv.dtypes import Array
from dataconv.errors import BadSample
from dataconv.storage.compression import unpacked
from dataconv.storage.trees import Tree

T = TypeVar("T")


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
                return unpacked(file).read(size)
        except (OSError, BadSample):
            return b""

    def mention(self, *words: str) -> bool:
        """Whether any path holds one of the words: a quick test before a slow one."""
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
