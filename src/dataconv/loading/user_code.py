"""Calling a user's own code, and noticing where it holds a Loader back."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from typing import TypeVar

from dataconv.errors import warn
from dataconv.storage import system

T = TypeVar("T")
R = TypeVar("R")

# A shorter wait, or a smaller share of the loop's time, is not worth a word.
_LEAST_SECONDS = 1
_LEAST_SHARE = 0.3


class _Spent(threading.local):
    seconds = 0.0


_spent = _Spent()


def call_each(function: Callable[[T], R], values: Iterable[T], name: str) -> list[R]:
    """The results of a user's function, whose StopIteration must not end the loop around it."""
    # Calls may be nested, as a transform is in a subclass's __getitem__.
    origin = time.perf_counter() - _spent.seconds
    try:
        return [function(value) for value in values]
    except StopIteration as error:
        raise RuntimeError(
            f"{name}: expected a result, but it raised StopIteration. Look in the traceback above "
            "for a call of next() on an iterator that has run out."
        ) from error
    finally:
        _spent.seconds = time.perf_counter() - origin


class BottleneckWatch:
    """Warns, once, if a loop waits for code that workers would run faster."""

    def __init__(self) -> None:
        self._in_code = self._waited = self._elapsed = 0.0
        self._is_done = system.usable_cpus() == 1

    def count_this_thread(self) -> None:
        """Add the time that this thread has spent in the user's code since the last call."""
        self._in_code, _spent.seconds = self._in_code + _spent.seconds, 0.0

    def watched(self, batches: Generator[T]) -> Generator[T]:
        asked = time.perf_counter()
        with closing(batches):
            for batch in batches:
                waited = time.perf_counter() - asked
                self._waited, self._elapsed = self._waited + waited, self._elapsed + waited
                if not self._is_done and self._waited > _LEAST_SECONDS:
                    self._judge()
                yield batch
                now = time.perf_counter()
                self._elapsed, asked = self._elapsed + now - asked - waited, now

    def _judge(self) -> None:
        if self._waited > _LEAST_SHARE * self._elapsed and self._in_code > self._elapsed / 2:
            self._is_done = True
            warn(
                f"The loop waits for data {self._waited / self._elapsed:.0%} of the time, because "
                "Python runs your transform, __getitem__ or collate_fn on one core at a time. "
                f"Give the Loader num_workers={min(8, system.usable_cpus())} to run it in as many "
                "processes."
            )
