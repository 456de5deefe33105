"""From stretches of samples in memory to batches on the device."""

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
from torch.utils.data import default_collate

from dataconv import columns
from dataconv.codecs.image_batch import BATCHES_AT_ONCE
from dataconv.dtypes import Array
from dataconv.loading.buffer import Window
from dataconv.loading.collate import to_tensor
from dataconv.loading.dataset import ConvertedDataset
from dataconv.loading.device import Transfer
from dataconv.loading.feed import Stretch
from dataconv.loading.threads import ahead
from dataconv.tasks import run_in_order

# Small batches are gathered many at a time, into about as much as the processor's cache holds.
_CHUNK_BYTES = 1 << 19
_DEVICE_CHUNK_BYTES = 1 << 23
_BATCHES_AHEAD = 2

Stretches = Callable[[threading.Event], Generator[Stretch]]


@dataclass(frozen=True)
class Batching:
    """`seed` is the Loader's seed, the epoch and the rank. `first` is the first batch's number."""

    data: ConvertedDataset
    batch_size: int
    sample_bytes: int
    device: torch.device
    seed: tuple[int, ...]
    first: int

    def batches(self, stretches: Stretches) -> Iterator[Any]:
        on_cpu, batch_bytes = self.device.type == "cpu", self.batch_size * self.sample_bytes
        count = 1
        if self.data._is_plain():
            count = max(1, (_CHUNK_BYTES if on_cpu else _DEVICE_CHUNK_BYTES) // batch_bytes)
        transfer = Transfer(self.device)

        def chunks(stop: threading.Event) -> Generator[tuple[Any, Any]]:
            number, step = self.first, count * self.batch_size
            # While one batch of images is in Python's hands, the other keeps the processors busy.
            threads = ThreadPoolExecutor(2, "dataconv-decode", BATCHES_AT_ONCE.set, (2,))
            with closing(stretches(stop)) as made, threads:
                for stretch in made:
                    starts = range(0, len(stretch.turns), step)
                    jobs = enumerate((slice(start, start + step) for start in starts), number)
                    used = threads if self.data._only_decodes() else None
                    with closing(run_in_order(used, partial(self._make, stretch), jobs, 4)) as done:
                        yield from map(transfer.send, done)
                    number += len(starts)
                    del stretch, done

        # Handing a batch from thread to thread would cost more than gathering a small one.
        is_light = on_cpu and self.data._is_plain() and batch_bytes <= 4 * _CHUNK_BYTES
        source = chunks(threading.Event()) if is_light else ahead(chunks, _BATCHES_AHEAD)
        try:
            for sent in source:
                chunk = transfer.receive(*sent)
                yield from self._split(chunk) if count > 1 else (chunk,)
        finally:
            sent = chunk = None  # type: ignore[assignment]
            source.close()  # type: ignore[attr-defined]

    def _make(self, stretch: Stretch, job: tuple[int, slice]) -> Any:
        data, number, turns = self.data, job[0], stretch.turns[job[1]]
        if data._overrides_getitem():
            return default_collate([data[row] for row in stretch.rows[turns].tolist()])
        random = np.random.default_rng((*self.seed, number, 0)) if data._is_random() else None
        return data._batch(stretch.window, turns, random)

    def _split(self, chunk: tuple[torch.Tensor, ...]) -> Iterator[tuple[torch.Tensor, ...]]:
        # Unlike those of split, these views can be changed in place without upsetting autograd.
        return zip(*[tensor.unsafe_split(self.batch_size) for tensor in chunk], strict=True)

    def upload(self, window: Window) -> list[torch.Tensor]:
        arrays = (columns.values_of(window.columns[name]) for name in self.data.fields)
        return [to_tensor(array).to(self.device) for array in arrays]

    def batches_on_device(self, tensors: list[torch.Tensor], turns: Array) -> Iterator[Any]:
        step = (
            max(1, _DEVICE_CHUNK_BYTES // (self.batch_size * self.sample_bytes)) * self.batch_size
        )
        fields = self.data.fields
        for rows in torch.from_numpy(turns).to(self.device).split(step):  # type: ignore[no-untyped-call]
            gathered = (tensor.index_select(0, rows) for tensor in tensors)
            yield from self._split(tuple(map(self.data._cast, fields, gathered)))
