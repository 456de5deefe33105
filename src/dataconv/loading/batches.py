"""From runs of samples in memory to batches on the device."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from dataconv.dtypes import Array
from dataconv.loading.budget import DEVICE_GROUP_BYTES, GROUP_BYTES, Flight
from dataconv.loading.buffer import Run
from dataconv.loading.device import DeviceTransfer
from dataconv.loading.epochs import Stretch
from dataconv.loading.protocol import Description, Loadable, MadeBatch, parts_of
from dataconv.loading.user_code import BottleneckWatch, call_each
from dataconv.loading.workers import Workers
from dataconv.tasks import run_ahead, run_in_order

RunMaker = Callable[[threading.Event], Generator[Run]]
# A batch's seed and its samples.
Task = tuple[tuple[int, ...], Run]


@dataclass(frozen=True)
class BatchWork:
    """What is done for each batch, wherever that happens."""

    data: Loadable
    is_random: bool
    collate_fn: Callable[[list[Any]], Any] | None

    def decoded(self, task: Task, at_once: int) -> Any:
        """The batch, or its samples if they are for a `collate_fn`."""
        seed, run = task
        random = np.random.default_rng((*seed, 0)) if self.is_random else None
        return (self.data.samples if self.collate_fn else self.data.batch)(run, random, at_once)

    def collated(self, decoded: Any) -> MadeBatch:
        if self.collate_fn is None:
            return decoded  # type: ignore[no-any-return]
        return MadeBatch(call_each(self.collate_fn, [decoded], "collate_fn")[0])

    def in_a_worker(self, task: Task) -> Any:
        made = self.collated(self.decoded(task, 1))
        return made.parts, made.finish and made.finish.form, made.padding


@dataclass(frozen=True)
class BatchMaker:
    """Makes one stretch's batches: on the loop's thread, on others, or in the `workers`."""

    work: BatchWork
    about: Description
    stretch: Stretch
    flight: Flight
    transfer: DeviceTransfer
    workers: Workers | None
    watch: BottleneckWatch

    @property
    def _batch_size(self) -> int:
        return self.stretch.schedule.order.batch_size

    def is_light(self, sample_bytes: int) -> bool:
        """Whether handing a batch from thread to thread would cost more than gathering it."""
        is_small = self._batch_size * sample_bytes <= 4 * GROUP_BYTES
        is_even = not self.stretch.schedule.uneven_starts
        return self.transfer.is_idle and self.about.is_plain and is_small and is_even

    def light_batches(self, runs: RunMaker) -> Generator[Any]:
        """Bare batches, gathered on the loop's own thread."""
        step, batch = self.flight.count * self._batch_size, self.work.data.batch
        with closing(runs(threading.Event())) as given:
            for run in given:
                for start in range(0, len(run), step):
                    group = batch(run.cut(start, start + step), None, 1).parts
                    yield from self._split(group) if self.flight.count > 1 else (group,)
                del run

    def batches(self, runs: RunMaker) -> Generator[Any]:
        """Each batch as a `MadeBatch`, but plain ones, which are many and small, bare."""
        count, ahead = self.flight.count, self.flight.ahead
        # Of the batches ahead, these are being made, and the others are in the queue.
        started = ahead if self.workers else ahead // 2 + 1 if self.about.threads else 1

        def groups(stop: threading.Event) -> Generator[tuple[Any, Any]]:
            self.transfer.enter_thread()
            number = self.stretch.first
            threads = ThreadPoolExecutor(self.flight.at_once, "dataconv-decode")
            with closing(runs(stop)) as given, threads:
                for run in given:
                    tasks, number = self._tasks(run, number)
                    with closing(self._made(tasks, threads, started, stop)) as made:
                        yield from map(self.transfer.send, made)
                    del run, tasks, made

        source = run_ahead(groups, ahead + 1 - started)
        try:
            for sent in source:
                group = self.transfer.receive(*sent).finished(self.about)
                yield from self._split(group.parts) if count > 1 else (group,)
        finally:
            sent = group = None  # type: ignore[assignment]
            source.close()  # type: ignore[attr-defined]

    def _tasks(self, run: Run, first: int) -> tuple[Iterator[Task], int]:
        """The groups of a run that begins with the batch `first`, and the batch after them."""
        schedule, count = self.stretch.schedule, self.flight.count
        origin = schedule.start_of(first)
        end = schedule.batch_at(origin + len(run))

        def task(n: int) -> Task:
            start, stop = schedule.start_of(n), schedule.start_of(min(n + count, end))
            return self.stretch.seed_of(n), run.cut(start - origin, stop - origin)

        return map(task, range(first, end, count)), end

    def _made(
        self,
        tasks: Iterator[Task],
        threads: ThreadPoolExecutor,
        started: int,
        stop: threading.Event,
    ) -> Generator[MadeBatch]:
        if self.workers:
            sent = ((seed, run.copied) for seed, run in tasks)
            yield from self.workers.map(sent, self._from_a_worker, started, stop)
            return
        used = threads if started > 1 else None
        with closing(run_in_order(used, self._decoded, tasks, started)) as decoded:
            if not self.work.collate_fn:
                yield from decoded
                return
            for own in decoded:
                # Only this thread runs it, as it may not be safe on several.
                made = self.work.collated(own)
                self.watch.count_this_thread()
                yield made

    def _decoded(self, task: Task) -> Any:
        made = self.work.decoded(task, self.flight.at_once)
        self.watch.count_this_thread()
        return made if self.work.collate_fn else self._finished_if_staying(made)

    def _from_a_worker(self, result: Any) -> MadeBatch:
        parts, form, padding = result
        finish = form and self.about.finish_for and self.about.finish_for(form)
        return self._finished_if_staying(MadeBatch(parts, finish, padding))

    def _finished_if_staying(self, made: MadeBatch) -> MadeBatch:
        return made.finished(self.about) if self.transfer.device.type == "cpu" else made

    def _split(self, group: Any) -> Iterator[Any]:
        # Unlike those of split, these views can be changed in place without upsetting autograd.
        each = [tensor.unsafe_split(self._batch_size) for tensor in parts_of(group)]
        batches = zip(*each, strict=True)
        return map(self.about.packed, batches) if self.about.as_dict else batches

    def batches_on_device(
        self, tensors: list[torch.Tensor], indices: Array, sample_bytes: int
    ) -> Generator[Any]:
        """Batches from a tensor for each field, which is on the device already."""
        count = max(1, DEVICE_GROUP_BYTES // (self._batch_size * sample_bytes))
        dtypes = [self.about.dtypes.get(name) for name in self.about.fields]
        on_device: Any = torch.from_numpy(indices).to(self.transfer.device)
        for rows in on_device.split(count * self._batch_size):
            gathered = (tensor.index_select(0, rows) for tensor in tensors)
            pairs = zip(gathered, dtypes, strict=True)
            yield from self._split(tuple(tensor.to(dtype=dtype) for tensor, dtype in pairs))
