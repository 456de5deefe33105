"""Measuring a disk with reads that pass by the cache."""

from __future__ import annotations

import mmap
import os
import random
import shutil
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path

import numpy as np

from dataconv.bench.report import BLOCK_SIZES, PAGE, READERS, Result
from dataconv.errors import DataconvError
from dataconv.messages import show_size
from dataconv.storage import system

_LARGEST_SCRATCH = 1 << 29
_LEAST_SCRATCH = 1 << 23
_SMALL_FILES = 1000
_MOST_OPEN = 100
# The middle time of a random read: no SSD is this slow, and none this fast.
_SEEKING_SECONDS = 1e-3
_MEMORY_SECONDS = 8e-6


@dataclass(frozen=True)
class TestFile:
    path: str
    size: int


def measure_disk(result: Result, scratch: Path | None, own: Sequence[str], seconds: float) -> None:
    """Fill in the disk's figures, from scratch files if they can be written, else from `own`."""
    end = time.perf_counter() + seconds
    large: list[TestFile] = []
    if scratch is not None:
        with suppress(OSError):
            large, small = _write_scratch(scratch, seconds / 4)
    if not large:
        large, small = _own_files(result, own, seconds / 5)
    result.cold = all([system.evict(target.path) for target in large])  # noqa: C419
    share = max(0.05, (end - time.perf_counter()) / 12)

    count, size, took = _read(_in_order(large), 1 << 20, 2.5 * share)
    result.sequential_mb_s = size / took.sum() / 1e6
    for block in BLOCK_SIZES:
        if fitting := [target for target in large if target.size >= block or block == PAGE]:
            count, size, took = _read(
                _at_random(fitting, block), block, share * (1 + 2 * (block == PAGE))
            )
            result.mb_s_by_block_size[block] = size / took.sum() / 1e6
        if block == PAGE:
            middle, slow = np.percentile(took, [50, 99]).tolist()
            result.random_iops = result.iops_by_readers[1] = count / took.sum()
            result.latency_ms = {"median": middle * 1e3, "p99": slow * 1e3}
    for readers in READERS[1:]:
        result.iops_by_readers[readers] = _together(large, readers, 0.6 * share)
    if small:
        result.small_files_s = 1 / np.mean(read_cold(small, share)[1])

    # Neighbouring reads are quick on any disk, so the mean counts where the files are small.
    seeks = max(middle, 1 / result.random_iops / 2) > _SEEKING_SECONDS
    result.kind = "hdd" if seeks else "memory" if middle < _MEMORY_SECONDS else "ssd"
    if not result.cold:
        result.notes.append(
            "The files stayed in the system's cache, as they do on a RAM disk."
            if result.kind == "memory"
            else "That the reads passed by the system's cache can't be confirmed here."
        )


def _write_scratch(folder: Path, seconds: float) -> tuple[list[TestFile], list[str]]:
    limit = min(_LARGEST_SCRATCH, shutil.disk_usage(folder).free // 10)
    if limit < 2 * _LEAST_SCRATCH:
        return [], []
    start, size = time.perf_counter(), 0
    small = [str(folder / f"small-{number}") for number in range(_SMALL_FILES)]
    for number, path in enumerate(small):
        with system.open_uncached(path, writing=True) as file:
            file.write(os.urandom(PAGE))
        if number >= 20 and time.perf_counter() - start > seconds / 4:
            small = small[: number + 1]
            break
    # Random and never repeated, since some disks compress or share equal blocks.
    block = np.random.default_rng().integers(0, 2**63, _LEAST_SCRATCH // 8)
    with system.open_uncached(str(folder / "large"), writing=True) as file:
        while size + block.nbytes <= limit and (not size or time.perf_counter() - start < seconds):
            block += 1
            size += file.write(block.data)
            os.fsync(file.fileno())
    return [TestFile(str(folder / "large"), size)], small


def _own_files(
    result: Result, paths: Sequence[str], seconds: float
) -> tuple[list[TestFile], list[str]]:
    found, end = [], time.perf_counter() + seconds
    for path in random.sample(paths, min(len(paths), 5000)):
        with suppress(OSError):
            if (size := os.stat(path).st_size) and os.access(path, os.R_OK):
                found.append(TestFile(path, size))
        if found and time.perf_counter() > end:
            break
    if not found:
        raise DataconvError(
            f"{result.path}: expected room for scratch files, or files to read, and found neither. "
            "Choose another folder on the same drive."
        )
    large = sorted(found, key=lambda target: -target.size)[:_MOST_OPEN]
    result.notes.append("Nothing could be written there, so its own files were measured.")
    if large[0].size < _LEAST_SCRATCH:
        result.notes.append(
            f"The largest has {show_size(large[0].size)}, so the disk's sequential rate is higher "
            "than the one shown."
        )
    return large, [target.path for target in found if target.size <= 1 << 20]


def _in_order(targets: Sequence[TestFile]) -> Iterator[tuple[str, int]]:
    while True:
        for target in targets:
            yield from ((target.path, start) for start in range(0, target.size, 1 << 20))


def _at_random(targets: Sequence[TestFile], block: int) -> Iterator[tuple[str, int]]:
    ends = list(accumulate(target.size for target in targets))
    while True:
        (target,) = random.choices(targets, cum_weights=ends)
        yield target.path, random.randrange(max(1, target.size // block)) * block


def _read(
    places: Iterable[tuple[str, int]],
    block: int,
    seconds: float,
    stop: threading.Event | None = None,
) -> tuple[int, int, np.ndarray[tuple[int], np.dtype[np.float64]]]:
    """Read blocks for `seconds`. Return the number of reads, their bytes and each one's time."""
    files, took, size = {}, [], 0
    with ExitStack() as stack, mmap.mmap(-1, block) as buffer:
        buffer.write(bytes(block))
        end = time.perf_counter() + seconds
        for path, start in places:
            if path not in files:
                files[path] = stack.enter_context(system.open_uncached(path))
            files[path].seek(start)
            before = time.perf_counter()
            size += files[path].readinto(buffer)
            took.append(time.perf_counter() - before)
            if before + took[-1] > end or (stop and stop.is_set()):
                break
    return len(took), size, np.array(took)


def _together(targets: Sequence[TestFile], readers: int, seconds: float) -> float:
    start, stop = time.perf_counter(), threading.Event()
    own = targets[: max(1, _MOST_OPEN // readers)]
    with ThreadPoolExecutor(readers) as threads:
        try:
            jobs = [
                threads.submit(_read, _at_random(own, PAGE), PAGE, seconds, stop)
                for _ in range(readers)
            ]
            return sum(job.result()[0] for job in jobs) / (time.perf_counter() - start)
        finally:
            stop.set()


def read_cold(paths: Sequence[str], seconds: float) -> tuple[list[str], list[float], bool]:
    """Whole files at random: those read in time, their seconds, and whether all were cold.

    Their directory entries are cached, as they are for most of an epoch.
    """
    done: list[str] = []
    took, cold = [], True
    end = time.perf_counter() + seconds
    waiting = random.sample(paths, min(len(paths), 20_000))
    while waiting and (not done or time.perf_counter() < end):
        # Evicting may seek too, so it is kept apart from the reads, whose seeks it would change.
        group = [waiting.pop() for _ in range(min(len(waiting), 8 + min(len(done), 56)))]
        group = [path for path in group if os.access(path, os.R_OK)]
        cold &= all([system.evict(path) for path in group])  # noqa: C419
        for path in group:
            before = time.perf_counter()
            with open(path, "rb", buffering=0) as file:
                file.read()
            took.append(time.perf_counter() - before)
        done += group
    return done, took, cold
