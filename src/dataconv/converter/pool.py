"""A pool of worker processes.

multiprocessing's pools import the user's script again in each worker, which needs a `__main__`
guard, and they leave their workers behind when the parent is killed. These workers do neither.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from dataconv.converter.worker import import_all, receive, send
from dataconv.core import system
from dataconv.core.errors import DataconvError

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
        """If the block takes long, let the workers import meanwhile: their turn will come."""

        def start() -> None:
            for _ in range(self.size if self.size > 1 and modules else 0):
                self.submit(import_all, modules)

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
                send(worker.stdin, message)
                result, error = pickle.loads(receive(worker.stdout))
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
            worker = system.spawn_deaf_to_ctrl_c(
                [sys.executable, "-Pc", "from dataconv.converter.worker import serve; serve()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env={**os.environ, **_ONE_THREAD, **_KEEP_MEMORY, "PYTHONPATH": paths},
            )
            self._started.append(worker)
            return worker
