"""The number of samples in a batch of any structure, and a larger batch like it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import PackedSequence, pack_sequence, unpack_sequence


def size_of(batch: Any, expected: int | None) -> int | None:
    """The loader's `expected` size if the batch bears it out, or else what most parts have."""
    parts = list(_lengths(batch))
    if any(expected in lengths for lengths in parts):
        return expected
    if not parts:
        return None
    # A square part, such as an attention mask, tells nothing.
    return max(parts[0], key=lambda size: sum(own.count(size) == 1 for own in parts)) or None


def _lengths(batch: Any) -> Iterator[tuple[int, ...]]:
    """For each part, the lengths that may count samples: time may come before them."""
    if isinstance(batch, PackedSequence):
        yield (int(batch.batch_sizes[0]),)
    elif isinstance(batch, torch.Tensor | np.ndarray):
        if batch.ndim:
            yield tuple(batch.shape[:2])
    elif isinstance(batch, Mapping | list | tuple):
        items = batch.values() if isinstance(batch, Mapping) else batch
        yield from (lengths for item in items for lengths in _lengths(item))


def repeated(batch: Any, size: int, factor: int, axes: tuple[int, int]) -> Any:
    """Each part repeated along the first of `axes` that has the length `size`."""
    if isinstance(batch, PackedSequence):
        return pack_sequence(unpack_sequence(batch) * factor, enforce_sorted=False)
    if isinstance(batch, torch.Tensor | np.ndarray):
        join: Any = torch.cat if torch.is_tensor(batch) else np.concatenate
        axis = next((n for n in axes if batch.shape[n : n + 1] == (size,)), None)
        return batch if axis is None else join([batch] * factor, axis)
    if isinstance(batch, Mapping):
        return {key: repeated(value, size, factor, axes) for key, value in batch.items()}
    if not isinstance(batch, list | tuple):
        return batch
    # A list may have an item for each sample, such as a name or an array of its own length.
    if len(batch) == size > 2 * sum(_is_a_field(item, size) for item in batch):
        return batch * factor
    items = [repeated(item, size, factor, axes) for item in batch]
    return getattr(batch, "_make", type(batch))(items)


def _is_a_field(item: Any, size: int) -> bool:
    return size_of(item, size) == size or (isinstance(item, list | tuple) and len(item) == size)
