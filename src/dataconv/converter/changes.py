"""Noticing that a source changes while it is read, which would give a mixture of its versions."""

from __future__ import annotations

from collections.abc import Iterable

from dataconv.errors import DataconvError
from dataconv.readers.base import Source
from dataconv.storage.files import Files, Tree

# A small file is read at once, so a sample of them is enough to show a folder that was replaced.
_ALL_UP_TO = 256
_SPREAD = 64
_SPREAD_IN_A_BUCKET = 8


class SourceChanged(DataconvError):
    pass


class SourceWatch:
    """Remembers the versions of a source's files from before they are read."""

    def __init__(self, source: Source) -> None:
        self._versions: dict[str, tuple[Tree, object]] = {}
        files = source.files
        count = _ALL_UP_TO if len(files) <= _ALL_UP_TO else _SPREAD
        self.add(files, files.spread(_SPREAD_IN_A_BUCKET if files.tree.readers > 1 else count))

    def add(self, files: Files, paths: Iterable[str]) -> None:
        for path in paths:
            if path not in self._versions:
                self._versions[path] = files.tree, _version(files.tree, path)

    def check(self) -> None:
        for path, (tree, version) in self._versions.items():
            if _version(tree, path) != version:
                raise SourceChanged(
                    f"{tree.show(path)} changed while it was being read, so nothing was written. "
                    "Wait until nothing writes to the source, and run the same command again."
                )


def _version(tree: Tree, path: str) -> object:
    try:
        return tree.version(path)
    except OSError:  # Reading it will say why.
        return None
