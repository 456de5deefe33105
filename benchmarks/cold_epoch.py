"""A shuffled epoch from a cold disk, against that disk's sequential rate.

--evict is a shell command that empties the drive's caches. --prepare runs before anything is
written, for a modelled disk whose delays can be turned off.
"""

import subprocess
import sys
import threading
import time
from pathlib import Path

import harness
import numpy as np
import psutil
import workloads

import dataconv


def epoch(path, memory):
    """Prints the seconds, the imbalance and the growth of memory. It needs a fresh process."""
    photos = "photos" in path
    data = dataconv.open(path, **({"crop": 224, "fast_decode": True} if photos else {}))
    me, loader_class = psutil.Process(), dataconv.Loader
    sizes, done = [me.memory_info().rss], threading.Event()

    def watch_memory():
        while not done.wait(0.02):
            sizes.append(me.memory_info().rss)

    threading.Thread(target=watch_memory, daemon=True).start()
    start = time.perf_counter()
    loader = loader_class(data, 64 if photos else 256, shuffle=True, memory=memory)
    labels = [y.numpy().copy() for _, y in loader]
    seconds = time.perf_counter() - start
    done.set()
    shares = [np.mean(y < (5 if photos else 1)) for y in labels[:-1]]
    print(seconds, np.std(shares) / (0.5 / len(labels[0]) ** 0.5), max(sizes) - sizes[0])


def sequential_rate(path):
    start, size = time.perf_counter(), 0
    with path.open("rb", buffering=0) as file:
        while size < 600_000_000 and (block := file.read(1 << 20)):
            size += len(block)
    return size / (time.perf_counter() - start)


def datasets(folder, sources, count):
    for to in ("memmap", "shards", "webdataset"):
        yield folder / f"tab-large.{to}", workloads.tab_arrays(sources, count), {"to": to}
    yield folder / "photos.shards", workloads.photos_repeated(sources), {"resize": 256}


if __name__ == "__main__" and sys.argv[1] == "epoch":
    epoch(*sys.argv[2:])
elif __name__ == "__main__":
    args = harness.arguments(
        __doc__,
        count=1_500_000,
        memory="512MB",
        evict=harness.DROP_CACHES,
        prepare="",
        sources="",
        only="",
    )
    subprocess.run(args.prepare, shell=True, check=True)
    reports = [
        dataconv.convert(source, out, **options)
        for out, source, options in datasets(
            args.folder, Path(args.sources or args.folder), args.count
        )
        if args.only in out.name or out.suffix == ".memmap"
    ]
    for report in (report for report in reports if args.only in report.path.name):
        manifest, runs = report.manifests[""], []
        size = manifest.size
        if manifest.fields["x"].dense and manifest.format != "webdataset":
            size = manifest.count * (manifest.fields["x"].sample_bytes + 8)
        for _ in range(args.repeats):
            harness.make_cold(args.evict)
            disk = sequential_rate(reports[0].path / "x.npy")
            harness.make_cold(args.evict)
            output = subprocess.check_output(
                [sys.executable, __file__, "epoch", report, args.memory]
            )
            seconds, imbalance, growth = map(float, output.split())
            runs.append((size / seconds / disk, disk, manifest.count / seconds, imbalance, growth))
        share, disk, rate, imbalance, growth = sorted(runs)[len(runs) // 2]
        print(
            f"{report.path.name:22} {rate:9,.0f} samples/s, {share:.0%} of {disk / 1e6:.0f} MB/s, "
            f"imbalance {imbalance:.2f}, memory +{growth / 1e6:.0f} MB",
            flush=True,
        )
