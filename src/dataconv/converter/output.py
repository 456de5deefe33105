"""The output: where it goes, and whether what is there came from the same command.

The manifest must be the same for any copy of a source, so it records the options, paths and sizes
but no times. A digest of the times goes into the manifest's own modification time, below the
second. Where that is lost (a copy, FAT, a bucket), the source is converted again and compared.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from dataconv.converter.stage import Stamp
from dataconv.errors import DataconvError, UsageError
from dataconv.formats.open_dataset import OpenDataset
from dataconv.manifest import MANIFEST, Manifest, dataset_folders
from dataconv.readers.base import Source
from dataconv.readers.discover import PathLike, common_folder
from dataconv.readers.registry import Origin
from dataconv.storage.compression import without_compression
from dataconv.storage.files import Files
from dataconv.storage.locations import Location, Url, locate

# The options that say how to get to the result, and don't change it.
_LEAVE_NO_TRACE = ("skip_bad", "append", "overwrite", "workers", "scheduler", "dry_run")


def choose_output(origin: Origin, out: PathLike | None, format: str) -> Location:
    path = _default(origin, format) if out is None else locate(out)
    resolved = path.resolve()
    if isinstance(path, Url) and format == "memmap":
        raise UsageError(f"-o {path}: a memmap needs a local disk. Give --to shards.")
    if _is_within(Path.cwd().resolve(), resolved):
        raise UsageError(f"-o {path}: expected a new folder, such as {path / f'data.{format}'}.")
    for source in (root.path.resolve() for root in origin.roots):
        if _is_within(resolved, source):
            raise UsageError(
                f"The output {path} would lie in the source, which is never written to. "
                "Choose a place outside it with -o."
            )
        if _is_within(source, resolved) or _is_within(source, locate(f"{resolved}.partial")):
            raise UsageError(
                f"The source {source} lies in the output {path}. Choose a new folder with -o."
            )
    return path


def _is_within(inner: Location, outer: Location) -> bool:
    if isinstance(inner, Path):
        return isinstance(outer, Path) and inner.is_relative_to(outer)
    return f"{inner}/".startswith(f"{outer}/")


def _default(origin: Origin, format: str) -> Path:
    paths = [
        r.path if isinstance(r.path, Url) else Path(os.path.abspath(r.path)) for r in origin.roots
    ]
    name = origin.name
    if paths:
        top = common_folder(paths) or paths[0]
        name = top.name if top.is_dir() else Path(without_compression(top.name)).stem
    name = f"{re.sub(r'[.](shards|memmap|webdataset)$', '', name) or 'data'}.{format}"
    for path in paths:
        if isinstance(path, Path) and _is_within(Path.cwd().resolve(), path.resolve()):
            return path.parent / name
    return Path(name)


def recipe_of(given: dict[str, Any], files: Files, stamp: Stamp, splits: Iterable[str]) -> str:
    """A digest of the `given` options and the source. Released datasets fix how it is made."""
    shaping = {
        name: os.path.basename(value) if name in ("label_file", "classes") else value
        for name, value in given.items()
        if name not in _LEAVE_NO_TRACE
    }
    if not isinstance(reader := shaping.get("reader", ""), str):
        shaping["reader"] = getattr(reader, "__name__", type(reader).__name__)
    digest = hashlib.blake2b(ascii((shaping, stamp.size, sorted(splits))).encode(), digest_size=16)
    digest.update("\0".join(files.paths).encode(errors="surrogatepass"))
    return digest.hexdigest()


def side_files_digest(source: Source) -> int:
    """A digest of the times of what a conversion may read besides the samples."""
    digest = Stamp.of(source.others, source.others.paths[:1000]).digest
    for given in filter(None, (source.options.labels.label_file, source.options.labels.classes)):
        for path in (Path(given), Path(given, MANIFEST), *Path(given).glob(f"*/{MANIFEST}")):
            if path.is_file():
                digest += hash((path.stat().st_size, path.stat().st_mtime_ns))
    return digest


def intact_datasets(folder: Location) -> dict[str, Manifest]:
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
        # The statistics follow from the bytes, and an earlier release measured less.
        fields = {name: replace(own, statistics=None) for name, own in manifest.fields.items()}
        files = [(file.size, file.checksum) for file in manifest.files]
        return replace(manifest, fields=fields, files=[]), files

    return one.keys() == other.keys() and all(content(one[s]) == content(other[s]) for s in one)
