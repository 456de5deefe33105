"""The Dataset classes: three names over one implementation."""

from __future__ import annotations

import operator
import os
import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch.utils.data import Dataset

from dataconv.codecs.image import height_and_width
from dataconv.dtypes import Array
from dataconv.errors import DataconvError, UsageError
from dataconv.fields import KEY, LABEL, has_bands_first, target_of
from dataconv.formats import FORMATS
from dataconv.formats.open_dataset import OpenDataset
from dataconv.geometry import AnyCrop, CenterCrop, Geometry
from dataconv.loading.collate import FinishedBatch
from dataconv.loading.decoder import LENGTH, Reading
from dataconv.loading.padding import require_known
from dataconv.loading.time_crop import TimeCrop, is_sequence
from dataconv.loading.user_code import call_each
from dataconv.loading.whole_field import read_field
from dataconv.manifest import Manifest, read_manifest
from dataconv.messages import counted, show_shape
from dataconv.options import parse_image_size
from dataconv.storage.locations import locate


@dataclass(frozen=True)
class FieldInfo:
    """A field, as it is stored.

    Attributes:
        kind: "array", "category", "text", "tags", "image", "mask", "boxes" or "audio".
        dtype: its name, such as "float32".
        shape: a sample's, with None for a length that varies.
        columns: the names along the last axis, if the field is from a table.
        categories: the names by number; for a table's field, a dict of those by column.
        sample_rate: for audio, its steps in a second.
    """

    kind: str
    dtype: str
    shape: tuple[int | None, ...]
    columns: list[str] | None
    categories: list[str] | dict[str, list[str]] | None
    sample_rate: int | None = None


