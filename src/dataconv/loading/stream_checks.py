"""What streaming would cost a schedule, in mixing or in passes over the disk."""

from __future__ import annotations

import numpy as np

from dataconv.dtypes import Array
from dataconv.errors import printable, warn
from dataconv.loading.feed import Feed
from dataconv.loading.schedule import Schedule
from dataconv.loading.scratch_copy import has_room_for
from dataconv.messages import shell_word, show_size

# The share of a window's samples that would have to change class for it to be a fair sample.
_MOST_SKEW = 0.35
_LABELS_JUDGED = 200_000
# What a hard disk reads in the time of a seek.
_SEEK_BYTES = 1_000_000


class StreamChecks:
    """Each warning is given once."""

    def __init__(self) -> None:
        self._has_judged_mixing = self._has_warned_of_passes = False
        self._judged_count = 0

    def check(self, feed: Feed, schedule: Schedule) -> None:
        """Warn before a schedule is streamed, or have the feed make a scratch copy."""
        if feed.fits:
            return
        if schedule.order.shuffle and not self._has_judged_mixing:
            self._has_judged_mixing = True
            _warn_of_poor_mixing(feed, schedule)
        # The rest of a resumed epoch says little about a whole one.
        if not schedule.order.shuffle and schedule.count > self._judged_count:
            self._judged_count = schedule.count
            self._check_passes(feed, schedule)

    def _check_passes(self, feed: Feed, schedule: Schedule) -> None:
        if feed.rows is None and schedule.pool is None:
            return

        def cost(rows: Array) -> int:
            steps = np.diff(np.sort(rows)) * feed.sample_bytes
            return int(np.minimum(steps, feed.sample_bytes + _SEEK_BYTES).sum())

        windows = [feed.rows_of(schedule, plan) for plan in schedule.order.plan(0, schedule.rank)]
        as_it_is, in_one_pass = sum(map(cost, windows)), cost(np.concatenate(windows))
        size = schedule.count * feed.sample_bytes
        if as_it_is <= in_one_pass + 2 * size:
            return
        # A copy of scattered windows would have each row many times.
        may_copy = schedule.is_fixed and not feed.data.describe().shares_rows
        feed.needs_copy = may_copy and has_room_for(size)
        if feed.needs_copy or self._has_warned_of_passes:
            return
        self._has_warned_of_passes = True
        cause, cure = "The sampler's order", "Use shuffle=True or one of torch's random samplers"
        if schedule.is_fixed:
            cause, cure = "The Subset's order", "Sort its indices"
        if may_copy:
            cause = f"TMPDIR has no room for a copy of {show_size(size)}, so the Subset's order"
        warn(
            f"{cause} makes reading {printable(feed.data.describe().name)} slow: it is larger "
            f"than memory, and an epoch costs as much as {as_it_is / in_one_pass:,.0f} passes "
            f"over it. {cure}, give the Loader more memory, or on an SSD use a DataLoader."
        )


def _warn_of_poor_mixing(feed: Feed, schedule: Schedule) -> None:
    """Warn if the first window's classes are far from those of the whole epoch."""
    about, order = feed.data.describe(), schedule.order
    if about.label not in feed.names or about.label not in about.separate:
        return
    step = 1 + order.count // _LABELS_JUDGED
    judged = np.arange(0, order.count, step)
    rows = feed.rows_at(judged if schedule.pool is None else schedule.pool[judged])
    labels = feed.read_field(about.label, rows)
    seen = labels[order.plan(0, 0)[0].positions()[::step] // step]
    fair = labels[np.random.default_rng(0).integers(0, len(labels), len(seen))]
    classes, counts = np.unique(labels, return_counts=True)
    shares = [
        np.bincount(classes.searchsorted(s), None, len(classes)) / len(s) for s in (seen, fair)
    ]
    skew, by_chance = (np.abs(own - counts / len(labels)).sum() / 2 for own in shares)
    if skew - by_chance > _MOST_SKEW:
        name = "DATASET" if about.seams else shell_word(about.name)
        warn(
            f"{printable(about.name)} is stored in the order of its classes, and what fits "
            f"in memory at a time has only {np.count_nonzero(shares[0]):,} of "
            f"{len(classes):,}. That can harm learning. Give the Loader more memory, or mix "
            f"the dataset once: dataconv convert --shuffle {name} -o mixed"
        )
