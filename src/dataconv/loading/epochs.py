"""Where a Loader is in its epochs, and the state that saves it."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import numpy as np

from dataconv.errors import DataconvError, warn
from dataconv.loading.order import SCHEME
from dataconv.loading.planner import Leg, Planner
from dataconv.loading.sampling import Sampling
from dataconv.loading.schedule import Schedule

T = TypeVar("T")

_CAUSES = {
    "scheme": "ordering scheme, from another version of dataconv or NumPy",
    "batch_size": "batch size",
    "count": "number of samples",
    "windows": "memory, and so another number of windows",
    "blocks": "memory, and so another number of blocks",
}


@dataclass(frozen=True)
class Stretch:
    """A schedule's batches from `first` on. Batch n draws its random numbers from `seed_of(n)`."""

    schedule: Schedule
    first: int
    seed: tuple[int, ...]
    # The epoch's batches before the schedule's.
    before: int = 0
    # Gives the next epoch's schedule, where that can be known.
    following: Callable[[], Schedule] | None = None

    def seed_of(self, batch: int) -> tuple[int, ...]:
        return (*self.seed, self.before + batch)


class Epochs:
    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        # The epoch and batch where the next iteration starts, and those after the last batch.
        self._next = self._reached = (0, 0)
        # A loaded state's epoch and batch, until an iteration asks for more than one batch.
        self._loaded: tuple[int, int] | None = None
        self._may_peek = False
        # An epoch that was loaded or is under way, and its legs, of which the last is not over.
        self._legs: tuple[int, list[Leg]] | None = None
        # The epoch that a DistributedSampler had when it was last looked at.
        self._sampler_epoch = 0
        # The first sampling and the one that has taken its place, if one has.
        self._samplings: tuple[Sampling, Sampling] | None = None
        # Whether the batch that was yielded last ends its epoch.
        self.is_at_end = False

    def __len__(self) -> int:
        planner = self.planner
        if planner.sampling.listed is not None:
            return len(planner.sampling.listed)  # type: ignore[arg-type]
        return -(-self.samples() // planner.sampling.batch_size)

    def samples(self) -> int:
        """How many this rank gets in an epoch, unless a sampler lists them."""
        planner = self.planner
        planner.refresh(by_length=True)
        return planner.order(planner.count, planner.leg()).samples(
            planner.sampling.sharing_place()[0]
        )

    @property
    def next_epoch(self) -> int:
        return self._next[0]

    def set_epoch(self, epoch: int) -> None:
        listed = self.planner.sampling.listed
        within = (getattr(listed, name, None) for name in ("sampler", "batch_sampler"))
        for sampler in self.planner.sampling.given, listed, *within:
            if hasattr(sampler, "set_epoch"):
                sampler.set_epoch(epoch)  # type: ignore[union-attr]
        self._sampler_epoch = int(epoch)
        if epoch != self._next[0]:
            self._next, self._legs = (int(epoch), 0), None
        self._reached = self._next
        if self._loaded and epoch != self._loaded[0]:
            loaded, self._loaded = self._loaded, None
            if epoch < loaded[0]:
                warn(
                    f"The loaded state is in epoch {loaded[0]}, but set_epoch({epoch}) goes back "
                    "to an earlier one. Count the loop's epochs from the state's. Fabric's "
                    "setup_dataloaders counts from 0, so to resume, loop over the Loader itself."
                )

    def _legs_of(self, epoch: int) -> list[Leg]:
        return self._legs[1] if self._legs and self._legs[0] == epoch else []

    def _follow_sampler(self) -> None:
        sampler = self.planner.sampling.distributor
        if sampler is not None and sampler.epoch != self._sampler_epoch:
            self.set_epoch(sampler.epoch)

    def deal_anew(self, sampling: Sampling) -> None:
        """Use another sampling, but finish an epoch whose state was saved without it."""
        self._samplings = self.planner.sampling, sampling
        self._choose_sampling()

    def _choose_sampling(self) -> None:
        if self._samplings and not self._legs_of(self._next[0]):
            self.planner.sampling = self._samplings[1]

    def state(self) -> dict[str, Any]:
        self._follow_sampler()
        epoch, batch = self._reached
        legs = self._legs_of(epoch) or [self.planner.leg()]
        state = {**self._identity(), **legs[-1]._asdict(), "epoch": epoch, "batch": batch}
        further = {
            "earlier": [list(leg) for leg in legs[:-1]],
            "entropy": self.planner.entropy,
            "sampler_epoch": self.planner.sampling.distributor is not None and self._sampler_epoch,
        }
        return state | {name: value for name, value in further.items() if value}

    def load(self, state: dict[str, Any]) -> None:
        planner = self.planner
        if self._samplings:
            planner.sampling = self._samplings[
                "sampler" in state or self._samplings[0].listed is not None
            ]
        planner.refresh()
        _require_same(state, {"sampler": None, "bucket_by_length": None} | self._identity())
        legs = [*map(Leg._make, state.get("earlier", ())), Leg._make(map(state.get, Leg._fields))]
        place = int(state["epoch"]), int(state["batch"])
        # With the same ranks, a state promises the very same batches.
        if len(legs) == 1 and legs[0].world_size == (own := planner.leg()).world_size:
            _require_same(state, own._replace(batch=place[1])._asdict())
        planner.entropy = state.get("entropy", 0)
        is_begun = place[1] > 0 or len(legs) > 1
        self._next = self._reached = self._loaded = place
        self._may_peek, self._legs = True, (place[0], legs) if is_begun else None
        if (sampler := planner.sampling.distributor) is not None:
            if is_begun or not sampler.epoch:
                sampler.set_epoch(state.get("sampler_epoch", 0))
            self._sampler_epoch = sampler.epoch

    def _identity(self) -> dict[str, Any]:
        """What a saved state has to agree with. Released states fix these names and values."""
        feed, own = self.planner.feed, self.planner.sampling
        rows = b"" if feed.rows is None else feed.rows.tobytes()
        identity = {
            "dataset": zlib.crc32(rows, feed.data.describe().checksum),
            "scheme": _scheme(),
            "count": self.planner.count,
            **{name: getattr(own, name) for name in ("shuffle", "seed", "drop_last", "exact")},
        }
        identity |= {"bucket_by_length": True} if own.buckets else {}
        if own.listed is not None:
            with suppress(TypeError):
                return identity | {"sampler": f"a list of {len(self):,} batches"}
            return identity | {"sampler": "a list"}
        samplers = own.distributor, own.drawn_from
        names = " of ".join(type(sampler).__name__ for sampler in samplers if sampler is not None)
        return identity | {"sampler": names} if names else identity

    def iterate(self, batches_of: Callable[[Stretch], Generator[T]]) -> Generator[T]:
        """The next epoch, or the rest of a loaded one."""
        self._follow_sampler()
        self._choose_sampling()
        self.is_at_end = False
        epoch, loaded = self._next[0], None
        is_listed, is_first = self.planner.sampling.listed is not None, True
        for stretch, number, total in self._listed(epoch) if is_listed else self._planned(epoch):
            if is_first:
                self._start(total)
                loaded, is_first = self._loaded, False
            if stretch.first >= len(stretch.schedule.starts):
                continue
            with closing(batches_of(stretch)) as batches:
                for batch in batches:
                    number += 1
                    if number < total:
                        self._reached = epoch, number
                    else:
                        self._reached, self.is_at_end = (epoch + 1, 0), True
                    yield batch
                    if loaded and loaded is self._loaded:
                        self._loaded, self._next = None, (epoch + 1, 0)
        if loaded and loaded is self._loaded:
            self._loaded, self._next = None, (epoch + 1, 0)

    def _seed(self, epoch: int) -> tuple[int, ...]:
        rank, ranks = self.planner.sampling.real_place()
        return self.planner.sampling.seed + self.planner.entropy * (ranks == 1), epoch, rank

    def _planned(self, epoch: int) -> Iterator[tuple[Stretch, int, float]]:
        """The stretch, the epoch's batches that are done, and their number when it ends."""
        planner, first = self.planner, self._next[1]
        legs = self._legs_of(epoch)
        earlier = legs[:-1]
        # As in a DataLoader, a DistributedSampler's order changes only with its set_epoch.
        ordering = epoch if planner.sampling.distributor is None else self._sampler_epoch
        schedule, leg = planner.schedule(ordering, earlier)
        if legs and legs[-1]._replace(batch=0) != leg:
            earlier, first = [*earlier, legs[-1]._replace(batch=first)], 0
            schedule, leg = planner.schedule(ordering, earlier)
            self._next, self._loaded = (epoch, 0), self._loaded and (epoch, 0)
        self._legs = epoch, [*earlier, leg]
        before = sum(done.batch for done in earlier)
        stretch = Stretch(
            schedule, first, self._seed(epoch), before, lambda: planner.schedule(ordering + 1)[0]
        )
        yield stretch, first, len(schedule.starts)

    def _listed(self, epoch: int) -> Iterator[tuple[Stretch, int, float]]:
        first, before = self._next[1], 0
        for schedule, is_last in self.planner.listed():
            stretch = Stretch(schedule, max(0, first - before), self._seed(epoch), before)
            before += len(schedule.starts)
            yield stretch, stretch.before + stretch.first, before if is_last else math.inf

    def _start(self, total: float) -> None:
        """Begin an iteration. A peek at a loaded state leaves the Loader there."""
        epoch, number = self._reached = self._next
        if self._loaded and self._loaded != self._next:
            left, self._loaded = self._loaded, None
            warn(
                f"Epoch {left[0]} was resumed at batch {left[1]} and left after one batch, so this "
                f"loop starts epoch {epoch} from its beginning. If that was only a peek, call "
                "load_state_dict after it."
            )
        # Only once, or a loop of next(iter(loader)) would get the same batch for ever. Whoever
        # takes an epoch's last batch may have counted its steps, and expects a new epoch.
        if not (self._loaded and self._may_peek and number + 1 < total):
            self._next = (epoch + 1, 0)
        self._may_peek = False


@cache
def _scheme() -> str:
    # NumPy does not promise the same random numbers in every version.
    random = zlib.crc32(np.random.default_rng(0).permutation(100).astype("<i8").tobytes())
    return f"{SCHEME}-{random}"


def _require_same(state: dict[str, Any], expected: dict[str, Any]) -> None:
    for name, own in expected.items():
        if state.get(name) != own:
            raise DataconvError(
                f"The state was saved with another {_CAUSES.get(name, name)} ({state.get(name)!r}, "
                f"and here it is {own!r}), so its batches can't be continued. Use the same as "
                "then, or start the epoch again with set_epoch."
            )
