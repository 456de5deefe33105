"""Running work elsewhere: tasks on any executor, and threads that end when nobody waits."""

from __future__ import annotations

import math
import os
import pickle
import queue
import threading
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, wait
from contextlib import closing
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, Generic, TypeVar

from dataconv.errors import UsageError

T = TypeVar("T")
R = TypeVar("R")


_PATIENCE_SECONDS = 0.05
_END = object()


def run_in_order(
    executor: Executor | None,
    function: Callable[[T], R],
    tasks: Iterable[T],
    at_once: int,
    stays_here: Callable[[T], bool] = lambda task: False,
) -> Generator[R]:
    """Like `executor.map`, but takes tasks only as needed. With no executor they all run here."""
    if executor is None:
        # `map` would take a StopIteration from the function for the end of the tasks.
        for task in tasks:
            yield function(task)
        return

    def start(task: T) -> Future[R]:
        if not stays_here(task):
            return executor.submit(function, task)
        done: Future[R] = Future()
        done.set_result(function(task))
        return done

    yield from results_in_order((start(task) for task in tasks), at_once)


def results_in_order(
    futures: Iterable[Future[R]], at_once: int, stop: threading.Event | None = None
) -> Generator[R]:
    """Take futures only as needed. Those that have not begun are cancelled if this is closed."""
    running: deque[Future[R]] = deque()
    try:
        for future in futures:
            running.append(future)
            # Only the queue may hold it, or its result would outlive its turn.
            del future
            while running and (len(running) >= at_once or running[0].done()):
                yield when_done(running.popleft(), stop).result()
        while running:
            yield when_done(running.popleft(), stop).result()
    finally:
        for future in running:
            future.cancel()


class Held(Generic[T]):
    """A large part of a task's result. A cluster keeps it, until another task asks for it."""

    is_here = True

    def __init__(self, value: T) -> None:
        self._value = value

    def get(self) -> T:
        return self._value


def for_the_parent(error: Exception) -> Exception:
    """A worker process's error, with its traceback, in a form that pickle can carry."""
    text = "".join(traceback.format_exception(error))
    error.add_note("In a worker:\n" + text)
    try:
        pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(text)
    return error


def has_several(tasks: Iterator[T]) -> tuple[bool, Iterator[T]]:
    """Whether there are two tasks or more, and all of them."""
    first = list(islice(tasks, 2))
    return len(first) > 1, chain(first, tasks)


def when_done(future: Future[R], stop: threading.Event | None = None) -> Future[R]:
    # On Windows, Ctrl-C does not interrupt a wait that has no time limit.
    while not wait([future], _PATIENCE_SECONDS).done:
        if stop is not None and stop.is_set():
            raise Stopped
    return future


class Stopped(Exception):
    """Nobody wants the result any more."""


@dataclass(frozen=True)
class Gate:
    """Lets a reader fill `size` bytes, and the rest once it is `opened`. `stop` ends the read."""

    stop: threading.Event = field(default_factory=threading.Event)
    size: float = math.inf
    opened: threading.Event = field(default_factory=threading.Event)

    def holds_back(self, size: float) -> bool:
        return size > self.size and not self.opened.is_set()

    def wait(self) -> None:
        _wait_for(self.opened.wait, self.stop)


def _wait_for(is_ready: Callable[..., bool], stop: threading.Event) -> None:
    while not stop.is_set():
        if is_ready(timeout=_PATIENCE_SECONDS):
            return
    raise Stopped


class Job(Generic[T]):
    """One call on a thread. Dropping the job, or Python's exit, stops it."""

    def __init__(self, work: Callable[[threading.Event], T]) -> None:
        self._future: Future[T] = Future()
        self._process = os.getpid()
        stop = threading.Event()
        thread = threading.Thread(
            target=_run, args=(work, stop, self._future), name="dataconv-loader", daemon=True
        )
        self._finalizer = weakref.finalize(self, _end, stop, thread)
        thread.start()

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork, which has the job but not its thread."""
        return os.getpid() != self._process

    def require_thread(self) -> None:
        if self.is_inherited:
            raise UsageError(
                "Expected an iterator that was started in this process, found one from before a "
                "fork, whose threads stayed in the parent. Start a new loop over the Loader here."
            )

    def result(self, stop: threading.Event | None = None) -> T:
        self.require_thread()
        when_done(self._future, stop)
        self.cancel()
        return self._future.result()

    def cancel(self) -> None:
        self._finalizer()


def _run(work: Callable[[threading.Event], T], stop: threading.Event, future: Future[T]) -> None:
    try:
        future.set_result(work(stop))
    except Stopped:
        future.cancel()
    except BaseException as error:
        future.set_exception(error)


def _end(stop: threading.Event, thread: threading.Thread) -> None:
    stop.set()
    if thread is not threading.current_thread():
        thread.join()


def run_ahead(make: Callable[[threading.Event], Generator[T]], depth: int) -> Iterator[T]:
    """A generator's items, made on a thread. At most `depth` wait or are being made."""
    items: queue.Queue[Any] = queue.Queue()
    places = threading.Semaphore(depth - 1)

    def produce(stop: threading.Event) -> None:
        try:
            with closing(make(stop)) as made:
                for item in made:
                    items.put(item)
                    _wait_for(places.acquire, stop)
        finally:
            items.put(_END)

    job = Job(produce)
    try:
        while True:
            job.require_thread()
            # On Windows, Ctrl-C does not interrupt a wait that has no time limit.
            try:
                item = items.get(timeout=1)
            except queue.Empty:
                continue
            if item is _END:
                break
            places.release()
            yield item
        job.result()
    finally:
        job.cancel()
        # An exception's traceback may keep this frame alive, but must keep no batch.
        item = None
        items.queue.clear()
