"""Choosing the output's path, and keeping it clear of the source."""

from __future__ import annotations

import os
import re
from pathlib import Path

from dataconv.core.errors import UsageError
from dataconv.readers.listing import PathLike, Root
from dataconv.readers.origin import Origin

_ENDINGS = re.compile(r"(?<=.)(\.(gz|bz2|xz))?$", re.IGNORECASE)


def choose_output(origin: Origin, out: PathLike | None, format: str) -> Path:
    sources = [root.path.resolve() for root in origin.roots]
    if out is not None:
        path = Path(out).expanduser()
    else:
        path = _default(origin.roots, format) if sources else Path(f"{origin.name}.{format}")
    resolved = path.resolve()
    if Path.cwd().resolve().is_relative_to(resolved):
        raise UsageError(f"-o {path}: expected a new folder, such as {path / f'data.{format}'}.")
    for source in sources:
        if resolved.is_relative_to(source):
            raise UsageError(
                f"The output {path} would lie in the source, which is never written to. "
                "Choose a place outside it with -o."
            )
        if source.is_relative_to(resolved) or source.is_relative_to(f"{resolved}.partial"):
            raise UsageError(
                f"The source {source} lies in the output {path}. Choose a new folder with -o."
            )
    return path


def _default(roots: list[Root], format: str) -> Path:
    paths = [Path(os.path.abspath(root.path)) for root in roots]
    top = paths[0] if len({path.anchor for path in paths}) > 1 else Path(os.path.commonpath(paths))
    name = top.name if top.is_dir() else Path(_ENDINGS.sub("", top.name, count=1)).stem
    name = f"{re.sub(r'[.](shards|memmap|webdataset)$', '', name) or 'data'}.{format}"
    for path in paths:
        if Path.cwd().resolve().is_relative_to(path.resolve()):
            return path.parent / name
    return Path(name)
