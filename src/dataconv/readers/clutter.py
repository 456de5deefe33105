"""Telling a source's hidden files and documentation from its samples."""

from __future__ import annotations

import fnmatch
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from dataconv.messages import LeftOut, Notes, shell_word, some
from dataconv.storage.files import Walk, is_clutter, is_document, suffix_of

_MAY_BE_CLUTTER = re.compile(r"/(?:\.|read_?me|licen)", re.IGNORECASE)
# As in .NET or .22 LR. Tools' folders have words for names, and some hold copies of all samples.
_MAY_BE_A_CLASS = re.compile(r"\.([A-Z]{2}|[0-9])")


class Sieve:
    """Takes the clutter out of listings, and accounts for it. `include` are the user's globs."""

    def __init__(self, include: Sequence[str], notes: Notes) -> None:
        self._asked = [name for glob in include for name in re.split(r"[/\\]", glob.lower())]
        self._notes = notes
        self._documents: list[str] = []
        self._hidden: list[str] = []
        self._empty: list[str] = []
        self._special: list[str] = []

    def _is_asked(self, name: str) -> bool:
        name = name.lower()
        return any(
            glob == name or (glob.startswith(".") and fnmatch.fnmatchcase(name, glob))
            for glob in self._asked
        )

    @property
    def taken_out(self) -> list[str]:
        return self._documents + self._hidden + self._empty + self._special

    def walk(self) -> Walk:
        return Walk(lambda name: _MAY_BE_A_CLASS.match(name) or self._is_asked(name))

    def add_walk(self, found: Walk, prefix: str) -> None:
        self._hidden += (prefix + path for path in found.hidden)
        self._empty += (prefix + path for path in found.empty)
        self._special += (prefix + path for path in found.special)
        if found.repeated:
            pairs = some(f"{prefix}{again} is {prefix}{first}" for again, first in found.repeated)
            self._notes.notice(
                f"Links lead to the same folder twice, so its files are read twice: {pairs}. "
                "To read them once, leave one out with --exclude."
            )

    def clutter_in(self, paths: Sequence[str], start: int = 0) -> set[str]:
        """Those of the paths that are clutter, by their names from the index `start` on."""
        # One search of all paths is many times as fast as one of each.
        text = "\0/".join(["", *paths, ""])
        hits = (found.start() for found in _MAY_BE_CLUTTER.finditer(text))
        suspects = [text[text.rfind("\0", 0, hit) + 2 : text.find("\0", hit)] for hit in hits]
        # Each path's first name that is clutter, with all before it.
        heads = {path: head for path in suspects if (head := self._head(path, start))}
        classes = _classes_among(heads, paths)
        for name in sorted(classes):
            self._notes.guess(f"the folder {name} holds samples", f"--exclude {shell_word(name)}")
        if classes:
            heads = {p: head for p in heads if (head := self._head(p, start, classes))}
        for head in dict.fromkeys(heads.values()):
            (self._documents if is_document(_last(head)) else self._hidden).append(head)
        return set(heads)

    def _head(self, path: str, start: int, classes: Iterable[str] = ()) -> str | None:
        for name in path[start:].split("/"):
            start += len(name) + 1
            is_class = start <= len(path) and name in classes
            if name and is_clutter(name) and not is_class and not self._is_asked(name):
                return path[:start]
        return None

    def account(self) -> None:
        advice = f"To read one, give --include {shell_word('*')} --include NAME."
        for paths, reason, way_out in (
            (self._documents, "of documentation", ""),
            (self._hidden, "with a dot first in the name", advice),
            (self._empty, "with nothing inside", ""),
            (self._special, "leading to no data (pipes, devices, links in a circle)", ""),
        ):
            folders = sorted(path for path in paths if path.endswith("/"))
            files = sorted(path for path in paths if not path.endswith("/"))
            self._notes.leave_out(LeftOut("file", reason, files, way_out))
            folder_advice = advice if paths is self._documents else way_out
            self._notes.leave_out(LeftOut("folder", reason, folders, folder_advice))


def _last(head: str) -> str:
    return head.removesuffix("/").rpartition("/")[2]


def _classes_among(heads: dict[str, str], paths: Sequence[str]) -> set[str]:
    """The names of the folders, such as `license`, that are about as full as those beside them."""
    suspects = {
        head
        for head in heads.values()
        if head.endswith("/") and (is_document(_last(head)) or _MAY_BE_A_CLASS.match(_last(head)))
    }
    if not suspects:
        return set()
    usual = Counter(suffix_of(path) for path in paths if path not in heads).most_common(1)
    counts = Counter(
        path[: path.rfind("/") + 1] for path in paths if usual and suffix_of(path) == usual[0][0]
    )
    # For each folder, how many such files are below each folder in it.
    sizes = defaultdict[str, Counter[str]](Counter)
    for folder, count in counts.items():
        parent = ""
        for name in folder.split("/")[:-1]:
            sizes[parent][name] += count
            parent += f"{name}/"
    classes = set()
    for head in suspects:
        name = _last(head)
        beside = sizes[head[: -len(name) - 1]]
        others = [size for other, size in beside.items() if not is_clutter(other)]
        if others and 2 * beside[name] > min(others):
            if is_document(name) or 2 * beside[name] <= 3 * max(others):
                classes.add(name)
    return classes
