"""The progress bar."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

Advance = Callable[[float, int], None]

_LAYOUT = "{desc} {percentage:3.0f}%|{bar:30}| {elapsed} so far, {remaining} to go{postfix}"


@contextmanager
def progress_bar(title: str, shown: bool) -> Iterator[Advance]:
    """Yields a function that takes a further share of the work, and its number of samples."""
    samples = 0
    # A log file can't redraw a line.
    pause = 0.1 if sys.stderr and sys.stderr.isatty() else 10
    layout: dict[str, Any] = {"bar_format": _LAYOUT, "mininterval": pause, "maxinterval": 60}
    with tqdm(
        desc=title, total=1.0, disable=not shown, smoothing=0.05, miniters=0, **layout
    ) as bar:

        def advance(share: float, count: int) -> None:
            nonlocal samples
            samples += count
            bar.set_postfix_str(f"{samples:,} samples", refresh=False)
            bar.update(min(share, 1 - bar.n))

        yield advance
        advance(1, 0)
