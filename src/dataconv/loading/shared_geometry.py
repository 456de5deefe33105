"""Deciding which of a sample's fields follow its image, and warning of any that stay behind."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from dataconv.columns import RAW
from dataconv.dtypes import DTYPES, Array
from dataconv.errors import warn
from dataconv.fields import Field, ImageKind, Kind, guessed_kind, has_bands_first
from dataconv.formats.open_dataset import OpenDataset
from dataconv.geometry import Geometry, Resize
from dataconv.loading import known_steps as known
from dataconv.loading.collate import to_tensor
from dataconv.loading.recipe import Recipe
from dataconv.moves import proportions


def as_read(opened: OpenDataset, is_cut: bool, is_joint: bool) -> dict[str, Field]:
    """The stored fields, with the kinds that `crop` and `transforms` take plain arrays to have."""
    fields, main = dict(opened.manifest.fields), opened.manifest.input
    if not has_bands_first(fields[main].shape):
        return fields
    if is_cut:
        fields[main] = replace(fields[main], kind=ImageKind.name)
    for name, field in fields.items() if is_joint else ():
        if name != main and field.kind == Kind.name and len(field.shape) > 1:
            kind = guessed_kind(opened.shapes(name), field.stored_dtype, opened.shapes(main)[:, 1:])
            fields[name] = replace(field, kind=kind or field.kind)
    return fields


class SharedGeometry:
    """Which of a sample's `others` follow its `crop`, and which its `transform`.

    `report` is given the cause and the names of those that stay behind.
    """

    def __init__(
        self,
        opened: OpenDataset,
        others: Mapping[str, Field],
        report: Callable[[str, list[str]], None],
    ) -> None:
        self._opened, self._input, self._others = opened, opened.manifest.input, others
        self._report = report
        self.crop = {name: own for name, own in others.items() if own.is_spatial or own.per_box}
        if len(opened.manifest.fields[self._input].shape) < 2:
            self.crop = {}
        self.transform = dict(self.crop)
        # The label, if its own transform does to it what is done to the image.
        self._moved_by_user: str | None = None

    @cached_property
    def _ratios(self) -> dict[str, Array]:
        """For each further image, the different ratios of the input's size to its own."""
        ratios = {}
        for name in (name for name, field in self.crop.items() if field.is_image):
            sizes = (self._opened.shapes(own)[:, -2:] for own in (name, self._input))
            ratios[name] = np.unique(proportions(*np.broadcast_arrays(*sizes)), axis=0)
        return ratios

    @cached_property
    def uneven(self) -> frozenset[str]:
        """The images that differ in size even where the inputs don't."""
        return frozenset(name for name, ratios in self._ratios.items() if len(ratios) > 1)

    @cached_property
    def grid(self) -> int:
        """How many of the input's pixels make one of a smaller image that follows it."""
        whole = (own for own in self._ratios.values() if own.min() == own.max() == int(own.max()))
        return int(np.lcm.reduce([1, *(int(own.max()) for own in whole)]))

    def leave_to_user(
        self,
        label: str | None,
        label_transform: Any,
        geometry: Geometry,
        recipe: Recipe | None,
        is_subclassed: bool,
    ) -> None:
        """Move nothing that a program for plain arrays moves itself, or means to leave alone."""
        if is_subclassed:
            self.transform = {}
            self.crop = {n: f for n, f in self.crop.items() if f.per_box or f.encoding != RAW}
        steps = [*recipe.fused, *recipe.written] if recipe else []
        planned = (known.as_plain_geometry(step) for step in (recipe.written if recipe else ()))
        every = Geometry((*geometry.steps, *(s for own in planned if own for s in own.steps)))
        if all(isinstance(step, Resize) for step in every.steps):
            # That is how an input for super-resolution is made from its target.
            if any(known.is_torchvisions(s) and type(s).__name__ == "Resize" for s in steps):
                for name in (name for name, own in self._ratios.items() if (own == 1).all()):
                    self.transform.pop(name, None)
        if label_transform is None or label is None or label not in self._others:
            return
        movers = filter(known.moves_pixels, known.with_inner_steps(label_transform))
        if any(movers) or self._cuts_or_flips(label_transform, label, every):
            self._moved_by_user = label
            self.crop.pop(label, None)
        # Code of the user's in both transforms may seed torch, to cut a mask like its image.
        may_seed = recipe and not recipe.fused and recipe.has_users_code
        if self._moved_by_user or (may_seed and known.has_users_code(label_transform)):
            self.transform.pop(label, None)

    def _cuts_or_flips(self, transform: Any, name: str, geometry: Geometry) -> bool:
        """Try a function of the user's on a mask with one corner marked."""
        shape, field = self._opened.shapes(name)[0].tolist(), self._others[name]
        if len(shape) < 2 or not known.has_users_code(transform):
            return False
        probe = np.zeros(shape, DTYPES[field.dtype])
        probe[..., : shape[-2] // 3, : shape[-1] // 3] = 1
        with suppress(Exception), torch.random.fork_rng(devices=[]):
            result = np.asarray(transform(to_tensor(probe.copy())))
            if result.shape[-2:] != probe.shape[-2:]:
                return bool(result.shape[-2:] == geometry.size_after(shape[-2:]))
            corners = result[..., [0, 0, -1, -1], [0, -1, 0, -1]].reshape(-1, 4)
            return bool((corners[:, 1:] != corners[:, 1:2]).any())
        return False

    def check(
        self, names: Container[str], crop: Geometry, whole: Geometry, recipe: Recipe | None
    ) -> None:
        """Report the fields among `names` that the steps are known to leave behind."""
        steps = recipe.written if recipe else []
        movers = [step for step in steps if any(map(known.may_move, known.with_inner_steps(step)))]
        if not (self._others and (whole.steps or movers)):
            return
        inner = (own for step in movers for own in known.with_inner_steps(step))
        is_random = whole.is_random or any("Rand" in type(own).__name__ for own in inner)
        images = self._opened.shapes(self._input)
        is_moved = bool(movers) or whole.moves(images[:, 1:])
        is_joint = recipe is not None and recipe.is_joint
        behind = []
        for name, field in self._others.items():
            if name in self.transform:
                stays = field.is_spatial and not all(known.is_followed(s, is_joint) for s in movers)
            elif name == self._moved_by_user:
                # The user's code can take the same centre, but not the same random crop.
                stays = is_random
            elif name in self.crop:
                stays = field.is_spatial and (whole.steps != crop.steps or bool(movers))
            else:
                is_plane = not field.per_box and is_per_pixel(self._opened.shapes(name), images)
                stays = is_plane or field.is_spatial
            behind += [name] * (stays and is_moved and name in names)
        if behind:
            self._report("the transform" if recipe else "crop", behind)

    def note_left_behind(self, step: Any) -> None:
        """A step that runs as written has turned out to move the input alone."""
        if behind := [name for name, field in self.transform.items() if field.is_spatial]:
            self._report(f"the transform's {known.name_of(step)}", behind)


def is_per_pixel(shapes: ArrayLike, image_shapes: ArrayLike) -> bool:
    """Whether samples have their images' height and width, with any channels first or last.

    Each argument is one sample's shape, or has a row for each sample.
    """
    own, size = np.atleast_2d(shapes), np.atleast_2d(image_shapes)[:, -2:]
    if min(own.shape[1], size.shape[1]) < 2:
        return False
    return bool((own[:, -2:] == size).all() or (own[:, :2] == size).all())


@dataclass
class LeftBehindWarning:
    """Warns once for a dataset, whatever transforms it is given."""

    dataset: str
    image: str
    is_given: bool = False

    def __call__(self, cause: str, behind: list[str]) -> None:
        if not self.is_given:
            self.is_given = True
            warn_of_left_behind(f"{self.dataset}: {cause}", self.image, behind)


def warn_of_left_behind(cause: str, image: str, others: list[str]) -> None:
    warn(
        f"{cause} changes only {image}, and leaves {' and '.join(others)} behind, so they no "
        "longer line up. Give crops and flips to dataconv.open as transforms=, where torchvision's "
        "v2 steps, or a function of your own, get the whole sample."
    )
