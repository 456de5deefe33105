"""The Dataset classes: three names over one implementation."""

from __future__ import annotations

import operator
import os
import struct
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np
import torch
from torch.utils.data import Dataset

from dataconv.codecs.image import to_pil
from dataconv.codecs.image_batch import ImageReading
from dataconv.codecs.image_edit import square
from dataconv.columns import IMAGE, TEXT, Ragged
from dataconv.dtypes import Array
from dataconv.errors import BadSample, DataconvError, UsageError
from dataconv.formats import FORMATS
from dataconv.formats.base import Rows
from dataconv.formats.open_dataset import OpenDataset
from dataconv.loading.collate import FinishedBatch, Sample, collate_samples, to_tensor
from dataconv.manifest import Field, read_manifest
from dataconv.messages import counted, show_shape
from dataconv.options import parse_image_size
from dataconv.storage.locations import locate

LENGTH = "_length"

Random: TypeAlias = np.random.Generator | None


class ConvertedDataset(Dataset[tuple[Any, ...]]):
    """The samples of a converted dataset, as tuples of tensors.

    Args:
        path: the folder or URL that `dataconv convert` wrote.
        fields: what a sample holds, in order. By default `x`, and `y` if there are labels.
            `key` is the sample's source file, and `x_length` the length of a ragged `x`.
        dtype: what `x` is cast to on reading.
        transform: a function of one sample's `x`.
        target_transform: a function of one sample's `y`.
        pad_value: what fills a batch of ragged samples.
        crop: the size, or (height, width), of the centre that is taken from each image.
        random_crop: take the crop from a random place instead.
        fast_decode: decode JPEGs faster, which changes pixels a little.
        pil: give `x` as a PIL image, for transforms that expect one.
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
        self._opened = OpenDataset(locate(path))
        manifest = self._opened.manifest
        if manifest.format != self.format:
            raise DataconvError(
                f"{path}: expected the format {self.format}, found {manifest.format}. Open it with "
                f"{FORMATS[manifest.format].dataset_class}, or with dataconv.open."
            )
        if dtype is not None and not isinstance(dtype, torch.dtype):
            raise UsageError(f"dtype: expected one like torch.float32, found {dtype!r}.")
        self.classes = manifest.classes
        self.dtype = dtype
        self.transform = transform
        self.target_transform = target_transform
        self.pad_value = pad_value
        self._fields = _choose_fields(fields, manifest.fields, str(path))
        self._origins = [_origin(name, manifest.fields) for name in self._fields]
        self._stored = {name: manifest.fields[name] for name in self._origins}
        self._ragged = {name for name, field in self._stored.items() if None in field.shape}
        x = manifest.fields["x"]
        if (crop or random_crop or pil) and not x.is_image:
            raise UsageError(
                f"{path}: crop and pil expect images, found x of {x.dtype} {show_shape(x.shape)}. "
                "Convert it with --shape, as in 1,28,28, and --dtype uint8."
            )
        if (random_crop and not crop) or (pil and dtype):
            raise UsageError(
                "random_crop=True needs crop, as in crop=224; pil=True excludes dtype."
            )
        self._pil, self._images = pil, None
        if crop or x.encoding == IMAGE:
            size = square(parse_image_size(crop, "crop")) if crop else None
            self._images = ImageReading(size, random_crop, fast_decode)
            self._ragged -= {"x"} if crop else set()
        self._stacks = not self._ragged and list(self._fields) == self._origins

    @property
    def fields(self) -> tuple[str, ...]:
        return self._fields

    @property
    def statistics(self) -> dict[str, dict[str, Any]]:
        """The minimum, maximum, mean and deviation (`std`) of each numeric field.

        Images have the same for each channel, in a list under `channels`.
        """
        fields = self._opened.manifest.fields
        return {name: field.statistics for name, field in fields.items() if field.statistics}

    def __len__(self) -> int:
        return len(self._opened)

    def __repr__(self) -> str:
        fields = ", ".join(
            f"{name}: {field.dtype} {show_shape(field.shape)}"
            for name, field in self._stored.items()
        )
        size = counted(len(self), "sample")
        return f"{type(self).__name__}({str(self._opened.folder)!r}, {size}, {fields})"

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        if isinstance(index, slice):
            raise TypeError(
                "a dataset can't be sliced; use torch.utils.data.Subset(data, range(...))"
            )
        return self._samples(self._opened, as_rows([operator.index(index)]))[0]

    def __getitems__(self, indices: Sequence[int]) -> Any:
        """The DataLoader's way to ask for a whole batch."""
        if self._overrides_getitem():
            return [self[index] for index in indices]
        rows = as_rows(indices)
        if self._needs_samples():
            return self._samples(self._opened, rows)
        return FinishedBatch(self._stacked(self._opened, rows, None))

    def _batch(self, source: Rows, rows: Array, random: Random) -> tuple[Any, ...]:
        """What a DataLoader would make of these samples."""
        if self._needs_samples():
            return collate_samples(self._samples(source, rows, random))
        return self._stacked(source, rows, random)

    def _needs_samples(self) -> bool:
        return not self._stacks or self._has_transforms()

    def _stacked(self, source: Rows, rows: Array, random: Random) -> tuple[Any, ...]:
        return tuple([self._values(name, source, rows, random) for name in self._fields])

    def _is_plain(self) -> bool:
        """Whether a batch is just rows of the stored arrays."""
        is_dense = self._stacks and all(field.dense for field in self._stored.values())
        return is_dense and not (
            self._images or self._has_transforms() or self._overrides_getitem()
        )

    def _only_decodes(self) -> bool:
        """Whether a batch is images, made by no code of the user's."""
        return bool(self._images) and not (self._has_transforms() or self._overrides_getitem())

    def _is_random(self) -> bool:
        return self._images is not None and self._images.random_crop

    def _overrides_getitem(self) -> bool:
        return type(self).__getitem__ is not ConvertedDataset.__getitem__

    def _has_transforms(self) -> bool:
        return self.transform is not None or self.target_transform is not None or self._pil

    def _values(self, name: str, source: Rows, rows: Array, random: Random = None) -> Any:
        """A field's samples as a stacked tensor, or else as a list."""
        if name == "x" and self._images is not None:
            images = self._read_images(self._images, source, rows, random)
            if isinstance(images, list):
                return [self._cast(name, to_tensor(image)) for image in images]
            return self._cast(name, to_tensor(images))
        column = source.gather(name, rows)
        if not isinstance(column, Ragged):
            return self._cast(name, to_tensor(column))
        if column.encoding == TEXT:
            return column.strings()
        return [self._cast(name, to_tensor(array)) for array in column.arrays()]

    def _read_images(
        self, reading: ImageReading, source: Rows, rows: Array, random: Random
    ) -> Array | list[Array]:
        try:
            return reading.read(self._stored["x"], *source.pieces("x", rows), random)
        except BadSample as bad:
            raise DataconvError(
                f"{self._opened.folder}: {bad.problem}. The dataset has changed since it was "
                "written; dataconv verify names the damaged file."
            ) from bad

    def _cast(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        return tensor if self.dtype is None or name != "x" else tensor.to(self.dtype)

    def _samples(self, source: Rows, rows: Array, random: Random = None) -> list[tuple[Any, ...]]:
        values = {name: list(self._values(name, source, rows, random)) for name in self._stored}
        if self._pil and "x" in values:
            values["x"] = [to_pil(image.numpy().transpose(1, 2, 0)) for image in values["x"]]
        for name, transform in (("x", self.transform), ("y", self.target_transform)):
            if transform is not None and name in values:
                values[name] = _transformed(transform, values[name])
        for name, origin in zip(self._fields, self._origins, strict=True):
            if name != origin:
                axis = length_axis(self._stored[origin])
                values[name] = [torch.tensor(v.shape[axis], device="cpu") for v in values[origin]]
        tuples = zip(*(values[name] for name in self._fields), strict=True)
        padding = {
            place: self.pad_value for place, name in enumerate(self._fields) if name in self._ragged
        }
        if not padding:
            return list(tuples)
        samples: list[Any] = [Sample(row) for row in tuples]
        for sample in samples:
            sample.padding = padding
        return samples


class ShardDataset(ConvertedDataset):
    """A dataset converted with `--to shards`."""

    format = "shards"


class MemmapDataset(ConvertedDataset):
    """A dataset converted with `--to memmap`."""

    format = "memmap"


class TarDataset(ConvertedDataset):
    """A dataset converted with `--to webdataset`."""

    format = "webdataset"


def open(path: str | os.PathLike[str], **options: Any) -> ConvertedDataset:
    """Open a converted dataset of any format. The options are those of `ShardDataset`."""
    classes = {kind.format: kind for kind in (ShardDataset, MemmapDataset, TarDataset)}
    return classes[read_manifest(locate(path)).format](path, **options)


def _transformed(transform: Callable[[Any], Any], values: list[Any]) -> list[Any]:
    try:
        return [transform(value) for value in values]
    except TypeError as error:
        if "PIL" not in str(error) or not isinstance(values[0], torch.Tensor):
            raise
        raise TypeError(
            f"{error}. The transform expects a PIL image, and the dataset gives tensors: open it "
            "with pil=True, or replace ToTensor with v2.ToDtype(torch.float32, scale=True)."
        ) from error


def as_rows(indices: Sequence[int]) -> Array:
    """Indices as int64. It is twice as fast as numpy.array, and refuses floats."""
    return np.frombuffer(struct.pack(f"{len(indices)}q", *indices), np.int64)


def length_axis(field: Field) -> int:
    """The axis that a length counts: the first that varies."""
    return field.shape.index(None) if None in field.shape else 0


def _origin(name: str, stored: dict[str, Field]) -> str:
    """The stored field that `name` is, or is the length of."""
    return name if name in stored else name.removesuffix(LENGTH)


def _choose_fields(
    asked: Sequence[str] | None, stored: dict[str, Field], path: str
) -> tuple[str, ...]:
    if asked is None:
        return ("x", "y") if "y" in stored else ("x",)
    chosen = (asked,) if isinstance(asked, str) else tuple(asked)
    known = [*stored, *(name + LENGTH for name, field in stored.items() if field.shape)]
    if not chosen or not set(chosen) <= set(known):
        raise UsageError(f"{path}: expected fields from {', '.join(known)}; found {chosen}.")
    return chosen
