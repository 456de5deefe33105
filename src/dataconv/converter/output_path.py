"""Choosing the output's place, and keeping it clear of the source."""

from __future__ import annotations

import os
import re
from pathlib import Path

from dataconv.errors import UsageError
from dataconv.readers.discover import PathLike, common_folder
from dataconv.readers.registry import Origin
from dataconv.storage.compression import without_compression
from dataconv.storage.locations import Location, Url, locate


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
