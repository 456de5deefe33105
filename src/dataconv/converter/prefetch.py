"""Reading many small files from a hard disk in the order in which they lie there.

One thread pulls a group of files into the system's cache, where the workers then find them.
"""

from __future__ import annotations

import random
import threading
import time
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from dataconv.storage import system
from dataconv.storage.files import Files

if TYPE_CHECKING:
    from dataconv.converter.stage import StageTask


_PROBES = 24
_SEEK_SECONDS = 0.001
# Scattered files share a pass of the head only if many are wanted at once.
_GROUP_BYTES = 512 << 20
_PAGE = 4096
# Larger files are read at the disk's sequential rate in any order.
_SMALL_FILE = 4 << 20


def files_at_a_time(files: Files) -> int:
    """How many files to read in disk order at a time: 0 where the disk has no slow seeks."""
    if len(files) < 10 * _PROBES or files.tree.local(files.paths[0]) is None:
        return 0
    slow, sizes = 0, []
    # Unseeded, since an earlier run's probes would still be cached.
    for path in random.Random().sample(files.paths, _PROBES):
        start = time.perf_counter()
        sizes.append(files.stamp(path)[0])
        files.head(path, 1)
        slow += time.perf_counter() - start > _SEEK_SECONDS
        if slow > _PROBES // 4:
            size = sum(sizes) // len(sizes)
            return _GROUP_BYTES // (size + _PAGE - size % _PAGE) if size < _SMALL_FILE else 0
    return 0


def in_disk_order(files: Files, slow: bool) -> list[str]:
    return files.pick(np.argsort(files.positions).tolist()).paths if slow else files.paths


def prefetched(tasks: Iterable[StageTask], count: int) -> Generator[StageTask]:
    """Yield the same tasks, each once its files are cached, fetching `count` files at a time."""
    if not count:
        yield from tasks
        return
    stop = threading.Event()
    with ThreadPoolExecutor(1, "dataconv-prefetch") as thread:
        try:
            ready: list[StageTask] = []
            for group in _groups(tasks, count):
                fetching = thread.submit(_fetch, group, stop)
                yield from ready
                fetching.result()
                ready = group
            yield from ready
        finally:
            stop.set()


def _groups(tasks: Iterable[StageTask], size: int) -> Iterator[list[StageTask]]:
    group, count = [], 0
    for task in tasks:
        group.append(task)
        count += len(task.part.files)
        # A part of one file is a large one, and may carry its data.
        if count >= size or len(task.part.files) < 2:
            yield group
            group, count = [], 0
    yield group


def _fetch(group: list[StageTask], stop: threading.Event) -> None:
    wanted: list[tuple[int, str, Files, bool]] = []
    for task in group:
        files, staged = task.part.files, task.receipt.exists()
        places = zip(files.positions.tolist(), files.paths, strict=True)
        wanted += [(position, path, files, staged) for position, path in places]
    wanted.sort(key=lambda entry: entry[0])
    # Inodes lie apart from the data, so taking all of them first saves a seek for each few files.
    sizes = [0 if stop.is_set() else files.stamp(path)[0] for _, path, files, _ in wanted]
    for (_, path, files, staged), size in zip(wanted, sizes, strict=True):
        if stop.is_set():
            return
        if size and not staged and (local := files.tree.local(path)) is not None:
            with suppress(OSError):
                system.start_reading(local, min(size, _SMALL_FILE))
