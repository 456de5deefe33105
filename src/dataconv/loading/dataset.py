"""The Dataset classes: three names over one implementation."""

from __future__ import annotations

import operator
import os
import struct
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch.utils.data import Dataset

from dataconv.codecs.image import height_and_width
from dataconv.dtypes import Array
from dataconv.errors import DataconvError, UsageError
from dataconv.formats import FORMATS
from dataconv.formats.open_dataset import OpenDataset
from dataconv.geometry import AnyCrop, CenterCrop, Geometry
from dataconv.loading.collate import FinishedBatch
from dataconv.loading.decoder import LENGTH, Reading
from dataconv.loading.masks import warn_of_left_behind
from dataconv.manifest import Manifest, read_manifest
from dataconv.messages import counted, show_shape
from dataconv.options import parse_image_size
from dataconv.storage.locations import locate
from dataconv.tasks import call_each


class ConvertedDataset(Dataset[tuple[Any, ...]]):
    """The samples of a converted dataset, as tuples of tensors.

    `dataconv.open` explains the arguments.
    """

    format: ClassVar[str]

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        fields: Sequence[str] | None = None,
        dtype: torch.dtype | None = None,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        pad_value: float = 0,
        crop: int | tuple[int, int] | None = None,
        random_crop: bool = False,
        fast_decode: bool = False,
        pil: bool = False,
    ) -> None:
        opened = OpenDataset(locate(path))
        manifest = opened.manifest
        if manifest.format != self.format:
            raise DataconvError(
                f"{path}: expected the format {self.format}, found {manifest.format}. Open it with "
                f"{FORMATS[manifest.format].dataset_class}, or with dataconv.open."
            )
        if dtype is not None and not isinstance(dtype, torch.dtype):
            raise UsageError(f"dtype: expected one like torch.float32, found {dtype!r}.")
        names = _choose_fields(fields, manifest, str(path))
        main = manifest.fields[manifest.input]
        if (crop or random_crop or pil) and not main.is_image:
            raise UsageError(
                f"{path}: crop and pil expect images, found {manifest.input} of {main.dtype} "
                f"{show_shape(main.shape)}. Convert it with --shape, as in 1,28,28, and "
                "--dtype uint8."
            )
        if (random_crop and not crop) or (pil and dtype):
            raise UsageError(
                "random_crop=True needs crop, as in crop=224; pil=True excludes dtype."
            )
        self.classes = manifest.classes
        self.dtype = dtype
        self.transform = transform
        self.target_transform = target_transform
        self.pad_value = pad_value
        cut = AnyCrop if random_crop else CenterCrop
        steps = (cut(height_and_width(parse_image_size(crop, "crop"))),) if crop else ()
        # All else is in this one member, so that a subclass is free to choose its own names.
        self._stored = Reading(opened, names, Geometry(steps, fast_decode), pil)
        decoder = self._stored.decoder(self)
        if masks := decoder.left_behind(self, overrides_getitem(self)):
            cause = f"crop={crop}" if crop else "the transform"
            warn_of_left_behind(f"{path}: {cause}", manifest.input, masks)

    @property
    def fields(self) -> tuple[str, ...]:
        return self._stored.fields

    @property
    def statistics(self) -> dict[str, dict[str, Any]]:
        """The minimum, maximum, mean and deviation (`std`) of each numeric field.

        Images have the same for each channel, in a list under `channels`.
        """
        fields = self._stored.opened.manifest.fields
        return {name: field.statistics for name, field in fields.items() if field.statistics}

    def __len__(self) -> int:
        return len(self._stored.opened)

    def __repr__(self) -> str:
        decoder = self._stored.decoder(self)
        fields = ", ".join(
            f"{name}: {kind.field.dtype} {show_shape(kind.field.shape)}"
            for name, kind in decoder.kinds.items()
        )
        about = f"{str(self._stored.opened.folder)!r}, {counted(len(self), 'sample')}, {fields}"
        steps = decoder.recipe.describe() if decoder.recipe else []
        return f"{type(self).__name__}({'; '.join([about, *steps])})"

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        if isinstance(index, slice):
            raise TypeError(
                "a dataset can't be sliced; use torch.utils.data.Subset(data, range(...))"
            )
        return self._stored.decoder(self).sample(self, _as_rows([operator.index(index)]))

    def __getitems__(self, indices: Sequence[int]) -> Any:
        """The DataLoader's way to ask for a whole batch."""
        if overrides_getitem(self):
            return call_each(self.__getitem__, indices, "__getitem__")
        decoder = self._stored.decoder(self)
        decoded, finish = decoder.decode(self, decoder.opened, _as_rows(indices))
        if finish:
            decoded[decoder.input] = finish(decoded[decoder.input])
        if decoder.needs_samples(self, decoded):
            return decoder.samples(self, decoded)
        columns = [decoded[name] for name in decoder.fields]
        # Transformed samples collate into a list, as any Dataset's do.
        return FinishedBatch(columns if decoder.recipe else tuple(columns))


