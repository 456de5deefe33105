"""From the paths that a user gave to the files in them, and in their archives."""

from __future__ import annotations

import fnmatch
import os
import posixpath
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TypeAlias

import numpy as np

from dataconv.errors import DataconvError, UsageError, naming_file
from dataconv.messages import LeftOut, Notes, counted, some
from dataconv.natural_order import natural_order
from dataconv.options import ReadOptions
from dataconv.readers.clutter import Sieve
from dataconv.readers.side_files import is_label_file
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
            if isinstance(root.path, Url) and root.path.protocol in ("http", "https"):
                raise UsageError(
                    f"{root.path}: expected a file, found none. A web server can't list a "
                    "folder: give the URL of each file, or of an archive."
                )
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


def list_files(
    roots: list[Root], options: ReadOptions, scratch: Path, notes: Notes
) -> tuple[Files, dict[str, Root]]:
    """All files of the source in natural order, and the roots by their paths among them.

    Compressed tars are unpacked into `scratch`.
    """
    trees: dict[str, Tree] = {}
    paths: list[str] = []
    positions = array("Q")
    places: dict[str, Root] = {}
    sieve = Sieve(options.include, notes)
    for split in dict.fromkeys(root.split for root in roots):
        prefix = f"{split}/" if split else ""
        tree, relatives = _tree_of([root for root in roots if root.split == split])
        trees[prefix] = tree
        for relative, root in relatives.items():
            places[prefix + relative] = root
            for path, position in _walk(tree, prefix, relative, sieve):
                paths.append(path)
                positions.append(position)
    name = some(root.path for root in roots)
    if not paths:
        raise DataconvError(f"{name}: expected files to convert, found none that aren't hidden.")
    whole = trees[""] if list(trees) == [""] else Mounts(trees)
    files = Files(whole, paths, np.array(positions, np.uint64), bool(roots[0].split))
    files = _with_archives_opened(files, options, scratch, sieve)
    chosen = _filter(files, options)
    if not chosen:
        raise DataconvError(
            f"{name}: --include and --exclude leave none of its {counted(len(files), 'file')}. "
            f"They are matched against names and paths such as {some([files.key(files.paths[0])])}."
        )
    sieve.account()
    everything = chain(files.paths, sieve.taken_out)
    if options.exclude and not any(map(_pattern_of(options.exclude).match, everything)):
        example = files.key(files.paths[0])
        notes.notice(f"--exclude matches no file. Give a glob for paths such as {example}.")
    notes.leave_out(
        LeftOut("file", "by --include or --exclude", sorted(files.without(chosen).paths))
    )
    return chosen.pick(natural_order(chosen.paths)), places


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


def _tree_of(roots: list[Root]) -> tuple[Folder | Bucket, dict[str, Root]]:
    """The deepest folder that holds all roots, and their paths in it. A folder's ends in `/`."""
    absolute = {
        root.path if isinstance(root.path, Url) else Path(os.path.abspath(root.path)): root
        for root in roots
    }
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
    relatives = {path.as_posix()[len(top.as_posix()) :].strip("/"): path for path in absolute}
    outermost = {}
    for relative, path in relatives.items():
        names = relative.split("/") if relative else []
        if not any("/".join(names[:depth]) in relatives for depth in range(len(names))):
            outermost[f"{relative}/" if names and are_folders[path] else relative] = absolute[path]
    return tree, outermost


def _walk(
    tree: Folder | Bucket, prefix: str, relative: str, sieve: Sieve
) -> Iterable[tuple[str, int]]:
    """The files of one root. What the user named is never clutter."""
    if relative and not relative.endswith("/"):
        return [(prefix + relative, 0)]
    paths, positions, found = [], array("Q"), sieve.walk()
    for name, position in tree.walk(relative, found):
        paths.append(prefix + name)
        positions.append(position)
    sieve.add_walk(found, prefix)
    clutter = sieve.clutter_in(paths, len(prefix + relative))
    pairs = zip(paths, positions, strict=True)
    return (pair for pair in pairs if pair[0] not in clutter) if clutter else pairs


def _filter(files: Files, options: ReadOptions) -> Files:
    if options.include:
        files = files.where(_pattern_of(options.include).match)
    if options.exclude:
        files = files.without(files.where(_pattern_of(options.exclude).match))
    return files


def _pattern_of(globs: tuple[str, ...]) -> re.Pattern[str]:
    """A glob matches a file's name, its path, or a folder above it, in any letter case."""
    plain = [glob.replace("\\", "/").removeprefix("./").removeprefix("**/") for glob in globs]
    variants = [
        f"{a}{glob.rstrip('/')}{b}" for glob in plain for a in ("", "*/") for b in ("", "/*")
    ]
    return re.compile("|".join(map(fnmatch.translate, variants)), re.IGNORECASE)


def _with_archives_opened(files: Files, options: ReadOptions, scratch: Path, sieve: Sieve) -> Files:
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
        members = [prefix + name for name in archive.members]
        clutter = sieve.clutter_in(members, len(prefix))
        if len(clutter) == len(members):
            raise DataconvError(f"{archive.shown}: expected files to convert, found none.")
        paths += [member for member in members if member not in clutter]
    tree = trees[""] if len(trees) == 1 else Mounts(trees)
    return Files(tree, paths, np.arange(len(paths), dtype=np.uint64), files.named_splits)
