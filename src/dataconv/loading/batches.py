"""From runs of samples in memory to batches on the device."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from dataconv import columns
from dataconv.dtypes import Array
from dataconv.errors import UsageError
from dataconv.loading.budget import DEVICE_GROUP_BYTES, GROUP_BYTES, Flight
from dataconv.loading.collate import to_tensor
from dataconv.loading.protocol import Buffer, Description, Loadable, MadeBatch, Run
from dataconv.tasks import run_ahead, run_in_order

RunMaker = Callable[[threading.Event], Generator[Run]]


@dataclass(frozen=True)
class BatchMaker:
    """Makes one epoch's batches, from number `first`. `seed` is (Loader's seed, epoch, rank)."""

    data: Loadable
    about: Description
    batch_size: int
    sample_bytes: int
    flight: Flight
    device: torch.device
    seed: tuple[int, ...]
    first: int

    def batches(self, runs: RunMaker) -> Iterator[Any]:
        """Each batch as a `MadeBatch`, but plain ones, which are many and small, as bare tuples."""
        on_cpu, batch_bytes = self.device.type == "cpu", self.batch_size * self.sample_bytes
        count, ahead = self.flight.count, self.flight.ahead
        # Of the batches ahead, these are with the decoding threads, and the others in the queue.
        started = ahead // 2 + 1 if self.about.threads else 1
        transfer = DeviceTransfer(self.device)

        def groups(stop: threading.Event) -> Generator[tuple[Any, Any]]:
            number, step = self.first, count * self.batch_size
            threads = ThreadPoolExecutor(self.flight.at_once, "dataconv-decode")
            with closing(runs(stop)) as made, threads:
                for run in made:
                    starts = range(0, len(run.indices), step)
                    jobs = enumerate((slice(start, start + step) for start in starts), number)
                    used, make = threads if started > 1 else None, partial(self._make, run)
                    with closing(run_in_order(used, make, jobs, started)) as done:
                        yield from map(transfer.send, done)
                    number += len(starts)
                    del run, make, done

        # Handing a batch from thread to thread would cost more than gathering a small one.
        is_light = on_cpu and self.about.is_plain and batch_bytes <= 4 * GROUP_BYTES
        source = groups(threading.Event()) if is_light else run_ahead(groups, ahead + 1 - started)
        try:
            for sent in source:
                group = transfer.receive(*sent).finished(self.about)
                yield from self._split(group.parts) if count > 1 else (group,)
        finally:
            sent = group = None  # type: ignore[assignment]
            source.close()  # type: ignore[attr-defined]

    def _make(self, run: Run, job: tuple[int, slice]) -> MadeBatch:
        number, places = job
        random = np.random.default_rng((*self.seed, number, 0)) if self.about.is_random else None
        own = Run(run.buffer, run.indices[places], run.rows)
        made = self.data.batch(own, random, self.flight.at_once)
        return made.finished(self.about) if self.device.type == "cpu" else made

    def _split(self, group: tuple[torch.Tensor, ...]) -> Iterator[tuple[torch.Tensor, ...]]:
        # Unlike those of split, these views can be changed in place without upsetting autograd.
        return zip(*[tensor.unsafe_split(self.batch_size) for tensor in group], strict=True)

    def upload(self, buffer: Buffer) -> list[torch.Tensor]:
        arrays = (columns.values_of(buffer.columns[name]) for name in self.about.fields)
        return [to_tensor(array).to(self.device) for array in arrays]

    def batches_on_device(self, tensors: list[torch.Tensor], indices: Array) -> Iterator[Any]:
        """Batches from the tensors that `upload` gave."""
        count = max(1, DEVICE_GROUP_BYTES // (self.batch_size * self.sample_bytes))
        dtypes = [self.about.dtypes.get(name) for name in self.about.fields]
        for rows in torch.from_numpy(indices).to(self.device).split(count * self.batch_size):  # type: ignore[no-untyped-call]
            gathered = (tensor.index_select(0, rows) for tensor in tensors)
            pairs = zip(gathered, dtypes, strict=True)
            yield from self._split(tuple(tensor.to(dtype=dtype) for tensor, dtype in pairs))


def checked_device(device: torch.device | str | int | None) -> torch.device:
    device = torch.device("cpu" if device is None else device)
    if device.type == "cuda" and not torch.cuda.is_available():
        raise UsageError(
            f"device={str(device)!r}: PyTorch sees no GPU. Leave device out, or install a build "
            "of PyTorch with CUDA."
        )
    if device.type == "cuda" and device.index is None:
        # Another thread would have another current device.
        return torch.device("cuda", torch.cuda.current_device())
    return device


class DeviceTransfer:
    """`send` may run on any thread; `receive` runs on the one that uses the batch."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None  # type: ignore[no-untyped-call]

    def send(self, batch: Any) -> tuple[Any, Any]:
        if self._stream is None:
            on_cpu = self.device.type == "cpu"
            return batch if on_cpu else _each_tensor(batch, lambda t: t.to(self.device)), None
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            return _each_tensor(batch, self._copy), self._stream.record_event()

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        # torch reuses a pinned buffer only once the copy from it has ended.
        pinned = tensor.pin_memory() if tensor.device.type == "cpu" else tensor
        return pinned.to(self.device, non_blocking=True)

    def receive(self, batch: Any, copied: Any) -> Any:
        if copied is not None:
            stream = torch.cuda.current_stream(self.device)
            stream.wait_event(copied)
            # Otherwise the next copy could take this memory while the model still reads it.
            _each_tensor(batch, lambda tensor: tensor.record_stream(stream))
        return batch


def _each_tensor(batch: Any, change: Callable[[torch.Tensor], Any]) -> Any:
    if isinstance(batch, torch.Tensor):
        return change(batch)
    if isinstance(batch, Mapping):
        return {key: _each_tensor(value, change) for key, value in batch.items()}
    if isinstance(batch, tuple | list):
        items = [_each_tensor(item, change) for item in batch]
        return getattr(batch, "_make", type(batch))(items)
    return batch
