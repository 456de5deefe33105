"""Measuring a converted dataset through the DataLoader and the Loader."""

from __future__ import annotations

import time
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader, Subset

from dataconv.bench.results import Epoch, Result
from dataconv.loading.dataset import ConvertedDataset, open
from dataconv.loading.loader import Loader
from dataconv.manifest import read_manifest
from dataconv.storage import system

_CACHED_BYTES = 64_000_000
_MOST_COLD_BYTES = 1_000_000_000
_CROP = 224


def measure_dataset(result: Result, folder: Path, seconds: float) -> None:
    manifest = read_manifest(folder)
    count, sample_bytes, share = manifest.count, manifest.size / manifest.count, seconds / 5
    readable = share * result.sequential_mb_s * 1e6

    def evicted() -> ConvertedDataset:
        if not all([system.evict(str(folder / file.path)) for file in manifest.files]):  # noqa: C419
            result.cold = False
        return opened(folder)

    def first(data: ConvertedDataset, size: float) -> Subset[Any]:
        return Subset(data, range(max(1, min(count, int(size / sample_bytes)))))

    some = first(opened(folder), min(_CACHED_BYTES, readable / 2))
    rates = {"Loader, cached": loader_rate(some, share / 2)}
    rates["DataLoader, cached"] = rate(
        DataLoader(some, batch_size(some), True), share / 2, again=True
    )
    # Mapped pages can't be evicted.
    del some
    size = min(_MOST_COLD_BYTES, readable, rates["Loader, cached"] * share * sample_bytes)
    some = first(evicted(), size)
    rates["Loader, cold"] = rate(Loader(some, batch_size(some), True), 2 * share)
    del some
    rates["DataLoader, cold"] = rate(
        DataLoader(evicted(), 16 if result.kind == "hdd" else 64, True), share
    )

    result.samples = count
    result.epochs = [
        Epoch(way, rates[way], count / rates[way]) for way in sorted(rates, reverse=True)
    ]
    if (gain := rates["Loader, cold"] / rates["DataLoader, cold"]) > 2:
        result.advice = (
            f"While the data isn't cached, dataconv.Loader reads it {gain:,.0f} times as fast as a "
            "DataLoader. That is every epoch if the dataset is larger than your memory."
        )


def opened(folder: Path) -> ConvertedDataset:
    manifest = read_manifest(folder)
    main = manifest.fields[manifest.input]
    return open(folder, crop=_CROP if main.is_image and None in main.shape else None)


def batch_size(data: Subset[Any] | ConvertedDataset) -> int:
    return 256 if getattr(data[0][0], "nbytes", 0) < 50_000 else 32


def loader_rate(data: Subset[Any] | ConvertedDataset, seconds: float) -> float:
    loader = Loader(data, batch_size(data), True)
    next(iter(loader))
    return rate(loader, seconds, again=True)


def rate(loader: Iterable[Any], seconds: float, again: bool = False) -> float:
    """Samples a second, over an epoch or `seconds` of it; with `again`, always for `seconds`."""
    count, start = 0, time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        while not count or (again and time.perf_counter() - start < seconds):
            for batch in loader:
                count += len(batch[0])
                if time.perf_counter() - start > seconds:
                    break
    return count / (time.perf_counter() - start)
