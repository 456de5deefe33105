"""Bringing an epoch's samples into memory: all at once if they fit, or else a window at a time."""

from __future__ import annotations

import math
import threading
from collections.abc import Generator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, pairwise

import numpy as np

from dataconv import columns
from dataconv.columns import Batch
from dataconv.dtypes import Array
from dataconv.errors import printable, warn
from dataconv.loading.order import INDEX_BYTES, Order, WindowPlan, count_windows
from dataconv.loading.protocol import Buffer, Loadable, Run
from dataconv.messages import shell_word
from dataconv.tasks import Gate, Job

_LEAST_SPARE = 1 << 16
# With less for its reads, the first epoch of a dataset that only just fits would be slow.
_RESIDENT_SPARE = 3 << 20
# Each window is read on new threads, and malloc keeps some of what the earlier ones freed.
_KEPT_BY_MALLOC = 16 << 20
# The share of a window's samples that would have to change class for it to be a fair sample.
_MOST_SKEW = 0.35
_LABELS_JUDGED = 200_000


@dataclass(frozen=True)
class _Load:
    """What is read into one buffer of `size` bytes: a window's turns from `start` to `stop`."""

    plan: WindowPlan
    start: int
    stop: int
    size: int


class Feed:
    """Reads for one Loader. `rows` are a Subset's, or None for all; a position indexes them."""

    def __init__(self, data: Loadable, rows: Array | None, memory: int) -> None:
        self.data, self.rows = data, rows
        self.count = len(data) if rows is None else len(rows)
        sizes, separate = data.sizes(rows), data.describe().separate
        self.names = list(sizes)
        totals = {name: int(np.sum(np.broadcast_to(s, self.count))) for name, s in sizes.items()}
        self.size = sum(totals.values())
        self.fits = self.size <= memory
        # Small fields, such as labels, are read once and kept: a second seek for each block would
        # cost an eighth of a hard disk's speed.
        small = [n for n in sizes if totals[n] <= min(self.size, memory) / 16 and n in separate]
        self._small = [] if self.fits else small
        self._small_columns: Batch | None = None
        self._spare = max(_LEAST_SPARE, memory // 12)
        for_windows = memory - sum(totals[name] for name in self._small)
        self._window_bytes = max(1, for_windows // 2)
        if self.fits:
            self._spare = min(self._spare, max(_RESIDENT_SPARE, memory - self.size))
        self._usable = for_windows - self._spare - min(self._spare, _KEPT_BY_MALLOC)
        # What is left for batches, beside all samples or one window.
        self.room = memory - self.size if self.fits else self._usable - self._window_bytes
        self._resident: tuple[Buffer, Array, Array | None] | None = None
        # The next epoch's first window, which is read while this epoch ends.
        self._next_epoch: tuple[_Load, Job[Run]] | None = None
        self._checked = False

    def count_windows(self, world_size: int) -> tuple[int, int]:
        """The windows of a rank and the blocks of a window; both 0 if all samples fit."""
        if self.fits:
            return 0, 0
        return count_windows(self.count, self._sizes(self.rows), self._window_bytes, world_size)

    def _sizes(self, rows: Array | None) -> Array | int:
        return sum(self.data.sizes(rows).values())

    @cached_property
    def _sorted_rows(self) -> Array:
        return np.arange(self.count) if self.rows is None else np.sort(self.rows)

    def resident(self, stop: threading.Event) -> tuple[Buffer, Array, Array | None]:
        """A buffer of all samples, their rows, and for a Subset each position's index in it."""
        if self._resident is None:
            buffer = Buffer(self.data.read(self.names, self._sorted_rows, self._spare, Gate(stop)))
            places = None if self.rows is None else self._sorted_rows.searchsorted(self.rows)
            self._resident = buffer, self._sorted_rows, places
        return self._resident

    def runs(
        self, order: Order, epoch: int, rank: int, skip: int, in_flight: int, stop: threading.Event
    ) -> Generator[Run]:
        """Yield a rank's samples after the first `skip`. All runs but the last are whole batches.

        A batch that spans two windows is copied into a run of its own. The next window is read
        ahead as far as the current one and the `in_flight` bytes of batches leave room.
        """
        if self.fits:
            buffer, rows, places = self.resident(stop)
            indices = order.resident_positions(epoch, rank)[skip:]
            yield Run(buffer, indices if places is None else places[indices], rows)
            return
        wanted, size = order.samples(rank) - skip, order.batch_size
        plans = order.plan(epoch, rank)
        while skip >= plans[0].count:
            skip -= plans.pop(0).count
        plans.append(order.plan(epoch + 1, rank)[0])
        room = self._usable - in_flight
        loads = chain.from_iterable(map(partial(self._loads, room), plans))
        while skip >= (load := next(loads)).stop:
            pass
        skip -= load.start
        started, self._next_epoch = self._next_epoch, None
        job = started[1] if started and started[0] == load and not started[1].is_inherited else None
        del started
        opened = threading.Event()
        job = job or self._reading(load, math.inf, opened)
        rest: Run | None = None
        try:
            for following in loads:
                current, opened = job.result(stop), threading.Event()
                job, load = self._reading(following, room - load.size, opened), following
                indices, skip = current.indices[skip:][:wanted], 0
                wanted -= len(indices)
                if rest is not None:
                    lacking = size - len(rest.indices)
                    rest = rest.joined(current.copied(indices[:lacking]))
                    indices = indices[lacking:]
                    if len(rest.indices) == size or not wanted:
                        yield rest
                        rest = None
                whole = len(indices) - (len(indices) % size if wanted else 0)
                if whole < len(indices):
                    rest = current.copied(indices[whole:])
                if whole:
                    yield Run(current.buffer, indices[:whole], current.rows)
                del current, indices
                opened.set()
                if not wanted:
                    break
            if load.plan is plans[-1]:
                self._next_epoch, job = (load, job), None
        finally:
            opened.set()
            if job is not None:
                job.cancel()

    def stop_reading(self) -> None:
        self._next_epoch = None

    def _rows_of(self, plan: WindowPlan) -> Array:
        if self.rows is None:
            return plan.positions()
        return (self._sorted_rows if plan.seed else self.rows)[plan.positions()]

    def _loads(self, room: int, plan: WindowPlan) -> list[_Load]:
        """A window as one load, or as several if its samples are so long that it takes too much.

        The windows fix the order, which must not change, but need not be in memory at once.
        """
        sizes = self._sizes(self._rows_of(plan)) + INDEX_BYTES
        if isinstance(sizes, int):
            return [_Load(plan, 0, plan.count, plan.count * sizes)]
        # Each load of a shuffled window is a pass over its blocks, so a little more is let through.
        if (size := int(sizes.sum())) <= max(room, self._window_bytes * 9 // 8):
            return [_Load(plan, 0, plan.count, size)]
        ends = columns.offsets_of(sizes[plan.indices()])
        cuts = [0, *(1 + np.flatnonzero(np.diff(ends[1:] // self._window_bytes))).tolist()]
        pairs = pairwise([*cuts, plan.count])
        return [_Load(plan, start, stop, int(ends[stop] - ends[start])) for start, stop in pairs]

    def _reading(self, load: _Load, room: float, opened: threading.Event) -> Job[Run]:
        """Start reading on a thread: `room` bytes now, and the rest once `opened` is set."""
        plan = load.plan
        # The thread must not hold `self`, or dropping the Loader would not stop it.
        data, rows, spare = self.data, self._rows_of(plan), self._spare
        names, kept = [name for name in self.names if name not in self._small], self._small_fields()
        all_rows = None if self.rows is None else self._sorted_rows

        def read(stop: threading.Event) -> Run:
            sorted_rows, indices = rows, plan.indices()
            if load.stop - load.start < plan.count:
                wanted = rows[indices[load.start : load.stop]]
                sorted_rows, indices = np.unique(wanted, return_inverse=True)
            elif (np.diff(rows) < 0).any():
                sorted_rows = np.sort(rows)
                indices = sorted_rows.searchsorted(rows)[indices]
            batch = columns.take_batch(
                kept, sorted_rows if all_rows is None else all_rows.searchsorted(sorted_rows)
            )
            gate = Gate(stop, room - INDEX_BYTES * len(indices), opened)
            batch |= data.read(names, sorted_rows, spare, gate)
            return Run(Buffer(batch), indices, sorted_rows)

        return Job(read)

    def _small_fields(self) -> Batch:
        if self._small_columns is None and self._small:
            rows = np.arange(self.count) if self.rows is None else self._sorted_rows
            self._small_columns = self.data.read(self._small, rows, self._spare, Gate())
        return self._small_columns or {}

    def warn_of_poor_mixing(self, order: Order) -> None:
        """Warn, once, if the first window's classes are far from those of the whole dataset."""
        checked, self._checked = self._checked, True
        if checked or self.fits or not order.shuffle:
            return
        about, step = self.data.describe(), 1 + self.count // _LABELS_JUDGED
        if about.label not in self.names or about.label not in about.separate:
            return
        if about.label in self._small:
            labels = columns.values_of(self._small_fields()[about.label])[::step]
        else:
            rows = (
                np.arange(0, self.count, step) if self.rows is None else self._sorted_rows[::step]
            )
            found = self.data.read([about.label], rows, self._spare, Gate())
            labels = columns.values_of(found[about.label])
        seen = labels[order.plan(0, 0)[0].positions()[::step] // step]
        fair = labels[np.random.default_rng(0).integers(0, len(labels), len(seen))]
        classes, counts = np.unique(labels, return_counts=True)
        shares = [
            np.bincount(classes.searchsorted(s), None, len(classes)) / len(s) for s in (seen, fair)
        ]
        skew, by_chance = (np.abs(own - counts / len(labels)).sum() / 2 for own in shares)
        if skew - by_chance > _MOST_SKEW:
            warn(
                f"{printable(about.name)} is stored in the order of its classes, and what fits "
                f"in memory at a time has only {np.count_nonzero(shares[0]):,} of "
                f"{len(classes):,}. That can harm learning. Give the Loader more memory, or mix "
                "the dataset once: "
                f"dataconv convert --shuffle {shell_word(about.name)} -o mixed"
            )
