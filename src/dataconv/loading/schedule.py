"""Which samples one rank gets in an epoch, in which order, and where its batches begin."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from dataconv.dtypes import Array
from dataconv.loading.order import Order


@dataclass(frozen=True, eq=False)
class Schedule:
    """The `order`'s positions index the `pool`, whose values are the feed's positions.

    A sample's turn is its place in the rank's order. A sampler that goes on for longer than the
    dataset is taken in several schedules.
    """

    order: Order
    epoch: int
    rank: int
    # None stands for all positions.
    pool: Array | None = None
    # The turn at which each batch starts, if they differ in size.
    uneven_starts: list[int] | None = None
    # Whether every epoch has this order.
    is_fixed: bool = False

    @cached_property
    def count(self) -> int:
        return self.order.samples(self.rank)

    @cached_property
    def starts(self) -> Sequence[int]:
        return self.uneven_starts or range(0, self.count, self.order.batch_size)

    def start_of(self, batch: int) -> int:
        return starts[batch] if batch < len(starts := self.starts) else self.count

    def batch_at(self, turn: int) -> int:
        """The first batch that starts at this turn or later."""
        return bisect_left(self.starts, turn)

    def positions(self) -> Array:
        positions = self.order.positions(self.epoch, self.rank)
        return positions if self.pool is None else self.pool[positions]

    def batches(self, first: int) -> Iterator[Array]:
        positions = self.positions()
        for start, stop in pairwise([*self.starts[first:], self.count]):
            yield positions[start:stop]


def in_turn(order: Order, rank: int) -> Array:
    """A rank's positions if the ranks take turns, as they do in a DistributedSampler."""
    return (rank + order.world_size * np.arange(order.samples(rank))) % max(1, order.count)
