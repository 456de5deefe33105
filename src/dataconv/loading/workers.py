"""The processes of `num_workers`, which get stored samples and send back batches."""

from __future__ import annotations

import io
import multiprocessing
import os
import pickle
import queue
import random
import signal
import socket
import sys
import threading
import time
import weakref
from collections import ChainMap
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import wait
from multiprocessing.reduction import ForkingPickler
from types import ModuleType
from typing import Any, ClassVar

import cloudpickle
import numpy as np
import torch
from torch.utils.data._utils import collate, worker

from dataconv.errors import DataconvError, UsageError
from dataconv.loading.torch_random import OwnGenerator
from dataconv.loading.user_code import call_each
from dataconv.loading.wire import pickled, receive, send
from dataconv.tasks import for_the_parent, results_in_order

_SECONDS_TO_END = 2


class WorkerError(DataconvError, RuntimeError):
    """A worker died or timed out. A DataLoader raises a RuntimeError for those."""


@dataclass(frozen=True)
class Setup:
    """What each worker is given. `work` gets a (seed, task), and `init` the worker's id."""

    work: Callable[[Any], Any]
    dataset: Any
    init: Callable[[int], object] | None
    count: int
    seed: tuple[int, ...]


def _start_method() -> str:
    # Unlike get_context(), this leaves the script free to call set_start_method later.
    chosen = multiprocessing.get_start_method(allow_none=True)
    return chosen or multiprocessing.get_all_start_methods()[0]


def can_fork() -> bool:
    """Whether workers start at once here, and share most of their memory."""
    return _start_method() == "fork" and not multiprocessing.current_process().daemon


class Workers:
    """Task n goes to worker n modulo their number. Dropping this object ends them."""

    def __init__(self, setup: Setup, context: Any, timeout: float) -> None:
        context = context or multiprocessing.get_context(_start_method())
        self.count, self.are_forked = setup.count, context.get_start_method() == "fork"
        self._each: list[_Worker] = []
        self._process = os.getpid()
        self.close = weakref.finalize(self, _end, self._each, self._process)
        given = setup if self.are_forked else _ByValue(setup)
        with nullcontext() if self.are_forked else _main_hidden():
            for number in range(setup.count):
                self._each.append(_Worker(context, given, number, timeout))

    @property
    def are_usable(self) -> bool:
        return self.close.alive and os.getpid() == self._process

    def map(
        self,
        tasks: Iterable[tuple[tuple[int, ...], Callable[[], Any]]],
        then: Callable[[Any], Any],
        at_once: int,
        stop: threading.Event,
    ) -> Generator[Any]:
        """For each (seed, function that gives a task): `then` of its result. The seed ends in n."""
        each = self._each
        started = (each[seed[-1] % len(each)].submit(seed, give, then) for seed, give in tasks)
        return results_in_order(started, at_once, stop)


class _Lane:
    """Runs calls in turn on a daemon thread. Python's exit would wait for a pool's thread."""

    def __init__(self) -> None:
        self._calls: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="dataconv-worker", daemon=True)

    def submit(self, call: Callable[[], Any]) -> Future[Any]:
        # Not sooner, so that the workers are forked before these threads exist.
        if self._thread.ident is None:
            self._thread.start()
        future: Future[Any] = Future()
        # It can't be cancelled, since each task that is sent has to be received.
        future.set_running_or_notify_cancel()
        self._calls.put((call, future))
        return future

    def _run(self) -> None:
        for call, future in iter(self._calls.get, None):
            try:
                future.set_result(call())
            except BaseException as error:
                future.set_exception(error)
            # An idle thread must keep no window or batch.
            del call, future

    def close(self) -> None:
        self._calls.put(None)
        # The garbage collector may call this on the thread itself.
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()


