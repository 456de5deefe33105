"""Time and memory at a million files and at 10 GB, many shards, and many samples."""

import resource
import time

import harness
import numpy as np
import psutil
import workloads
from torch.utils.data import DataLoader

import dataconv


def converting(title, sources, out, *flags):
    for count, source in sources.items():
        harness.read_into_cache(source)
        seconds, peak = harness.convert(source, out, *flags)
        print(
            f"{title}, {count:,} samples: {seconds / count * 1e6:.1f} µs each, {peak / 1e6:.0f} MB",
            flush=True,
        )
    harness.remove(out)


def files(folder):
    converting(
        "text files", {n: workloads.tab(folder, n) for n in (100_000, 1_000_000)}, folder / "out"
    )


def arrays(folder):
    sources = {n: workloads.tab_arrays(folder, n) for n in (1_100_000, 11_000_000)}
    converting("arrays", sources, folder / "out")
    converting("arrays with --shuffle", sources, folder / "out", "--shuffle")


def shards(folder):
    x = np.zeros((50_000, 100), np.float32)
    report = dataconv.convert(x, folder / "many-shards", shard_size=4200, overwrite=True)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    opener, start = dataconv.open, time.perf_counter()
    data = opener(report)
    print(f"{len(report.manifests[''].files):,} shards open in {time.perf_counter() - start:.2f} s")
    for loader in (DataLoader(data, 256, True), dataconv.Loader(data, 256, True, memory="4MB")):
        print(f"  {type(loader).__name__} under ulimit -n 256: {sum(len(x) for (x,) in loader):,}")


def samples(folder):
    source = np.zeros((10_000_000, 8), np.float32), np.zeros(10_000_000, np.int64)
    data = dataconv.open(dataconv.convert(source, folder / "many-samples", overwrite=True))
    sizes = []
    for number, _ in enumerate(DataLoader(data, 4096, True, num_workers=2)):
        if number % 300 == 20:
            # Pages of the dataset's own files are the system's cache, not a worker's memory.
            maps = (own for child in psutil.Process().children() for own in child.memory_maps())
            sizes.append(sum(own.private_dirty for own in maps if "many-samples" not in own.path))
    print("two workers' private MB over 10,000,000 samples:", *(round(s / 1e6) for s in sizes))


if __name__ == "__main__":
    args = harness.arguments(__doc__, only="files,arrays,samples,shards")
    for name in args.only.split(","):
        {"files": files, "arrays": arrays, "samples": samples, "shards": shards}[name](args.folder)
