"""Tensors, samples and batches: from NumPy, and through the DataLoader's collation.

Whatever `__getitems__` returns goes to `collate_fn`, and a user's own must see a list of samples.
The default one dispatches on the type of the first sample, so our own `Sample` type leads it back
here, where a finished batch passes through untouched.
"""

from __future__ import annotations

from collections import UserList
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.utils.data._utils.collate import default_collate_fn_map

from dataconv.dtypes import BFLOAT16, Array
from dataconv.loading.padding import Padder


class Sample(tuple[Any, ...]):
    """A tuple that knows its fields' names, and how they are padded when it is batched."""

    fields: tuple[str, ...] = ()
    padder: Padder | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)


class DictSample(dict[str, Any]):
    """The same for `as_dict=True`."""

    padder: Padder | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def as_samples(
    columns: Iterable[Any], fields: tuple[str, ...], as_dict: bool, padder: Padder | None = None
) -> list[Any]:
    """A sample for each row of the columns. Without a padder they are plain tuples or dicts."""
    rows = zip(*columns, strict=True)
    if as_dict:
        samples: list[Any] = [
            (DictSample if padder else dict)(zip(fields, row, strict=True)) for row in rows
        ]
    else:
        samples = list(map(Sample, rows) if padder else rows)
    for sample in samples if padder else ():
        sample.fields, sample.padder = fields, padder
    return samples


class FinishedBatch(UserList[Any]):
    """A list of samples that is built only if somebody looks at it."""

    def __init__(self, columns: Sequence[Any] | dict[str, Any]) -> None:
        self.columns = columns

    @cached_property
    def data(self) -> list[Any]:  # type: ignore[override]
        if isinstance(self.columns, dict):
            return as_samples(self.columns.values(), tuple(self.columns), True)
        return list(zip(*self.columns, strict=True))

    @property
    def untouched(self) -> bool:
        return "data" not in self.__dict__

    def __getitem__(self, index: Any) -> Any:
        if self.untouched and type(index) is int and index == 0:
            if isinstance(self.columns, dict):
                return DictSample({name: column[0] for name, column in self.columns.items()})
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


def collate(samples: Sequence[Any], fields: tuple[str, ...], padder: Padder | None) -> Any:
    """A tuple of the samples' collated parts, or a dict if they are dicts."""
    is_dict = isinstance(samples[0], dict)
    parts: dict[Any, Sequence[Any]]
    if is_dict:
        parts = {name: [sample[name] for sample in samples] for name in samples[0]}
    else:
        fields = fields or tuple(map(str, range(len(samples[0]))))
        parts = dict(zip(fields, zip(*samples, strict=True), strict=True))
    batch = (padder or Padder(0, frozenset(parts), frozenset(), frozenset())).collate(parts)
    return batch if is_dict else tuple(batch[name] for name in fields)


def _collate_ours(samples: Sequence[Any], *, collate_fn_map: Any = None) -> Any:
    if isinstance(samples, FinishedBatch) and samples.untouched:
        return samples.columns
    padder = samples[0].padder
    batch = collate(samples, getattr(samples[0], "fields", ()), padder)
    # Transformed samples collate into a list, as any Dataset's do.
    return list(batch) if padder and not padder.ragged and isinstance(batch, tuple) else batch


_collate: Callable[..., Any] = _collate_ours
default_collate_fn_map[Sample] = default_collate_fn_map[DictSample] = _collate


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
