"""From a dataset's stored rows to its samples and batches."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.utils.data import get_worker_info

from dataconv.columns import Rows
from dataconv.dtypes import Array
from dataconv.errors import BadSample, DataconvError, UsageError
from dataconv.fields import Field, kind_of
from dataconv.formats.open_dataset import OpenDataset
from dataconv.geometry import Geometry, Random
from dataconv.loading.budget import most_threads
from dataconv.loading.buffer import Run
from dataconv.loading.collate import as_samples, to_tensors
from dataconv.loading.known_steps import (
    Cast,
    arguments_of,
    flattened,
    moves_pixels,
    with_inner_steps,
)
from dataconv.loading.masks import is_per_pixel
from dataconv.loading.padding import Padder
from dataconv.loading.recipe import Finish, Recipe
from dataconv.loading.target_transform import relabelled
from dataconv.loading.torch_random import TorchDraws
from dataconv.loading.value_scale import Scale
from dataconv.storage import system
from dataconv.transform_context import StoredInput, torch_seeded

if TYPE_CHECKING:
    from dataconv.loading.dataset import ConvertedDataset

LENGTH = "_length"

# A context variable, since a subclass's __getitem__ stands between the Loader and the decoder.
_AT_HAND: ContextVar[tuple[OpenDataset, Rows, dict[int, int]] | None] = ContextVar(
    "dataconv samples at hand", default=None
)


class Reading:
    """What a Dataset was opened with. Settings that users may change come from the Dataset."""

    def __init__(
        self, opened: OpenDataset, fields: tuple[str, ...], crop: Geometry, pil: bool, as_dict: bool
    ) -> None:
        self.opened, self.fields, self.crop, self.pil = opened, fields, crop, pil
        self.as_dict = as_dict
        self.stored_input = StoredInput(opened.folder, opened.manifest)
        self._latest: tuple[object, Decoder] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_latest": None}

    def decoder(self, data: ConvertedDataset) -> Decoder:
        """A decoder for the transform as it is now. Users add steps, and change their sizes."""
        steps = [] if data.transform is None else list(flattened(data.transform))
        key = steps and (data.dtype, [(id(step), arguments_of(step)) for step in steps])
        if (latest := self._latest) is None or latest[0] != key:
            latest = self._latest = key, Decoder(self, steps, data.dtype)
        return latest[1]


class Decoder:
    """Makes samples of a dataset's rows, with the `steps` of one transform."""

    def __init__(self, reading: Reading, steps: list[Any], dtype: torch.dtype | None) -> None:
        self.opened, self.fields, self._crop = reading.opened, reading.fields, reading.crop
        self.as_dict, manifest = reading.as_dict, self.opened.manifest
        self.input, self.label, stored = manifest.input, manifest.label, manifest.fields
        # The stored field behind each of a sample's: itself, or the one whose length it is.
        self.origins = [n if n in stored else n.removesuffix(LENGTH) for n in self.fields]
        # Held, so that no other object can take one of their ids.
        self._steps, self.recipe, self.geometry = steps, None, reading.crop
        # Bytes are cast after the fused steps, and on the device if they can be.
        casts = [Cast(dtype)] if dtype and steps and stored[self.input].dtype == "uint8" else []
        self._recipe_casts = bool(casts)
        self.scale = Scale.FLOATS_TO_255 if dtype and dtype.is_floating_point else Scale.BYTES
        if (steps or reading.pil) and self.input in self.origins:
            self.recipe = Recipe(casts + steps, reading.stored_input, self.input, reading.pil)
            self.scale = self.recipe.scale
            self.geometry = replace(self._crop, steps=(*self._crop.steps, *self.recipe.geometry))
        whole = Geometry(fast_decode=self._crop.fast_decode)
        self.kinds = {
            n: kind_of(stored[n], self.geometry if n == self.input else whole) for n in self.origins
        }
        self._has_mask = self.label in self.kinds and len(stored[self.label].shape) > 1
        self._ragged = {name for name, kind in self.kinds.items() if kind.is_padded}
        self.stacks = not self._ragged and list(self.fields) == self.origins
        self.uses_threads = any(kind.uses_threads for kind in self.kinds.values())
        self.is_random = self.geometry.is_random and self.input in self.kinds

    @cached_property
    def most_threads(self) -> int:
        images = (self.opened.shapes(n) for n, kind in self.kinds.items() if kind.field.is_image)
        pixels = max((shapes[:, 1:].prod(axis=1).mean() for shapes in images), default=0)
        return most_threads(pixels, self.geometry.resizes > 0)

    def left_behind(self, data: ConvertedDataset, is_subclassed: bool) -> list[str]:
        """A sample's other fields that have the height and width which its image loses."""
        # With a transform, a subclass may well do the same to the mask.
        geometry = self._crop if is_subclassed else self.geometry
        written = self.recipe.written if self.recipe and not is_subclassed else []
        movers = [step for own in written for step in with_inner_steps(own) if moves_pixels(step)]
        if not (geometry.steps or movers) or self.input not in self.fields:
            return []
        others = [name for name in self.fields if name in self.kinds and name != self.input]
        is_random = geometry.is_random or any("Random" in type(own).__name__ for own in movers)
        if data.target_transform is not None and not is_random:
            # It can take the same centre.
            others = [name for name in others if name != self.label]
        images = self.opened.shapes(self.input)
        masks = [name for name in others if is_per_pixel(self.opened.shapes(name), images)]
        return masks if masks and (movers or geometry.moves(images[:, 1:])) else []

    @contextmanager
    def at_hand(self, run: Run) -> Iterator[None]:
        """Within it, `source_of` finds the run's samples in memory, and leaves the disk alone."""
        indices = dict(zip(run.rows.tolist(), run.indices.tolist(), strict=True))
        token = _AT_HAND.set((self.opened, run.buffer, indices))
        try:
            yield
        finally:
            _AT_HAND.reset(token)

    def source_of(self, rows: Array) -> tuple[Rows, Array]:
        """Where the dataset's rows are to be had, and their indices there."""
        if (at_hand := _AT_HAND.get()) and at_hand[0] is self.opened:
            indices = list(map(at_hand[2].get, rows.tolist()))
            if None not in indices:
                return at_hand[1], np.array(indices, np.int64)
        return self.opened, rows

    def sample(self, data: ConvertedDataset, row: Array) -> Any:
        return self.samples(data, self.decode(data, *self.source_of(row), as_batch=False)[0])[0]

    def decode(
        self,
        data: ConvertedDataset,
        source: Rows,
        rows: Array,
        random: np.random.Generator | None = None,
        at_once: int = 1,
        as_batch: bool = True,
    ) -> tuple[dict[str, Any], Finish | None]:
        """Each stored field's samples, stacked or as a list, and what the input still needs."""
        cpus, draws = 1, self._draws(random, as_batch) if self.is_random else None
        if self.uses_threads:
            worker = get_worker_info()
            cpus = system.usable_cpus() // (worker.num_workers if worker else 1)
            cpus = min(cpus, self.most_threads) // at_once
        decoded, dtype, finish = {}, None if self._recipe_casts else data.dtype, None
        for name, kind in self.kinds.items():
            try:
                values = kind.decode(source, name, rows, draws, cpus)
            except BadSample as bad:
                raise DataconvError(
                    f"{self.opened.folder}: {bad.problem}. The dataset has changed since it was "
                    "written; dataconv verify names the damaged file."
                ) from bad
            except UsageError as error:
                raise UsageError(f"{self.opened.folder}: {error}") from None
            decoded[name] = to_tensors(values, dtype if name == self.input else None)
        if recipe := self.recipe:
            # Code of the user's in both transforms may seed torch, to cut a mask like its image.
            seeds_torch = not (self._has_mask and data.target_transform and recipe.has_users_code)
            x = decoded[self.input]
            decoded[self.input], finish = recipe.apply(x, random, as_batch, seeds_torch)
        return decoded, finish

    def _draws(self, random: np.random.Generator | None, as_batch: bool) -> Random:
        return random or (torch_seeded() if as_batch or self._crop.is_random else TorchDraws())

    def needs_samples(self, data: ConvertedDataset, decoded: dict[str, Any]) -> bool:
        """Whether a batch has to be taken apart into samples, and collated again."""
        if self.recipe and isinstance(decoded[self.input], list):
            return True
        return not self.stacks or data.target_transform is not None

    def samples(self, data: ConvertedDataset, decoded: dict[str, Any]) -> list[Any]:
        """A tuple or a dict for each sample, with the transform of the label applied."""
        values = {name: list(samples) for name, samples in decoded.items()}
        if data.target_transform is not None and self.label in values:
            name = self.label
            values[name] = relabelled(data.target_transform, values[name], name)
        for name, origin in zip(self.fields, self.origins, strict=True):
            if name != origin:
                axis = length_axis(self.kinds[origin].field)
                values[name] = [torch.tensor(v.shape[axis], device="cpu") for v in values[origin]]
        columns = (values[name] for name in self.fields)
        return as_samples(columns, self.fields, self.as_dict, self.padder(data, decoded))

    def padder(self, data: ConvertedDataset, decoded: dict[str, Any]) -> Padder | None:
        """What collates these samples, unless they are sure to have one shape."""
        ragged = {name for name in self._ragged if isinstance(decoded[name], list)}
        transformed = {self.label} if self.label and data.target_transform is not None else set()
        if self.recipe and isinstance(decoded[self.input], list):
            transformed.add(self.input)
            # A step that runs as written can undo the one size that the fused ones gave.
            if self.recipe.geometry and self.recipe.runs_on_samples:
                if None in self.kinds[self.input].field.shape:
                    ragged.add(self.input)
        if not (ragged or transformed):
            return None
        stored = frozenset([*self.opened.manifest.fields, *self.fields])
        return Padder(data.pad_value, stored, frozenset(ragged), frozenset(transformed))


def length_axis(field: Field) -> int:
    """The axis that a length counts: the first that varies."""
    return field.shape.index(None) if None in field.shape else 0
