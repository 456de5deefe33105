"""From the paths that a user gave to the files in them, and in their archives."""

from __future__ import annotations

import fnmatch
import os
import posixpath
import re
from array import array
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np

from dataconv.errors import DataconvError, UsageError, naming_file
from dataconv.messages import counted
from dataconv.natural_order import natural_order
from dataconv.options import ReadOptions
from dataconv.readers.labels import is_label_file
from dataconv.readers.webdataset import WebDatasetReader
from dataconv.storage import archives
from dataconv.storage.archives import Archive
from dataconv.storage.files import Bucket, Files, Folder, Mounts, Tree, name_of
from dataconv.storage.locations import Location, Url, locate

PathLike: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = PathLike | Sequence[PathLike] | Mapping[str, PathLike]

_SPLIT_NAME = r"[A-Za-z][\w-]*"

_ARCHIVE_ENDING = re.compile(f"({'|'.join(map(re.escape, archives.SUFFIXES))})$", re.IGNORECASE)


@dataclass(frozen=True)
class Root:
    """One path of a source, and the split that the user named for it."""

    path: Location
    split: str = ""


def parse_roots(source: Paths) -> list[Root]:
    if isinstance(source, Mapping):
        roots = [Root(locate(path), split) for split, path in source.items()]
    else:
        roots = [_root(p) for p in ([source] if isinstance(source, str | os.PathLike) else source)]
    if not roots:
        raise UsageError("Expected at least one source.")
    for root in roots:
        if not root.path.exists():
            raise UsageError(
                f"{root.path} does not exist (the current folder is {Path.cwd()}). Check the path."
            )
        if any(other.split for other in roots) and not re.fullmatch(_SPLIT_NAME, root.split):
            raise UsageError(f"{root.path}: name a split for every source, as in train=PATH.")
    return list(dict.fromkeys(roots))


def _root(path: PathLike) -> Root:
    named = re.fullmatch(f"({_SPLIT_NAME})=(.+)", os.fspath(path))
    if named and not os.path.exists(path):
        return Root(locate(named[2]), named[1])
    return Root(locate(path))


def list_files(roots: list[Root], options: ReadOptions, scratch: Path) -> Files:
    """All files of the source in natural order. Compressed tars are unpacked into `scratch`."""
    trees: dict[str, Tree] = {}
    paths: list[str] = []
    positions = array("Q")
    for split in dict.fromkeys(root.split for root in roots):
        given = [root.path for root in roots if root.split == split]
        for path, position in _walk(given, f"{split}/" if split else "", trees):
            paths.append(path)
            positions.append(position)
    name = ", ".join(str(root.path) for root in roots[:3])
    if not paths:
        raise DataconvError(f"{name}: expected files to convert, found none that aren't hidden.")
    tree = trees[""] if list(trees) == [""] else Mounts(trees)
    files = Files(tree, paths, np.array(positions, np.uint64), bool(roots[0].split))
    files = _with_archives_opened(files, options, scratch)
    chosen = _filter(files, options)
    if not chosen:
        raise DataconvError(
            f"{name}: --include and --exclude leave none of its {counted(len(files), 'file')}. "
            f"They are matched against names and paths such as {files.key(files.paths[0])}."
        )
    return chosen.pick(natural_order(chosen.paths))


def common_folder(paths: Sequence[Location]) -> Location | None:
    """The deepest folder that holds all these absolute paths, if there is one."""
    urls = [path for path in paths if isinstance(path, Url)]
    if not urls:
        with suppress(ValueError):
            return Path(os.path.commonpath(list(map(str, paths))))
    elif len(urls) == len(paths) and len({url.protocol for url in urls}) == 1:
        if shared := posixpath.commonpath([url.path for url in urls]):
            return Url(urls[0].protocol, shared)
    return None


def _walk(given: list[Location], prefix: str, trees: dict[str, Tree]) -> Iterator[tuple[str, int]]:
    """The files under some paths, relative to the deepest folder that holds them all."""
    absolute = (path if isinstance(path, Url) else Path(os.path.abspath(path)) for path in given)
    are_folders = {path: path.is_dir() for path in absolute}
    top = common_folder(
        [path if is_folder else path.parent for path, is_folder in are_folders.items()]
    )
    if top is None:
        raise UsageError("Sources on different drives need a split each: train=PATH.")
    tree: Folder | Bucket
    if isinstance(top, Url):
        tree = Bucket(top, {})
    else:
        tree = Folder(
            str(top), str(top.relative_to(Path.cwd()) if top.is_relative_to(Path.cwd()) else top)
        )
    trees[prefix] = tree
    relatives = {p.as_posix()[len(top.as_posix()) :].strip("/"): f for p, f in are_folders.items()}
    for relative, is_folder in relatives.items():
        names = relative.split("/") if relative else []
        if any("/".join(names[:depth]) in relatives for depth in range(len(names))):
            continue
        if is_folder:
            for name, position in tree.walk(relative and f"{relative}/"):
                yield prefix + name, position
        else:
            yield prefix + relative, 0


def _filter(files: Files, options: ReadOptions) -> Files:
    for globs, wanted in ((options.include, True), (options.exclude, False)):
        if globs:
            files = _matching(files, globs, wanted)
    return files


def _matching(files: Files, globs: tuple[str, ...], wanted: bool) -> Files:
    """A glob matches a file's name, its path, or a folder above it, in any letter case."""
    plain = [glob.replace("\\", "/").removeprefix("./").removeprefix("**/") for glob in globs]
    variants = [
        f"{a}{glob.rstrip('/')}{b}" for glob in plain for a in ("", "*/") for b in ("", "/*")
    ]
    pattern = re.compile("|".join(map(fnmatch.translate, variants)), re.IGNORECASE)
    return files.where(lambda path: bool(pattern.match(path)) == wanted)


def _with_archives_opened(files: Files, options: ReadOptions, scratch: Path) -> Files:
    """Put archives' members in their place.

    An archive beside other samples stays closed, as they may well be its unpacked copy.
    """
    packed = files.ending_in(archives.SUFFIXES)
    if not packed or WebDatasetReader().claim(packed, options):
        return files

    def root_of(path: str) -> str:
        return path.removesuffix(files.key(path))

    loose = {
        root_of(p) for p in files.without(packed).paths if not is_label_file(p, options.labels)
    }
    if not (packed := packed.where(lambda path: root_of(path) not in loose)):
        return files
    rest = files.without(packed)
    neighbours = Counter(path.removesuffix(name_of(path)) for path in files.paths)
    trees: dict[str, Tree] = {"": rest.tree}
    paths = list(rest.paths)
    for number, path in enumerate(packed.paths):
        prefix = path.removesuffix(name_of(path))
        if neighbours[prefix] > 1 or any(other.startswith(prefix) for other in rest.paths):
            prefix = _ARCHIVE_ENDING.sub("/", path)
            if prefix in trees:
                raise DataconvError(f"{files.tree.show(path)} has a twin. Name one of the two.")
        with naming_file(files.tree.show(path)):
            archive = Archive.of(files.tree, path, scratch / f"archive-{number}")
        trees[prefix] = archive = archive.without_top_folder()
        if not archive.members:
            raise DataconvError(f"{archive.shown}: expected files to convert, found none.")
        paths += [prefix + name for name in archive.members]
    tree = trees[""] if len(trees) == 1 else Mounts(trees)
    return Files(tree, paths, np.arange(len(paths), dtype=np.uint64), files.named_splits)
