"""Progress bars. Their clocks tick through a long step too, so that no wait looks like a hang."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tqdm import tqdm

Advance = Callable[[float, int], None]

_BAR = "{desc} {percentage:3.0f}%|{bar:30}| {elapsed} so far, {remaining} to go{postfix}"
_CLOCK = "{desc}: {elapsed} so far"
_TICK_SECONDS = 1
# A log file can't redraw a line.
_LOG_SECONDS = 10


@contextmanager
def progress_bar(title: str, shown: bool) -> Iterator[Advance]:
    """Yields a function that takes a further share of the work, and its number of samples."""
    samples, lock = 0, threading.Lock()

    def advance(share: float, count: int) -> None:
        nonlocal samples
        with lock:
            samples += count
            if samples:
                bar.set_postfix_str(f"{samples:,} samples", refresh=False)
            bar.update(min(share, 1 - bar.n))

    with _bar(title, shown, bar_format=_BAR, smoothing=0) as bar:
        with _ticking(lambda: advance(0, 0), shown):
            yield advance
        advance(1, 0)


@contextmanager
def clock(title: str, shown: bool) -> Iterator[None]:
    """For a step of unknown length. A short one shows nothing."""
    start = time.time()
    bars: list[Any] = []

    def tick() -> None:
        # With tqdm's own `delay`, a note that is printed meanwhile would draw the bar.
        if not bars and time.time() - start >= _pause():
            bars.append(stack.enter_context(_bar(title, shown, bar_format=_CLOCK)))
            bars[0].start_t = start
        for bar in bars:
            bar.update(0)

    with ExitStack() as stack, _ticking(tick, shown):
        yield


def _pause() -> float:
    return 0.1 if sys.stderr and sys.stderr.isatty() else _LOG_SECONDS


def _bar(title: str, shown: bool, **layout: Any) -> tqdm[Any]:
    pauses: dict[str, Any] = {"mininterval": _pause(), "maxinterval": 60, "miniters": 0}
    return tqdm(desc=title, total=1.0, disable=not shown, **pauses, **layout)


@contextmanager
def _ticking(tick: Callable[[], object], shown: bool) -> Iterator[None]:
    stop = threading.Event()

    def run() -> None:
        while shown and not stop.wait(_TICK_SECONDS):
            tick()

    thread = threading.Thread(target=run, name="dataconv-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
