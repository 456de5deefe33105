"""From a dataset's stored rows to its samples and batches."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch.utils.data import get_worker_info

from dataconv.columns import Rows
from dataconv.dtypes import Array
from dataconv.errors import BadSample, DataconvError, UsageError
from dataconv.fields import BOXES, LABEL, Decoding, Field, kind_of, target_of
from dataconv.formats.open_dataset import OpenDataset
from dataconv.geometry import Geometry, Random
from dataconv.loading.budget import most_threads
from dataconv.loading.buffer import Run
from dataconv.loading.collate import as_samples, to_tensors
from dataconv.loading.followers import Followers
from dataconv.loading.known_steps import Cast, arguments_of, flattened, only_normalizes
from dataconv.loading.padding import Padder, value_for
from dataconv.loading.partner import TARGET, Partners
from dataconv.loading.recipe import Finish, Recipe
from dataconv.loading.shared_geometry import LeftBehindWarning, SharedGeometry, as_read
from dataconv.loading.target_transform import relabelled
from dataconv.loading.time_crop import TimeCrop
from dataconv.loading.torch_random import TorchDraws
from dataconv.loading.value_scale import Scale
from dataconv.storage import system
from dataconv.transform_context import Padding, StoredInput, torch_seeded

if TYPE_CHECKING:
    from dataconv.loading.dataset import ConvertedDataset

LENGTH = "_length"
# Beside the decoded fields: how many steps of each crop are no padding.
_STEPS = "_steps"

# A context variable, since a subclass's __getitem__ stands between the Loader and the decoder.
_AT_HAND: ContextVar[tuple[OpenDataset, Rows, dict[int, int]] | None] = ContextVar(
    "dataconv samples at hand", default=None
)


@dataclass
class Reading:
    """What a Dataset was opened with. Settings that users may change come from the Dataset.

    Unless it `owns_transforms`, a Dataset's member of that name is a subclass's own.
    """

    opened: OpenDataset
    fields: tuple[str, ...]
    crop: Geometry
    pil: bool
    as_dict: bool
    owns_transforms: bool
    is_subclassed: bool
    time_crop: TimeCrop | None

    def __post_init__(self) -> None:
        self.stored_input = StoredInput(self.opened.folder, self.opened.manifest)
        self._latest: tuple[object, Decoder] | None = None
        self.warn_once = LeftBehindWarning(str(self.opened.folder), self.opened.manifest.input)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_latest": None}

    def decoder(self, data: ConvertedDataset) -> Decoder:
        """A decoder for the transform as it is now. Users add steps, and change their sizes."""
        joint = vars(data).get("transforms") if self.owns_transforms else None
        if joint is not None and (
            data.transform is not None or self.opened.manifest.input not in self.fields
        ):
            raise UsageError(
                "transforms is a function of x and its label, so it excludes transform, and fields "
                "must have x. Give one of the two."
            )
        transform = data.transform if joint is None else joint
        steps = [] if transform is None else list(flattened(transform))
        key: object = None
        if steps or self.crop.steps:
            arguments = [(id(step), arguments_of(step)) for step in steps]
            key = data.dtype, arguments, data.target_transform, joint is None
        if (latest := self._latest) is None or latest[0] != key:
            latest = self._latest = key, Decoder(self, steps, data, joint is not None)
        return latest[1]


class Decoder:
    """Makes samples of a dataset's rows, with the `steps` of one transform."""

    def __init__(
        self, reading: Reading, steps: list[Any], data: ConvertedDataset, is_joint: bool
    ) -> None:
        self.opened, self.fields, self._crop = reading.opened, reading.fields, reading.crop
        self.as_dict, manifest, dtype = reading.as_dict, self.opened.manifest, data.dtype
        stored = as_read(self.opened, bool(self._crop.steps), is_joint)
        # The members of `y`, where that is torchvision's target and no stored field.
        self._target = target_of(stored) if LABEL in self.fields and LABEL not in stored else []
        self.input, self.label = manifest.input, LABEL if self._target else manifest.label
        # The stored field behind each of a sample's: itself, or the one whose length it is.
        self.origins = [n if n in stored else n.removesuffix(LENGTH) for n in self.fields]
        names = [name for name in (*self.origins, *self._target) if name in stored]
        names += [BOXES] * any(stored[name].per_box for name in names)
        others = {name: stored[name] for name in names if name != self.input}
        # Held, so that no other object can take one of their ids.
        self._steps, self.recipe, self.geometry = steps, None, reading.crop
        # Bytes are cast after the fused steps, and on the device if they can be.
        casts = [Cast(dtype)] if dtype and steps and stored[self.input].dtype == "uint8" else []
        self._recipe_casts = bool(casts)
        self.scale = Scale.FLOATS_TO_255 if dtype and dtype.is_floating_point else Scale.BYTES
        if (steps or reading.pil) and self.input in names:
            joint = list(others.values()) if is_joint else None
            self.recipe = Recipe(
                casts + steps, reading.stored_input, self.input, reading.pil, joint
            )
            self.scale = self.recipe.scale
            self.geometry = replace(self._crop, steps=(*self._crop.steps, *self.recipe.geometry))
        self._shared = SharedGeometry(
            self.opened, others if self.input in names else {}, reading.warn_once
        )
        self._partners: Partners | None = None
        if self.geometry.steps or steps:
            self._share_geometry(reading, stored[self.input], others, data.target_transform)
        self._geometries = {name: self._geometry_of(name) for name in names}
        self.kinds = {
            name: kind_of(stored[name], self._geometries[name], name == self.input)
            for name in sorted(dict.fromkeys(names), key=self.input.__ne__)
        }
        time_crop = reading.time_crop
        cropped = time_crop.kinds({name: stored[name] for name in self.kinds}) if time_crop else {}
        self.kinds |= cropped
        self._cropped = {name: stored[name].time_axis for name in cropped}
        self._normalizes = any(only_normalizes([step]) for step in steps)
        self._has_mask = self.label in self.kinds and len(stored[self.label].shape) > 1
        self._listed = {name for name in self.kinds if stored[name].per_box}
        self._listed |= {LABEL} if self._target else set()
        self._ragged = {name for name, kind in self.kinds.items() if kind.is_padded} - self._listed
        self.stacks = not (self._ragged or self._listed) and list(self.fields) == self.origins
        self.uses_threads = any(kind.uses_threads for kind in self.kinds.values())
        self.is_random = self.geometry.is_random and self.input in self.kinds
        self._draws_steps = bool(cropped and time_crop and time_crop.is_random)
        self.is_random |= self._draws_steps
        mask_dtype = self.recipe.mask_dtype if self.recipe else None
        self._dtypes = {name: mask_dtype for name, field in others.items() if field.is_mask}

    def _share_geometry(
        self, reading: Reading, main: Field, others: dict[str, Field], label_transform: Any
    ) -> None:
        shared, is_joint = self._shared, bool(self.recipe and self.recipe.is_joint)
        if not is_joint:
            by_user = self.label, label_transform, self.geometry, self.recipe, reading.is_subclassed
            shared.leave_to_user(*by_user)
        shared.check((*self.fields, *self._target), self._crop, self.geometry, self.recipe)
        self.geometry = replace(self.geometry, grid=shared.grid)
        if self.recipe and self.recipe.written and (is_joint or shared.transform):
            # Only `transforms=` gets a label that doesn't follow.
            labels = {
                n: f for n, f in others.items() if is_joint and (n == self.label or f.in_target)
            }
            given = labels | shared.transform
            self._partners = Partners(self.input, main, given, is_joint, shared.note_left_behind)

    def _geometry_of(self, name: str) -> Geometry:
        if name == self.input or name in self._shared.transform:
            geometry = self.geometry
        else:
            geometry = self._crop if name in self._shared.crop else replace(self._crop, steps=())
        return replace(geometry, is_uneven=bool(geometry.steps) and name in self._shared.uneven)

    @cached_property
    def most_threads(self) -> int:
        images = (self.opened.shapes(n) for n, kind in self.kinds.items() if kind.field.is_image)
        pixels = max((shapes[:, 1:].prod(axis=1).mean() for shapes in images), default=0)
        return most_threads(pixels, self.geometry.resizes > 0)

    def followers(self, data: ConvertedDataset) -> Followers:
        """The fields that follow the input, wherever it is moved."""
        shared = self._shared
        return Followers(
            shared.crop, partial(value_for, data.pad_value), shared.grid, shared.uneven
        )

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
        decoded, finish = {}, None
        dtypes = self._dtypes | {self.input: None if self._recipe_casts else data.dtype}
        batch = Decoding(draws, cpus, border=partial(value_for, data.pad_value))
        batch.wants_float32 = dtypes[self.input] == torch.float32
        for name, kind in self.kinds.items():
            try:
                values = kind.decode(source, name, rows, self._shared_with(name, batch))
            except BadSample as bad:
                raise DataconvError(
                    f"{self.opened.folder}: {bad.problem}. The dataset has changed since it was "
                    "written; dataconv verify names the damaged file."
                ) from bad
            except UsageError as error:
                raise UsageError(f"{self.opened.folder}: {error}") from None
            decoded[name] = to_tensors(values, dtypes.get(name))
        if batch.steps:
            decoded[_STEPS] = torch.from_numpy(batch.steps[1])
        if batch.moves and self._listed:
            decoded = self.followers(data).without_lost_boxes(decoded)
        if recipe := self.recipe:
            # Code of the user's in both transforms may seed torch, to cut a mask like its image.
            seeds_torch = not (self._has_mask and data.target_transform and recipe.has_users_code)
            partners = self._partners.of(decoded, self.followers(data)) if self._partners else []
            x, finish = recipe.apply(decoded[self.input], random, as_batch, seeds_torch, partners)
            decoded[self.input] = x
            if self._normalizes and (padding := self.padding_of_crops(data, decoded)):
                axis = self._cropped[self.input]
                for sample, shape in zip(x, padding.shapes, strict=True):
                    if self._has_cropped_shape(self.input, sample):
                        sample.movedim(axis, 0)[shape[axis] :] = padding.value
            if self._partners:
                decoded |= self._partners.results(x, partners)
        return decoded, finish

    def padding_of_crops(self, data: ConvertedDataset, decoded: dict[str, Any]) -> Padding | None:
        """That of the input, if some sequences were shorter than their crop."""
        if self.input not in self._cropped:
            return None
        axis, full = self._cropped[self.input], self.kinds[self.input].field.fixed_shape
        if (steps := decoded[_STEPS].numpy()).min(initial=full[axis]) == full[axis]:
            return None
        shapes = np.tile(full, (len(steps), 1))
        shapes[:, axis] = steps
        return Padding(shapes, value_for(data.pad_value, self.input), full)

    def _shared_with(self, name: str, batch: Decoding) -> Decoding:
        """Only the moves that a field follows. `crop` makes the first."""
        if not batch.moves or name in self._shared.transform:
            return batch
        return replace(batch, moves=batch.moves[: len(self._geometries[name].steps)])

    def _draws(self, random: np.random.Generator | None, as_batch: bool) -> Random:
        return random or (
            torch_seeded()
            if as_batch or self._crop.is_random or self._draws_steps
            else TorchDraws()
        )

    def needs_samples(self, data: ConvertedDataset, decoded: dict[str, Any]) -> bool:
        """Whether a batch has to be taken apart into samples, and collated again."""
        if self._partners or (self.recipe and isinstance(decoded[self.input], list)):
            return True
        return not self.stacks or data.target_transform is not None

    def samples(self, data: ConvertedDataset, decoded: dict[str, Any]) -> list[Any]:
        """A tuple or a dict for each sample, with the transform of the label applied."""
        values = {name: list(samples) for name, samples in decoded.items()}
        if self._target:
            members = zip(*(values[name] for name in self._target), strict=True)
            targets = (dict(zip(self._target, own, strict=True)) for own in members)
            values[LABEL] = values.get(TARGET) or list(targets)
        if data.target_transform is not None and self.label in values:
            name = self.label
            values[name] = relabelled(data.target_transform, values[name], name)
        for name, origin in zip(self.fields, self.origins, strict=True):
            if name == origin:
                continue
            if origin in self._cropped and self._has_cropped_shape(origin, values[origin][0]):
                values[name] = values[_STEPS]
            else:
                axis = length_axis(self.kinds[origin].field)
                values[name] = [torch.tensor(v.shape[axis], device="cpu") for v in values[origin]]
        columns = (values[name] for name in self.fields)
        padder, padding = self.padder(data, decoded), self.padding_of_crops(data, decoded)
        if padding and not padder:
            stored = frozenset([*self.opened.manifest.fields, *self.fields])
            padder = Padder(data.pad_value, stored, frozenset(), frozenset())
        samples = as_samples(columns, self.fields, self.as_dict, padder)
        for row, shape in enumerate(padding.shapes) if padding else ():
            if self._has_cropped_shape(self.input, values[self.input][row]):
                samples[row].unpadded_shape = shape
        return samples

    def _has_cropped_shape(self, name: str, sample: Any) -> bool:
        """Whether a transform has left a crop's steps where they were."""
        return torch.is_tensor(sample) and sample.shape == self.kinds[name].field.shape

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
        if self._partners:
            transformed |= self._partners.fields.keys() - self._listed
        if not (ragged or transformed or self._listed):
            return None
        stored = frozenset([*self.opened.manifest.fields, *self.fields])
        return Padder(data.pad_value, stored, *map(frozenset, (ragged, transformed, self._listed)))


def length_axis(field: Field) -> int:
    """The axis that a length counts: the first that varies."""
    return field.shape.index(None) if None in field.shape else int(field.is_audio)