class ShardDataset(ConvertedDataset):
    """A dataset converted with `--to shards`. `dataconv.open` explains the arguments."""

    format = "shards"


class MemmapDataset(ConvertedDataset):
    """A dataset converted with `--to memmap`. `dataconv.open` explains the arguments."""

    format = "memmap"


class TarDataset(ConvertedDataset):
    """A dataset converted with `--to webdataset`. `dataconv.open` explains the arguments."""

    format = "webdataset"


def open(
    path: str | os.PathLike[str],
    *,
    fields: Sequence[str] | None = None,
    dtype: torch.dtype | None = None,
    transform: Callable[[Any], Any] | None = None,
    target_transform: Callable[[Any], Any] | None = None,
    pad_value: float = 0,
    crop: int | tuple[int, int] | None = None,
    random_crop: bool = False,
    fast_decode: bool = False,
    pil: bool = False,
) -> ConvertedDataset:
    """Open a converted dataset of any format, as a PyTorch Dataset.

    Example:
        recipe = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])
        data = dataconv.open("photos.shards", transform=recipe)
        x, y = data[0]

    Args:
        path: the folder or URL that `dataconv convert` wrote.
        fields: what a sample holds, in order. By default `x`, and `y` if there are labels.
            `key` is the sample's source file, and `x_length` the length of a ragged `x`.
        dtype: what `x` is cast to on reading.
        transform: a function of one sample's `x`. torchvision's leading crops, resizes and flips
            run while images are decoded, and its trailing conversions and Normalize on the whole
            batch. `print(data)` says which.
        target_transform: a function of one sample's `y`.
        pad_value: what fills a batch of ragged samples.
        crop: the size, or (height, width), of the centre that is taken from each image.
        random_crop: take the crop from a random place instead.
        fast_decode: decode JPEGs and resize faster, which changes pixels a little.
        pil: give `x` as a PIL image, for transforms that expect one and have no ToTensor.
    """
    classes = {own.format: own for own in (ShardDataset, MemmapDataset, TarDataset)}
    return classes[read_manifest(locate(path)).format](
        path,
        fields=fields,
        dtype=dtype,
        transform=transform,
        target_transform=target_transform,
        pad_value=pad_value,
        crop=crop,
        random_crop=random_crop,
        fast_decode=fast_decode,
        pil=pil,
    )


def overrides_getitem(data: ConvertedDataset) -> bool:
    return type(data).__getitem__ is not ConvertedDataset.__getitem__


def _as_rows(indices: Sequence[int]) -> Array:
    """Indices as int64. It is twice as fast as numpy.array, and refuses floats."""
    return np.frombuffer(struct.pack(f"{len(indices)}q", *indices), np.int64)


def _choose_fields(asked: Sequence[str] | None, manifest: Manifest, path: str) -> tuple[str, ...]:
    if asked is None:
        return (manifest.input, manifest.label) if manifest.label else (manifest.input,)
    stored = manifest.fields
    chosen = (asked,) if isinstance(asked, str) else tuple(asked)
    known = [*stored, *(name + LENGTH for name, field in stored.items() if field.shape)]
    if not chosen or not set(chosen) <= set(known):
        raise UsageError(f"{path}: expected fields from {', '.join(known)}; found {chosen}.")
    return chosen
