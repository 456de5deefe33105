"""`Loader`: its arguments, its epochs and its saved state."""

from __future__ import annotations

import threading
import zlib
from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from typing import Any, Never

import numpy as np
import torch
from torch import distributed
from torch.utils.data import Subset

from dataconv.dtypes import Array
from dataconv.errors import DataconvError, UsageError, warn
from dataconv.loading.batch_transform import BatchTransformer
from dataconv.loading.batches import BatchMaker, checked_device
from dataconv.loading.budget import plan_flight
from dataconv.loading.dataset import ConvertedDataset
from dataconv.loading.feed import Feed
from dataconv.loading.loadable import LoadableDataset
from dataconv.loading.order import SCHEME, Order
from dataconv.loading.protocol import Loadable, MadeBatch
from dataconv.messages import parse_size
from dataconv.transform_context import TransformContext

_SHARE_OF_FREE_GPU_MEMORY = 0.1


class Loader:
    """Batches of a converted dataset, in place of a DataLoader. It uses threads, not processes.

    Args:
        data: a converted dataset, or a `Subset` of one.
        batch_size: samples in a batch, in each process.
        shuffle: give each epoch a new order.
        seed: the order and the random transforms depend on it, the epoch and the rank alone.
        drop_last: leave out the last batch if it is not full.
        device: where the batches arrive, such as "cuda".
        memory: the most that samples and batches under way take. A larger dataset is streamed.
        batch_transform: a function of a batch's `x`, on the device. See `dataconv.transforms`.
        keep_on_device: keep a dataset on the GPU if it takes at most a tenth of the free memory.
        exact: for evaluation under torch.distributed: repeat no sample to give all ranks the
            same number of batches.
        rank, world_size: by default those of torch.distributed, where it is in use.

    Example:
        loader = Loader(dataconv.open("photos.shards", crop=224), 64, shuffle=True, device="cuda")
        for x, y in loader:
            ...
    """

    def __init__(
        self,
        data: ConvertedDataset | Subset[Any],
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        seed: int = 0,
        drop_last: bool = False,
        device: torch.device | str | int | None = None,
        memory: int | str = "2GB",
        batch_transform: Callable[[Any], Any] | None = None,
        keep_on_device: bool = True,
        exact: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        **unknown: Never,
    ) -> None:
        _refuse_options(unknown)
        self._data, self._rows = _unwrapped(data)
        for name, value, least in (("batch_size", batch_size, 1), ("seed", seed, 0)):
            if not isinstance(value, int | np.integer) or value < least:
                raise UsageError(f"{name}: expected a whole number from {least}, found {value!r}.")
        if (rank is None) != (world_size is None) or not 0 <= (rank or 0) < (world_size or 1):
            raise UsageError("Expected both rank and world_size or neither, and the rank below it.")
        if exact and drop_last:
            raise UsageError("exact=True gives every sample, and so excludes drop_last=True.")
        if (
            batch_transform is not None
            and (about := self._data.describe()).input not in about.fields
        ):
            raise UsageError(
                f"batch_transform is a function of {about.input}, which the dataset's fields lack."
            )
        self.dataset = data
        self.batch_size = int(batch_size)
        self.batch_transform = batch_transform
        self._settings = bool(shuffle), int(seed), bool(drop_last), bool(exact)
        self._device = checked_device(device)
        self._memory = parse_size(memory, "memory")
        self._keep_on_device = keep_on_device and self._device.type == "cuda"
        self._place = None if rank is None or world_size is None else (rank, world_size)
        # The epoch and batch where the next iteration starts, and those after the last batch.
        self._next = self._reached = (0, 0)
        # A loaded state's epoch and batch, until an iteration asks for more than one batch.
        self._loaded: tuple[int, int] | None = None
        self._may_peek = False
        self._transformer = BatchTransformer()
        self._feed: Feed | None = None
        self._orders: dict[int, Order] = {}
        self._on_device: list[torch.Tensor] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_feed": None, "_on_device": None}

    @property
    def sampler(self) -> Loader:
        """The Loader itself, so that `loader.sampler.set_epoch(n)` keeps working."""
        return self

    def __len__(self) -> int:
        order, rank = self._order()
        return order.batches(rank)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next epoch's number, and so its order. It is counted up without this."""
        if epoch != self._next[0]:
            self._next = (int(epoch), 0)
        self._reached = self._next
        if self._loaded and epoch != self._loaded[0]:
            self._loaded = None

    def state_dict(self) -> dict[str, Any]:
        """Where the Loader is. Any rank's state serves for all of them."""
        epoch, batch = self._reached
        return {"epoch": epoch, "batch": batch, **self._identity()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue with the batch that would have come next."""
        for name, own in self._identity().items():
            if state.get(name) != own:
                cause = _CAUSES.get(name, name)
                raise DataconvError(
                    f"The state was saved with another {cause} ({state.get(name)!r}, and here it "
                    f"is {own!r}), so its batches can't be continued. Use the same as then, or "
                    "start the epoch again with set_epoch."
                )
        self._next = self._reached = int(state["epoch"]), int(state["batch"])
        self._loaded, self._may_peek = self._next, True

    def __iter__(self) -> Iterator[Any]:
        order, rank = self._order()
        total = order.batches(rank)
        epoch, number = self._start(total)
        if number >= total:
            self._loaded = None
            return
        feed, seed = self._current_feed(), (order.seed, epoch, rank)
        feed.warn_of_poor_mixing(order)
        sample_bytes = max(1, feed.size // feed.count)
        about = self._data.describe()
        flight = plan_flight(about, self.batch_size, self._device.type == "cpu", feed.room)
        maker = BatchMaker(
            self._data, about, self.batch_size, sample_bytes, flight, self._device, seed, number
        )
        skip = number * self.batch_size
        if (tensors := self._kept_on_device(maker)) is not None:
            run = next(feed.runs(order, epoch, rank, skip, flight.size, threading.Event()))
            batches: Any = maker.batches_on_device(tensors, run.indices)
        else:
            batches = maker.batches(partial(feed.runs, order, epoch, rank, skip, flight.size))
        finished, loaded, padding = False, self._loaded, None
        try:
            for batch in batches:
                if type(batch) is MadeBatch:
                    batch, _, padding = batch
                if self.batch_transform is not None:
                    context = TransformContext((*seed, number, 1), about.stored_input)
                    context.paddings = [padding] if padding else []
                    batch = self._transformer.apply(self.batch_transform, batch, about, context)
                number += 1
                self._reached = (epoch, number) if number < total else (epoch + 1, 0)
                yield batch
                if loaded and loaded is self._loaded:
                    self._loaded, self._next = None, (epoch + 1, 0)
            finished = True
        finally:
            batch = None
            batches.close()
            if not finished:
                feed.stop_reading()

    def _start(self, total: int) -> tuple[int, int]:
        """Where an iteration starts. A peek at a loaded state leaves the Loader there."""
        epoch, number = self._reached = self._next
        if self._loaded and self._loaded != self._next:
            left, self._loaded = self._loaded, None
            warn(
                f"Epoch {left[0]} was resumed at batch {left[1]} and left after one batch, so this "
                f"loop starts epoch {epoch} from its beginning. If that was only a peek, call "
                "load_state_dict after it."
            )
        # Only once, or a loop of next(iter(loader)) would get the same batch for ever. Whoever
        # takes an epoch's last batch may have counted its steps, and expects a new epoch.
        if not (self._loaded and self._may_peek and number + 1 < total):
            self._next = (epoch + 1, 0)
        self._may_peek = False
        return epoch, number

    def _current_feed(self) -> Feed:
        if self._feed is None:
            self._feed = Feed(self._data, self._rows, self._memory)
        return self._feed

    def _order(self) -> tuple[Order, int]:
        # Lightning starts torch.distributed only after the Loader has been made.
        rank, world_size = self._place or (0, 1)
        if self._place is None and distributed.is_available() and distributed.is_initialized():
            rank, world_size = distributed.get_rank(), distributed.get_world_size()
        if world_size not in self._orders:
            feed = self._current_feed()
            settings = feed.count, self.batch_size, *self._settings, world_size
            self._orders[world_size] = Order(*settings, *feed.count_windows(world_size))
        return self._orders[world_size], rank

    def _kept_on_device(self, maker: BatchMaker) -> list[torch.Tensor] | None:
        feed = self._current_feed()
        if not (self._keep_on_device and feed.fits and maker.about.is_plain):
            return None
        if self._on_device is None:
            free = torch.cuda.mem_get_info(self._device)[0]
            if feed.size + 8 * feed.count > _SHARE_OF_FREE_GPU_MEMORY * free:
                self._keep_on_device = False
                return None
            self._on_device = maker.upload(feed.resident(threading.Event())[0])
        return self._on_device

    def _identity(self) -> dict[str, Any]:
        """What a saved state has to agree with. Released states fix these names and values."""
        rows = b"" if self._rows is None else self._rows.tobytes()
        dataset = zlib.crc32(rows, self._data.describe().checksum)
        # NumPy does not promise the same random numbers in every version.
        random = zlib.crc32(np.random.default_rng(0).permutation(100).astype("<i8").tobytes())
        return {"dataset": dataset, "scheme": f"{SCHEME}-{random}", **asdict(self._order()[0])}


_INSTEAD = {
    **dict.fromkeys(
        ("num_workers", "persistent_workers", "prefetch_factor", "worker_init_fn"),
        "it needs no worker processes, so leave that out",
    ),
    **dict.fromkeys(
        ("sampler", "batch_sampler", "collate_fn"),
        "it shuffles, pads and shares out batches among ranks by itself. For a rule of your own, "
        "give the same dataset to a DataLoader",
    ),
    "pin_memory": 'give device="cuda" instead, and the batches arrive on the GPU',
    "generator": "give seed instead",
}
_CAUSES = {
    "scheme": "ordering scheme, from another version of dataconv or NumPy",
    "world_size": "world size",
    "windows": "memory, and so another number of windows",
    "blocks": "memory, and so another number of blocks",
}


def _refuse_options(unknown: dict[str, Never]) -> None:
    """Refuse a DataLoader's arguments, saying what to do instead."""
    for name in unknown:
        advice = _INSTEAD.get(name, "help(dataconv.Loader) lists those that it has")
        raise TypeError(f"Loader has no argument {name}: {advice}.")


def _unwrapped(data: Any) -> tuple[Loadable, Array | None]:
    """The dataset under any Subsets, and the rows that they leave."""
    if isinstance(data, ConvertedDataset):
        return LoadableDataset(data), None
    if isinstance(data, Loadable):
        return data, None
    if not isinstance(data, Subset) or type(data).__getitem__ is not Subset.__getitem__:
        raise UsageError(
            f"Expected a converted dataset or a plain Subset of one, found {type(data).__name__}. "
            'Convert it with dataconv.convert(data, "out"), or use a DataLoader.'
        )
    base, inner = _unwrapped(data.dataset)
    indices = data.indices.cpu() if isinstance(data.indices, torch.Tensor) else data.indices
    rows, count = np.asarray(indices), len(base if inner is None else inner)
    if len(rows) and (rows.dtype.kind not in "iu" or rows.min() < -count or rows.max() >= count):
        raise UsageError(f"Expected the Subset's indices to be whole numbers below {count:,}.")
    rows = rows.astype(np.int64) % max(1, count)
    return base, rows if inner is None else inner[rows]
