"""The image recipe's second epoch from a cold disk, against the most that it could be.

That is the lesser of the disk's sequential rate and the rate from memory. The dataset leaves the
system's cache before each epoch, as one larger than the machine's memory would. It needs Linux.
--evict and --prepare are as in cold_epoch.py.
"""

import gc
import os
import statistics
import subprocess
import time
from pathlib import Path

import harness
import workloads
from cold_epoch import sequential_rate
from torchvision.transforms import v2

import dataconv

RECIPE = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])


def forget(path):
    for shard in path.iterdir():
        with shard.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def second_epoch(path, memory, fast_decode):
    """Samples a second."""
    data = dataconv.open(path, transform=RECIPE, fast_decode=fast_decode)
    loader = dataconv.Loader(data, 64, shuffle=True, memory=memory)
    for _ in range(2):
        start = time.perf_counter()
        count = sum(len(harness.consume(x)) for x, _ in loader)
        seconds = time.perf_counter() - start
        forget(path)
    return count / seconds


def one_round(report, fast_decode, args):
    """The share, and the samples a second: streamed, at the disk's rate, and from memory."""
    size = report.manifests[""].size
    cached = second_epoch(report.path, 2 * size, fast_decode)
    gc.collect()  # A modelled disk may want its files closed.
    harness.make_cold(args.evict)
    disk = sequential_rate(min(report.path.glob("*.safetensors"))) * report.count / size
    harness.make_cold(args.evict)
    streamed = second_epoch(report.path, args.memory, fast_decode)
    return streamed / min(disk, cached), streamed, disk, cached


if __name__ == "__main__":
    args = harness.arguments(
        __doc__, memory="512MB", evict=harness.DROP_CACHES, prepare="", sources="", only=""
    )
    subprocess.run(args.prepare, shell=True, check=True)
    sources, out = Path(args.sources or args.folder), args.folder / "recipe"
    jpeg = dataconv.convert(
        workloads.photos_repeated(sources), out / "jpeg", resize=375, quality=90
    )
    raw = dataconv.convert(workloads.photos(sources), out / "raw", resize=375, store="raw")
    cases = {"JPEG": (jpeg, False), "JPEG, fast_decode": (jpeg, True), "raw": (raw, False)}
    for name in (name for name in cases if args.only in name):
        rounds = [one_round(*cases[name], args) for _ in range(args.repeats)]
        share, streamed, disk, cached = statistics.median_low(rounds)
        print(
            f"{name:18} {streamed:6,.0f} samples/s, {share:.0%} of the lesser of the disk's "
            f"{disk:,.0f} and memory's {cached:,.0f}; all: {[round(r[0], 2) for r in rounds]}",
            flush=True,
        )
