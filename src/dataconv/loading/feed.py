"""Bringing an epoch's samples into memory: all at once if they fit, or else a window at a time."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice, pairwise

import numpy as np

from dataconv import columns
from dataconv.dtypes import Array
from dataconv.loading.buffer import Buffer, Run
from dataconv.loading.order import INDEX_BYTES, WindowPlan, count_windows
from dataconv.loading.protocol import Loadable
from dataconv.loading.schedule import Schedule
from dataconv.loading.scratch_copy import ScratchCopy
from dataconv.tasks import Gate, Job

_LEAST_SPARE = 1 << 16
# With less for its reads, the first epoch of a dataset that only just fits would be slow.
_RESIDENT_SPARE = 3 << 20
# Each window is read on new threads, and malloc keeps some of what the earlier ones freed.
_KEPT_BY_MALLOC = 16 << 20


@dataclass(frozen=True, eq=False)
class _Load:
    """What is read into one buffer of `size` bytes: a window's turns from `start` to `stop`.

    `rows` are those of the window's positions. `number` finds the load in a scratch copy.
    """

    plan: WindowPlan
    rows: Array
    start: int
    stop: int
    size: int
    number: int | None = None

    def is_like(self, other: _Load) -> bool:
        one, two = ((own.plan, own.start, own.stop, own.number) for own in (self, other))
        return one == two and np.array_equal(self.rows, other.rows)

    def arranged(self) -> tuple[Array, Array]:
        """The sorted rows to read, and the index among them for each turn."""
        rows, indices = self.rows, self.plan.indices()
        if self.stop - self.start < self.plan.count:
            return np.unique(rows[indices[self.start : self.stop]], return_inverse=True)
        if (np.diff(rows) <= 0).any():
            rows, places = np.unique(rows, return_inverse=True)
            indices = places[indices]
        return rows, indices


class Feed:
    """Reads for one Loader. `rows` are a Subset's, or None for all; a position indexes them."""

    def __init__(self, data: Loadable, rows: Array | None, memory: int) -> None:
        self.data, self.rows = data, rows
        self.count = len(data) if rows is None else len(rows)
        sizes, about = data.sizes(rows), data.describe()
        self.names = list(sizes)
        totals = {name: int(np.sum(np.broadcast_to(s, self.count))) for name, s in sizes.items()}
        self.size = sum(totals.values())
        self.sample_bytes = max(1, self.size // max(1, self.count))
        self.fits = self.size <= memory
        # What a sample takes if no neighbour shares its rows, where they may.
        self._lone_bytes = about.bytes.in_batch + self.sample_bytes if about.shares_rows else 0
        # Small fields, such as labels, are read once and kept: a second seek for each block would
        # cost an eighth of a hard disk's speed. Joined datasets' labels take twice the bytes.
        most = min(self.size, memory) / (8 if about.seams else 16)
        small = [name for name in sizes if totals[name] <= most and name in about.separate]
        self._small = [] if self.fits else small
        self._large = [name for name in self.names if name not in self._small]
        self._small_columns: Buffer | None = None
        self._spare = max(_LEAST_SPARE, memory // 12)
        for_windows = memory - sum(totals[name] for name in self._small)
        self._window_bytes = max(1, for_windows // 2)
        if self.fits:
            self._spare = min(self._spare, max(_RESIDENT_SPARE, memory - self.size))
        self._usable = for_windows - self._spare - min(self._spare, _KEPT_BY_MALLOC)
        # What is left for batches, beside all samples or one window.
        self.room = memory - self.size if self.fits else self._usable - self._window_bytes
        self._resident: tuple[Buffer, Array | None] | None = None
        # The next epoch's first window, which is read while this epoch ends.
        self._next_epoch: tuple[_Load, Job[Run]] | None = None
        self._copy: tuple[list[_Load], ScratchCopy] | None = None
        # Whether a fixed order is so scattered that it is read through a scratch copy.
        self.needs_copy = False

    def count_windows(
        self, count: int | None, world_size: int, is_scattered: bool = False
    ) -> tuple[int, int]:
        """The windows of a rank and the blocks of a window; both 0 if all samples fit.

        They are for all samples, or else for any `count` of them, which may be in any order.
        """
        if self.fits or count == 0:
            return 0, 0
        sizes = self._sizes(self.rows) if count is None else self.sample_bytes
        if count and self._lone_bytes:
            spread = self._lone_bytes if is_scattered else self.size // count
            sizes = max(self.sample_bytes, min(self._lone_bytes, spread))
        return count_windows(count or self.count, sizes, self._window_bytes, world_size)

    def _sizes(self, rows: Array | None) -> Array | int:
        return sum(self.data.sizes(rows).values())

    def rows_at(self, positions: Array) -> Array:
        return positions if self.rows is None else self.rows[positions]

    @cached_property
    def _sorted_rows(self) -> Array:
        return np.arange(self.count) if self.rows is None else np.sort(self.rows)

    @cached_property
    def in_disk_order(self) -> Array | None:
        """The positions by their rows, or None if they are so already."""
        if self.rows is None or (np.diff(self.rows) >= 0).all():
            return None
        return self.rows.argsort(kind="stable")

    def resident(self, stop: threading.Event) -> tuple[Buffer, Array | None]:
        """A buffer of all samples, and for a Subset each position's index in it."""
        if self._resident is None:
            buffer = self.data.read(self.names, self._sorted_rows, self._spare, Gate(stop))
            places = None if self.rows is None else self._sorted_rows.searchsorted(self.rows)
            self._resident = buffer, places
        return self._resident

    def runs(
        self,
        schedule: Schedule,
        first: int,
        following: Callable[[], Schedule] | None,
        in_flight: int,
        stop: threading.Event,
    ) -> Generator[Run]:
        """Yield a rank's samples from the batch `first` on, in runs of whole batches.

        A batch that spans two windows is copied into a run of its own. The next window, at last
        that of the `following` epoch, is read ahead as far as the current one and the `in_flight`
        bytes of batches leave room.
        """
        turn = schedule.start_of(first)
        if self.fits:
            buffer, places = self.resident(stop)
            positions = schedule.positions()[turn:]
            yield Run(
                buffer, positions if places is None else places[positions], self.rows_at(positions)
            )
            return
        room = self._usable - in_flight
        loads = self._loads(schedule, turn, room, stop)
        load, skip = next(loads)
        started, self._next_epoch = self._next_epoch, None
        is_started = started and started[0].is_like(load) and not started[1].is_inherited
        job = started[1] if started and is_started else None
        del started
        opened = threading.Event()
        job = job or self._reading(load, math.inf, opened)
        rest: Run | None = None
        try:
            while job is not None and turn < schedule.count:
                run, job = job.result(stop).cut(skip, skip + schedule.count - turn), None
                opened, size, skip = threading.Event(), load.size, 0
                if not (is_more := (end := turn + len(run)) < schedule.count):
                    loads = self._loads(following(), 0, room, stop) if following else iter(())
                for load, _ in islice(loads, 1):
                    job = self._reading(load, room - size, opened)
                if rest is not None:
                    lacking = schedule.start_of(schedule.batch_at(turn)) - turn
                    rest = rest.joined(run.cut(0, lacking).copied())
                    if lacking <= len(run):
                        yield rest
                        rest = None
                    run = run.cut(lacking)
                unfinished = (
                    end - schedule.start_of(schedule.batch_at(end + 1) - 1) if is_more else 0
                )
                if rest is None and unfinished:
                    rest = run.cut(len(run) - unfinished).copied()
                if len(run) > unfinished:
                    yield run.cut(0, len(run) - unfinished)
                del run
                opened.set()
                turn = end
            if job is not None:
                self._next_epoch, job = (load, job), None
        finally:
            opened.set()
            if job is not None:
                job.cancel()

    def stop_reading(self) -> None:
        self._next_epoch = None

    def _loads(
        self, schedule: Schedule, turn: int, room: int, stop: threading.Event
    ) -> Iterator[tuple[_Load, int]]:
        """The loads from the one that has `turn`, each with its turns before that."""
        loads: Iterator[_Load]
        if self.needs_copy and schedule.is_fixed:
            loads = iter(self._copied_loads(schedule, stop))
        else:
            plans = schedule.order.plan(schedule.epoch, schedule.rank)
            while turn >= plans[0].count:
                turn -= plans.pop(0).count
            each = (self._parts(schedule, plan, room, self._window_bytes) for plan in plans)
            loads = chain.from_iterable(each)
        for load in loads:
            if turn < load.stop - load.start:
                yield load, turn
            turn = max(0, turn - (load.stop - load.start))

    def rows_of(self, schedule: Schedule, plan: WindowPlan) -> Array:
        positions = plan.positions()
        return self.rows_at(positions if schedule.pool is None else schedule.pool[positions])

    def _parts(self, schedule: Schedule, plan: WindowPlan, room: int, most: int) -> list[_Load]:
        """A window as one load, or as several of about `most` bytes if it takes too much.

        The windows fix the order, which must not change, but need not be in memory at once.
        """
        rows = self.rows_of(schedule, plan)
        sizes = np.broadcast_to(self._sizes(rows) + INDEX_BYTES, len(rows))
        # Each load of a shuffled window is a pass over its blocks, so a little more is let through.
        size = int(sizes.sum())
        # Any part of shuffled samples that share rows needs nearly all of those rows.
        if size <= max(room, most * 9 // 8) or (self._lone_bytes and plan.seed):
            return [_Load(plan, rows, 0, plan.count, size)]
        sizes = np.maximum(sizes, self._lone_bytes)
        ends = columns.offsets_of(sizes[plan.indices()])
        cuts = [0, *(1 + np.flatnonzero(np.diff(ends[1:] // most))).tolist()]
        pairs = pairwise([*cuts, plan.count])
        return [_Load(plan, rows, a, b, int(ends[b] - ends[a])) for a, b in pairs]

    def _copied_loads(self, schedule: Schedule, stop: threading.Event) -> list[_Load]:
        # A load is in memory twice while its pieces are joined.
        most, plans = max(1, self._window_bytes // 2), schedule.order.plan(0, schedule.rank)
        each = chain.from_iterable(self._parts(schedule, plan, 0, most) for plan in plans)
        loads = [replace(load, number=number) for number, load in enumerate(each)]
        if self._copy and not self._copy[1].is_inherited and len(self._copy[0]) == len(loads):
            if all(map(_Load.is_like, self._copy[0], loads)):
                return self._copy[0]

        def read(rows: Array) -> Buffer:
            return self.data.read(self._large, rows, self._spare, Gate(stop))

        self._copy = None
        wanted = [load.arranged()[0] for load in loads]
        self._copy = loads, ScratchCopy(wanted, read, self._sizes, self._window_bytes)
        return loads

    def _reading(self, load: _Load, room: float, opened: threading.Event) -> Job[Run]:
        """Start reading on a thread: `room` bytes now, and the rest once `opened` is set."""
        # The thread must not hold `self`, or dropping the Loader would not stop it.
        data, spare, names, kept = self.data, self._spare, self._large, self._small_fields()
        all_rows = None if self.rows is None else self._sorted_rows
        copy = self._copy[1] if self._copy else None

        def read(stop: threading.Event) -> Run:
            rows, indices = load.arranged()
            small = kept.taken(rows if all_rows is None else all_rows.searchsorted(rows))
            gate = Gate(stop, room - INDEX_BYTES * len(indices), opened)
            if copy is None or load.number is None:
                large = data.read(names, rows, spare, gate)
            else:
                if gate.holds_back(2 * load.size):
                    gate.wait()
                large = copy.read(load.number)
            return Run(Buffer({**small.columns, **large.columns}), indices, rows[indices])

        return Job(read)

    def _small_fields(self) -> Buffer:
        if self._small_columns is None and self._small:
            rows = np.arange(self.count) if self.rows is None else self._sorted_rows
            self._small_columns = self.data.read(self._small, rows, self._spare, Gate())
        return self._small_columns or Buffer({})

    def read_field(self, name: str, rows: Array) -> Array:
        """One dense field of sorted rows."""
        if name not in self._small:
            return self.data.read([name], rows, self._spare, Gate()).whole(name)
        places = rows if self.rows is None else self._sorted_rows.searchsorted(rows)
        return self._small_fields().taken(places).whole(name)
