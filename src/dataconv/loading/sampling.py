"""What a Loader's `shuffle`, `sampler` and `batch_sampler` ask for.

torch's own samplers are known by their exact class. Their distribution is kept and their order is
ours, so that reading stays sequential. Any other sampler's order is kept as it is.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import distributed
from torch.utils.data import (
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from dataconv.dtypes import Array
from dataconv.errors import UsageError

_RANDOM = (RandomSampler, SubsetRandomSampler, WeightedRandomSampler)


@dataclass(frozen=True)
class Sampling:
    batch_size: int
    shuffle: bool
    seed: int
    drop_last: bool
    exact: bool
    # The rank and the world size to share out by; None for those of torch.distributed.
    place: tuple[int, int] | None
    # The user's sampler, or the one within their BatchSampler.
    given: Any = None
    # The DistributedSampler that says the rank, the seed and the epoch.
    distributor: Any = None
    # The SubsetRandomSampler that narrows the dataset.
    subset: Any = None
    # The sampler from whose distribution each epoch is drawn.
    drawn_from: Any = None
    # Batches of indices whose order is kept.
    listed: Iterable[Any] | None = None
    # Whether the ranks draw alike and share out the result.
    shares_out: bool = True
    # Whether batches have samples of similar lengths.
    buckets: bool = False

    def with_sampler(self, sampler: Any, batch_sampler: Any, count: int) -> Sampling:
        """These settings, as a DataLoader's samplers over `count` samples change them."""
        own = self
        if type(batch_sampler) is BatchSampler:
            own = replace(
                own, batch_size=batch_sampler.batch_size, drop_last=batch_sampler.drop_last
            )
            sampler, batch_sampler = batch_sampler.sampler, None
        if sampler is None and batch_sampler is None:
            return own
        # Under torch.distributed, a script's sampler has been made for its own rank.
        own = replace(own, given=sampler, shares_out=own.place is not None)
        if type(sampler) is DistributedSampler and len(sampler.dataset) == count:  # type: ignore[arg-type]
            return own._distributed(sampler)
        # Lightning wraps a sampler to share it out.
        wrapped = getattr(getattr(sampler, "dataset", None), "_sampler", None)
        if type(sampler).__name__ == "DistributedSamplerWrapper" and type(wrapped) in _RANDOM:
            return own._distributed(sampler)._random(wrapped, count)
        if type(sampler) in _RANDOM:
            return own._random(sampler, count)
        if type(sampler) is SequentialSampler and len(sampler) == count:
            return own
        if batch_sampler is None:
            batch_sampler = BatchSampler(sampler, own.batch_size, own.drop_last)
        is_shared = isinstance(getattr(batch_sampler, "sampler", None), DistributedSampler)
        if own.place and own.place[1] > 1 and not is_shared:
            raise UsageError(
                "Expected rank and world_size only with torch's own samplers, found "
                f"{type(batch_sampler if sampler is None else sampler).__name__}, whose order is "
                "kept as it is. Leave them out, and have it give each rank its own samples."
            )
        return replace(own, listed=batch_sampler, shares_out=False)

    def _distributed(self, sampler: Any) -> Sampling:
        place = sampler.rank, sampler.num_replicas
        if self.place not in (None, place):
            raise UsageError(
                f"Expected the sampler's rank and world size, {place}, or neither; found "
                f"{self.place}."
            )
        seed, shuffle = (self.seed + sampler.seed) % 2**63, bool(sampler.shuffle)
        return replace(
            self, distributor=sampler, place=place, seed=seed, shuffle=shuffle, shares_out=True
        )

    def _random(self, sampler: Any, count: int) -> Sampling:
        own = replace(self, shuffle=True)
        if type(sampler) is SubsetRandomSampler:
            return replace(own, subset=sampler)
        if type(sampler) is RandomSampler and not sampler.replacement:
            if len(sampler) == len(sampler.data_source) == count:
                return own
        return replace(own, drawn_from=sampler)

    def real_place(self) -> tuple[int, int]:
        """This process's rank and the world size."""
        # Lightning starts torch.distributed only after the Loader has been made.
        if self.place is None and distributed.is_available() and distributed.is_initialized():
            return distributed.get_rank(), distributed.get_world_size()
        return self.place or (0, 1)

    def sharing_place(self) -> tuple[int, int]:
        return self.real_place() if self.shares_out else (0, 1)

    def entropy(self, generator: torch.Generator | None) -> int:
        """One draw from where a DataLoader's order would come from; 0 if that is `seed` alone."""
        is_random = type(self.given) in _RANDOM
        generator = (self.given.generator if is_random else None) or generator
        if generator is None and not is_random:
            return 0
        device = generator.device if generator else "cpu"
        return int(torch.randint(2**48, (), generator=generator, device=device))


def draw(sampler: Any, count: int, random: np.random.Generator) -> Array:
    """An epoch of one of torch's random samplers. With replacement, the indices come sorted."""
    wanted, is_weighted = len(sampler), type(sampler) is WeightedRandomSampler
    among = len(sampler.weights if is_weighted else sampler.data_source)
    if among > count:
        raise UsageError(
            f"sampler: expected one for the dataset's {count:,} samples, found one for {among:,}. "
            "For a Subset, give the sampler only the Subset's samples or weights."
        )
    if not is_weighted:
        if sampler.replacement:
            return np.sort(random.integers(0, among, wanted))
        return np.concatenate([random.permutation(among) for _ in range(0, wanted, among)])[:wanted]
    weights = torch.as_tensor(sampler.weights).detach().cpu().double().numpy()
    least = 1 if sampler.replacement else wanted
    if not (np.isfinite(weights).all() and weights.min() >= 0):
        bad = int(np.argmax(~np.isfinite(weights) | (weights < 0)))
        raise UsageError(f"sampler: expected finite weights from 0, found {weights[bad]} at {bad}.")
    if len(chosen := np.flatnonzero(weights)) < least:
        raise UsageError(
            f"sampler: expected at least {least:,} weights above 0, found {len(chosen):,}."
        )
    if sampler.replacement:
        return chosen.repeat(random.multinomial(wanted, weights[chosen] / weights.sum()))
    # The first of these races to end is a draw by weight, as is each next among the rest.
    times = random.exponential(size=len(chosen)) / weights[chosen]
    return np.asarray(chosen[times.argsort()[:wanted]])
