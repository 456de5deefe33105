"""Measuring one path: its disk, and then its data if it holds any."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dataconv.bench.disk import measure_disk
from dataconv.bench.report import Result
from dataconv.errors import DataconvError, UsageError
from dataconv.manifest import dataset_folders
from dataconv.messages import Notes, counted
from dataconv.natural_order import natural_order
from dataconv.options import Options
from dataconv.readers.base import Reader, Source
from dataconv.readers.discover import list_files, parse_roots
from dataconv.readers.image_store import holds_photos
from dataconv.readers.registry import reader_for
from dataconv.storage.files import Files, Folder, Walk, is_clutter

_USUAL_RESIZE = (256,)


def measure_paths(
    paths: list[Path], seconds: float, flags: dict[str, Any], starting: Callable[[str], None]
) -> list[Result]:
    """`flags` are those of `convert` for a source. `starting` is told what is measured next."""
    options = Options.parse(flags)
    for path in paths:
        if not path.exists():
            raise UsageError(f"{path} does not exist (the current folder is {Path.cwd()}).")
    end = time.perf_counter() + 0.9 * seconds
    return [
        _measure(path, (end - time.perf_counter()) / (len(paths) - number), options, starting)
        for number, path in enumerate(paths)
    ]


def _measure(
    path: Path, seconds: float, options: Options, starting: Callable[[str], None]
) -> Result:
    result, end = Result(str(path)), time.perf_counter() + seconds

    def left() -> float:
        return max(0.2, end - time.perf_counter())

    starting(f"{path}: looking at its files")
    files = _listed(result, path, seconds / 6)
    folder = next(iter(dataset_folders(path).values()), None)
    with tempfile.TemporaryDirectory(prefix="dataconv-", ignore_cleanup_errors=True) as work:
        found = _as_source(result, files, Path(work), options) if files and folder is None else None
        if folder or found:
            # Only these need torch, whose import must count against the time.
            from dataconv.bench.epochs import measure_dataset, measure_source
        starting(f"{path}: measuring its disk")
        with _scratch_in(path if path.is_dir() else path.parent) as scratch:
            own = [str(files.tree.local(name)) for name in files.paths]
            measure_disk(result, scratch, own, left() * (0.45 if folder or found else 0.9))
        starting(f"{path}: reading its samples")
        if isinstance(folder, Path):
            measure_dataset(result, folder, left())
        elif found:
            with _noted(result):
                measure_source(result, *found, left())
    return result


def _listed(result: Result, path: Path, seconds: float) -> Files:
    folder = path if path.is_dir() else path.parent
    tree, end = Folder(os.path.abspath(folder), str(folder)), time.perf_counter() + seconds
    names = [] if path.is_dir() else [path.name]
    with _noted(result), suppress(OSError):
        for name, _ in tree.walk("", Walk()) if path.is_dir() else ():
            if not any(map(is_clutter, name.split("/"))):
                names.append(name)
            if time.perf_counter() > end:
                count = counted(len(names), "file")
                result.notes.append(f"Only {count} could be listed in time. Give more --seconds.")
                break
    return Files(tree, names, np.zeros(len(names), np.uint64)).pick(natural_order(names))


def _as_source(
    result: Result, files: Files, work: Path, options: Options
) -> tuple[Reader[Any], Source, Options] | None:
    """The files as `dataconv convert` would read them, with any flags that we would advise."""
    notes = Notes(quiet=True)
    with _noted(result):
        reading = options.for_reading()
        if options.include or options.exclude:
            files, _ = list_files(parse_roots(result.path), reading, work, notes)
        whole = Source(result.path, files, files.pick([]), reading, notes, work)
        _, reader, claimed = reader_for(whole)
        has_photos = holds_photos(claimed.head(path, 1 << 26) for path in claimed.spread(3))
        if has_photos and not reading.images.are_given:
            options = replace(options, resize=_USUAL_RESIZE)
        others, reading = files.without(claimed), options.for_reading()
        return reader, replace(whole, files=claimed, others=others, options=reading), options
    return None


@contextmanager
def _noted(result: Result) -> Iterator[None]:
    try:
        yield
    except DataconvError as error:
        cause = str(error).removeprefix(f"{result.path}: ").partition("\n")[0].partition(". ")[0]
        advice = " Give bench the flags that dataconv convert asks for." * ("--" in str(error))
        result.notes.append(f"Its files weren't measured as samples: {cause.rstrip('.')}.{advice}")


@contextmanager
def _scratch_in(folder: Path) -> Iterator[Path | None]:
    with ExitStack() as stack:
        scratch = None
        # The superuser could write anyway, but whoever took the permission away meant it.
        with suppress(OSError):
            if folder.stat().st_mode & 0o222 or os.name == "nt":
                # Unlike tempfile, this gives up at once where Windows denies access.
                (probe := folder / f".dataconv-probe-{os.getpid()}").mkdir()
                probe.rmdir()
                made = tempfile.TemporaryDirectory(prefix=".dataconv-bench-", dir=folder)
                scratch = Path(stack.enter_context(made))
        yield scratch
