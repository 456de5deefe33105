"""From NumPy columns to tensors."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from dataconv.core.dtypes import BFLOAT16, Array
from dataconv.core.errors import UsageError


def to_tensor(array: Array) -> torch.Tensor:
    """A tensor that shares the array's memory."""
    if array.dtype.kind == "V":
        assert array.dtype == BFLOAT16
        return torch.from_numpy(array.view(np.uint16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def torch_seeded() -> np.random.Generator:
    """Random numbers that follow torch's seed, which a DataLoader sets anew in each worker."""
    return np.random.default_rng(int(torch.randint(2**62, (), device="cpu")))


def pad(samples: Sequence[torch.Tensor], value: float) -> torch.Tensor:
    """The samples stacked, each filled up at the end of every axis to the largest."""
    shape = [max(lengths) for lengths in zip(*(sample.shape for sample in samples), strict=True)]
    first = samples[0]
    if not first.is_floating_point():
        low, high = 0, 1
        if first.dtype != torch.bool:
            low, high = torch.iinfo(first.dtype).min, torch.iinfo(first.dtype).max
        if not low <= value <= high or value % 1:
            raise UsageError(f"pad_value={value} does not fit {first.dtype}. Choose one that does.")
    batch = torch.full((len(samples), *shape), value, dtype=first.dtype, device=first.device)
    for target, sample in zip(batch, samples, strict=True):
        if len(shape) and sample.shape[1:] == target.shape[1:]:
            target[: len(sample)] = sample
        else:
            target[tuple(map(slice, sample.shape))] = sample
    return batch