class _Worker:
    """One process. Sending and receiving each have a thread, so that it never waits for a task."""

    def __init__(self, context: Any, setup: Any, number: int, timeout: float) -> None:
        self._number, self._timeout, self._lock = number, timeout, threading.Lock()
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(True)
        self._sender, self._receiver = _Lane(), _Lane()
        with theirs:
            self.process = context.Process(target=_serve, args=(theirs, setup, number), daemon=True)
            self.process.start()

    def submit(
        self, seed: tuple[int, ...], give: Callable[[], Any], then: Callable[[Any], Any]
    ) -> Future[Any]:
        with self._lock:
            sent = self._sender.submit(lambda: send(self._socket, (seed, give())))
            return self._receiver.submit(partial(self._result, sent, then))

    def _result(self, sent: Future[None], then: Callable[[Any], Any]) -> Any:
        deadline = time.monotonic() + (self._timeout or float("inf"))
        try:
            # The process's own children may keep its socket open.
            while not wait([self._socket], 0.2):
                if sent.done():
                    sent.result()
                if not self.process.is_alive():
                    raise EOFError
                if time.monotonic() > deadline:
                    raise WorkerError(
                        f"Worker {self._number} timed out: expected a batch within timeout="
                        f"{self._timeout} seconds. Raise it, or look for a hang in your transform."
                    )
            result, error = receive(self._socket)
        except (EOFError, OSError):
            self.process.join(_SECONDS_TO_END)
            raise WorkerError(
                f"Worker {self._number} died with exit status {self.process.exitcode} before it "
                "had made its batch. If memory ran out (-9), lower num_workers or batch_size. For "
                "another cause, run with num_workers=0 to see the crash itself."
            ) from None
        if error is not None:
            raise error
        return then(result)

    def hang_up(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def end(self, deadline: float) -> None:
        self.process.join(max(0, deadline - time.monotonic()))
        self.process.kill()
        self.process.join()
        self._sender.close()
        self._receiver.close()
        self._socket.close()


def _end(workers: list[_Worker], parent: int) -> None:
    if os.getpid() == parent:
        for own in workers:
            own.hang_up()
        deadline = time.monotonic() + _SECONDS_TO_END
        for own in workers:
            own.end(deadline)


class _SetupPickler(cloudpickle.Pickler):  # type: ignore[misc]
    _shared = ForkingPickler._extra_reducers  # type: ignore[attr-defined]
    dispatch_table: ClassVar[Any] = ChainMap(cloudpickle.Pickler.dispatch_table, _shared)


class _ByValue:
    """Carries lambdas, and what a script or a notebook defines, to a process that isn't a fork."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup

    def __reduce__(self) -> tuple[Any, ...]:
        # Only now, while a process is being started, can shared values and locks be pickled.
        try:
            _SetupPickler(file := io.BytesIO()).dump(self._setup)
        except Exception as error:
            raise UsageError(
                "num_workers: expected a dataset, a transform and a collate_fn that can be copied "
                f"to another process, but: {error}. Open files and locks within your function, or "
                "leave num_workers out."
            ) from error
        return bytes, (file.getvalue(),)


@contextmanager
def _main_hidden() -> Iterator[None]:
    """Keep a new process from running the user's script again, so that it needs no guard."""
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main


def _serve(connection: socket.socket, given: Setup | bytes, number: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    connection.setblocking(True)
    torch.set_num_threads(1)
    failure = None
    try:
        setup = pickle.loads(given) if isinstance(given, bytes) else given
        _prepare(setup, number)
    except Exception as error:
        failure = for_the_parent(error)
    with suppress(EOFError, OSError):
        while True:
            seed, task = receive(connection)
            try:
                _seed_globally((*seed, 2))
                message = pickled((None, failure) if failure else (setup.work((seed, task)), None))
            except Exception as error:
                message = pickled((None, for_the_parent(error)))
            for part in message:
                connection.sendall(part)
            del task, message, part


def _prepare(setup: Setup, number: int) -> None:
    seed = _seed_globally((*setup.seed, number, 3))
    facts = {"id": number, "num_workers": setup.count, "seed": seed, "dataset": setup.dataset}
    worker._worker_info = worker.WorkerInfo(**facts)
    # torch's own would stack into shared memory, as it now takes this for a DataLoader's worker.
    collate.default_collate_fn_map[torch.Tensor] = lambda batch, **_: torch.stack(batch)
    OwnGenerator.is_needless = True
    if setup.init is not None:
        call_each(setup.init, [number], "worker_init_fn")


def _seed_globally(seed: tuple[int, ...]) -> int:
    words = np.random.SeedSequence(seed).generate_state(6)
    # Each gets its own, as all three are the same algorithm.
    torch.default_generator.manual_seed(number := int(words[0]) << 30 ^ int(words[1]))
    random.seed(words[2:4].tobytes())
    np.random.seed(words[4:])
    return number


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    # Another fork of the parent's may keep the pipe open that tells of its end.
    first = os.getppid()
    while parent.is_alive() and os.getppid() == first:
        parent.join(1)
    os._exit(0)
