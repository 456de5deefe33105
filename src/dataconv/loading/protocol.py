"""All that the Loader knows of a dataset."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch

from dataconv.columns import Batch
from dataconv.dtypes import Array
from dataconv.loading.buffer import Run


@dataclass(frozen=True)
class Description:
    """Facts about a dataset and its batches. The Loader asks anew for each epoch."""

    # What messages call the dataset.
    name: str
    # Tells this dataset from others in a saved state.
    checksum: int
    # What a batch holds, in order, and the dtypes of those that are cast on reading.
    fields: tuple[str, ...]
    dtypes: dict[str, torch.dtype]
    # The field that a batch transform gets, and its stored statistics.
    input: str
    statistics: dict[str, Any] | None
    # The field of class numbers, if there is one.
    label: str | None
    # The stored fields that can be read without reading through the others.
    separate: frozenset[str]
    # Whether a batch is just rows of the stored arrays, so that many can be gathered at once.
    is_plain: bool
    # Whether batches may be made on several threads at once, and gain from it.
    is_parallel: bool
    # Whether `batch` draws random numbers.
    is_random: bool


class Loadable(Protocol):
    """Samples that can be read from the disk in bulk, and made into batches later."""

    def __len__(self) -> int: ...

    def describe(self) -> Description: ...

    def sizes(self, rows: Array | None) -> dict[str, Array | int]:
        """For each stored field that a batch needs, the bytes of each row, or one size for all."""

    def read(
        self, names: Sequence[str], rows: Array, spare_bytes: int, stop: threading.Event
    ) -> Batch:
        """Read stored fields of sorted rows, with about `spare_bytes` of reads under way."""

    def batch(self, run: Run, random: np.random.Generator | None, at_once: int) -> Any:
        """Make one batch. `at_once` batches, this among them, share the processors."""
