"""Recognising a finished conversion when its command is repeated.

The manifest must be the same for any copy of a source, so it records the options, paths and sizes
but no times. A digest of the times goes into the manifest's own modification time, below the
second. Where that is lost (on a copy, or on FAT), the source is converted again and compared.
"""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path

from dataconv.converter.staging import Stamp
from dataconv.core.errors import DataconvError
from dataconv.core.manifest import MANIFEST, Manifest, dataset_folders
from dataconv.core.options import Options
from dataconv.formats.store import Store
from dataconv.readers.protocol import Source

_TICKS = 10**7  # NTFS keeps times to 100 ns.


def recipe_of(source: Source, stamp: Stamp, splits: Iterable[str]) -> str:
    options = source.options.for_result()
    given = {
        option.name: os.path.basename(value) if option.name in ("label_file", "classes") else value
        for option in fields(Options)
        if (value := getattr(options, option.name)) != option.default
    }
    digest = hashlib.blake2b(ascii((given, stamp.size, sorted(splits))).encode(), digest_size=16)
    digest.update("\0".join(source.files.paths).encode(errors="surrogatepass"))
    return digest.hexdigest()


def side_digest(source: Source) -> int:
    """A digest of the times of what a conversion may read besides the samples."""
    digest = Stamp.of(source.others, source.others.paths[:1000]).digest
    for given in filter(None, (source.options.label_file, source.options.classes)):
        for path in (Path(given), *(f / MANIFEST for f in dataset_folders(Path(given)).values())):
            if path.is_file():
                digest += hash((path.stat().st_size, path.stat().st_mtime_ns))
    return digest


def mark(folder: Path, digest: int) -> None:
    for dataset in dataset_folders(folder).values():
        seconds = int((dataset / MANIFEST).stat().st_mtime) - 1
        time = seconds * 10**9 + digest % _TICKS * 100
        os.utime(dataset / MANIFEST, ns=(time, time))


def is_marked(folder: Path, digest: int) -> bool:
    times = [(path / MANIFEST).stat().st_mtime_ns for path in dataset_folders(folder).values()]
    return all(time % 10**9 == digest % _TICKS * 100 for time in times)


def whole_datasets(folder: Path) -> dict[str, Manifest]:
    """The manifests of an output, by split; none if any of them fails to open."""
    try:
        return {split: Store(path).manifest for split, path in dataset_folders(folder).items()}
    except DataconvError:
        return {}
