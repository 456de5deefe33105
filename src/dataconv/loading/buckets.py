"""`bucket_by_length`: an order in which each batch has samples of similar lengths."""

from __future__ import annotations

import numpy as np

from dataconv.dtypes import Array

# Lengths this close count as equal, so that a sample meets other neighbours in each epoch.
_JITTER = 0.05


def bucketed(
    lengths: Array, batch_size: int, lead: int, seed: tuple[int, ...] | None, quantile: float
) -> Array:
    """The order of some shuffled samples, of which the first `lead` finish an earlier batch.

    Those, and the ones that begin a later batch, are taken at one `quantile` of the lengths. So a
    batch that spans two windows has similar lengths too. Without a seed they come shortest first.
    """
    if seed is None:
        return lengths.argsort(kind="stable")
    random = np.random.default_rng(seed)
    order = (lengths * random.uniform(1, 1 + _JITTER, len(lengths))).argsort(kind="stable")
    lead = min(lead, len(order))
    spare = lead + (len(order) - lead) % batch_size
    start = int(quantile * (len(order) - spare + 1))
    batches = np.delete(order, slice(start, start + spare)).reshape(-1, batch_size)
    ends = order[start : start + spare]
    return np.concatenate([ends[:lead], random.permutation(batches).ravel(), ends[lead:]])
