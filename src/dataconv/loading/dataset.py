"""The Dataset classes: three names over one implementation."""

from __future__ import annotations

import math
import operator
import os
import struct
import zlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch.utils.data import Dataset, default_collate, get_worker_info

from dataconv.codecs.image import height_and_width, to_pil
from dataconv.codecs.image_batch import Crop
from dataconv.columns import IMAGE_FILE, Batch, Rows
from dataconv.dtypes import Array
from dataconv.errors import BadSample, DataconvError, UsageError
from dataconv.fields import Field, kind_of
from dataconv.formats import FORMATS
from dataconv.formats.open_dataset import OpenDataset
from dataconv.loading.budget import most_threads
from dataconv.loading.collate import FinishedBatch, Sample, collate_samples, to_tensors
from dataconv.loading.geometry import is_per_pixel, warn_of_left_behind
from dataconv.loading.protocol import Description, Run
from dataconv.manifest import Manifest, read_manifest
from dataconv.messages import counted, show_shape
from dataconv.options import parse_image_size
from dataconv.storage import system
from dataconv.storage.locations import locate
from dataconv.tasks import Gate, call_each
from dataconv.transforms import torch_seeded

LENGTH = "_length"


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
        size = height_and_width(parse_image_size(crop, "crop")) if crop else None
        # All else is in this one member, so that a subclass is free to choose its own names.
        self._stored = _Decoder(opened, names, Crop(size, random_crop, fast_decode), pil)
        if masks := self._stored.left_by_crop(self):
            warn_of_left_behind(f"{path}: crop={crop}", manifest.input, masks, stacklevel=2)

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
        fields = ", ".join(
            f"{name}: {kind.field.dtype} {show_shape(kind.field.shape)}"
            for name, kind in self._stored.kinds.items()
        )
        size = counted(len(self), "sample")
        return f"{type(self).__name__}({str(self._stored.opened.folder)!r}, {size}, {fields})"

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        if isinstance(index, slice):
            raise TypeError(
                "a dataset can't be sliced; use torch.utils.data.Subset(data, range(...))"
            )
        stored, rows = self._stored, _as_rows([operator.index(index)])
        return stored.samples(self, stored.decode(stored.opened, rows, self.dtype))[0]

    def __getitems__(self, indices: Sequence[int]) -> Any:
        """The DataLoader's way to ask for a whole batch."""
        if _overrides_getitem(self):
            return call_each(self.__getitem__, indices, "__getitem__")
        stored = self._stored
        decoded = stored.decode(stored.opened, _as_rows(indices), self.dtype)
        if stored.needs_samples(self):
            return stored.samples(self, decoded)
        return FinishedBatch(tuple([decoded[name] for name in stored.fields]))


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
        data = dataconv.open("photos.shards", crop=224, random_crop=True)
        x, y = data[0]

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


