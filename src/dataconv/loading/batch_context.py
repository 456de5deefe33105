"""Where transforms get their random numbers and statistics."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch


@dataclass
class BatchContext:
    """What the Loader tells a batch transform. `seed` is its seed, the epoch, rank and batch."""

    seed: tuple[int, ...]
    statistics: dict[str, Any] | None

    @cached_property
    def random(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)


def torch_seeded() -> np.random.Generator:
    """Random numbers that follow torch's seed, which a DataLoader sets anew in each worker."""
    return np.random.default_rng(int(torch.randint(2**62, (), device="cpu")))


# A context variable, since a user's own function may stand between the Loader and our transforms.
CURRENT: ContextVar[BatchContext | None] = ContextVar("dataconv batch", default=None)
