"""Stacking samples that differ in shape."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from dataconv.errors import UsageError

PadValue = float | Mapping[str, float]


def value_for(pad_value: PadValue, name: str) -> float:
    return pad_value.get(name, 0) if isinstance(pad_value, Mapping) else pad_value


@dataclass(frozen=True)
class Padder:
    """Collates the parts of one dataset's samples. `stored` are the names of all its fields.

    The `ragged` fields differ in shape as they are stored, and the `transformed` ones may come to.
    The `listed` ones stay a list, as boxes and torchvision's targets do.
    """

    pad_value: PadValue
    stored: frozenset[str]
    ragged: frozenset[str]
    transformed: frozenset[str]
    listed: frozenset[str] = frozenset()

    def value_of(self, name: str) -> float:
        return value_for(self.pad_value, name)

    def pads(self, name: str) -> bool:
        # A subclass may have renamed a field.
        return name in self.ragged or name in self.transformed or name not in self.stored

    def collate(self, parts: dict[str, Sequence[Any]]) -> dict[str, Any]:
        if isinstance(self.pad_value, Mapping):
            members = (part[0] for part in parts.values() if isinstance(part[0], Mapping))
            require_known(self.pad_value, self.stored.union(parts, *members))
        return {name: self._part(name, part) for name, part in parts.items()}

    def _part(self, name: str, part: Sequence[Any]) -> Any:
        if name in self.listed:
            return list(part)
        if name in self.ragged and isinstance(part[0], torch.Tensor):
            return pad(part, self.value_of(name))
        if self.pads(name) and _differ_in_shape(part):
            return self._padded(name, part, self.value_of(name))
        try:
            return default_collate(list(part))
        except RuntimeError as error:
            if "equal size" in str(error):
                error.add_note(
                    f"The samples' {name} differ in size. Only the tensors and arrays of a ragged "
                    "field or of a transform are padded. Return those, give joined datasets one "
                    "size, or give a collate_fn."
                )
            raise

    def _padded(self, name: str, part: Sequence[Any], value: float) -> Any:
        first = part[0]
        if not _differ_in_shape(part):
            return default_collate(list(part))
        if isinstance(first, Mapping):
            named = self.pad_value if isinstance(self.pad_value, Mapping) else {}
            if value and len(first) > 1:
                # A token's number would be wrong for the attention mask beside it.
                raise UsageError(
                    f"pad_value: {name} is a dict, so expected a value for each member that isn't "
                    f"padded with 0, as in {{{next(iter(first))!r}: {value}}}; found one for all."
                )
            return {
                key: self._padded(key, [own[key] for own in part], named.get(key, value))
                for key in first
            }
        if isinstance(first, tuple | list):
            members = [self._padded(name, own, value) for own in zip(*part, strict=True)]
            return getattr(first, "_make", list)(members)
        return pad([torch.as_tensor(own) for own in part], value)


def joined_padder(padders: Iterable[Padder | None]) -> Padder | None:
    """One for the samples of several datasets."""
    found = list({id(padder): padder for padder in padders if padder}.values())
    if len(found) < 2:
        return found[0] if found else None
    for other in found:
        if other.pad_value != found[0].pad_value:
            raise UsageError(
                f"Expected one pad_value in a batch, found {found[0].pad_value} and "
                f"{other.pad_value}. Open the datasets of the ConcatDataset with the same."
            )
    names = zip(
        *((own.stored, own.ragged, own.transformed, own.listed) for own in found), strict=True
    )
    return Padder(found[0].pad_value, *(frozenset().union(*sets) for sets in names))


def require_known(pad_value: PadValue, names: frozenset[str]) -> None:
    if isinstance(pad_value, Mapping) and (unknown := [n for n in pad_value if n not in names]):
        raise UsageError(
            f"pad_value: expected names from {', '.join(sorted(map(str, names)))}; "
            f"found {unknown[0]!r}."
        )


def _differ_in_shape(values: Sequence[Any]) -> bool:
    """Whether arrays do, or the arrays at some place within dicts or tuples."""
    first = values[0]
    if isinstance(first, torch.Tensor | np.ndarray):
        return any(own.shape != first.shape for own in values)
    if isinstance(first, Mapping):
        return any(_differ_in_shape([own[key] for own in values]) for key in first)
    if isinstance(first, tuple | list) and len(set(map(len, values))) == 1:
        return any(map(_differ_in_shape, zip(*values, strict=True)))
    return False


def require_fit(value: float, dtype: torch.dtype) -> None:
    if not (dtype.is_floating_point or dtype.is_complex):
        low, high = 0, 1
        if dtype != torch.bool:
            low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
        if not low <= value <= high or value % 1:
            raise UsageError(f"pad_value={value} does not fit {dtype}. Choose one that does.")


def pad(samples: Sequence[torch.Tensor], value: float) -> torch.Tensor:
    """The samples stacked, each filled up at the end of every axis to the largest."""
    if len(axes := {sample.ndim for sample in samples}) > 1:
        raise UsageError(
            f"Expected the samples of a batch to have one number of axes, found {sorted(axes)}. "
            "Have the transform give them the same, or give a collate_fn."
        )
    shape = [max(lengths) for lengths in zip(*(sample.shape for sample in samples), strict=True)]
    dtype = reduce(torch.promote_types, {sample.dtype for sample in samples})
    require_fit(value, dtype)
    batch = torch.full((len(samples), *shape), value, dtype=dtype, device=samples[0].device)
    for target, sample in zip(batch, samples, strict=True):
        if len(shape) and sample.shape[1:] == target.shape[1:]:
            target[: len(sample)] = sample
        else:
            target[tuple(map(slice, sample.shape))] = sample
    return batch
