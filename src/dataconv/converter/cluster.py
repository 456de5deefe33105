"""Running tasks on a Dask cluster. What a result holds in a `Held` stays on the workers."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import AbstractContextManager, nullcontext
from operator import itemgetter
from typing import IO, Any, TypeVar

from dataconv import __version__
from dataconv.converter.workers import outcome_of
from dataconv.errors import DataconvError, import_extra
from dataconv.messages import Notes
from dataconv.tasks import Held

R = TypeVar("R")

_CONNECT_SECONDS = 10
_LEAST_SIZE = 4


class _OnCluster(Held[Any]):
    """The value at a place in the result of the Dask future `source`."""

    is_here = False

    def __init__(self, source: Any, place: int) -> None:
        self.source, self.place = source, place

    def get(self) -> Any:
        return pickle.loads(_result_of(self.source)[self.place])


class Cluster(Executor):
    """Dask runs a dead worker's tasks again, so a task must give the same bytes when run twice."""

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

    def submit(self, fn: Callable[..., R], /, *args: Any, **kwargs: Any) -> Future[R]:
        future: Future[R] = Future()
        # As bytes, so that Dask does not search the task for futures of its own.
        call, wanted = _without_held((fn, args, kwargs))
        sources, places = [own.source for own in wanted], [own.place for own in wanted]
        whole = self._client.submit(_run, __version__, call, sources, places, pure=False)

        def finish(done: Any) -> None:
            holds = False
            try:
                unpickler = _Unpickler(_result_of(done), lambda n: _OnCluster(whole, n + 1))
                (result, error), holds = unpickler.load(), unpickler.has_held
            except Exception as failure:
                result, error = None, failure
            # When a worker dies, Dask runs those of its tasks again whose results are still wanted.
            # A finished draft would then overwrite the shard that has been mended since.
            done.release()
            if not holds:
                whole.release()
            if future.set_running_or_notify_cancel():
                future.set_result(result) if error is None else future.set_exception(error)

        self._client.submit(itemgetter(0), whole, pure=False).add_done_callback(finish)
        return future

    def warming_up(self, modules: tuple[str, ...]) -> AbstractContextManager[None]:
        """The cluster's workers are running already."""
        return nullcontext()

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._client.close()


def _run(version: str, call: bytes, sources: list[list[bytes]], places: list[int]) -> list[bytes]:
    """On a worker: the call's outcome, and after it each value that is held there."""
    held: list[Held[Any]] = []

    def load_call() -> Any:
        if version != __version__:
            raise DataconvError(
                f"Expected dataconv {version} on each Dask worker, found {__version__}."
            )
        return _Unpickler(call, lambda n: Held(pickle.loads(sources[n][places[n]]))).load()

    def dump(outcome: object) -> bytes:
        data, held[:] = _without_held(outcome)
        return data

    outcome = outcome_of(load_call, dump)
    return [outcome, *(pickle.dumps(own.get(), pickle.HIGHEST_PROTOCOL) for own in held)]


class _Pickler(pickle.Pickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.held: list[Any] = []

    def persistent_id(self, value: object) -> int | None:
        if not isinstance(value, Held):
            return None
        self.held.append(value)
        return len(self.held) - 1


def _without_held(value: object) -> tuple[bytes, list[Any]]:
    """A pickle with a number in place of each `Held`, and those in the order of their numbers."""
    (pickler := _Pickler(file := io.BytesIO())).dump(value)
    return file.getvalue(), pickler.held


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, held_at: Callable[[int], Held[Any]]) -> None:
        super().__init__(io.BytesIO(data))
        self._held_at, self.has_held = held_at, False

    def persistent_load(self, number: int) -> Held[Any]:
        self.has_held = True
        return self._held_at(number)


def _result_of(future: Any) -> Any:
    try:
        return future.result()
    except KeyboardInterrupt:
        raise
    except BaseException as failure:
        raise DataconvError(
            f"The Dask cluster failed at a task ({failure!r:.300}). Check that its scheduler runs. "
            "Its workers need dataconv, enough memory, and the source and output at the same "
            "paths. Run the same command to resume."
        ) from None
