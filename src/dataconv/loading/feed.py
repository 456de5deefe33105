"""The samples of an epoch as they come into memory: all at once, or a window at a time."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Generator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dataconv import columns
from dataconv.columns import Batch
from dataconv.dtypes import Array
from dataconv.formats.open_dataset import OpenDataset
from dataconv.loading.buffer import Window, read_window
from dataconv.loading.order import Order, WindowPlan, divide
from dataconv.loading.threads import Job

_LEAST_SPARE = 1 << 16
# The share of a window's samples that would have to change class for it to be a fair sample.
_MOST_SKEW = 0.35
_LABELS_JUDGED = 200_000


@dataclass(frozen=True)
class Stretch:
    """Samples that come one after the other: places in a window, whose samples are at `rows`."""

    window: Window
    turns: Array
    rows: Array

    def part(self, turns: Array) -> Stretch:
        return Stretch(self.window.part(turns), np.arange(len(turns)), self.rows[turns])

    def joined(self, other: Stretch) -> Stretch:
        rows = np.concatenate([self.rows, other.rows])
        return Stretch(self.window.joined(other.window), np.arange(len(rows)), rows)


class Feed:
    """`rows` are a Subset's, or None for all. A position is a place among them."""

    def __init__(
        self, opened: OpenDataset, names: list[str], rows: Array | None, memory: int
    ) -> None:
        self.opened, self.names, self.rows, self.memory = opened, names, rows, memory
        self.count = len(opened) if rows is None else len(rows)
        sizes = {name: opened.sizes(name, rows) for name in names}
        totals = {name: int(np.sum(np.broadcast_to(s, self.count))) for name, s in sizes.items()}
        self.size = sum(totals.values())
        self.fits = self.size <= memory
        # A second seek for each block would cost an eighth of a hard disk's speed.
        small = [
            n for n in names if totals[n] <= min(self.size, memory) / 16 and opened.is_apart(n)
        ]
        self._small = [] if self.fits else small
        self._spare = max(_LEAST_SPARE, memory // 12)
        self._window_bytes = max(1, (memory - sum(totals[name] for name in self._small)) // 2)
        self._sizes = 0 if self.fits else sum(sizes.values())
        self._resident: tuple[Window, Array, Array | None] | None = None
        self._kept: Batch | None = None
        self._early: tuple[WindowPlan, Job[Stretch]] | None = None
        self._checked = False

    def divide(self, world_size: int) -> tuple[int, int]:
        return (
            (0, 0) if self.fits else divide(self.count, self._sizes, self._window_bytes, world_size)
        )

    @cached_property
    def _rising(self) -> Array:
        return np.arange(self.count) if self.rows is None else np.sort(self.rows)

    def resident(self, stop: threading.Event) -> tuple[Window, Array, Array | None]:
        """All samples, their rows, and each position's place among them unless it is the same."""
        if self._resident is None:
            window = Window(read_window(self.opened, self.names, self._rising, self._spare, stop))
            places = None if self.rows is None else self._rising.searchsorted(self.rows)
            self._resident = window, self._rising, places
        return self._resident

    def stretches(
        self, order: Order, epoch: int, rank: int, skip: int, stop: threading.Event
    ) -> Generator[Stretch]:
        """A rank's samples after the first `skip`. All but the last stretch are whole batches."""
        if self.fits:
            window, rows, places = self.resident(stop)
            turns = order.resident_turns(epoch, rank)[skip:]
            yield Stretch(window, turns if places is None else places[turns], rows)
            return
        wanted, size = order.samples(rank) - skip, order.batch_size
        plans = order.plan(epoch, rank)
        while skip >= plans[0].count:
            skip -= plans.pop(0).count
        plans.append(order.plan(epoch + 1, rank)[0])
        early, self._early = self._early, None
        job = early[1] if early and early[0] == plans[0] else None
        del early
        job = job or self._reading(plans[0])
        rest: Stretch | None = None
        try:
            for following in plans[1:]:
                current = job.result(stop)
                job = self._reading(following)
                turns, skip = current.turns[skip:][:wanted], 0
                wanted -= len(turns)
                if rest is not None:
                    lacking = size - len(rest.turns)
                    rest, turns = rest.joined(current.part(turns[:lacking])), turns[lacking:]
                    if len(rest.turns) == size or not wanted:
                        yield rest
                        rest = None
                whole = len(turns) - (len(turns) % size if wanted else 0)
                if whole < len(turns):
                    rest = current.part(turns[whole:])
                if whole:
                    yield Stretch(current.window, turns[:whole], current.rows)
                del current, turns
                if not wanted:
                    break
            if following is plans[-1]:
                self._early, job = (following, job), None
        finally:
            if job is not None:
                job.cancel()

    def stop_reading(self) -> None:
        self._early = None

    def _rows_of(self, plan: WindowPlan) -> Array:
        if self.rows is None:
            return plan.positions()
        return (self._rising if plan.seed else self.rows)[plan.positions()]

    def _reading(self, plan: WindowPlan) -> Job[Stretch]:
        # The thread must not hold `self`, or dropping the Loader would not stop it.
        opened, rows, spare = self.opened, self._rows_of(plan), self._spare
        names, kept = [name for name in self.names if name not in self._small], self._small_fields()
        all_rows = None if self.rows is None else self._rising

        def read(stop: threading.Event) -> Stretch:
            rising, turns = rows, plan.turns()
            if (np.diff(rows) < 0).any():
                rising = np.sort(rows)
                turns = rising.searchsorted(rows)[turns]
            batch = columns.take_batch(
                kept, rising if all_rows is None else all_rows.searchsorted(rising)
            )
            return Stretch(
                Window(read_window(opened, names, rising, spare, stop) | batch), turns, rising
            )

        return Job(read)

    def _small_fields(self) -> Batch:
        if self._kept is None:
            rows = np.arange(self.count) if self.rows is None else self._rising
            self._kept = read_window(self.opened, self._small, rows, self._spare, threading.Event())
        return self._kept

    def warn_of_poor_mixing(self, order: Order) -> None:
        checked, self._checked = self._checked, True
        if checked or self.fits or not order.shuffle or not self.opened.manifest.class_counts:
            return
        step = 1 + self.count // _LABELS_JUDGED
        if "y" in self._small:
            labels = columns.values_of(self._small_fields()["y"])[::step]
        elif "y" in self.names and self.opened.is_apart("y"):
            labels = columns.values_of(self.opened.gather("y", self._rising[::step]))
        else:
            return
        seen = labels[order.plan(0, 0)[0].positions()[::step] // step]
        fair = labels[np.random.default_rng(0).integers(0, len(labels), len(seen))]
        classes, counts = np.unique(labels, return_counts=True)
        shares = [
            np.bincount(classes.searchsorted(s), None, len(classes)) / len(s) for s in (seen, fair)
        ]
        skew, by_chance = (np.abs(own - counts / len(labels)).sum() / 2 for own in shares)
        if skew - by_chance > _MOST_SKEW:
            warnings.warn(
                f"{self.opened.folder} is stored in the order of its classes, and what fits in "
                f"memory at a time has only {np.count_nonzero(shares[0]):,} of {len(classes):,}. "
                "That can harm learning. Give the Loader more memory, or mix the dataset once: "
                f'dataconv convert --shuffle "{self.opened.folder}" -o mixed',
                stacklevel=3,
            )
