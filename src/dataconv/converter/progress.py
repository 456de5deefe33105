"""The progress bar."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

Advance = Callable[[float, int], None]

_LAYOUT = "{desc} {percentage:3.0f}%|{bar:30}| {elapsed} so far, {remaining} to go{postfix}"


@contextmanager
def progress_bar(title: str, shown: bool) -> Iterator[Advance]:
    """Yields a function that takes a further share of the work, and its number of samples."""
    samples = 0
    with tqdm(desc=title, total=1.0, bar_format=_LAYOUT, disable=not shown, smoothing=0.05) as bar:

        def advance(share: float, count: int) -> None:
            nonlocal samples
            samples += count
            bar.set_postfix_str(f"{samples:,} samples", refresh=False)
            bar.update(min(share, 1 - bar.n))

        yield advance
        advance(1, 0)
