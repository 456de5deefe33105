"""What a loader is made of, so that advice names only what applies to it."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from torch.utils.data import ConcatDataset

from dataconv.diagnosis.watch import Watched
from dataconv.loading.dataset import ConvertedDataset, overrides_getitem
from dataconv.loading.loader import Loader


@dataclass(frozen=True)
class Pipeline:
    """`batch_size` is what the first batch should have. None stands for what a loader lacks."""

    is_loader: bool
    workers: int | None
    batch_size: int | None
    is_converted: bool
    has_images: bool
    has_transform: bool
    has_batch_transform: bool

    @classmethod
    def of(cls, loader: Any) -> Pipeline:
        loader = _unwatched(loader)
        is_loader, data = isinstance(loader, Loader), getattr(loader, "dataset", None)
        size: Any = getattr(loader, "batch_size", None)
        size = size or getattr(getattr(loader, "batch_sampler", None), "batch_size", None)
        with suppress(TypeError, NotImplementedError):
            size = min(size, len(data))  # type: ignore[arg-type]
        sources = list(_sources(data))
        converted = [source for source in sources if isinstance(source, ConvertedDataset)]
        manifests = [source._stored.opened.manifest for source in converted]
        return cls(
            is_loader,
            getattr(loader, "num_workers", None),
            size,
            is_converted=len(converted) == len(sources),
            has_images=any(own.fields[own.input].is_image for own in manifests),
            has_transform=any(
                own.transform or own.target_transform or overrides_getitem(own) for own in converted
            ),
            has_batch_transform=getattr(loader, "batch_transform", None) is not None,
        )


def stand_in_for(loader: Any) -> Any:
    """What to time: of a Loader a copy, so that it stays in its epoch."""
    return copy.copy(own) if isinstance(own := _unwatched(loader), Loader) else loader


def _unwatched(loader: Any) -> Any:
    return _unwatched(loader._loader) if isinstance(loader, Watched) else loader


def _sources(data: Any) -> Iterator[Any]:
    if isinstance(data, ConcatDataset):
        for part in data.datasets:
            yield from _sources(part)
    elif not isinstance(data, ConvertedDataset) and getattr(data, "dataset", data) is not data:
        yield from _sources(data.dataset)
    else:
        yield data
