"""A Dataset as a `Loadable`. These methods stay off the class that users subclass."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from dataconv.codecs.image_painter import GROUP_PIXELS
from dataconv.columns import IMAGE_FILE, Batch
from dataconv.dtypes import Array
from dataconv.loading.collate import collate_samples
from dataconv.loading.dataset import ConvertedDataset, overrides_getitem
from dataconv.loading.decoder import Decoder
from dataconv.loading.protocol import Description, MadeBatch, Run, SampleBytes
from dataconv.loading.value_scale import Scale
from dataconv.tasks import Gate, call_each
from dataconv.transform_context import Padding


class LoadableDataset:
    def __init__(self, data: ConvertedDataset) -> None:
        self.data, self.opened = data, data._stored.opened
        self.checksum = zlib.crc32("".join(f.checksum for f in self.opened.manifest.files).encode())
        self.largest = {n: self.opened.shapes(n).max(axis=0).tolist() for n in self._decoder.kinds}

    def __len__(self) -> int:
        return len(self.data)

    @property
    def _decoder(self) -> Decoder:
        return self.data._stored.decoder(self.data)

    def describe(self) -> Description:
        data, decoder = self.data, self._decoder
        recipe = decoder.recipe
        runs_as_written = recipe is not None and recipe.runs_on_samples
        is_serial = runs_as_written or data.target_transform is not None or overrides_getitem(data)
        is_plain = decoder.stacks and all(kind.is_plain for kind in decoder.kinds.values())
        return Description(
            name=str(self.opened.folder),
            checksum=self.checksum,
            fields=data.fields,
            dtypes={decoder.input: data.dtype} if data.dtype else {},
            input=decoder.input,
            stored_input=data._stored.stored_input,
            label=decoder.label if self.opened.manifest.class_counts else None,
            separate=frozenset(filter(self.opened.is_separate, decoder.kinds)),
            is_plain=is_plain and not (is_serial or recipe),
            threads=decoder.most_threads if decoder.uses_threads and not is_serial else 0,
            is_random=decoder.is_random or runs_as_written,
            bytes=self._bytes_of_a_sample(decoder, is_serial),
            scale=Scale.UNKNOWN if overrides_getitem(data) else decoder.scale,
        )

    def _bytes_of_a_sample(self, decoder: Decoder, is_serial: bool) -> SampleBytes:
        sample = working = scratch = most_scratch = 0
        finish = decoder.recipe and decoder.recipe.finish_of_decoded
        dtype = finish.dtype if finish and finish.steps else self.data.dtype
        for name, kind in decoder.kinds.items():
            shape, size = self.largest[name], kind.field.stored_dtype.itemsize
            is_input, is_encoded = name == decoder.input, kind.field.encoding == IMAGE_FILE
            if is_encoded:
                # Cutting a JPEG down to its crop copies it.
                working += 4 * int(self.opened.bytes_on_disk([name]))
            # A thread decodes into RGBX, and resizes from one such buffer into another.
            buffers = is_encoded + 2 * (is_input and decoder.geometry.resizes > 0)
            scratch += 5 * math.prod(shape[1:]) * buffers
            most_scratch += 5 * max(math.prod(shape[1:]), GROUP_PIXELS) * buffers
            if is_input and decoder.geometry.steps:
                shape = (shape[0], *decoder.geometry.size_after(shape[1:]))
            if is_input and dtype:
                working += math.prod(shape) * size
                size = dtype.itemsize
            sample += math.prod(shape) * size
        if is_serial or not decoder.stacks:
            working += sample
        return SampleBytes(sample, working, scratch, most_scratch)

    def sizes(self, rows: Array | None) -> dict[str, Array | int]:
        # A subclass that changes the length has its own idea of which rows a sample needs.
        names = self.largest if len(self.data) == len(self.opened) else ()
        return {name: self.opened.sizes(name, rows) for name in names}

    def read(self, names: Sequence[str], rows: Array, spare_bytes: int, gate: Gate) -> Batch:
        return self.opened.read_rows(names, rows, spare_bytes, gate)

    def batch(self, run: Run, random: np.random.Generator | None, at_once: int) -> MadeBatch:
        data, decoder = self.data, self._decoder
        if overrides_getitem(data):
            samples = call_each(data.__getitem__, run.rows[run.indices].tolist(), "__getitem__")
            return MadeBatch(default_collate(samples), None, _padding(decoder, samples))
        decoded, finish = decoder.decode(data, run.buffer, run.indices, random, at_once)
        if decoder.needs_samples(data, decoded):
            samples = decoder.samples(data, decoded)
            return MadeBatch(collate_samples(samples), finish, _padding(decoder, samples))
        return MadeBatch(tuple([decoded[name] for name in decoder.fields]), finish)


def _padding(decoder: Decoder, samples: list[Any]) -> Padding | None:
    """How the input is padded when the samples are collated, if it is."""
    for place, value in getattr(samples[0], "padding", {}).items():
        if decoder.fields[place] == decoder.input and torch.is_tensor(samples[0][place]):
            return Padding(np.array([sample[place].shape for sample in samples]), value)
    return None
