"""What a batch transform may know of the batch that the Loader hands it."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np


@dataclass
class BatchContext:
    """`seed` is made of the Loader's seed, the epoch, the rank and the batch's number."""

    seed: tuple[int, ...]
    statistics: dict[str, Any] | None

    @cached_property
    def random(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)


CURRENT: ContextVar[BatchContext | None] = ContextVar("dataconv batch", default=None)
