"""Putting the members of a source's archives in the place of the archives."""

from __future__ import annotations

import re
from collections import Counter
from pathlib import Path

import numpy as np

from dataconv.core import archives
from dataconv.core.archives import Archive
from dataconv.core.errors import DataconvError, naming
from dataconv.core.files import Files, name_of
from dataconv.core.options import Options
from dataconv.core.trees import Mounts, Tree
from dataconv.readers.labels.finding import is_label_file
from dataconv.readers.webdataset import WebDatasetReader

_ENDING = re.compile(f"({'|'.join(map(re.escape, archives.SUFFIXES))})$", re.IGNORECASE)


def with_archives_opened(files: Files, options: Options, scratch: Path) -> Files:
    """An archive beside other samples stays closed: they may well be its unpacked copy."""
    packed = files.ending_in(archives.SUFFIXES)
    if not packed or WebDatasetReader.claim(packed, options):
        return files

    def root_of(path: str) -> str:
        return path.removesuffix(files.key(path))

    loose = {root_of(p) for p in files.without(packed).paths if not is_label_file(p, options)}
    if not (packed := packed.where(lambda path: root_of(path) not in loose)):
        return files
    rest = files.without(packed)
    neighbours = Counter(path.removesuffix(name_of(path)) for path in files.paths)
    trees: dict[str, Tree] = {"": rest.tree}
    paths = list(rest.paths)
    for number, path in enumerate(packed.paths):
        prefix = path.removesuffix(name_of(path))
        if neighbours[prefix] > 1 or any(other.startswith(prefix) for other in rest.paths):
            prefix = _ENDING.sub("/", path)
            if prefix in trees:
                raise DataconvError(f"{files.tree.show(path)} has a twin. Name one of the two.")
        with naming(files.tree.show(path)):
            archive = Archive.of(files.tree, path, scratch / f"archive-{number}")
        trees[prefix] = archive = archive.without_top_folder()
        if not archive.members:
            raise DataconvError(f"{archive.shown}: expected files to convert, found none.")
        paths += [prefix + name for name in archive.members]
    tree = trees[""] if len(trees) == 1 else Mounts(trees)
    return Files(tree, paths, np.arange(len(paths), dtype=np.uint64), files.named_splits)
