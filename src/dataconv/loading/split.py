"""`split`: dividing a dataset into Subsets."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset

from dataconv.dtypes import Array
from dataconv.errors import UsageError
from dataconv.loading.dataset import ConvertedDataset
from dataconv.loading.sliding_windows import SlidingWindows
from dataconv.loading.whole_field import read_field
from dataconv.loading.window_split import PlacedWindows
from dataconv.messages import counted


def split(
    data: Any,
    lengths: Sequence[float],
    *,
    stratify: Any = None,
    group: Any = None,
    shuffle: bool = True,
    seed: int = 0,
) -> list[Subset[Any]]:
    """Divide a dataset into Subsets, each with its samples in the dataset's order.

    Example:
        train, val = dataconv.split(data, [0.8, 0.2], stratify="y")

    Args:
        data: a converted dataset, or Subsets and ConcatDatasets of those. Of SlidingWindows, those
            that would share a row with another Subset's are left out.
        lengths: fractions that add up to 1, or numbers of samples, as for `random_split`.
        stratify: give every Subset the same share of each class. It is the name of a field or of
            a table's column, or a value for each sample.
        group: keep the samples of one value, such as a patient's, in one Subset. It is given like
            `stratify`. The lengths are then met as closely as whole groups allow.
        shuffle: False takes the samples in order, so that the last Subset has the latest.
        seed: chooses the shuffle.
    """
    if isinstance(data, DataLoader):
        raise UsageError("Expected a dataset to split, found a loader. Give loader.dataset.")
    count, random = len(data), np.random.default_rng(seed)
    sizes = _sizes(lengths, count)
    classes = np.zeros(count, np.int64) if stratify is None else _codes(data, stratify, "stratify")
    if stratify is not None and (found := classes.max(initial=0) + 1) > max(2, count * 0.9):
        raise UsageError(
            f"stratify: expected classes, found {found:,} different values in {count:,} samples. "
            "Give a bin's number for each sample, or leave stratify out."
        )
    windows = PlacedWindows.of(data)
    if windows and shuffle and group is None and windows.overlap:
        group = windows.sequences()
    if group is None:
        subsets = _deal_samples(classes, sizes, shuffle, random)
    else:
        subsets = _deal_groups(_codes(data, group, "group"), classes, sizes, shuffle, random)
    if windows:
        subsets = windows.kept_apart(subsets)
    return [Subset(data, np.flatnonzero(subsets == n).tolist()) for n in range(len(sizes))]


def _sizes(lengths: Sequence[float], count: int) -> Array:
    given = np.asarray(lengths)
    if given.ndim == 1 and given.dtype.kind in "iuf" and (given >= 0).all():
        if given.sum() == count and not (given % 1).any():
            return given.astype(np.int64)
        if math.isclose(given.sum(), 1, abs_tol=1e-6):
            sizes = _apportioned(given, count, np.arange(len(given)))
            if (sizes[given > 0] > 0).all():
                return sizes
            raise UsageError(
                f"lengths: {lengths} of {counted(count, 'sample')} leaves a Subset empty. Give it "
                "a larger share."
            )
    raise UsageError(
        f"lengths: expected fractions that add up to 1, as in [0.8, 0.2], or numbers that add up "
        f"to the {count:,} samples; found {lengths}."
    )


def _apportioned(weights: Array, total: int, ties: Array) -> Array:
    """Whole shares of `total`, by the largest remainders."""
    exact = (weights * float(total) / (weights.sum() or 1)).round(9)
    shares: Array = exact.astype(np.int64)
    shares[np.lexsort((ties, shares - exact))[: total - shares.sum()]] += 1
    return shares


def _deal_samples(
    classes: Array, sizes: Array, shuffle: bool, random: np.random.Generator
) -> Array:
    """Each sample's Subset."""
    left, shares = np.bincount(classes), []
    for size in sizes.tolist():
        shares.append(_apportioned(left, size, random.random(len(left))))
        left = left - shares[-1]
    order = random.permutation(len(classes)) if shuffle else np.arange(len(classes))
    subsets = np.empty(len(classes), np.int64)
    dealt = np.tile(np.arange(len(sizes)), len(left)).repeat(np.transpose(shares).ravel())
    subsets[order[classes[order].argsort(kind="stable")]] = dealt
    return subsets


