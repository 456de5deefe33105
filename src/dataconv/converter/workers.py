"""Worker processes on this machine.

Our workers need no `__main__` guard, never outlive their parent, and may die without ending the
run. docs/architecture.md says why no library's pool does all three.
"""

from __future__ import annotations

import gc
import importlib
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from typing import IO, Any, TypeVar

from dataconv.errors import DataconvError
from dataconv.storage import system
from dataconv.tasks import for_the_parent

R = TypeVar("R")

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# Otherwise glibc hands large buffers back to the system, and each part pays to fault them in again.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(64 << 20)}
_TRIES = 2
_PATIENCE_SECONDS = 0.05


class WorkerPool(Executor):
    """Workers start when they are first needed. A task whose worker dies gets a second try."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._threads = ThreadPoolExecutor(size, "dataconv-pool")
        self._idle: list[subprocess.Popen[bytes]] = []
        self._started: list[subprocess.Popen[bytes]] = []
        self._lock = threading.Lock()
        self._closed = False

    def submit(self, fn: Callable[..., R], /, *args: Any, **kwargs: Any) -> Future[R]:
        return self._threads.submit(self._call, (fn, args, kwargs))

    @contextmanager
    def warming_up(self, modules: tuple[str, ...]) -> Iterator[None]:
        """If the block takes long, start the workers meanwhile and have them import `modules`."""

        def start() -> None:
            for _ in range(self.size if self.size > 1 and modules else 0):
                self.submit(_import_all, modules)

        timer = threading.Timer(_PATIENCE_SECONDS, start)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Stop at once: whatever a task leaves unfinished is redone by the next run."""
        with self._lock:
            self._closed = True
            for worker in self._started:
                worker.kill()
        self._threads.shutdown(cancel_futures=True)
        for worker in self._started:
            with suppress(OSError), worker:
                pass

    def _call(self, call: object) -> Any:
        message = pickle.dumps(call, pickle.HIGHEST_PROTOCOL)
        for _ in range(_TRIES):
            worker = self._take_worker()
            assert worker.stdin is not None and worker.stdout is not None
            try:
                _send(worker.stdin, message)
                outcome, arrays = pickle.load(worker.stdout)
            except (EOFError, OSError, pickle.UnpicklingError):
                worker.kill()
                status = worker.wait()
                self._idle.append(self._take_worker(fresh=True))
                continue
            self._idle.append(worker)
            result, error = pickle.loads(outcome, buffers=arrays)
            if error is not None:
                raise error
            return result
        raise DataconvError(
            f"A worker process died twice at the same task (exit status {status}), most likely "
            "for lack of memory. Run the same command with --workers 1 to resume."
        )

    def _take_worker(self, fresh: bool = False) -> subprocess.Popen[bytes]:
        with self._lock:
            if self._closed:
                raise RuntimeError("the pool is closed")
            if self._idle and not fresh:
                return self._idle.pop()
            paths = os.pathsep.join(map(os.path.abspath, sys.path))
            worker = system.spawn_worker(
                [sys.executable, "-Pc", "from dataconv.converter.workers import serve; serve()"],
                stdin=subprocess.PIPE,
                env={**os.environ, **_ONE_THREAD, **_KEEP_MEMORY, "PYTHONPATH": paths},
            )
            self._started.append(worker)
            return worker


def _send(stream: IO[bytes], message: object) -> None:
    pickle.dump(message, stream, pickle.HIGHEST_PROTOCOL)
    stream.flush()


def _import_all(modules: tuple[str, ...]) -> None:
    for module in modules:
        importlib.import_module(module)


def serve() -> None:
    """A worker's main loop: run the pickled calls that arrive on standard input."""
    # A reader's own input and printing must stay out of the pipes.
    calls, results = os.fdopen(os.dup(0), "rb"), system.channel_to_parent()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # Samples are many small objects that all die with their part.
    gc.set_threshold(50_000)
    waiting: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        # The pipe closes however the parent dies, so no worker outlives it.
        try:
            while True:
                waiting.put(pickle.load(calls))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        # Arrays go beside the pickle, which spares two copies of them.
        arrays: list[pickle.PickleBuffer] = []
        dump = partial(pickle.dumps, protocol=5, buffer_callback=arrays.append)
        try:
            _send(results, (outcome_of(partial(pickle.loads, waiting.get()), dump), arrays))
        except OSError:
            os._exit(0)


def outcome_of(load_call: Callable[[], Any], dump: Callable[[object], bytes]) -> bytes:
    """A call's result and error, pickled."""
    try:
        function, args, kwargs = load_call()
        return dump((function(*args, **kwargs), None))
    except Exception as error:
        return pickle.dumps((None, for_the_parent(error)))
