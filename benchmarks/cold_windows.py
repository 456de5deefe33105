"""A shuffled epoch of windows from a cold disk: the bytes that it reads, and its speed.

--evict and --prepare are as in cold_epoch.py. The system's cache would hide a second read, so the
bytes are those that the process asks for.
"""

import subprocess
import time

import harness
import numpy as np
import psutil
from cold_epoch import sequential_rate

import dataconv

COLUMNS = 64


def epoch(path, memory):
    loader = dataconv.Loader(
        dataconv.SlidingWindows(dataconv.open(path), 96, 24, stride=4), 256, True, memory=memory
    )
    me, start = psutil.Process(), time.perf_counter()
    before = me.io_counters().read_chars
    seconds = []
    for _ in range(3):
        for x, _ in loader:
            harness.consume(x)
        seconds.append(time.perf_counter() - start)
    # Each epoch reads the start of the next, so three count that only once.
    return (me.io_counters().read_chars - before) / 3, seconds[0]


if __name__ == "__main__":
    args = harness.arguments(
        __doc__, rows=4_000_000, memory="256MB", evict=harness.DROP_CACHES, prepare=""
    )
    subprocess.run(args.prepare, shell=True, check=True)
    x = np.random.default_rng(0).random((args.rows, COLUMNS), np.float32)
    sources = {"a table": x, "8 long sequences": x.reshape(8, -1, COLUMNS)}
    reports = {
        name: dataconv.convert(source, args.folder / f"windows-{n}", to="memmap", overwrite=True)
        for n, (name, source) in enumerate(sources.items())
    }
    for name, report in reports.items():
        harness.make_cold(args.evict)
        disk = sequential_rate(report.path / "x.npy")
        harness.make_cold(args.evict)
        read, seconds = epoch(report.path, args.memory)
        print(
            f"{name:18} {read / x.nbytes:.2f} reads of each byte an epoch; the cold one runs at "
            f"{x.nbytes / seconds / disk:.0%} of {disk / 1e6:.0f} MB/s",
            flush=True,
        )
