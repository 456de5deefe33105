"""Balanced sampling, joined datasets and an unsorted Subset from a cold disk.

The figure is the bytes that the Loader reads in a second, against the disk's sequential rate.
--evict and --prepare are as in cold_epoch.py. It needs Linux, which counts a process's bytes.
"""

import statistics
import subprocess
import time
from pathlib import Path

import harness
import numpy as np
import psutil
import workloads
from cold_epoch import sequential_rate
from torch.utils.data import Subset, WeightedRandomSampler

import dataconv


def loaders(shards, memmap, memory):
    """Each case's name, and a function that makes its Loader."""
    options = {"batch_size": 256, "memory": memory}

    def balanced():
        data = dataconv.open(shards)
        # As if a tenth of the samples, stored together, were of a rare class.
        weights = np.where(np.arange(len(data)) < len(data) // 10, 9, 1)
        return dataconv.Loader(data, sampler=WeightedRandomSampler(weights, len(data)), **options)

    def joined():
        both = dataconv.open(shards) + dataconv.open(memmap)
        return dataconv.Loader(both, shuffle=True, **options)

    def unsorted():
        data = dataconv.open(shards)
        rows = np.random.default_rng(0).permutation(len(data))
        return dataconv.Loader(Subset(data, rows), **options)

    def shuffled():
        return dataconv.Loader(dataconv.open(shards), shuffle=True, **options)

    cases = shuffled, balanced, joined, unsorted
    return {case.__name__: case for case in cases}


def epoch(make):
    """The seconds, the bytes read and the samples."""
    me = psutil.Process()
    before, start = me.io_counters().read_chars, time.perf_counter()
    count = sum(len(y) for _, y in make())
    return time.perf_counter() - start, me.io_counters().read_chars - before, count


if __name__ == "__main__":
    args = harness.arguments(
        __doc__, memory="512MB", evict=harness.DROP_CACHES, prepare="", sources="", only=""
    )
    subprocess.run(args.prepare, shell=True, check=True)
    source = workloads.tab_arrays(Path(args.sources or args.folder))
    shards, memmap = (
        dataconv.convert(source, args.folder / f"tab-large.{to}", to=to)
        for to in ("shards", "memmap")
    )
    for name, make in loaders(shards, memmap, args.memory).items():
        runs = []
        for _ in range(args.repeats if args.only in name else 0):
            harness.make_cold(args.evict)
            disk = sequential_rate(memmap.path / "x.npy")
            harness.make_cold(args.evict)
            seconds, size, count = epoch(make)
            runs.append((size / seconds / disk, disk, size, seconds, count / seconds))
        if runs:
            share, disk, size, seconds, rate = statistics.median_low(runs)
            print(
                f"{name:10} {rate:9,.0f} samples/s, {size / 1e9:.2f} GB in {seconds:.1f} s, "
                f"{share:.0%} of {disk / 1e6:.0f} MB/s",
                flush=True,
            )
