"""Tensors and batches: from NumPy, padded, and through the DataLoader's collation.

Whatever `__getitems__` returns goes to `collate_fn`, and a user's own must see a list of samples.
The default one dispatches on the type of the first sample, so our own `Sample` type leads it back
here, where a finished batch passes through untouched.
"""

from __future__ import annotations

from collections import UserList
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import default_collate_fn_map

from dataconv.dtypes import BFLOAT16, Array
from dataconv.errors import UsageError


class Sample(tuple[Any, ...]):
    """A tuple that knows which of its places to pad when it is batched, and with what."""

    padding: dict[int, float] = {}  # noqa: RUF012

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)


class FinishedBatch(UserList[Any]):
    """A list of samples that is built only if somebody looks at it."""

    def __init__(self, columns: Sequence[Any]) -> None:
        self.columns = columns

    @cached_property
    def data(self) -> list[Any]:  # type: ignore[override]
        return list(zip(*self.columns, strict=True))

    @property
    def untouched(self) -> bool:
        return "data" not in self.__dict__

    def __getitem__(self, index: Any) -> Any:
        if self.untouched and type(index) is int and index == 0:
            return Sample([column[0] for column in self.columns])
        return self.data[index]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.data,)

    # UserList would call this class with a list.
    def __add__(self, other: Any) -> Any:
        return self.data + list(other)

    def __radd__(self, other: Any) -> Any:
        return list(other) + self.data

    def __mul__(self, times: Any) -> Any:
        return self.data * times

    def copy(self) -> Any:
        return self.data.copy()

    __rmul__, __copy__ = __mul__, copy


def collate_samples(samples: Sequence[Any], *, collate_fn_map: Any = None) -> Sequence[Any]:
    if isinstance(samples, FinishedBatch) and samples.untouched:
        return samples.columns
    padding = getattr(samples[0], "padding", {})
    return tuple(
        pad(column, padding[place])
        if place in padding and isinstance(column[0], torch.Tensor)
        else default_collate(list(column))
        for place, column in enumerate(zip(*samples, strict=True))
    )


_collate: Callable[..., Any] = collate_samples
default_collate_fn_map[Sample] = _collate


def to_tensor(array: Array) -> torch.Tensor:
    """A tensor that shares the array's memory."""
    if array.dtype.kind == "V":
        assert array.dtype == BFLOAT16
        return torch.from_numpy(array.view(np.uint16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_tensors(values: Array | list[Any], dtype: torch.dtype | None) -> Any:
    """What a kind has decoded, with tensors in place of arrays."""
    if isinstance(values, list):
        return [value if isinstance(value, str) else to_tensors(value, dtype) for value in values]
    return to_tensor(values) if dtype is None else to_tensor(values).to(dtype)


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
