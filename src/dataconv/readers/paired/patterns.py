"""Which files the WHAT of a --field names, and which of them belong to one sample."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TypeAlias

from dataconv.codecs.image import IMAGE_ENDINGS
from dataconv.readers.splits import plain_split, split_in
from dataconv.storage.files import Files, name_of, spread

# For each path, what is left of it without the folder or pattern, and without its extension.
Keys: TypeAlias = dict[str, str]

_EXTENSION = r"(?:\.[^./]+)?(?:\.(?:gz|bz2|xz))?"
# As in 7.jpg.txt.
_INNER_EXTENSION = re.compile(rf"\.({'|'.join(IMAGE_ENDINGS)})$", re.IGNORECASE)
_MOST_NAMESAKES = 64

# Of names, letter by letter, or of lists of words.
shared_start = os.path.commonprefix


def plain_pattern(files: Files, what: str) -> str:
    """WHAT with forward slashes and from the source's top, however the user typed it."""
    # cmd passes single quotes on, and makes a quote of the backslash that ends "masks\".
    what = what.strip().strip("'\"").replace("\\", "/")
    first = files.paths[0]
    local = files.tree.local(first) or ""
    if "/" in what.strip("/") and local.endswith(first):
        top = os.path.abspath(local.removesuffix(first)).replace("\\", "/").rstrip("/") + "/"
        whole = os.path.abspath(what).replace("\\", "/")
        if whole.casefold().startswith(top.casefold()) and os.path.exists(_before_stars(what)):
            what = whole[len(top) :]
    return "/".join(name for name in what.split("/") if name not in ("", ".", "**")) or "*"


def _before_stars(what: str) -> str:
    return what.partition("*")[0].rpartition("/")[0] if "*" in what else what


def keys_of(paths: Iterable[str], pattern: str) -> Keys:
    """The files that a folder or a pattern names, at any depth and in any letter case."""
    *folders, name = pattern.split("/")
    above = "(?:(.*?)/)??" + "".join(f"{_glob(folder)}/" for folder in folders)
    ways = [f"{above}{_glob(name)}/(.+?){_EXTENSION}"] if name != "*" else []
    if "*" in name or "." in name:
        ending = "" if re.search(r"\.\w+$", name) else _EXTENSION
        ways.append(f"{above}(?:(.*)/)?{_glob(name.removesuffix('.*'))}{ending}")
    # A plain search rules out most other paths many times as fast as the pattern does.
    word = max(re.findall(r"[a-z_]*", pattern.lower()), key=len)
    paths = [path for path in paths if word in path.lower()]
    for way in ways:
        matches = map(re.compile(way, re.IGNORECASE | re.DOTALL).fullmatch, paths)
        keys = {
            match[0]: _INNER_EXTENSION.sub("", "/".join(filter(None, match.groups())))
            for match in matches
            if match
        }
        if keys:
            return keys
    return {}


def _glob(name: str) -> str:
    return "([^/]*?)".join(map(re.escape, re.split(r"\*+", name)))


def pair(inputs: Keys, partners: Keys) -> dict[str, list[str]]:
    """The partners that fit each input. If none does, what all of one side share is ignored."""
    for own, other in _spellings(inputs, partners):
        found = _pair(own, other)
        # What is ignored may be a split: test_0 is no train_0.
        if found and (own is inputs or all(_agree(p, found[p][0]) for p in spread(list(found), 9))):
            return found
    return {}


def _agree(one: str, two: str) -> bool:
    """Whether the split that either file's name has is somewhere in the other's path."""
    return all(
        _plain(name_of(own)) in (None, *map(_plain, other.split("/")))
        for own, other in ((one, two), (two, one))
    )


def _plain(name: str) -> str | None:
    return plain_split(split_in(name))


def _spellings(inputs: Keys, partners: Keys) -> Iterator[tuple[Keys, Keys]]:
    yield inputs, partners
    yield (inputs := _without_own_folders(inputs)), (partners := _without_own_folders(partners))
    yield inputs, (partners := _without_suffix(partners))
    yield (inputs := _without_suffix(inputs)), partners
    yield inputs, (partners := _without_prefix(partners))
    yield _without_prefix(inputs), partners


def _without_own_folders(keys: Keys) -> Keys:
    """Less the folders that all are in, which a pattern such as *.jpg leaves in its keys."""
    folders = {key.rpartition("/")[0] for key in keys.values()}
    shared = set.intersection(*(set(folder.split("/")) for folder in folders))
    shared = {name for name in shared if not split_in(name)}
    names = {path: key.split("/") for path, key in keys.items()}
    return {
        p: "/".join([*(n for n in own[:-1] if n not in shared), own[-1]])
        for p, own in names.items()
    }


def _without_suffix(keys: Keys) -> Keys:
    shared = shared_start([key.rpartition("/")[2][::-1] for key in keys.values()])[::-1]
    suffix = re.search(r"[\W_][^\W\d_].*", shared)
    return {path: key.removesuffix(suffix[0]) for path, key in keys.items()} if suffix else keys


def _without_prefix(keys: Keys) -> Keys:
    places = {path: key.rpartition("/") for path, key in keys.items()}
    shared = shared_start([name for _, _, name in places.values()])
    prefix = re.match(r"[^\W\d]*[\W_]|[^\W\d]+(?=\d|$)|", shared)[0]  # type: ignore[index]
    return {path: a + b + name.removeprefix(prefix) for path, (a, b, name) in places.items()}


def _pair(inputs: Keys, partners: Keys) -> dict[str, list[str]]:
    by_key = defaultdict(list)
    for path, key in partners.items():
        by_key[key].append(path)
    found = {path: by_key[key] for path, key in inputs.items() if key in by_key}
    # The rest may differ in letter case, or lie in further folders, as images/cat/7 and masks/7 do.
    taken = {inputs[path] for path in found}
    by_name = defaultdict(list)
    for path, key in partners.items():
        if key not in taken:
            name, folders = _loosely(key)
            by_name[name].append((path, folders))
    for path, key in inputs.items() if by_name else ():
        name, folders = _loosely(key)
        if path not in found and len(namesakes := by_name.get(name, [])) <= _MOST_NAMESAKES:
            same = [other for other, own in namesakes if own == folders]
            if fitting := same or [p for p, own in namesakes if own < folders or folders < own]:
                found[path] = fitting
    return found


def _loosely(key: str) -> tuple[str, frozenset[str]]:
    folder, _, name = key.rpartition("/")
    return name.casefold(), _folders_in(folder)


@lru_cache(maxsize=64)
def _folders_in(folder: str) -> frozenset[str]:
    return frozenset(_plain(own) or own.casefold() for own in folder.split("/") if own)


def numbers_below(paths: Iterable[str]) -> dict[str, list[int]]:
    """For each folder, with "" as the top, the numbers of the files at any depth in it."""
    below = defaultdict(list)
    for number, folder in enumerate(paths):
        while folder:
            folder = folder.rpartition("/")[0]
            below[folder].append(number)
    return dict(below)
