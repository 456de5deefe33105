"""From runs of samples in memory to batches on the device."""

from __future__ import annotations

import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from dataconv import columns
from dataconv.dtypes import Array
from dataconv.loading.buffer import Buffer, Run
from dataconv.loading.collate import to_tensor
from dataconv.loading.device import DeviceTransfer
from dataconv.loading.protocol import Description, Loadable
from dataconv.loading.threads import ahead
from dataconv.tasks import run_in_order

# Small batches are gathered many at a time, into about as much as the processor's cache holds.
_CHUNK_BYTES = 1 << 19
_DEVICE_CHUNK_BYTES = 1 << 23
_BATCHES_AHEAD = 2
# While one batch of images holds the GIL, the other keeps the processors busy.
_AT_ONCE = 2

RunMaker = Callable[[threading.Event], Generator[Run]]


@dataclass(frozen=True)
class BatchMaker:
    """Makes one epoch's batches, from number `first`. `seed` is (Loader's seed, epoch, rank)."""

    data: Loadable
    about: Description
    batch_size: int
    sample_bytes: int
    device: torch.device
    seed: tuple[int, ...]
    first: int

    def batches(self, runs: RunMaker) -> Iterator[Any]:
        on_cpu, batch_bytes = self.device.type == "cpu", self.batch_size * self.sample_bytes
        count = 1
        if self.about.is_plain:
            count = max(1, (_CHUNK_BYTES if on_cpu else _DEVICE_CHUNK_BYTES) // batch_bytes)
        transfer = DeviceTransfer(self.device)

        def chunks(stop: threading.Event) -> Generator[tuple[Any, Any]]:
            number, step = self.first, count * self.batch_size
            threads = ThreadPoolExecutor(_AT_ONCE, "dataconv-decode")
            with closing(runs(stop)) as made, threads:
                for run in made:
                    starts = range(0, len(run.indices), step)
                    jobs = enumerate((slice(start, start + step) for start in starts), number)
                    used = threads if self.about.is_parallel else None
                    with closing(run_in_order(used, partial(self._make, run), jobs, 4)) as done:
                        yield from map(transfer.send, done)
                    number += len(starts)
                    del run, done

        # Handing a batch from thread to thread would cost more than gathering a small one.
        is_light = on_cpu and self.about.is_plain and batch_bytes <= 4 * _CHUNK_BYTES
        source = chunks(threading.Event()) if is_light else ahead(chunks, _BATCHES_AHEAD)
        try:
            for sent in source:
                chunk = transfer.receive(*sent)
                yield from self._split(chunk) if count > 1 else (chunk,)
        finally:
            sent = chunk = None  # type: ignore[assignment]
            source.close()  # type: ignore[attr-defined]

    def _make(self, run: Run, job: tuple[int, slice]) -> Any:
        number, places = job
        random = np.random.default_rng((*self.seed, number, 0)) if self.about.is_random else None
        at_once = _AT_ONCE if self.about.is_parallel else 1
        return self.data.batch(Run(run.buffer, run.indices[places], run.rows), random, at_once)

    def _split(self, chunk: tuple[torch.Tensor, ...]) -> Iterator[tuple[torch.Tensor, ...]]:
        # Unlike those of split, these views can be changed in place without upsetting autograd.
        return zip(*[tensor.unsafe_split(self.batch_size) for tensor in chunk], strict=True)

    def upload(self, buffer: Buffer) -> list[torch.Tensor]:
        arrays = (columns.values_of(buffer.columns[name]) for name in self.about.fields)
        return [to_tensor(array).to(self.device) for array in arrays]

    def batches_on_device(self, tensors: list[torch.Tensor], indices: Array) -> Iterator[Any]:
        """Batches from the tensors that `upload` gave."""
        count = max(1, _DEVICE_CHUNK_BYTES // (self.batch_size * self.sample_bytes))
        dtypes = [self.about.dtypes.get(name) for name in self.about.fields]
        for rows in torch.from_numpy(indices).to(self.device).split(count * self.batch_size):  # type: ignore[no-untyped-call]
            gathered = (tensor.index_select(0, rows) for tensor in tensors)
            pairs = zip(gathered, dtypes, strict=True)
            yield from self._split(tuple(tensor.to(dtype=dtype) for tensor, dtype in pairs))
