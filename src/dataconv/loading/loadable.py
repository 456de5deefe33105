"""A Dataset as a `Loadable`. These methods stay off the class that users subclass."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from dataconv.codecs.image_painter import GROUP_PIXELS
from dataconv.columns import IMAGE_FILE, UTF8
from dataconv.dtypes import DTYPES, Array
from dataconv.errors import UsageError
from dataconv.fields import KEY
from dataconv.loading.budget import LEAST_THREADED_PIXELS
from dataconv.loading.buffer import Buffer, Run
from dataconv.loading.collate import collate
from dataconv.loading.dataset import ConvertedDataset, overrides_getitem
from dataconv.loading.decoder import Decoder
from dataconv.loading.padding import joined_padder
from dataconv.loading.protocol import Description, MadeBatch, SampleBytes
from dataconv.loading.time_crop import CroppedKind
from dataconv.loading.user_code import call_each
from dataconv.loading.value_scale import Scale
from dataconv.tasks import Gate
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

    @property
    def _is_subclassed(self) -> bool:
        return overrides_getitem(self.data) or len(self.data) != len(self.opened)

    def describe(self) -> Description:
        data, decoder = self.data, self._decoder
        recipe = decoder.recipe
        runs_as_written = recipe is not None and recipe.runs_on_samples
        is_subclassed, relabels = self._is_subclassed, data.target_transform is not None
        has_users_code = is_subclassed or relabels or (recipe is not None and recipe.has_users_code)
        is_threaded = decoder.uses_threads
        if runs_as_written and decoder.kinds[decoder.input].field.is_image:
            size = decoder.geometry.size_after(self.largest[decoder.input][1:])
            is_threaded = math.prod(size) >= LEAST_THREADED_PIXELS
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
            is_plain=is_plain and not (has_users_code or recipe),
            threads=decoder.most_threads if is_threaded and not has_users_code else 0,
            is_random=decoder.is_random or runs_as_written,
            bytes=self._bytes_of_a_sample(decoder, has_users_code or runs_as_written),
            scale=Scale.UNKNOWN if is_subclassed else decoder.scale,
            as_dict=decoder.as_dict,
            has_users_code=has_users_code,
            is_subclassed=is_subclassed,
            runs_on_samples=runs_as_written,
            stored={name: kind.field for name, kind in decoder.kinds.items()},
            classes=None if is_subclassed or relabels else self.opened.manifest.classes,
            followers=None if is_subclassed else decoder.followers(data),
            finish_for=recipe.finish_for if recipe else None,
        )

    def _bytes_of_a_sample(self, decoder: Decoder, by_sample: bool) -> SampleBytes:
        sample = working = scratch = most_scratch = 0
        finish = decoder.recipe and decoder.recipe.finish_of_decoded
        dtype = finish.dtype if finish and finish.steps else self.data.dtype
        for name, kind in decoder.kinds.items():
            shape, size = self.largest[name], DTYPES.get(kind.field.dtype, DTYPES["uint8"]).itemsize
            if isinstance(kind, CroppedKind):
                shape = kind.field.fixed_shape
            is_input, is_encoded = name == decoder.input, kind.field.encoding == IMAGE_FILE
            if kind.field.is_mask:
                if decoder.geometry.steps:
                    shape = (*shape[:-2], *decoder.geometry.size_after(shape[-2:]))
                # They are made one by one, and then stacked.
                sample, working = (own + math.prod(shape) * size for own in (sample, working))
                continue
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
        if by_sample or not decoder.stacks:
            working += sample
        return SampleBytes(sample, working, scratch, most_scratch)

    def sizes(self, rows: Array | None) -> dict[str, Array | int]:
        # A subclass that changes the length has its own idea of which rows a sample needs.
        names = self.largest if len(self.data) == len(self.opened) else ()
        return {name: self.opened.sizes(name, rows) for name in names}

    def lengths(self, rows: Array) -> Array:
        """Those of the first field that is padded. A text's bytes stand for its tokens."""
        if len(self.data) != len(self.opened):
            raise UsageError(
                f"bucket_by_length goes by the stored lengths, and {type(self.data).__name__} has "
                "samples of its own. Convert it with dataconv.convert, or leave the argument out."
            )
        for name, kind in self._decoder.kinds.items():
            if kind.field.encoding == UTF8 and name != KEY:
                return np.asarray(self.opened.sizes(name, rows))
            if kind.is_padded and None in kind.field.shape:
                varying = [length is None for length in kind.field.shape]
                return np.asarray(self.opened.shapes(name)[rows][:, varying].prod(axis=1))
        return np.ones(len(rows), np.int64)

    def read(self, names: Sequence[str], rows: Array, spare_bytes: int, gate: Gate) -> Buffer:
        return Buffer(self.opened.read_rows(names, rows, spare_bytes, gate))

    def batch(self, run: Run, random: np.random.Generator | None, at_once: int) -> MadeBatch:
        data, decoder = self.data, self._decoder
        if self._is_subclassed:
            return collated(self.samples(run, random, at_once), data.fields, decoder.input, True)
        decoded, finish = decoder.decode(data, run.buffer, run.indices, random, at_once)
        if decoder.needs_samples(data, decoded):
            samples = decoder.samples(data, decoded)
            return collated(samples, data.fields, decoder.input, False)._replace(finish=finish)
        padding = decoder.padding_of_crops(data, decoded)
        if decoder.as_dict:
            return MadeBatch({name: decoded[name] for name in decoder.fields}, finish, padding)
        return MadeBatch(tuple([decoded[name] for name in decoder.fields]), finish, padding)

    def samples(self, run: Run, random: np.random.Generator | None, at_once: int) -> list[Any]:
        data, decoder = self.data, self._decoder
        if self._is_subclassed:
            # A subclass that changes the length has had nothing read for it.
            with decoder.at_hand(run) if run.buffer.columns else nullcontext():
                return list(call_each(data.__getitems__, [run.rows.tolist()], "__getitems__")[0])
        decoded, finish = decoder.decode(data, run.buffer, run.indices, random, at_once)
        if finish:
            decoded[decoder.input] = finish(decoded[decoder.input])
        return decoder.samples(data, decoded)


def collated(
    samples: Sequence[Any], fields: tuple[str, ...], input: str, is_subclassed: bool
) -> MadeBatch:
    """A batch of samples, and how its input is padded, if it is."""
    padder = joined_padder(getattr(sample, "padder", None) for sample in samples)
    parts = default_collate(list(samples)) if is_subclassed else collate(samples, fields, padder)
    crops = [getattr(sample, "unpadded_shape", None) for sample in samples]
    are_padded = any(shape is not None for shape in crops)
    if padder and (are_padded or input in padder.ragged | padder.transformed) and input in fields:
        place = input if isinstance(samples[0], dict) else fields.index(input)
        if are_padded or not is_subclassed or all(hasattr(sample, "padder") for sample in samples):
            values: list[Any] = [s.get(place) if isinstance(s, dict) else s[place] for s in samples]
            if torch.is_tensor(values[0]):
                shapes = np.array([value.shape for value in values])
                full = tuple(shapes.max(axis=0).tolist())
                for row, shape in enumerate(crops):
                    if shape is not None:
                        shapes[row] = shape
                return MadeBatch(parts, None, Padding(shapes, padder.value_of(input), full))
    return MadeBatch(parts)
