"""A transform in pure Python on two workers, in the Loader and in a DataLoader.

Both read the same converted dataset: tab from the cache, and with --evict also tab-large from a
cold disk. --evict and --prepare are as in cold_epoch.py. Photos go through torchvision's
RandAugment, for which the Loader is given no num_workers.
"""

import gc
import subprocess
import time
from functools import partial
from pathlib import Path

import harness
import workloads
from torch.utils.data import DataLoader
from torchvision import transforms as T

import dataconv

SECONDS_A_SAMPLE = 0.0002


def busy(turns, x):
    total = 0
    for number in range(turns):
        total += number * number
    return x


def transform():
    def seconds():
        start = time.perf_counter()
        busy(100_000, None)
        return time.perf_counter() - start

    return partial(busy, int(100_000 * SECONDS_A_SAMPLE / min(seconds() for _ in range(20))))


def rate(make, seconds=float("inf")):
    """From a loader's construction to the end of its epoch, or for as long as is given."""
    count, start = 0, time.perf_counter()
    for x, _ in make():
        count += len(harness.consume(x))
        if time.perf_counter() - start > seconds:
            break
    return count / (time.perf_counter() - start)


def contestants(data, size, **ours):
    return {
        "DataLoader": partial(DataLoader, data, size, True, num_workers=2),
        "Loader": partial(dataconv.Loader, data, size, True, num_workers=2, **ours),
    }


def cold(make):
    gc.collect()
    harness.make_cold(args.evict)
    return rate(make, args.seconds)


def compare(title, makers, measure):
    runs = {name: partial(measure, make) for name, make in makers.items()}
    harness.show(title, harness.in_turn(runs, args.repeats), "DataLoader")


def cached_tab():
    tab = dataconv.convert(workloads.tab_arrays(sources, 40_000), args.folder / "tab-40000.shards")
    for size in (16, 256):
        compare(
            f"cached, batch {size}", contestants(dataconv.open(tab, transform=slow), size), rate
        )


def cached_photos():
    photos = dataconv.convert(workloads.photos(sources), args.folder / "photos-256", resize=256)
    steps = T.Compose([T.RandomCrop(224), T.RandAugment(), T.ToTensor()])
    data = dataconv.open(photos, transform=steps)
    makers = contestants(data, 64) | {
        "Loader": partial(dataconv.Loader, data, 64, True),
        "Loader with num_workers=0": partial(dataconv.Loader, data, 64, True, num_workers=0),
    }
    compare("RandAugment, batch 64", makers, partial(rate, seconds=6))


def cold_tab():
    large = dataconv.convert(workloads.tab_arrays(sources), args.folder / "tab-large.shards")

    # Each run opens the dataset anew, since mapped pages would stay in the cache.
    def make(name):
        return contestants(dataconv.open(large, transform=slow), 256, memory="512MB")[name]()

    compare("cold, batch 256", {n: partial(make, n) for n in ("DataLoader", "Loader")}, cold)


if __name__ == "__main__":
    args = harness.arguments(__doc__, evict="", prepare="", sources="", seconds=30.0, only="")
    subprocess.run(args.prepare, shell=True, check=True)
    sources, slow = Path(args.sources or args.folder), transform()
    for case in [cached_tab, cached_photos] + [cold_tab] * bool(args.evict):
        if args.only in case.__name__:
            case()