class _Decoder:
    """Makes samples of a dataset's rows. Settings that users may change come from the Dataset."""

    def __init__(self, opened: OpenDataset, fields: tuple[str, ...], crop: Crop, pil: bool) -> None:
        self.opened, self.fields, self.crop, self.pil = opened, fields, crop, pil
        self.input, self.label = opened.manifest.input, opened.manifest.label
        stored, whole = opened.manifest.fields, Crop(fast_decode=crop.fast_decode)
        # The stored field behind each of a sample's: itself, or the one whose length it is.
        self.origins = [name if name in stored else name.removesuffix(LENGTH) for name in fields]
        self.kinds = {
            n: kind_of(stored[n], crop if n == self.input else whole) for n in self.origins
        }
        ragged = {name for name, kind in self.kinds.items() if kind.is_padded}
        self.padded = [place for place, name in enumerate(fields) if name in ragged]
        self.stacks = not ragged and list(fields) == self.origins
        self.uses_threads = any(kind.uses_threads for kind in self.kinds.values())
        self.is_random = crop.is_random and self.input in self.kinds

    @cached_property
    def most_threads(self) -> int:
        images = (self.opened.shapes(n) for n, kind in self.kinds.items() if kind.uses_threads)
        return most_threads(max(shapes[:, 1:].prod(axis=1).mean() for shapes in images))

    def left_by_crop(self, data: ConvertedDataset) -> list[str]:
        """A sample's other fields that have the height and width which its image loses."""
        if not self.crop.size or self.input not in self.fields:
            return []
        others = [name for name in self.fields if name in self.kinds and name != self.input]
        if data.target_transform is not None and not self.crop.is_random:
            # It can take the same centre.
            others = [name for name in others if name != self.label]
        images = self.opened.shapes(self.input)
        masks = [name for name in others if is_per_pixel(self.opened.shapes(name), images)]
        return masks if masks and (images[:, 1:] != self.crop.size).any() else []

    def has_transforms(self, data: ConvertedDataset) -> bool:
        return data.transform is not None or data.target_transform is not None or self.pil

    def needs_samples(self, data: ConvertedDataset) -> bool:
        """Whether a batch has to be taken apart into samples, and collated again."""
        return not self.stacks or self.has_transforms(data)

    def decode(
        self,
        source: Rows,
        rows: Array,
        dtype: torch.dtype | None,
        random: np.random.Generator | None = None,
        at_once: int = 1,
    ) -> dict[str, Any]:
        """Each stored field's samples: a stacked tensor, or a list of tensors or strings."""
        cpus = 1
        if self.uses_threads:
            worker = get_worker_info()
            cpus = system.usable_cpus() // (worker.num_workers if worker else 1)
            cpus = min(cpus, self.most_threads) // at_once
            random = random or (torch_seeded() if self.is_random else None)
        decoded = {}
        for name, kind in self.kinds.items():
            try:
                values = kind.decode(source, name, rows, random, cpus)
            except BadSample as bad:
                raise DataconvError(
                    f"{self.opened.folder}: {bad.problem}. The dataset has changed since it was "
                    "written; dataconv verify names the damaged file."
                ) from bad
            decoded[name] = to_tensors(values, dtype if name == self.input else None)
        return decoded

    def samples(self, data: ConvertedDataset, decoded: dict[str, Any]) -> list[tuple[Any, ...]]:
        """A tuple for each sample, with the user's transforms applied."""
        values = {name: list(samples) for name, samples in decoded.items()}
        if self.pil and self.input in values:
            images = values[self.input]
            values[self.input] = [to_pil(image.numpy().transpose(1, 2, 0)) for image in images]
        for name, transform in (self.input, data.transform), (self.label, data.target_transform):
            if transform is not None and name in values:
                values[name] = _transformed(transform, values[name], name)
        for name, origin in zip(self.fields, self.origins, strict=True):
            if name != origin:
                axis = _length_axis(self.kinds[origin].field)
                values[name] = [torch.tensor(v.shape[axis], device="cpu") for v in values[origin]]
        tuples = zip(*(values[name] for name in self.fields), strict=True)
        if not self.padded:
            return list(tuples)
        padding = dict.fromkeys(self.padded, data.pad_value)
        samples: list[Any] = [Sample(row) for row in tuples]
        for sample in samples:
            sample.padding = padding
        return samples