class ConvertedDataset(Dataset[Any]):
    """The samples of a converted dataset, as tuples or dicts of tensors.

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
        pad_value: float | Mapping[str, float] = 0,
        crop: int | tuple[int, int] | None = None,
        random_crop: bool = False,
        fast_decode: bool = False,
        pil: bool = False,
        as_dict: bool = False,
        transforms: Callable[..., Any] | None = None,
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
        names = _choose_fields(fields, manifest, str(path), as_dict)
        main = manifest.fields[manifest.input]
        along_time = is_sequence(main)
        can_crop = main.is_image or along_time or has_bands_first(main.shape)
        if (pil and not main.is_image) or ((crop or random_crop) and not can_crop):
            wanted = "pil expects images" if pil else "crop expects images or sequences"
            raise UsageError(
                f"{path}: {wanted}, found "
                f"{manifest.input} of {main.dtype} {show_shape(main.shape)}. For images, convert "
                "it with --shape, as in 1,28,28, and --dtype uint8. For runs of a table's rows, "
                "use dataconv.SlidingWindows."
            )
        if random_crop and not crop:
            raise UsageError("random_crop=True needs crop, as in crop=224.")
        if pil and dtype:
            raise UsageError("pil=True excludes dtype. Give one.")
        is_subclassed = overrides_getitem(self)
        if (transform, target_transform, transforms) == (None, None, None) and not is_subclassed:
            require_known(pad_value, frozenset(manifest.fields))
        self.classes = manifest.classes
        self.dtype = dtype
        self.transform = transform
        self.target_transform = target_transform
        self.pad_value = pad_value
        if transforms is not None:
            self.transforms = transforms
        cut = AnyCrop if random_crop else CenterCrop
        steps = (
            (cut(height_and_width(parse_image_size(crop, "crop"))),)
            if crop and not along_time
            else ()
        )
        time_crop = TimeCrop.of(opened, crop, random_crop) if crop and along_time else None
        # All else is in this one member, so that a subclass is free to choose its own names.
        geometry = Geometry(steps, fast_decode)
        is_ours = transforms is not None or type(self).__module__ == __name__
        self._stored = Reading(
            opened, names, geometry, pil, as_dict, is_ours, is_subclassed, time_crop
        )
        # A fault in the transform should show now.
        self._stored.decoder(self)

    @property
    def fields(self) -> tuple[str, ...]:
        return self._stored.fields

    @property
    def statistics(self) -> dict[str, dict[str, Any]]:
        """The minimum, maximum, mean and deviation (`std`) of each numeric field.

        Images have the same for each channel, in a list under `channels`. Tables and sequences
        have a list of each figure under `columns`.
        """
        fields = self._stored.opened.manifest.fields
        return {name: field.statistics for name, field in fields.items() if field.statistics}

    # These three are not plain properties, so that a subclass can set its own.
    @cached_property
    def schema(self) -> dict[str, FieldInfo]:
        """Each stored field's `kind`, `dtype`, `shape`, `columns` and `categories`, by its name."""
        return {
            name: FieldInfo(
                f.kind, f.dtype, f.shape, f.columns, f.categories or f.classes, f.sample_rate
            )
            for name, f in self._stored.opened.manifest.fields.items()
        }

    @cached_property
    def targets(self) -> list[Any]:
        """Each sample's label as it is stored, before any `target_transform`."""
        opened = self._stored.opened
        if opened.manifest.label is None:
            raise AttributeError(f"{opened.folder} has no labels, and so no targets.")
        labels = read_field(opened, opened.manifest.label)
        return labels if isinstance(labels, list) else labels.tolist()

    @cached_property
    def class_to_idx(self) -> dict[str, int] | None:
        """Each class's number by its name. Labels that were numbers are their own names."""
        if self.classes:
            return {name: number for number, name in enumerate(self.classes)}
        counts = self._stored.opened.manifest.class_counts
        return {name: int(name) for name in counts} if counts else None

    def field(self, name: str) -> torch.Tensor | list[Any]:
        """One field or column of all samples, as it is stored, without reading the other fields.

        It is a tensor, or a list for text and for samples that differ in shape.
        """
        return read_field(self._stored.opened, name)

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

    def __getitem__(self, index: int) -> Any:
        if isinstance(index, slice):
            raise TypeError(
                "a dataset can't be sliced; use torch.utils.data.Subset(data, range(...))"
            )
        return self._stored.decoder(self).sample(self, _as_rows([operator.index(index)]))

    def __getitems__(self, indices: Sequence[int]) -> Any:
        """The DataLoader's way to ask for a whole batch."""
        if type(self).__getitem__ is not ConvertedDataset.__getitem__:
            return call_each(self.__getitem__, indices, "__getitem__")
        decoder = self._stored.decoder(self)
        decoded, finish = decoder.decode(self, *decoder.source_of(_as_rows(indices)))
        if finish:
            decoded[decoder.input] = finish(decoded[decoder.input])
        if decoder.needs_samples(self, decoded):
            return decoder.samples(self, decoded)
        if decoder.as_dict:
            return FinishedBatch({name: decoded[name] for name in decoder.fields})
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
    pad_value: float | Mapping[str, float] = 0,
    crop: int | tuple[int, int] | None = None,
    random_crop: bool = False,
    fast_decode: bool = False,
    pil: bool = False,
    as_dict: bool = False,
    transforms: Callable[..., Any] | None = None,
) -> ConvertedDataset:
    """Open a converted dataset of any format, as a PyTorch Dataset.

    Example:
        recipe = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])
        data = dataconv.open("photos.shards", transform=recipe)
        x, y = data[0]

    Args:
        path: the folder or URL that `dataconv convert` wrote.
        fields: what a sample holds, in order. By default `x`, and `y` if there are labels.
            With boxes, `y` is torchvision's target: a dict of `boxes` and `labels`.
            `key` is the sample's source file, and `x_length` the length of a ragged `x`.
        dtype: what `x` is cast to on reading.
        transform: a function of one sample's `x`. torchvision's leading crops, resizes and flips
            run while images are decoded, and its trailing conversions and Normalize on the whole
            batch. `print(data)` says which. Masks, boxes and further images follow `x`.
        target_transform: a function of one sample's `y`.
        pad_value: what fills a batch of samples that differ in shape, as stored or as a transform
            returns them. A dict, such as `{"y": -100}`, gives it by field, and 0 to the others.
        crop: the size, or (height, width), of the centre that is taken from each image; or the
            steps that are taken from the middle of each sequence or clip, and of its labels.
        random_crop: take the crop from a random place instead.
        fast_decode: decode JPEGs and resize faster, which changes pixels a little.
        pil: give `x` as a PIL image, for transforms that expect one and have no ToTensor.
        as_dict: give each sample, and so each batch, as a dict by the fields' names. By default
            it has every field but `key`.
        transforms: in place of `transform`, a function of `x` and `y` that returns both, such as
            any of torchvision's v2. It gets images, masks and boxes as tv_tensors.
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
        as_dict=as_dict,
        transforms=transforms,
    )


def overrides_getitem(data: ConvertedDataset) -> bool:
    own, ours = type(data), ConvertedDataset
    return own.__getitem__ is not ours.__getitem__ or own.__getitems__ is not ours.__getitems__


def _as_rows(indices: Sequence[int]) -> Array:
    """Indices as int64. It is twice as fast as numpy.array, and refuses floats."""
    return np.frombuffer(struct.pack(f"{len(indices)}q", *indices), np.int64)


def _choose_fields(
    asked: Sequence[str] | None, manifest: Manifest, path: str, as_dict: bool
) -> tuple[str, ...]:
    stored = manifest.fields
    target = [LABEL] if target_of(stored) and LABEL not in stored else []
    if asked is None and target and not as_dict:
        return manifest.input, LABEL
    if asked is None:
        usual = (manifest.input, manifest.label) if manifest.label else (manifest.input,)
        return usual + tuple(name for name in stored if as_dict and name not in (*usual, KEY))
    chosen = (asked,) if isinstance(asked, str) else tuple(asked)
    known = [*stored, *target, *(name + LENGTH for name, field in stored.items() if field.shape)]
    if not chosen or not set(chosen) <= set(known):
        raise UsageError(f"{path}: expected fields from {', '.join(known)}; found {chosen}.")
    return chosen
