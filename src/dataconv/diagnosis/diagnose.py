"""`diagnose`: timing a loader and a step, apart and together."""

from __future__ import annotations

import gc
import os
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import psutil
import torch

from dataconv.diagnosis.batches import repeated, size_of
from dataconv.diagnosis.lines import profile
from dataconv.diagnosis.pipeline import Pipeline, stand_in_for
from dataconv.diagnosis.report import Diagnosis, Timings, judge
from dataconv.errors import UsageError
from dataconv.storage import system

_FACTORS = (8, 2)
_LEAST_CALLS = 2
_MOST_CALLS = 2000
_FEW_BATCHES = 20


def diagnose(
    loader: Iterable[Any], step: Callable[[Any], object], *, seconds: float = 10
) -> Diagnosis:
    """Find out why a training loop is slow, and print the result to read it.

    It really runs `step`, many times and on repeated batches, so it changes the model.

    Args:
        loader: any iterable of batches.
        step: a function of one batch that does all that the loop's body does.
        seconds: about how long to measure.
    """
    share, pipeline, batches = seconds / 6, Pipeline.of(loader), _Batches(stand_in_for(loader))
    try:
        if not batches.advance():
            raise UsageError("Expected the loader to give batches, found none.")
        first = batches.current
        _timed(lambda: step(first), share / 3)
        # Batches that workers made meanwhile would flatter the loader.
        workers = pipeline.workers
        for _ in range(min(2 * (workers or 0), 32)):
            batches.advance()
        together = _timed(lambda: step(batches.current), 1.5 * share, batches)
        for _ in range(min(2 * (workers or 0), 32)):
            batches.advance()
        used, start = _processor_seconds(), time.perf_counter()
        loading = _timed(lambda: None, share, batches)
        at_work = min(workers or 1, system.usable_cpus())
        busy = (_processor_seconds() - used) / (time.perf_counter() - start) / at_work
    finally:
        batches.close()
    alone = _timed(lambda: step(first), share)
    assert alone is not None
    if together is None or loading is None:
        loading, busy = batches.mean_wait(), batches.busy()
    profiled = profile(lambda: step(first), lambda call: _timed(call, share))
    size = size_of(first, pipeline.batch_size)
    larger = _time_larger(step, first, size, alone, share)
    # A disturbance only ever adds time, and would pass for a fixed cost.
    alone = min(alone, _timed(lambda: step(first), share / 3) or alone)
    facts = busy, size, *larger, profiled, pipeline
    return judge(Timings(loading, alone, together or loading + alone, *facts))


class _Batches:
    """A loader's batches, epoch after epoch, with the time spent waiting for them."""

    def __init__(self, loader: Iterable[Any]) -> None:
        self._loader, self._iterator = loader, iter(loader)
        self.current: Any = None
        self._count, self._waited, self._worked = 0, 0.0, 0.0

    def advance(self) -> bool:
        # Only a loader that soon ends is judged by these, and they would slow a fast one.
        clock = _own_seconds if self._count < _FEW_BATCHES else time.process_time
        used, start = clock(), time.perf_counter()
        for _ in range(2):
            with suppress(StopIteration):
                self.current = next(self._iterator)
                self._count += 1
                self._waited += time.perf_counter() - start
                self._worked += clock() - used
                return True
            self._iterator = iter(self._loader)
        return False

    def mean_wait(self) -> float:
        return self._waited / self._count

    def busy(self) -> float:
        return self._worked / (self._waited or 1)

    def close(self) -> None:
        self._iterator = iter(())


def _timed(
    call: Callable[[], object], seconds: float, batches: _Batches | None = None
) -> float | None:
    """Mean seconds a call, fetching one of `batches` before each. None if there was no batch."""
    _synchronise()
    count, start = 0, time.perf_counter()
    while count < _LEAST_CALLS or (count < _MOST_CALLS and time.perf_counter() - start < seconds):
        if batches is not None and not batches.advance():
            break
        call()
        count += 1
    _synchronise()
    return (time.perf_counter() - start) / count if count else None


def _synchronise() -> None:
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        for device in _gpus_in_use():
            torch.cuda.synchronize(device)
    elif torch.backends.mps.is_available():
        torch.mps.synchronize()


def _gpus_in_use() -> list[int]:
    """Waiting for any other would start CUDA on it, which takes seconds and memory."""
    try:
        return [n for n in range(torch.cuda.device_count()) if torch.cuda.memory_reserved(n)]
    except RuntimeError:  # An allocator that is not torch's own keeps no such figures.
        return [torch.cuda.current_device()]


def _own_seconds() -> float:
    """Processor time plus time queued for a processor, which must not pass for disk waits."""
    return time.process_time() + system.seconds_queued(os.getpid())


def _processor_seconds() -> float:
    me = psutil.Process()
    own = me.cpu_times()
    total = _own_seconds() + own.children_user + own.children_system
    for child in me.children(recursive=True):
        with suppress(psutil.Error):
            total += sum(child.cpu_times()[:2]) + system.seconds_queued(child.pid)
    return float(total)


def _time_larger(
    step: Callable[[Any], object], batch: Any, size: int | None, alone: float, seconds: float
) -> tuple[int, float | None, str]:
    """Time the step on a repeated batch. Return (factor, seconds or None, why it failed)."""
    if size is None:
        return 1, None, "the batch holds no tensor or array"
    problem = ""
    # A slow step on a large batch would take long, and may take all of the memory.
    for factor in _FACTORS[alone > seconds / 4 :]:
        # Where both axes have the batch's size, only the step knows which counts the samples.
        for axes in ((0, 1), (1, 0)):
            try:
                larger = repeated(batch, size, factor, axes)
                step(larger)
                return factor, _timed(lambda: step(larger), seconds), ""  # noqa: B023
            except Exception as error:
                is_memory = isinstance(error, MemoryError) or "memory" in str(error).lower()
                problem = "it ran out of memory" if is_memory else f"the step raised {error!r:.100}"
            larger = None
            gc.collect()
            torch.cuda.empty_cache()
            if is_memory:
                break
    return 1, None, problem
