"""Converting and reading the tab workload, with its files cached."""

import sys
import time
from functools import partial
from pathlib import Path

import harness
import numpy as np
import torch
import webdataset
import workloads
from tab_by_hand import parse
from torch.utils.data import DataLoader, Dataset

import dataconv
from dataconv.columns import from_strings
from dataconv.formats import FORMATS
from dataconv.formats.base import Shard
from dataconv.manifest import read_manifest


class TextFiles(Dataset):
    def __init__(self, folder, count):
        self.folder, self.count = folder, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return parse(f"{self.folder}/{index}.txt")


class PlainMemmap(Dataset):
    def __init__(self, folder):
        self.x, self.y = (np.load(folder / name, mmap_mode="r") for name in ("x.npy", "y.npy"))

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        return torch.from_numpy(np.array(self.x[index])), int(self.y[index])


def converting(source, folder, count, repeats):
    peaks = []

    def ours(to):
        seconds, peak = harness.convert(source, folder / f"tab.{to}", "--to", to, "--workers", 2)
        peaks.append(peak)
        return count / seconds

    script = [
        sys.executable,
        Path(__file__).with_name("tab_by_hand.py"),
        source,
        folder / "by-hand",
    ]
    contestants = {"float() and np.save": lambda: count / harness.run_process(script)[0]}
    contestants |= {to: partial(ours, to) for to in FORMATS}
    harness.show("Converting", harness.in_turn(contestants, repeats), "float() and np.save")
    print(f"  dataconv's peak memory, all processes: {max(peaks) / 1e6:.0f} MB")


def reading(source, folder, count, repeats):
    datasets = {
        "text files": TextFiles(source, count),
        "np.memmap, a sample at a time": PlainMemmap(folder / "by-hand"),
        **{to: dataconv.open(folder / f"tab.{to}") for to in FORMATS},
    }
    size = read_manifest(folder / "tab.shards").size
    for shards in (40, 400):
        harness.convert(source, folder / f"tab.{shards}", "--shard-size", size // shards + 2000)
        datasets[f"{shards} shards"] = dataconv.open(folder / f"tab.{shards}")
    loaders = {name: DataLoader(data, 256, shuffle=True) for name, data in datasets.items()}
    tars = [path.as_posix() for path in sorted((folder / "tab.webdataset").glob("*.tar"))]
    stream = webdataset.WebDataset(tars, shardshuffle=100).shuffle(1000).decode()
    loaders["the webdataset library"] = DataLoader(stream.to_tuple("x.npy", "y.cls"), 256)
    contestants = {name: partial(harness.samples_per_second, x) for name, x in loaders.items()}
    rates = harness.in_turn(contestants, repeats)
    harness.show("Reading through a DataLoader", rates, "np.memmap, a sample at a time")
    tar_rates = {name: rate for name, rate in rates.items() if "webdataset" in name}
    harness.show("Reading the same tars", tar_rates, "the webdataset library")


def writing_tars(folder, repeats, count=10_000):
    x = np.load(folder / "by-hand" / "x.npy")[:count]
    keys = [f"{n}.txt" for n in range(count)]

    def library():
        with webdataset.TarWriter(str(folder / "by-hand" / "a.tar"), mtime=0) as tar:
            for n in range(count):
                tar.write({"__key__": f"{n:010}", "x.npy": x[n], "y.cls": 1, "key.txt": keys[n]})

    def ours():
        shard = Shard(0, 0, count, read_manifest(folder / "tab.shards").fields)
        batch = {"x": x, "y": np.ones(count, np.int64), "key": from_strings(keys)}
        # Bytes that are there already would not be written.
        (folder / "by-hand" / "shard-00000.tar").unlink(missing_ok=True)
        FORMATS["webdataset"].write(folder / "by-hand", shard, [batch])

    def rate(write):
        start = time.perf_counter()
        write()
        return count / (time.perf_counter() - start)

    contestants = {"TarWriter": partial(rate, library), "dataconv": partial(rate, ours)}
    harness.show("Writing tars", harness.in_turn(contestants, repeats), "TarWriter")


if __name__ == "__main__":
    args = harness.arguments(__doc__, count=100_000)
    source = workloads.tab(args.folder, args.count)
    converting(source, args.folder, args.count, args.repeats)
    reading(source, args.folder, args.count, args.repeats)
    writing_tars(args.folder, args.repeats)
