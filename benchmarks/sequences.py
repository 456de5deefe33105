"""Windows, buckets and audio crops, each beside the stock way to get the same batches."""

import harness
import numpy as np
import pandas as pd
import soundfile
import torch
from torch.utils.data import DataLoader, Dataset

import dataconv

LENGTH, HORIZON, RATE = 96, 24, 16_000


class SlicedArray(Dataset):
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __len__(self):
        return len(self.x) - LENGTH - HORIZON + 1

    def __getitem__(self, n):
        return self.x[n : n + LENGTH], self.y[n + LENGTH : n + LENGTH + HORIZON]


class CroppedFiles(Dataset):
    """It knows each file's length, and reads only the crop."""

    def __init__(self, folder, dtype):
        self.paths, self.dtype = sorted(folder.glob("*/*.wav")), dtype
        self.lengths = [soundfile.info(path).frames for path in self.paths]

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, n):
        start = int(torch.randint(self.lengths[n] - RATE + 1, ()))
        values, _ = soundfile.read(self.paths[n], RATE, start, dtype=self.dtype)
        return torch.from_numpy(values)[None], int(self.paths[n].parent.name)


def compare(title, stock, ours, batch_size, repeats):
    """The stock Dataset counts with its better number of workers."""
    loaders = {
        f"stock, {count} workers": DataLoader(
            stock, batch_size, True, num_workers=count, persistent_workers=count > 0
        )
        for count in (0, 2)
    }
    loaders["dataconv, DataLoader"] = DataLoader(ours, batch_size, True)
    loaders["dataconv, Loader"] = dataconv.Loader(ours, batch_size, True)
    runs = {name: lambda own=own: harness.samples_per_second(own) for name, own in loaders.items()}
    rates = harness.in_turn(runs, repeats)
    harness.show(title, rates, max((name for name in rates if "stock" in name), key=rates.get))


def windows(folder, repeats):
    values = np.random.default_rng(0).normal(size=(500_000, 8)).astype(np.float32)
    frame = pd.DataFrame(values, columns=[*"abcdefg", "target"])
    data = dataconv.open(dataconv.convert(frame, folder / "series.shards", overwrite=True))
    x, y = data.field("x"), data.field("y")
    ours = dataconv.SlidingWindows(data, LENGTH, HORIZON)
    for size in (32, 256):
        compare(
            f"Shuffled windows of 96 x 7, {size} a batch", SlicedArray(x, y), ours, size, repeats
        )


def buckets(folder):
    lengths = np.random.default_rng(0).integers(5, 501, 20_000)
    samples = ((np.ones((length, 4), np.float32), 0) for length in lengths)
    data = dataconv.open(dataconv.convert(samples, folder / "varied.shards", overwrite=True))
    print("\nPadding, for lengths from 5 to 500 and 64 a batch")
    for is_on, memory in (False, "2GB"), (True, "2GB"), (True, "32MB"):
        loader = dataconv.Loader(data, 64, True, bucket_by_length=is_on, memory=memory)
        filled, sizes = np.array([(x.sum(), x.numel()) for x, _ in loader]).T
        shares = 1 - filled / sizes
        print(
            f"  bucket_by_length={is_on}, memory={memory}: {1 - filled.sum() / sizes.sum():.1%} of "
            f"all values, {shares.mean():.1%} of a batch on average, {shares.max():.1%} at worst"
        )


def audio(folder, repeats):
    clips, random = folder / "clips", np.random.default_rng(0)
    for n in range(0 if clips.exists() else 4000):
        (clips / str(n % 10)).mkdir(parents=True, exist_ok=True)
        values = random.integers(-9000, 9000, random.integers(2 * RATE, 6 * RATE), np.int16)
        soundfile.write(clips / f"{n % 10}/{n}.wav", values, RATE)
    report = dataconv.convert(clips, folder / "clips.shards", overwrite=True)
    harness.read_into_cache(clips)
    for name, dtype in ("int16", None), ("float32", torch.float32):
        ours = dataconv.open(report, crop=RATE, random_crop=True, dtype=dtype)
        title = f"Random one-second crops as {name}, 64 a batch"
        compare(title, CroppedFiles(clips, name), ours, 64, repeats)


if __name__ == "__main__":
    args = harness.arguments(__doc__, only="windows buckets audio")
    if "windows" in args.only:
        windows(args.folder, args.repeats)
    if "buckets" in args.only:
        buckets(args.folder)
    if "audio" in args.only:
        audio(args.folder, args.repeats)
