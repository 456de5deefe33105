"""One Loader's way from a schedule to its batches: reading, making, moving and transforming."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from dataconv.loading.batch_transform import BatchTransformer
from dataconv.loading.batches import BatchMaker, BatchWork
from dataconv.loading.budget import needs_workers, plan_flight, plan_workers, unasked_workers
from dataconv.loading.collate import to_tensor
from dataconv.loading.device import DeviceTransfer
from dataconv.loading.epochs import Epochs, Stretch
from dataconv.loading.feed import Feed
from dataconv.loading.protocol import Description, MadeBatch
from dataconv.loading.stream_checks import StreamChecks
from dataconv.loading.user_code import BottleneckWatch
from dataconv.loading.workers import Setup, Workers, can_fork

_SHARE_OF_FREE_GPU_MEMORY = 0.1


@dataclass(frozen=True)
class Settings:
    """The Loader's arguments of the same names, as they are when an epoch starts."""

    dataset: Any
    collate_fn: Callable[[list[Any]], Any] | None
    batch_transform: Callable[[Any], Any] | None
    device: torch.device
    pin_memory: bool
    # None where it was not given.
    num_workers: int | None
    prefetch_factor: int
    persistent_workers: bool
    worker_init_fn: Callable[[int], object] | None
    multiprocessing_context: Any
    timeout: float


class Pipeline:
    def __init__(self, epochs: Epochs, keep_on_device: bool) -> None:
        self._epochs, self.keep_on_device = epochs, keep_on_device
        self._transformer, self._watch = BatchTransformer(), BottleneckWatch()
        self._checks = StreamChecks()
        self._on_device: tuple[Feed, torch.device, list[torch.Tensor]] | None = None
        # Persistent workers, and the dataset as it was when they started.
        self._kept: tuple[Workers, Description] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_on_device": None, "_kept": None, "_checks": StreamChecks()}

    def epoch(self, settings: Settings) -> Generator[Any]:
        self._epochs.planner.refresh()
        about = self._epochs.planner.data.describe()
        if settings.collate_fn is not None:
            about = replace(about, is_plain=False, followers=None)
        workers: Workers | None = None
        if self._kept and self._kept[0].are_usable:
            workers, about = self._kept
        work = BatchWork(self._epochs.planner.data, about.is_random, settings.collate_fn)

        def batches_of(stretch: Stretch) -> Generator[Any]:
            nonlocal workers
            if workers is None and (count := self._count_workers(stretch, settings, about)):
                init = settings.worker_init_fn if settings.num_workers else None
                setup = Setup(work.in_a_worker, settings.dataset, init, count, stretch.seed)
                workers = Workers(setup, settings.multiprocessing_context, settings.timeout)
                self._kept = (workers, about) if settings.persistent_workers else None
            return self._batches(stretch, settings, work, about, workers)

        try:
            yield from self._epochs.iterate(batches_of)
        except BaseException as error:
            self._epochs.planner.stop_reading()
            if not isinstance(error, GeneratorExit):
                self._kept = None
            raise
        finally:
            if workers is not None and self._kept is None:
                workers.close()

    def _count_workers(self, stretch: Stretch, settings: Settings, about: Description) -> int:
        if (count := settings.num_workers) is not None:
            return count if settings.collate_fn or needs_workers(about, count) else 0
        if settings.collate_fn or not can_fork():
            return 0
        feed, schedule = self._epochs.planner.feed, stretch.schedule
        sizes = schedule.count, schedule.order.batch_size, feed.sample_bytes
        return unasked_workers(about, *sizes, feed.room)

    def _batches(
        self,
        stretch: Stretch,
        settings: Settings,
        work: BatchWork,
        about: Description,
        workers: Workers | None,
    ) -> Generator[Any]:
        feed, schedule = self._epochs.planner.feed, stretch.schedule
        self._checks.check(feed, schedule)
        transfer, size = (
            DeviceTransfer(settings.device, settings.pin_memory),
            schedule.order.batch_size,
        )
        following = stretch.following
        if workers:
            each = workers.count, settings.prefetch_factor
            flight = plan_workers(about, size, feed.sample_bytes, feed.room, *each)
            # The next epoch's forks would keep a window that was read ahead, for all their life.
            following = None if workers.are_forked and not self._kept else following
        else:
            flight = plan_flight(about, size, transfer.device.type == "cpu", feed.room)
        if schedule.uneven_starts:
            flight = replace(flight, count=1)
        maker = BatchMaker(work, about, stretch, flight, transfer, workers, self._watch)
        runs = partial(feed.runs, schedule, stretch.first, following, flight.size)
        if not schedule.uneven_starts and (tensors := self._uploaded(feed, about, transfer.device)):
            indices = next(runs(threading.Event())).indices
            batches = maker.batches_on_device(tensors, indices, feed.sample_bytes)
        elif maker.is_light(about.bytes.in_batch if about.shares_rows else feed.sample_bytes):
            batches = maker.light_batches(runs)
            if settings.batch_transform is None:
                return batches
        else:
            batches = maker.batches(runs)
        if not workers and (work.collate_fn or about.has_users_code or about.runs_on_samples):
            batches = self._watch.watched(batches)
        return self._transformed(batches, settings.batch_transform, stretch, about)

    def _transformed(
        self,
        batches: Generator[Any],
        transform: Callable[[Any], Any] | None,
        stretch: Stretch,
        about: Description,
    ) -> Generator[Any]:
        padding = None
        try:
            for number, batch in enumerate(batches, stretch.first):
                if type(batch) is MadeBatch:
                    batch, _, padding = batch
                if transform is not None:
                    seed = (*stretch.seed_of(number), 1)
                    batch = self._transformer.apply(transform, batch, about, seed, padding)
                yield batch
        finally:
            batch = None
            batches.close()

    def _uploaded(self, feed: Feed, about: Description, device: torch.device) -> list[torch.Tensor]:
        """Each field of all samples on the GPU, if they are to be kept there."""
        is_plain = about.is_plain and not about.shares_rows
        if not (self.keep_on_device and device.type == "cuda" and feed.fits and is_plain):
            return []
        if self._on_device is None or self._on_device[:2] != (feed, device):
            self._on_device, tensors = None, []
            free = torch.cuda.mem_get_info(device)[0]
            if feed.size + 8 * feed.count <= _SHARE_OF_FREE_GPU_MEMORY * free:
                buffer = feed.resident(threading.Event())[0]
                tensors = [to_tensor(buffer.whole(name)).to(device) for name in about.fields]
            self._on_device = feed, device, tensors
        return self._on_device[2]
