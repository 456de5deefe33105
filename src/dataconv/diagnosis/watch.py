"""`watch`: the share of a running loop's time that goes to waiting for data."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

from tqdm import tqdm

T = TypeVar("T")


class Watched(Generic[T]):
    """A loader that shows a line while it runs. `waiting` is the share so far in this epoch."""

    def __init__(self, loader: Iterable[T]) -> None:
        self._loader = loader
        self.waiting = 0.0

    def __len__(self) -> int:
        return len(self._loader)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._loader, name)

    def __iter__(self) -> Iterator[T]:
        try:
            total = len(self)
        except TypeError:
            total = None
        waited, start = 0.0, time.perf_counter()
        asked = start
        with tqdm(total=total, unit="batch", mininterval=0.5) as bar:
            for batch in self._loader:
                waited += time.perf_counter() - asked
                yield batch
                asked = time.perf_counter()
                self.waiting = waited / (asked - start)
                bar.set_description_str(f"waiting for data {self.waiting:4.0%}", refresh=False)
                bar.update()


def watch(loader: Iterable[T]) -> Watched[T]:
    """Wrap a loader, as in `for x, y in dataconv.watch(loader)`, to see how long the loop waits."""
    return Watched(loader)
