"""`Loader`: its arguments, and the face that it shows as a DataLoader."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain, takewhile
from typing import Any, NoReturn, Self

import torch
from torch.utils.data import DataLoader, Dataset, default_collate

from dataconv.errors import UsageError, warn
from dataconv.loading.device import checked_device
from dataconv.loading.epochs import Epochs
from dataconv.loading.frameworks import FinishingCollate, OwnSampler, Prepared, is_accelerates
from dataconv.loading.joined import require_whole, unwrapped
from dataconv.loading.pipeline import Pipeline, Settings
from dataconv.loading.planner import Planner
from dataconv.loading.sampling import Sampling
from dataconv.messages import parse_size

_SETTINGS = frozenset(
    "num_workers collate_fn pin_memory timeout worker_init_fn generator prefetch_factor "
    "persistent_workers".split()
)
_USUAL_PREFETCH = 2
_LIKELY_NOT_BYTES = 2048


class Loader(DataLoader[Any]):
    """Batches of a converted dataset, in place of a DataLoader, whose arguments it takes too.

    Args:
        data: a converted dataset or SlidingWindows, or Subsets and ConcatDatasets of those.
        batch_size: samples in a batch, in each process.
        shuffle: give each epoch a new order.
        sampler, batch_sampler: torch's random and distributed samplers keep their distribution,
            and are read sequentially. Any other keeps its exact order.
        num_workers: the processes for your own transform, `__getitem__` or `collate_fn`, which
            without them runs on one thread. Where there is no such work, none is started. On
            Linux, torchvision's steps that aren't fused get workers unless this is 0.
        seed: the order and the random transforms depend on it, the epoch and the rank.
        drop_last: leave out the last batch if it is not full.
        device: where the batches arrive, such as "cuda".
        memory: the most that samples and batches under way take. A larger dataset is streamed.
        batch_transform: a function of a batch's `x`, on the device. See `dataconv.transforms`.
        keep_on_device: keep a dataset on the GPU if it takes at most a tenth of the free memory.
        exact: for evaluation under torch.distributed: repeat no sample to give all ranks the
            same number of batches.
        bucket_by_length: give each batch samples of similar lengths, so that little is padding.
            Without `shuffle`, the shortest come first.
        rank, world_size: by default those of torch.distributed, where it is in use.
        dataset: the DataLoader's name for `data`.

    Example:
        loader = Loader(dataconv.open("photos.shards", crop=224), 64, shuffle=True, device="cuda")
        for x, y in loader:
            ...
    """

    __is_made = False

    def __init__(
        self,
        data: Dataset[Any] | None = None,
        batch_size: int | None = 1,
        shuffle: bool | None = False,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int | None = None,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: torch.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        seed: int = 0,
        device: torch.device | str | int | None = None,
        memory: int | str = "2GB",
        batch_transform: Callable[[Any], Any] | None = None,
        keep_on_device: bool = True,
        exact: bool = False,
        bucket_by_length: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        dataset: Dataset[Any] | None = None,
    ) -> None:
        if (data is None) == (dataset is None):
            raise TypeError("Loader expects one dataset, as in Loader(data, batch_size=64).")
        whole, rows = unwrapped(data := dataset if data is None else data)
        size = 1 if batch_size is None else batch_size
        require_whole("batch_size", size, 1)
        require_whole("seed", seed, 0)
        require_whole("num_workers", num_workers or 0, 0)
        if (rank is None) != (world_size is None) or not 0 <= (rank or 0) < (world_size or 1):
            raise UsageError("Expected both rank and world_size or neither, and the rank below it.")
        if shuffle and (sampler is not None or batch_sampler is not None):
            raise UsageError("A sampler chooses the order, and so excludes shuffle=True.")
        if batch_transform is not None and (about := whole.describe()).input not in about.fields:
            raise UsageError(
                f"batch_transform is a function of {about.input}, which the dataset's fields lack."
            )
        place = None if rank is None or world_size is None else (rank, world_size)
        sampling = Sampling(
            int(size), bool(shuffle), int(seed), bool(drop_last), bool(exact), place
        )
        sampling = sampling.with_sampler(
            sampler, batch_sampler, len(whole if rows is None else rows)
        )
        # Lightning's predict gives a new Loader the batches of the first, which are bucketed.
        is_ours = isinstance(getattr(sampling.listed, "sampler", None), OwnSampler)
        if bucket_by_length and sampling.listed is not None and not is_ours:
            raise UsageError(
                "bucket_by_length=True chooses the batches, and so excludes a sampler whose order "
                "is kept. Give shuffle=True, or one of torch's random samplers."
            )
        sampling = replace(sampling, buckets=bool(bucket_by_length) and not is_ours)
        if sampling.exact and sampling.drop_last:
            raise UsageError("exact=True gives every sample, and so excludes drop_last=True.")
        entropy, budget = sampling.entropy(generator), parse_size(memory, "memory")
        if not isinstance(memory, str) and budget <= _LIKELY_NOT_BYTES:
            warn(
                f'memory={memory} is in bytes, which is very slow. Give a unit, as in "{memory}MB".'
            )
        # The names are mangled, so that a subclass is free to choose its own.
        self.__epochs = Epochs(Planner(data, whole, rows, budget, sampling, entropy))
        self.__pipeline = Pipeline(self.__epochs, keep_on_device)
        self.__device, self.__has_device = checked_device(device), device is not None
        self.__prepared: Prepared | None = None
        self.__forbids_workers = num_workers == 0
        self.__own = own = OwnSampler(self.__epochs)
        own.serve(self)
        # What a subclass already has under one of the DataLoader's names stays its own.
        taken = set(vars(self)).union(*map(vars, takewhile(_is_subclass, type(self).__mro__)))
        self.__aside: dict[str, Any] = dict.fromkeys(taken & _SETTINGS)
        super().__init__(
            data,  # type: ignore[arg-type]
            batch_size if batch_size is None else int(batch_size),
            sampler=own if sampler is None and batch_sampler is None else sampler,
            batch_sampler=batch_sampler,
            num_workers=int(num_workers or 0),
            collate_fn=collate_fn,
            pin_memory=pin_memory and self.__device.type == "cpu",
            drop_last=drop_last,
            timeout=timeout,
            worker_init_fn=worker_init_fn,
            multiprocessing_context=multiprocessing_context,
            generator=generator,
            prefetch_factor=prefetch_factor,
            persistent_workers=persistent_workers,
            pin_memory_device=pin_memory_device,
        )
        self.in_order, self.batch_transform = in_order, batch_transform
        if batch_sampler is None and batch_size is not None and sampling.listed is None:
            vars(self)["batch_sampler"] = own.batched(int(batch_size), bool(drop_last))
        elif batch_sampler is not None and sampling.shares_out:
            vars(self)["sampler"] = own
        if type(self).__iter__ is not Loader.__iter__:
            # Such a subclass may keep a function of whole batches under this name.
            self.__aside.setdefault("collate_fn", vars(self).get("collate_fn"))
        self.__is_unbatched, self.__is_made = batch_size is None and batch_sampler is None, True
        # Lightning makes a Loader anew from the attributes that are named like its arguments.
        ours = {"seed": seed, "device": device, "memory": memory, "keep_on_device": keep_on_device}
        ours |= {"exact": exact, "rank": rank, "world_size": world_size}
        ours |= {"bucket_by_length": bucket_by_length}
        vars(self).update({name: value for name, value in ours.items() if name not in taken})

    def __setattr__(self, name: str, value: Any) -> None:
        if not self.__is_made and name in vars(self).get("_Loader__aside", ()):
            self.__aside[name] = value
        elif name in ("batch_size", "dataset", "drop_last"):
            # A DataLoader refuses to have these set, which programs that use a Loader may do.
            if name == "batch_size" and self.__is_made and value != self.batch_size:
                planner = self.__epochs.planner
                planner.sampling = replace(planner.sampling, batch_size=int(value))
            vars(self)[name] = value
        else:
            super().__setattr__(name, value)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__own.serve(self)

    def __copy__(self) -> Self:
        """A Loader that goes through its epochs by itself."""
        twin, epochs = object.__new__(type(self)), copy.copy(self.__epochs)
        vars(twin).update(vars(self))
        epochs.planner = copy.copy(epochs.planner)
        twin.__epochs, twin.__own, twin.__prepared = epochs, OwnSampler(epochs), None
        twin.__pipeline = Pipeline(epochs, self.__pipeline.keep_on_device)
        twin.__own.serve(twin)
        if self.sampler is self.__own:
            vars(twin)["sampler"] = twin.__own
        if getattr(batches := vars(self)["batch_sampler"], "sampler", None) is self.__own:
            vars(twin)["batch_sampler"] = twin.__own.batched(batches.batch_size, batches.drop_last)
        return twin

    def check_worker_number_rationality(self) -> None:
        """A DataLoader warns of more workers than cores, but a Loader may need none of them."""

    def __len__(self) -> int:
        return len(self.__epochs)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next epoch's number, and so its order. It is counted up without this."""
        self.__epochs.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Where the Loader is. Any rank's state serves for all of them."""
        return self.__epochs.state()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue with the next batch or, on another number of ranks, with the samples left."""
        self.__epochs.load(state)

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        now = vars(self) | {"multiprocessing_context": self.multiprocessing_context} | self.__aside
        collate_fn = None if now["collate_fn"] is default_collate else now["collate_fn"]
        settings = Settings(
            self.dataset,
            partial(_alone, now["collate_fn"]) if self.__is_unbatched else collate_fn,
            self.batch_transform,
            self.__device,
            now["pin_memory"],
            now["num_workers"] or (0 if self.__forbids_workers else None),
            now["prefetch_factor"] or _USUAL_PREFETCH,
            now["persistent_workers"],
            now["worker_init_fn"],
            now["multiprocessing_context"],
            now["timeout"],
        )
        batches = self.__pipeline.epoch(settings)
        batches = self.__prepared.announced(batches) if self.__prepared else batches
        iterator = _Iterator(batches)
        iterator.close, iterator.length = batches.close, self.__epochs.__len__
        return iterator

    @property
    def collate_fn(self) -> Callable[[Any], Any]:
        given: Callable[[Any], Any] = vars(self)["collate_fn"]
        needs_more = self.__is_made and (self.batch_transform or self.__device.type != "cpu")
        if not (needs_more and is_accelerates(sys._getframe(1))):
            return given
        data, own = self.__epochs.planner.data, None if given is default_collate else given
        return FinishingCollate(data, own, self.__device, self.batch_transform)

    @collate_fn.setter
    def collate_fn(self, given: Callable[[Any], Any]) -> None:
        vars(self)["collate_fn"] = given

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Accelerate's `prepare` asks this first."""
        if not self.__prepared and (found := Prepared.by_caller(sys._getframe(1), self.__epochs)):
            self.__prepared = found
            if found.device is not None and not self.__has_device:
                self.__device = found.device
                self.pin_memory = self.pin_memory and found.device.type == "cpu"
            if found.batch_sampler is not None:
                vars(self)["batch_sampler"] = found.batch_sampler
        return self.__prepared is not None

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        """`prepare` marks all that it returns."""

    def __getitems__(self, indices: Any) -> NoReturn:
        """A DataLoader calls this if it is given a Loader for its dataset."""
        raise UsageError(
            "Expected a dataset, found a Loader. Give loader.dataset instead. To train with the "
            "Loader in Hugging Face's Trainer: trainer.get_train_dataloader = lambda: "
            "trainer.accelerator.prepare(loader)"
        )


class _Iterator(chain[Any]):
    """A generator with a length, as a DataLoader's iterator has. `chain` adds no Python call."""

    close: Callable[[], object]
    length: Callable[[], int]

    def __len__(self) -> int:
        return self.length()


def _is_subclass(cls: type) -> bool:
    return cls is not Loader


def _alone(convert: Callable[[Any], Any], samples: list[Any]) -> Any:
    """With batch_size=None, a DataLoader gives each sample by itself."""
    return convert(samples[0])
