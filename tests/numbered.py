"""A dataset whose samples say which they are, for the tests of the Loader."""

import numpy as np
import pytest
import torch

import dataconv

COUNT = 1000
MEMORIES = pytest.mark.parametrize("memory", ["1GB", "30kB"])


def numbered(to="shards", ragged=False, count=COUNT, classes=2, out="out", first=0, **reading):
    """Sample n is filled with `first` + n, and the labels are sorted."""
    x = [np.full((1 + n % 5 if ragged else 4, 8), first + n, np.float32) for n in range(count)]
    y = np.arange(count) * classes // count
    size = "1MB" if to == "webdataset" else "40kB"
    return dataconv.open(dataconv.convert((x, y), out, to=to, shard_size=size), **reading)


def numbers(batches):
    return [int(n) for batch in batches for n in batch[0][:, 0, 0]]


def same(one, other):
    pairs = (pair for a, b in zip(one, other, strict=True) for pair in zip(a, b, strict=True))
    return all(torch.equal(a, b) if torch.is_tensor(a) else list(a) == list(b) for a, b in pairs)
