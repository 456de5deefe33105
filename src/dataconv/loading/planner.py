"""From a Loader's sampling and the sizes of its samples to each epoch's schedule."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dataconv.columns import offsets_of
from dataconv.dtypes import Array
from dataconv.errors import UsageError
from dataconv.loading.feed import Feed
from dataconv.loading.joined import as_indices, on_cpu, subsets_in, unwrapped
from dataconv.loading.order import Order
from dataconv.loading.protocol import Loadable
from dataconv.loading.sampling import Sampling, draw
from dataconv.loading.schedule import Schedule, in_turn

# A sampler may never end, so it is taken a dataset's length at a time, or this much.
_LEAST_LISTED = 1 << 16


class Leg(NamedTuple):
    """How a part of an epoch is shared out, and its batches that are done.

    An epoch has another leg each time that it is resumed on another number of ranks.
    """

    world_size: int
    batch_size: int
    windows: int
    blocks: int
    batch: int = 0


class Planner:
    """`data` is what is under the Loader's `dataset`, which has its `rows`, or all if None."""

    def __init__(
        self,
        dataset: Any,
        data: Loadable,
        rows: Array | None,
        memory: int,
        sampling: Sampling,
        entropy: int,
    ) -> None:
        self.data, self.sampling, self.entropy = data, sampling, entropy
        self._dataset, self._rows, self._memory = dataset, rows, memory
        self._feed: Feed | None = None
        # The dataset's index for each of the feed's positions, if a sampler has narrowed it.
        self._subset: Array | None = None
        self._windows: dict[tuple[int | None, int], tuple[int, int]] = {}
        self._known_indices = list(map(_copied, self._indices()))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_feed": None}

    @property
    def dataset_length(self) -> int:
        return len(self.data if self._rows is None else self._rows)

    @property
    def feed(self) -> Feed:
        if self._feed is None:
            rows = self._rows
            if self.sampling.subset is not None:
                self._subset = self._as_indices(self.sampling.subset.indices)
                rows = self._subset if rows is None else rows[self._subset]
            self._feed = Feed(self.data, rows, self._memory)
        return self._feed

    def _indices(self) -> list[Any]:
        narrowing = [] if self.sampling.subset is None else [self.sampling.subset]
        return [own.indices for own in (*subsets_in(self._dataset), *narrowing)]

    def refresh(self, by_length: bool = False) -> None:
        """Take up changed indices of a Subset or a SubsetRandomSampler, as in active learning."""
        now, known = self._indices(), self._known_indices
        if list(map(len, now)) != list(map(len, known)) or not (
            by_length or all(map(_are_equal, now, known))
        ):
            self.data, self._rows = unwrapped(self._dataset)
            self._feed, self._windows, self._known_indices = None, {}, list(map(_copied, now))

    def stop_reading(self) -> None:
        if self._feed:
            self._feed.stop_reading()

    def _as_indices(self, indices: Any) -> Array:
        return as_indices(indices, self.dataset_length, "the sampler's indices")

    def indices_at(self, positions: Array) -> Array:
        return positions if self._subset is None else self._subset[positions]

    @property
    def count(self) -> int:
        """The samples of an epoch, on all ranks together."""
        sampler = self.sampling.drawn_from
        return self.feed.count if sampler is None else len(sampler)

    def leg(self, count: int | None = None) -> Leg:
        """How these ranks share out a whole epoch, or `count` samples of it."""
        if count is None and self.sampling.drawn_from is not None:
            count = self.count
        key = count, self.sampling.sharing_place()[1]
        if key not in self._windows:
            self._windows[key] = self.feed.count_windows(*key)
        return Leg(key[1], self.sampling.batch_size, *self._windows[key])

    def seed(self, world_size: int) -> int:
        """That of an order which is shared out among `world_size` ranks.

        Several ranks' generators may differ, while they have to agree and to share a saved state.
        """
        own = self.sampling
        rank, ranks = (0, world_size) if own.shares_out else own.real_place()
        return own.seed + (rank if ranks > 1 else self.entropy)

    def order(self, count: int, leg: Leg) -> Order:
        own, seed = self.sampling, self.seed(leg.world_size)
        pads = None if own.distributor is None else not own.distributor.drop_last
        settings = leg.batch_size, own.shuffle, seed, own.drop_last, own.exact, leg.world_size
        return Order(count, *settings, leg.windows, leg.blocks, pads)

    def schedule(self, epoch: int, earlier: Sequence[Leg] = ()) -> tuple[Schedule, Leg]:
        """This rank's share of the samples that the `earlier` legs of an epoch have left."""
        pool, leg = None, self.leg()
        if (sampler := self.sampling.drawn_from) is not None:
            seed = self.seed((earlier[0] if earlier else leg).world_size)
            pool = draw(sampler, self.feed.count, np.random.default_rng((seed, epoch, 0, 0, 1)))
        for done in earlier:
            pool = self._remaining(pool, done, epoch)
            leg = self.leg(len(pool))
        order, pool = self._arranged(pool, leg)
        rank, is_fixed = self.sampling.sharing_place()[0], not self.sampling.shuffle
        if self._takes_turns(leg):
            positions = in_turn(order, rank)
            positions = positions if pool is None else pool[positions]
            return self._as_listed(positions, None, is_fixed), leg
        return Schedule(order, epoch, rank, pool, None, is_fixed), leg

    def _takes_turns(self, leg: Leg) -> bool:
        """Whether the pool's own order counts, as that of draws without replacement does."""
        own = self.sampling
        if own.buckets:
            return False
        if own.drawn_from is not None:
            return not (leg.windows or own.drawn_from.replacement)
        return own.distributor is not None and not own.shuffle

    def _arranged(self, pool: Array | None, leg: Leg) -> tuple[Order, Array | None]:
        """A leg's order, and the pool as that needs it: shuffled windows go by the disk's order."""
        feed, order = self.feed, self.order(self.feed.count if pool is None else len(pool), leg)
        seams: tuple[int, ...] = ()
        if order.windows and order.shuffle:
            seams = self.data.describe().seams
            pool = (
                feed.in_disk_order
                if pool is None
                else pool[feed.rows_at(pool).argsort(kind="stable")]
            )
        if seams or self.sampling.buckets:
            rows = feed.rows_at(np.arange(feed.count) if pool is None else pool)
            lengths = self.data.lengths(rows) if self.sampling.buckets else None
            order = replace(order, seams=tuple(rows.searchsorted(seams).tolist()), lengths=lengths)
        return order, pool

    def _remaining(self, pool: Array | None, leg: Leg, epoch: int) -> Array:
        order, pool = self._arranged(pool, leg)
        is_left = np.ones(order.count, bool)
        share = (
            partial(in_turn, order) if self._takes_turns(leg) else partial(order.positions, epoch)
        )
        for rank in filter(order.samples, range(leg.world_size)):
            is_left[share(rank)[: leg.batch * leg.batch_size]] = False
        return np.flatnonzero(is_left) if pool is None else pool[is_left]

    def listed(self) -> Iterator[tuple[Schedule, bool]]:
        """A sampler's batches in their own order, and for each schedule whether it is the last."""
        assert self.sampling.listed is not None
        indices: list[Any] = []
        sizes: list[int] = []
        for batch in self.sampling.listed:
            if len(indices) >= max(_LEAST_LISTED, self.dataset_length):
                yield self._as_listed(self._as_indices(indices), sizes), False
                indices, sizes = [], []
            own = batch.tolist() if hasattr(batch, "tolist") else batch
            if isinstance(own, int) or not (own := list(own)):
                raise UsageError(f"batch_sampler: expected lists of indices, found {batch!r:.60}.")
            indices += own
            sizes.append(len(own))
        yield self._as_listed(self._as_indices(indices), sizes), True

    def _as_listed(self, pool: Array, sizes: list[int] | None, is_fixed: bool = False) -> Schedule:
        size, starts = max(sizes) if sizes else self.sampling.batch_size, None
        if sizes and min(sizes[:-1], default=size) < size:
            starts = offsets_of(sizes)[:-1].tolist()
        windows = self.feed.count_windows(len(pool), 1, bool((np.diff(pool) < 0).any()))
        order = Order(len(pool), size, False, 0, False, False, 1, *windows)
        return Schedule(order, 0, 0, pool, starts, is_fixed)


def _copied(indices: Any) -> Any:
    return copy(indices) if isinstance(indices, list | tuple | range) else np.array(on_cpu(indices))


def _are_equal(indices: Any, known: Any) -> bool:
    if isinstance(known, np.ndarray) or type(indices) is not type(known):
        return np.array_equal(on_cpu(indices), known)
    return bool(indices == known)
