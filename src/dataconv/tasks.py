"""Running tasks on any executor, with their results in order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, wait
from itertools import chain, islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def run_in_order(
    executor: Executor | None,
    function: Callable[[T], R],
    tasks: Iterable[T],
    at_once: int,
    stays_here: Callable[[T], bool] = lambda task: False,
) -> Generator[R]:
    """Like `executor.map`, but takes tasks only as needed. With no executor they all run here."""
    if executor is None:
        yield from map(function, tasks)
        return
    running: deque[Future[R]] = deque()
    try:
        for task in tasks:
            if stays_here(task):
                running.append(Future())
                running[-1].set_result(function(task))
            else:
                running.append(executor.submit(function, task))
            while running and (len(running) >= at_once or running[0].done()):
                yield _result(running.popleft())
        while running:
            yield _result(running.popleft())
    finally:
        for future in running:
            future.cancel()


def has_several(tasks: Iterator[T]) -> tuple[bool, Iterator[T]]:
    """Whether there are two tasks or more, and all of them."""
    first = list(islice(tasks, 2))
    return len(first) > 1, chain(first, tasks)


def _result(future: Future[R]) -> R:
    # On Windows, Ctrl-C does not interrupt a wait that has no time limit.
    while not wait([future], 0.2).done:
        pass
    return future.result()
