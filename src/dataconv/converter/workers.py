"""Where tasks run: in worker processes on this machine, or on a Dask cluster.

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
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import IO, Any, TypeVar

from dataconv import __version__
from dataconv.errors import DataconvError, import_extra
from dataconv.messages import Notes
from dataconv.storage import system
from dataconv.tasks import for_the_parent

R = TypeVar("R")

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# Otherwise glibc hands large buffers back to the system, and each part pays to fault them in again.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(64 << 20)}
_TRIES = 2
_PATIENCE_SECONDS = 0.05


_CONNECT_SECONDS = 10
_LEAST_SIZE = 4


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
                result, error = pickle.loads(_receive(worker.stdout))
            except (EOFError, OSError):
                worker.kill()
                status = worker.wait()
                self._idle.append(self._take_worker(fresh=True))
                continue
            self._idle.append(worker)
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
            worker = system.spawn_ignoring_ctrl_c(
                [sys.executable, "-Pc", "from dataconv.converter.workers import serve; serve()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env={**os.environ, **_ONE_THREAD, **_KEEP_MEMORY, "PYTHONPATH": paths},
            )
            self._started.append(worker)
            return worker


def _send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(len(message).to_bytes(8, "little"))
    pipe.write(message)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> bytes:
    head = pipe.read(8)
    message = pipe.read(size := int.from_bytes(head, "little"))
    if len(head) < 8 or len(message) < size:
        raise EOFError
    return message


def _import_all(modules: tuple[str, ...]) -> None:
    for module in modules:
        importlib.import_module(module)


def serve() -> None:
    """A worker's main loop: run the pickled calls that arrive on standard input."""
    # A reader's own input and printing must stay out of the pipes.
    calls, results = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    # Samples are many small objects that all die with their part.
    gc.set_threshold(50_000)
    waiting: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        # The pipe closes however the parent dies, so no worker outlives it.
        try:
            while True:
                waiting.put(_receive(calls))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        try:
            _send(results, _run_call(waiting.get()))
        except OSError:
            os._exit(0)


def _run_call(call: bytes) -> bytes:
    """A pickled call's result and error, pickled."""
    try:
        function, args, kwargs = pickle.loads(call)
        return pickle.dumps((function(*args, **kwargs), None), pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        return pickle.dumps((None, for_the_parent(error)))


class Cluster(Executor):
    """Dask runs a dead worker's tasks again, and every task may run twice without harm."""

    def __init__(self, address: str, notes: Notes) -> None:
        distributed = import_extra("distributed", "dask", "--scheduler")
        try:
            self._client = distributed.Client(
                address, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise DataconvError(
                f"--scheduler: expected a Dask scheduler at {address}, found none ({error}). "
                "Start one with: dask scheduler"
            ) from error
        if not self._client.nthreads():
            notes.notice(f"Waiting for a worker. Start one with: dask worker {address}")
            self._client.wait_for_workers(1)
        # Workers that join later should find tasks waiting.
        self.size = max(_LEAST_SIZE, 2 * sum(self._client.nthreads().values()))
        self._executor = self._client.get_executor(pure=False)

    def submit(self, fn: Callable[..., R], /, *args: Any, **kwargs: Any) -> Future[R]:
        future: Future[R] = Future()

        def finish(done: Future[bytes]) -> None:
            if future.set_running_or_notify_cancel():
                try:
                    result, error = pickle.loads(done.result())
                except BaseException as failure:
                    result, error = None, _explained(failure)
                future.set_result(result) if error is None else future.set_exception(error)

        # As bytes, so that Dask does not search the task for futures of its own.
        call = pickle.dumps((_checked, (__version__, fn, *args), kwargs), pickle.HIGHEST_PROTOCOL)
        self._executor.submit(_run_call, call).add_done_callback(finish)
        return future

    def warming_up(self, modules: tuple[str, ...]) -> AbstractContextManager[None]:
        """The cluster's workers are running already."""
        return nullcontext()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with suppress(Exception):
            self._executor.shutdown(wait=False)
        self._client.close()


def _checked(version: str, function: Callable[..., R], *args: Any) -> R:
    if version != __version__:
        raise DataconvError(
            f"Expected dataconv {version} on each Dask worker, found {__version__}."
        )
    return function(*args)


def _explained(failure: BaseException) -> DataconvError:
    return DataconvError(
        f"The Dask cluster failed at a task ({failure!r:.300}). Its workers need dataconv, enough "
        "memory, and the source and output at the same paths. Run the same command to resume."
    )