class LoadableDataset:
    """A Dataset as a `Loadable`. These methods stay off the class that users subclass."""

    def __init__(self, data: ConvertedDataset) -> None:
        self.data, self.decoder, self.opened = data, data._stored, data._stored.opened
        self.checksum = zlib.crc32("".join(f.checksum for f in self.opened.manifest.files).encode())
        self.largest = {n: self.opened.shapes(n).max(axis=0).tolist() for n in self.decoder.kinds}

    def __len__(self) -> int:
        return len(self.data)

    def describe(self) -> Description:
        data, decoder = self.data, self.decoder
        runs_user_code = decoder.has_transforms(data) or _overrides_getitem(data)
        is_plain = decoder.stacks and all(kind.is_plain for kind in decoder.kinds.values())
        sample, working, scratch = self._bytes_of_a_sample()
        return Description(
            name=str(self.opened.folder),
            checksum=self.checksum,
            fields=data.fields,
            dtypes={decoder.input: data.dtype} if data.dtype else {},
            input=decoder.input,
            statistics=data.statistics.get(decoder.input),
            label=decoder.label if self.opened.manifest.class_counts else None,
            separate=frozenset(filter(self.opened.is_separate, decoder.kinds)),
            is_plain=is_plain and not runs_user_code,
            is_parallel=decoder.uses_threads and not runs_user_code,
            is_random=decoder.is_random,
            sample_bytes=sample,
            working_bytes=working,
            scratch_bytes=scratch,
        )

    def _bytes_of_a_sample(self) -> tuple[int, int, int]:
        """In a batch, while that is being made, and in a decoding thread."""
        data, decoder = self.data, self.decoder
        sample = working = scratch = 0
        for name, kind in decoder.kinds.items():
            shape, size = self.largest[name], kind.field.stored_dtype.itemsize
            if kind.field.encoding == IMAGE_FILE:
                # Cutting a JPEG down to its crop copies it, and a thread decodes into RGBX.
                working += 3 * int(self.opened.bytes_on_disk([name]))
                scratch = max(scratch, 4 * math.prod(shape[1:]))
            if name == decoder.input and decoder.crop.size:
                shape = (shape[0], *decoder.crop.size)
            if name == decoder.input and data.dtype:
                working += math.prod(shape) * size
                size = data.dtype.itemsize
            sample += math.prod(shape) * size
        if decoder.needs_samples(data) or _overrides_getitem(data):
            working += sample
        return sample, working, scratch

    def sizes(self, rows: Array | None) -> dict[str, Array | int]:
        # A subclass that changes the length has its own idea of which rows a sample needs.
        names = self.decoder.kinds if len(self.data) == len(self.opened) else ()
        return {name: self.opened.sizes(name, rows) for name in names}

    def read(self, names: Sequence[str], rows: Array, spare_bytes: int, gate: Gate) -> Batch:
        return self.opened.read_rows(names, rows, spare_bytes, gate)

    def batch(self, run: Run, random: np.random.Generator | None, at_once: int) -> Any:
        data, decoder = self.data, self.decoder
        if _overrides_getitem(data):
            rows = run.rows[run.indices].tolist()
            return default_collate(call_each(data.__getitem__, rows, "__getitem__"))
        decoded = decoder.decode(run.buffer, run.indices, data.dtype, random, at_once)
        if decoder.needs_samples(data):
            return collate_samples(decoder.samples(data, decoded))
        return tuple([decoded[name] for name in decoder.fields])


def _overrides_getitem(data: ConvertedDataset) -> bool:
    return type(data).__getitem__ is not ConvertedDataset.__getitem__


def _transformed(transform: Callable[[Any], Any], values: list[Any], name: str) -> list[Any]:
    try:
        return call_each(transform, values, f"The transform of {name}")
    except TypeError as error:
        if "PIL" not in str(error) or not isinstance(values[0], torch.Tensor):
            raise
        raise TypeError(
            f"{error}. The transform expects a PIL image, and the dataset gives tensors: open it "
            "with pil=True, or replace ToTensor with v2.ToDtype(torch.float32, scale=True)."
        ) from error


def _as_rows(indices: Sequence[int]) -> Array:
    """Indices as int64. It is twice as fast as numpy.array, and refuses floats."""
    return np.frombuffer(struct.pack(f"{len(indices)}q", *indices), np.int64)


def _length_axis(field: Field) -> int:
    """The axis that a length counts: the first that varies."""
    return field.shape.index(None) if None in field.shape else 0


def _choose_fields(asked: Sequence[str] | None, manifest: Manifest, path: str) -> tuple[str, ...]:
    if asked is None:
        return (manifest.input, manifest.label) if manifest.label else (manifest.input,)
    stored = manifest.fields
    chosen = (asked,) if isinstance(asked, str) else tuple(asked)
    known = [*stored, *(name + LENGTH for name, field in stored.items() if field.shape)]
    if not chosen or not set(chosen) <= set(known):
        raise UsageError(f"{path}: expected fields from {', '.join(known)}; found {chosen}.")
    return chosen
