"""The order of an epoch: a pure function of the sizes, the settings, the epoch and the rank."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from dataconv.dtypes import Array
from dataconv.loading.buckets import bucketed

# Raise this with any change to the order, so that a saved state is refused rather than misread.
SCHEME = 1
_BLOCK_BYTES = 8_000_000
_LEAST_BLOCKS = 28
# Each sample in a window has its row and its turn, too.
INDEX_BYTES = 16


@dataclass(frozen=True)
class WindowPlan:
    """A window: the (start, stop) runs of positions that are in memory together.

    `seed` shuffles them, and the first `repeats` come twice, to even out the ranks. `regroup` gets
    the positions in that order, and gives a new order of them.
    """

    runs: tuple[tuple[int, int], ...]
    seed: tuple[int, ...] | None
    repeats: int = 0
    regroup: Callable[[Array], Array] | None = field(default=None, compare=False)

    @property
    def count(self) -> int:
        return sum(stop - start for start, stop in self.runs) + self.repeats

    def positions(self) -> Array:
        return np.concatenate([np.arange(start, stop) for start, stop in self.runs])

    def indices(self) -> Array:
        """Indices into `positions`, in the order in which the samples are yielded."""
        count = self.count - self.repeats
        indices = (
            np.random.default_rng(self.seed).permutation(count) if self.seed else np.arange(count)
        )
        indices = np.concatenate([indices, indices[: self.repeats]]) if self.repeats else indices
        return indices[self.regroup(self.positions()[indices])] if self.regroup else indices


@dataclass(frozen=True)
class Order:
    """`windows` is how many each rank has in an epoch: 0 where all samples stay in memory.

    `pads` says whether samples are repeated to even out the ranks; by default, unless `drop_last`.
    `seams` are the positions at which one joined dataset ends and the next begins. With the
    `lengths` of all positions, each batch gets similar ones.
    """

    count: int
    batch_size: int
    shuffle: bool
    seed: int
    drop_last: bool
    exact: bool
    world_size: int
    windows: int = 0
    blocks: int = 0
    pads: bool | None = None
    seams: tuple[int, ...] = ()
    lengths: Array | None = field(default=None, compare=False)

    def samples(self, rank: int) -> int:
        """How many samples a rank gets. Unless `exact`, all get the same number."""
        share, spare = divmod(self.count, self.world_size)
        pads = not self.drop_last if self.pads is None else self.pads
        count = share + (rank < spare if self.exact else spare > 0 and pads)
        return count - count % self.batch_size if self.drop_last else count

    def resident_positions(self, epoch: int, rank: int) -> Array:
        """A rank's positions, from a shuffle of them all."""
        own = self._share(rank)
        if not self.shuffle:
            return np.resize(np.arange(*own), self.samples(rank))
        indices = np.random.default_rng((self.seed, epoch)).permutation(self.count)[slice(*own)]
        return (
            indices
            if len(indices) == self.samples(rank)
            else np.resize(indices, self.samples(rank))
        )

    def plan(self, epoch: int, rank: int) -> list[WindowPlan]:
        """A rank's windows."""
        if self.shuffle and self.count >= self.world_size:
            runs = self._dealt_blocks(epoch)[rank :: self.world_size]
        else:
            bounds = np.linspace(*self._share(rank), self.windows + 1).round().astype(np.int64)
            runs = np.stack([bounds[:-1], bounds[1:]], axis=1)[:, None]
        plans = [
            WindowPlan(
                tuple(map(tuple, own)), (self.seed, epoch, rank, n) if self.shuffle else None
            )
            for n, own in enumerate(runs.tolist())
        ]
        plans = [plan for plan in plans if plan.count]
        lacking = max(0, self.samples(rank) - sum(plan.count for plan in plans))
        plans[-1] = replace(plans[-1], repeats=lacking)
        if self.lengths is None:
            return plans
        turns = accumulate((plan.count for plan in plans), initial=0)
        return [
            replace(plan, regroup=partial(self._bucketed, epoch, turn))
            for plan, turn in zip(plans, turns, strict=False)
        ]

    def _bucketed(self, epoch: int, turn: int, positions: Array) -> Array:
        """The order of the positions from a turn on. All ranks get similar lengths at each step."""
        assert self.lengths is not None
        seed = (self.seed, epoch, turn, 0, 2) if self.shuffle else None
        quantile = np.random.default_rng((self.seed, epoch, 0, 0, 3)).random()
        lead = -turn % self.batch_size
        return bucketed(self.lengths[positions], self.batch_size, lead, seed, quantile)

    def positions(self, epoch: int, rank: int) -> Array:
        """A rank's positions in the order in which they come, whether it streams or not."""
        if not self.windows:
            positions = self.resident_positions(epoch, rank)
            return (
                positions
                if self.lengths is None
                else positions[self._bucketed(epoch, 0, positions)]
            )
        windows = [plan.positions()[plan.indices()] for plan in self.plan(epoch, rank)]
        return np.concatenate(windows)[: self.samples(rank)]

    def _share(self, rank: int) -> tuple[int, int]:
        """A rank that would have nothing borrows a sample."""
        share, spare = divmod(self.count, self.world_size)
        start = (rank * share + min(rank, spare)) % self.count
        return start, start + max(1, share + (rank < spare))

    def _dealt_blocks(self, epoch: int) -> Array:
        """Cut the dataset into `blocks` strata, and give each window a random block of each.

        The result has the shape (windows of all ranks, blocks, start and stop).
        """
        windows = self.windows * self.world_size
        # Each joined dataset has strata of its own, so that even a small one is in every window.
        bounds = pairwise(dict.fromkeys((0, *self.seams, self.count)))
        sizes = np.concatenate([self._block_sizes(*own, windows) for own in bounds])
        in_order = np.tile(np.arange(windows), (len(sizes), 1))
        owners = np.random.default_rng((self.seed, epoch)).permuted(in_order, axis=1)
        stops = np.take_along_axis(sizes, owners, 1).cumsum().reshape(sizes.shape)
        stops = np.take_along_axis(stops, owners.argsort(axis=1), 1)
        return np.stack([(stops - sizes).T, stops.T], axis=2)

    def _block_sizes(self, start: int, stop: int, windows: int) -> Array:
        """The samples that each window has of each stratum between two positions."""
        each, spare = divmod(stop - start, windows)
        blocks = math.ceil(self.blocks * (stop - start) / self.count)
        lengths = np.diff(np.linspace(0, each, blocks + 1).round().astype(np.int64))
        sizes = np.tile(lengths[:, None], windows)
        sizes[-1, np.arange(start, start + spare) % windows] += 1
        return sizes


def count_windows(
    count: int, sizes: Array | int, window_bytes: int, world_size: int
) -> tuple[int, int]:
    """Return (windows a rank, blocks a window). `sizes` is bytes by sample, or one for all."""
    ends = None if isinstance(sizes, int) else np.concatenate([[0], (sizes + INDEX_BYTES).cumsum()])
    total = count * (int(sizes) + INDEX_BYTES) if ends is None else int(ends[-1])
    most = max(1, count // world_size)
    windows = least = min(most, math.ceil(total / world_size / window_bytes))
    while True:
        each = count // (windows * world_size)
        blocks = max(_LEAST_BLOCKS, total // (windows * world_size) // _BLOCK_BYTES)
        blocks = max(1, min(blocks, each))
        if ends is None or windows >= min(most, 4 * least):
            return windows, blocks
        # Where samples differ in size, even the largest block of every stretch must fit.
        bounds = np.linspace(0, count, blocks * windows * world_size + 1).round().astype(np.int64)
        if np.diff(ends[bounds]).reshape(blocks, -1).max(axis=1).sum() <= window_bytes:
            return windows, blocks
        windows = min(most, windows + 1 + windows // 8)
