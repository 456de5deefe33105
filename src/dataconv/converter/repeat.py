"""Recognising a finished conversion when its command is repeated.

The manifest must be the same for any copy of a source, so it records the options, paths and sizes
but no times. A digest of the times goes into the manifest's own modification time, below the
second. Where that is lost (a copy, FAT, a bucket), the source is converted again and compared.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from dataconv.converter.stage import Stamp
from dataconv.errors import DataconvError
from dataconv.formats.open_dataset import OpenDataset
from dataconv.manifest import MANIFEST, Manifest, dataset_folders
from dataconv.readers.base import Source
from dataconv.storage.files import Files
from dataconv.storage.locations import Location

# The options that say how to get to the result, and don't change it.
_LEAVE_NO_TRACE = ("skip_bad", "append", "overwrite", "workers", "scheduler", "dry_run")


def recipe_of(given: dict[str, Any], files: Files, stamp: Stamp, splits: Iterable[str]) -> str:
    """A digest of the `given` options and the source. Released datasets fix how it is made."""
    shaping = {
        name: os.path.basename(value) if name in ("label_file", "classes") else value
        for name, value in given.items()
        if name not in _LEAVE_NO_TRACE
    }
    digest = hashlib.blake2b(ascii((shaping, stamp.size, sorted(splits))).encode(), digest_size=16)
    digest.update("\0".join(files.paths).encode(errors="surrogatepass"))
    return digest.hexdigest()


def side_digest(source: Source) -> int:
    """A digest of the times of what a conversion may read besides the samples."""
    digest = Stamp.of(source.others, source.others.paths[:1000]).digest
    for given in filter(None, (source.options.labels.label_file, source.options.labels.classes)):
        for path in (Path(given), Path(given, MANIFEST), *Path(given).glob(f"*/{MANIFEST}")):
            if path.is_file():
                digest += hash((path.stat().st_size, path.stat().st_mtime_ns))
    return digest


def whole_datasets(folder: Location) -> dict[str, Manifest]:
    """The manifests of an output, by split; none if any of them fails to open."""
    try:
        return {
            split: OpenDataset(path).manifest for split, path in dataset_folders(folder).items()
        }
    except DataconvError:
        return {}


def hold_the_same(one: dict[str, Manifest], other: dict[str, Manifest]) -> bool:
    """Whether two outputs have the same bytes. In a bucket their shards' numbers may differ."""

    def content(manifest: Manifest) -> object:
        return replace(manifest, files=[]), [(file.size, file.checksum) for file in manifest.files]

    return one.keys() == other.keys() and all(content(one[s]) == content(other[s]) for s in one)
