"""Splitting SlidingWindows so that no row is in two Subsets."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from dataconv.dtypes import Array
from dataconv.errors import UsageError
from dataconv.loading.joined import as_indices
from dataconv.loading.sliding_windows import SlidingWindows
from dataconv.messages import counted, logger

# More than any dataset's steps, so that each dataset has a part of one line to itself.
_DATASET_STEPS = 1 << 44
_LEFT_OUT = -1


@dataclass(frozen=True)
class PlacedWindows:
    """Where each window starts and ends on one line, and the sequence that it is in, or -1."""

    starts: Array
    ends: Array
    owners: Array

    @classmethod
    def of(cls, data: Any) -> PlacedWindows | None:
        """None unless all samples are windows."""
        places = _places(data, {})
        return None if places is None else cls(*places)

    @property
    def overlap(self) -> bool:
        order = self.starts.argsort()
        return bool((self.starts[order][1:] < self.ends[order][:-1]).any())

    def sequences(self) -> Array:
        """The groups for a random split, as windows that overlap have to stay together."""
        if self.owners.min() < 0 or self.owners.min() == self.owners.max():
            raise UsageError(
                "Windows that overlap share rows, so a random split would put the same rows in "
                "several Subsets. Give shuffle=False to split by time, or give a group."
            )
        return self.owners

    def kept_apart(self, subsets: Array) -> Array:
        """Each window's Subset, or none if it shares a row with an earlier one in another."""
        order = self.starts.argsort(kind="stable")
        dealt, starts, ends = subsets[order], self.starts[order], self.ends[order]
        reached, owner = -1, _LEFT_OUT
        for first, last in pairwise(
            [0, *(1 + np.flatnonzero(np.diff(dealt))).tolist(), len(dealt)]
        ):
            own = dealt[first]
            free = first if own == owner else first + int(starts[first:last].searchsorted(reached))
            dealt[first:free] = _LEFT_OUT
            if free < last:
                reached, owner = max(reached, ends[free:last].max()), own
        if len(np.setdiff1d(subsets, dealt)):
            raise UsageError(
                "A Subset would be left empty, as all its windows share rows with another's. Give "
                "it a larger share, or make the windows shorter."
            )
        if lost := int((dealt == _LEFT_OUT).sum()):
            logger.warning(
                f"Left out {counted(lost, 'window')} that would share rows with another Subset."
            )
        kept = np.empty_like(subsets)
        kept[order] = dealt
        return kept


def _places(data: Any, origins: dict[str, int]) -> Array | None:
    """The rows of a `PlacedWindows`. `origins` gathers where each dataset's steps begin."""
    if isinstance(data, Subset):
        inner = _places(data.dataset, origins)
        return (
            None
            if inner is None
            else inner[:, as_indices(data.indices, inner.shape[1], "the Subset's indices")]
        )
    if isinstance(data, ConcatDataset):
        each = [own for part in data.datasets if (own := _places(part, origins)) is not None]
        return np.hstack(each) if len(each) == len(data.datasets) else None
    if not isinstance(data, SlidingWindows):
        return None
    each = []
    for source in data._sources:
        origin = origins.setdefault(str(source.opened.folder), len(origins) * _DATASET_STEPS)
        starts = source.starts(np.arange(len(source)))
        owners = np.full(len(starts), -1) if source.across_rows else origin + source.rows_of(starts)
        each.append(np.stack([origin + starts, origin + starts + source.shape.span, owners]))
    return np.hstack(each)