def _deal_groups(
    groups: Array, classes: Array, sizes: Array, shuffle: bool, random: np.random.Generator
) -> Array:
    """Each sample's Subset, from a line of the groups that is cut where the sizes are reached."""
    _, firsts, members = np.unique(groups, return_index=True, return_counts=True)
    wanted = np.flatnonzero(sizes)
    if len(members) < len(wanted):
        raise UsageError(
            f"group: expected a group for each of the {len(wanted)} Subsets, found {len(members)}."
        )
    line = random.permutation(len(members)) if shuffle else firsts.argsort()
    # A group counts as its most frequent class, and each class is spread evenly along the line.
    pairs, counts = np.unique(groups * (width := classes.max() + 1) + classes, return_counts=True)
    ranked = np.lexsort((random.random(len(pairs)), counts, pairs // width))
    main = pairs[ranked[np.bincount(pairs // width).cumsum() - 1]] % width
    line = line[main[line].argsort(kind="stable")]
    totals, own = np.bincount(main, members, width), main[line]
    before = members[line].cumsum() - members[line] - (totals.cumsum() - totals)[own]
    offsets = random.random(width)[own] * members[line]
    line = line[((before + offsets) / totals[own]).argsort(kind="stable")]

    middles = members[line].cumsum() - members[line] / 2
    subsets, start = np.empty(len(members), np.int64), 0
    for place, end in enumerate(sizes[wanted].cumsum()):
        # No Subset is left without a group.
        stop = np.clip(middles.searchsorted(end), start + 1, len(line) - len(wanted) + place + 1)
        subsets[line[start:stop]], start = wanted[place], stop
    return subsets[groups]


def _codes(data: Any, given: Any, argument: str) -> Array:
    """A number from 0 for each sample, which is the same for equal values."""
    values = _values(data, given, argument) if isinstance(given, str) else _as_array(given)
    if values.shape not in ((len(data),), (len(data), 1)):
        raise UsageError(
            f"{argument}: expected one value for each of the {len(data):,} samples, found the "
            f"shape {values.shape}."
        )
    # Names that pandas has read may have a NaN among them, which can't be sorted with them.
    values = values.astype(str) if values.dtype == object else values
    return np.unique(values.ravel(), return_inverse=True)[1]


def _values(data: Any, name: str, argument: str) -> Array:
    if isinstance(data, Subset):
        return _values(data.dataset, name, argument)[_as_array(data.indices).astype(np.int64)]
    if isinstance(data, ConcatDataset):
        return np.concatenate([_values(part, name, argument) for part in data.datasets])
    if isinstance(data, SlidingWindows):
        each = (
            _values(own.data, name, argument)[own.rows_of(own.starts(np.arange(len(own))))]
            for own in data._sources
        )
        return np.concatenate(list(each))
    if not isinstance(data, ConvertedDataset):
        raise UsageError(
            f"{argument}={name!r}: expected a converted dataset, found {type(data).__name__}. "
            f"Give the values themselves, as in {argument}=data.targets."
        )
    values = read_field(data._stored.opened, name)
    if isinstance(values, list) and not isinstance(values[0], str):
        raise UsageError(f"{argument}: expected one value a sample, found several in {name}.")
    # Two datasets may number the same names differently.
    for info in data.schema.values():
        if isinstance(info.categories, dict) and name in info.categories:
            numbers = np.nan_to_num(_as_array(values), nan=-1).astype(np.int64)
            return np.array([*info.categories[name], ""])[numbers]
    return _as_array(values)


def _as_array(values: Any) -> Array:
    if torch.is_tensor(values):
        values = values.double().cpu() if values.is_floating_point() else values.cpu()
    return np.asarray(values)
