"""Which of a sample's fields follow its image, and a warning for any that stay behind."""

from __future__ import annotations

from collections.abc import Container, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from dataconv.errors import warn
from dataconv.fields import Decoding, Field, ImageKind, MaskKind, has_bands_first, kind_of
from dataconv.formats.open_dataset import OpenDataset
from dataconv.geometry import Geometry
from dataconv.loading import known_steps as known
from dataconv.loading.collate import to_tensors
from dataconv.loading.recipe import Recipe
from dataconv.moves import proportions


def as_read(opened: OpenDataset, is_cut: bool, is_joint: bool) -> dict[str, Field]:
    """The stored fields, with the kinds that `crop` and `transforms` take plain arrays to have."""
    fields, main = dict(opened.manifest.fields), opened.manifest.input
    if is_cut and has_bands_first(fields[main].shape):
        fields[main] = replace(fields[main], kind=ImageKind.name)
    for name, field in fields.items() if is_joint and fields[main].is_image else ():
        if name != main and field.kind == "array" and len(field.shape) in (2, 3):
            if (opened.shapes(name)[:, -2:] == opened.shapes(main)[:, 1:]).all():
                kind = ImageKind if field.shape[:-2] == (3,) else MaskKind
                fields[name] = replace(field, kind=kind.name)
    return fields


class Following:
    """Which of a sample's `others` follow its `crop`, and which its `transform`."""

    def __init__(self, opened: OpenDataset, others: Mapping[str, Field]) -> None:
        self._opened, self._input, self._others = opened, opened.manifest.input, others
        self.crop = {name: own for name, own in others.items() if own.is_spatial or own.per_box}
        self.transform = dict(self.crop)
        # The label, if its own transform cuts it to the image's new size.
        self._cut_by_user: str | None = None
        self._has_warned = False

    def grid(self) -> int:
        """How many of the input's pixels make one of a smaller image that follows it."""
        sizes, factors = self._opened.shapes(self._input)[:, -2:], {1}
        for name in (name for name, field in self.crop.items() if field.is_image):
            ratios = proportions(*np.broadcast_arrays(self._opened.shapes(name)[:, 1:], sizes))
            if ratios.min() == ratios.max() == int(ratios.max()):
                factors.add(int(ratios.max()))
        return int(np.lcm.reduce(list(factors)))

    def leave_to_user(
        self, label: str | None, label_transform: Any, recipe: Recipe | None, is_subclassed: bool
    ) -> None:
        """Move nothing a second time that the user's own code moves."""
        if is_subclassed:
            self.transform = {}
        if label_transform is None or label is None or label not in self._others:
            return
        steps = list(known.with_inner_steps(label_transform))
        if any(map(known.moves_pixels, steps)) or self._changes_size(label, label_transform):
            self._cut_by_user = label
        # Code of the user's in both transforms may seed torch, to cut a mask like its image.
        may_seed = recipe and not recipe.fused and recipe.has_users_code
        if self._cut_by_user or (may_seed and known.has_users_code(label_transform)):
            self.transform.pop(label, None)
        if self._cut_by_user:
            self.crop.pop(label, None)

    def _changes_size(self, name: str, transform: Any) -> bool:
        if len((field := self._others[name]).shape) < 2 or not known.has_users_code(transform):
            return False
        with suppress(Exception), torch.random.fork_rng(devices=[]):
            first = kind_of(field).decode(self._opened, name, np.zeros(1, np.int64), Decoding())[0]
            return bool(np.shape(transform(to_tensors(first, None)))[-2:] != first.shape[-2:])
        return False

    def check(
        self,
        names: Container[str],
        crop: Geometry,
        whole: Geometry,
        recipe: Recipe | None,
        cause: str,
    ) -> None:
        """Warn of the fields among `names` that the steps are known to leave behind."""
        steps = recipe.written if recipe else []
        written = [inner for step in steps for inner in known.with_inner_steps(step)]
        movers = [step for step in written if known.moves_pixels(step) or known.moves_alone(step)]
        if not (self._others and (whole.steps or movers)):
            return
        is_random = whole.is_random or any("Rand" in type(own).__name__ for own in movers)
        images = self._opened.shapes(self._input)
        is_cut, is_fused = (bool(own.steps) and own.moves(images[:, 1:]) for own in (crop, whole))
        unplanned = (step for step in steps if not known.as_plain_geometry(step))
        is_alone = any(known.moves_alone(i) for s in unplanned for i in known.with_inner_steps(s))
        behind = []
        for name, field in self._others.items():
            if name in self.transform:
                stays = field.is_spatial and is_alone
            elif name == self._cut_by_user or (name in self.crop and field.is_spatial):
                # The user's code can take the same centre, but not the same random crop.
                stays = is_random and not (name in self.crop and whole == crop and not movers)
            else:
                is_plane = not field.per_box and is_per_pixel(self._opened.shapes(name), images)
                stays = is_plane and (is_cut or is_fused or bool(movers))
            behind += [name] * (stays and name in names)
        if behind:
            self._warn(cause, behind)

    def note_left_behind(self, step: Any) -> None:
        """A step that runs as written has turned out to move the input alone."""
        if behind := [name for name, field in self.transform.items() if field.is_spatial]:
            self._warn(f"{self._opened.folder}: the transform's {known.name_of(step)}", behind)

    def _warn(self, cause: str, behind: list[str]) -> None:
        if not self._has_warned:
            self._has_warned = True
            warn_of_left_behind(cause, self._input, behind)


def is_per_pixel(shapes: ArrayLike, image_shapes: ArrayLike) -> bool:
    """Whether samples have their images' height and width, with any channels first or last.

    Each argument is one sample's shape, or has a row for each sample.
    """
    own, size = np.atleast_2d(shapes), np.atleast_2d(image_shapes)[:, -2:]
    if min(own.shape[1], size.shape[1]) < 2:
        return False
    return bool((own[:, -2:] == size).all() or (own[:, :2] == size).all())


def warn_of_left_behind(cause: str, image: str, others: list[str]) -> None:
    warn(
        f"{cause} changes only {image}, and leaves {' and '.join(others)} behind, so they no "
        "longer line up. Give crops and flips to dataconv.open as transforms=, where torchvision's "
        "v2 steps, or a function of your own, get the whole sample."
    )
