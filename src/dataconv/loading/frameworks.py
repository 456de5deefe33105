"""What Lightning, Fabric and Accelerate need of a DataLoader, beyond its arguments."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

import torch
from torch.utils.data import BatchSampler, DistributedSampler, get_worker_info

from dataconv.errors import UsageError, warn
from dataconv.loading.batch_transform import BatchTransformer
from dataconv.loading.device import moved
from dataconv.loading.epochs import Epochs, Stretch
from dataconv.loading.loadable import collated
from dataconv.loading.protocol import Loadable, MadeBatch


class OwnSampler(DistributedSampler[int]):
    """A Loader's order as a sampler: iterating takes this rank's indices for the next epoch.

    It is a DistributedSampler so that Lightning and Fabric don't share it out once more.
    """

    def __init__(self, epochs: Epochs) -> None:
        self._epochs = epochs
        self._loader: Callable[[], Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loader": None}

    def serve(self, loader: Any) -> None:
        """Go through the Loader's methods, which a subclass may override, while it lives."""
        self._loader = weakref.ref(loader)

    def __getattr__(self, name: str) -> Any:
        if name not in ("state_dict", "load_state_dict") or self._loader is None:
            raise AttributeError(f"A Loader's own sampler has no {name}.")
        return getattr(self._loader(), name)

    def __len__(self) -> int:
        return self._epochs.samples()

    def __iter__(self) -> Iterator[int]:
        self._epochs.planner.refresh()
        for batch in self._epochs.iterate(self._indices):
            yield from batch

    def _indices(self, stretch: Stretch) -> Generator[list[int]]:
        for positions in stretch.schedule.batches(stretch.first):
            yield self._epochs.planner.indices_at(positions).tolist()

    def set_epoch(self, epoch: int) -> None:
        loader = self._loader() if self._loader else None
        (self._epochs if loader is None else loader).set_epoch(epoch)

    def batched(self, size: int, drop_last: bool) -> BatchSampler:
        batches = BatchSampler(self, size, drop_last)
        # Hugging Face's Trainer looks for it there. Lightning would take a subclass for a user's.
        vars(batches)["set_epoch"] = self.set_epoch
        return batches


@dataclass(frozen=True)
class FinishingCollate:
    """A `collate_fn` that also applies the Loader's `device` and `batch_transform`.

    Accelerate's `skip_first_batches` makes a plain DataLoader of a Loader's attributes, and that
    must not give other batches.
    """

    data: Loadable
    collate_fn: Callable[[Any], Any] | None
    device: torch.device
    batch_transform: Callable[[Any], Any] | None

    def __call__(self, samples: Any) -> Any:
        if self.device.type != "cpu" and get_worker_info() is not None:
            raise UsageError(
                f"A DataLoader's workers can't move batches to {self.device}. In place of "
                "skip_first_batches(loader, n), call "
                'loader.load_state_dict(loader.state_dict() | {"batch": n}) and keep the Loader.'
            )
        about = self.data.describe()
        if self.collate_fn is None:
            made = collated(list(samples), about.fields, about.input, about.is_subclassed)
        else:
            made = MadeBatch(self.collate_fn(samples))
        batch = moved(made.parts, self.device)
        if self.batch_transform is None:
            return batch
        return BatchTransformer().apply(self.batch_transform, batch, about, None, made.padding)


def is_accelerates(caller: FrameType) -> bool:
    return str(caller.f_globals.get("__name__")).startswith("accelerate.")


class Prepared:
    """A Loader's part in Accelerate, whose `prepare` would swap it for a plain DataLoader.

    `prepare` leaves it alone if it says that it is prepared already. It then has to do itself what
    Accelerate's own loader does: share out, place the batches, and tell of an epoch's end.
    """

    def __init__(self, epochs: Epochs, device: torch.device | None) -> None:
        self._epochs, self.device = epochs, device
        self._remainder = -1
        self.batch_sampler: Any = None

    @classmethod
    def by_caller(cls, caller: FrameType, epochs: Epochs) -> Prepared | None:
        """Prepare, if that frame is Accelerate's, which hands over its settings in no other way."""
        accelerator, library = caller.f_locals.get("self"), sys.modules.get("accelerate")
        if library is None or not isinstance(accelerator, library.Accelerator):
            return None
        places = caller.f_locals.get("device_placement")
        places = accelerator.device_placement if places is None else places
        prepared = cls(epochs, accelerator.device if places else None)
        if accelerator.num_processes > 1:
            prepared._share_out(accelerator, library)
        return prepared

    def _share_out(self, accelerator: Any, library: Any) -> None:
        planner = self._epochs.planner
        own = planner.sampling
        if accelerator.split_batches:
            warn(
                f"A Loader gives each process batches of {own.batch_size:,}, in spite of "
                "split_batches=True. Divide batch_size by accelerator.num_processes."
            )
        if own.distributor is not None or own.place is not None:
            return
        if own.listed is None and (own.shuffle or own.exact):
            planner.sampling = replace(own, shares_out=True)
            if own.given is not None:
                self.batch_sampler = OwnSampler(self._epochs).batched(own.batch_size, own.drop_last)
            return
        # gather_for_metrics counts on Accelerate's own way to deal out batches and to pad them.
        whole = own.listed
        if whole is None:
            whole = BatchSampler(range(planner.dataset_length), own.batch_size, own.drop_last)
        if getattr(own.given, "generator", True) is None:
            own.given.generator = torch.Generator().manual_seed(own.seed)
        self.batch_sampler = library.data_loader.BatchSamplerShard(
            whole,
            accelerator.num_processes,
            accelerator.process_index,
            even_batches=accelerator.even_batches,
        )
        self._epochs.deal_anew(replace(own, listed=self.batch_sampler, shares_out=False))
        if (size := getattr(whole, "batch_size", None)) and not own.drop_last:
            self._remainder = planner.dataset_length % (size * accelerator.num_processes)

    @property
    def remainder(self) -> int:
        """The samples of the last step that aren't padding, or -1 to keep them all."""
        return -1 if self._epochs.planner.sampling.listed is None else self._remainder

    @property
    def end_of_dataloader(self) -> bool:
        return self._epochs.is_at_end

    def announced(self, batches: Generator[Any]) -> Generator[Any]:
        """The same batches, with Accelerate told which loader they are from."""
        state = sys.modules["accelerate"].state.GradientState()
        # Accelerate's own loader tells a sampler of each epoch, so scripts don't.
        self._epochs.set_epoch(self._epochs.next_epoch)
        state._add_dataloader(self)
        try:
            yield from batches
        finally:
            state._remove_dataloader(self)
