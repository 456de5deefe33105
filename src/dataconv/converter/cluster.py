"""--scheduler: a Dask cluster in place of this machine's workers."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, TypeVar

from dataconv import __version__
from dataconv.converter.worker import run_call
from dataconv.core.errors import DataconvError
from dataconv.core.extras import import_extra
from dataconv.core.notes import Notes

R = TypeVar("R")

_CONNECT_SECONDS = 10
_LEAST_SIZE = 4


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
        self._executor.submit(run_call, call).add_done_callback(finish)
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
