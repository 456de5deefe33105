"""Applying a Loader's `batch_transform`, and warning where it doesn't do what users expect."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Mapping
from typing import Any

import torch

from dataconv.errors import UsageError, warn
from dataconv.fields import BOXES, LABEL
from dataconv.loading.followers import is_chain
from dataconv.loading.known_steps import (
    chooses_once,
    flattened,
    is_torchvisions,
    may_move,
    with_inner_steps,
)
from dataconv.loading.protocol import Description
from dataconv.loading.shared_geometry import is_per_pixel, warn_of_left_behind
from dataconv.loading.user_code import call_each
from dataconv.loading.value_scale import follow_scale
from dataconv.messages import some
from dataconv.transform_context import Padding, TransformContext

_GEOMETRIC = re.compile("Crop|Resize|Pad")


class BatchTransformer:
    """Each warning is given once."""

    def __init__(self) -> None:
        self._is_geometry_checked = False
        self._steps_checked: set[tuple[int, bool]] = set()
        self._followed: tuple[object, list[Any], dict[int, bool]] | None = None

    def apply(
        self,
        transform: Callable[[Any], Any],
        batch: Any,
        about: Description,
        seed: tuple[int, ...] | None,
        padding: Padding | None,
    ) -> Any:
        context = TransformContext(seed, about.stored_input, paddings=[padding] if padding else [])
        place: str | int = about.input
        parts: Any = batch if isinstance(batch, Mapping) else {place: batch}
        if isinstance(batch, tuple | list):
            place, parts = about.fields.index(about.input), dict(enumerate(batch))
        if place not in parts:
            raise UsageError(
                f"batch_transform is a function of {about.input}, but the batch has only "
                f"{some(parts, 8)}. Keep that name, or transform the batch in the loop."
            )
        if torch.is_tensor(parts[place]) and parts[place].ndim and len(parts[place]) > 1:
            self._check_steps(transform, any(own.varying_axes for own in context.paddings))
        context.is_scaled = self._scales(transform, about)
        followers = about.followers if about.followers and about.followers.fields else None
        if followers:
            context.moves, context.grid = [], followers.grid
        with context.active():
            (x,) = call_each(transform, [before := parts[place]], "batch_transform")
        names = {key: dict(enumerate(about.fields)).get(key, key) for key in parts if key != place}
        others, moved = {names[key]: parts[key] for key in names}, {}
        if followers and context.moved_by and torch.is_tensor(x) and torch.is_tensor(before):
            if is_chain(moves := context.moves or [], before.shape, x.shape):
                able = {
                    n: p for n, p in others.items() if followers.can_follow(n, p, before.shape[-2:])
                }
                moved = followers.moved(able, moves)
                parts = parts | {key: moved[name] for key, name in names.items() if name in moved}
        if not self._is_geometry_checked:
            self._is_geometry_checked = True
            _check_geometry(transform, context.moved_by, before, others, moved, about)
        if isinstance(batch, Mapping):
            return parts | {place: x}
        return tuple((parts | {place: x}).values()) if isinstance(batch, tuple | list) else x

    def _scales(self, transform: Any, about: Description) -> dict[int, bool]:
        if about.stored_input is None or about.stored_input.field.dtype != "uint8":
            return {}
        steps = list(flattened(transform))
        key = about.scale, list(map(id, steps))
        if self._followed is None or self._followed[0] != key:
            is_scaled, _ = follow_scale(steps, about.scale, about.stored_input.field)
            # The steps are held, so that no other object can take one of their ids.
            self._followed = key, steps, is_scaled
        return self._followed[2]

    def _check_steps(self, transform: Any, is_padded: bool) -> None:
        if (id(transform), is_padded) in self._steps_checked:
            return
        self._steps_checked.add((id(transform), is_padded))
        for step in filter(is_torchvisions, with_inner_steps(transform)):
            name = type(step).__name__
            if chooses_once(step):
                fault = "makes one random choice for the whole batch"
            elif is_padded and _GEOMETRIC.search(name):
                fault = "takes the padding of the smaller images for a part of them"
            else:
                continue
            self._steps_checked.add((id(transform), not is_padded))
            warn(
                f"torchvision's {name} in batch_transform {fault}. Give it to the dataset instead, "
                "as in dataconv.open(path, transform=...), where each image is taken by itself."
            )
            return


def _check_geometry(
    transform: Any,
    moved_by: str | None,
    x: Any,
    others: dict[Any, Any],
    moved: Container[Any],
    about: Description,
) -> None:
    """Warn of the `others` of a batch that stayed behind when its input `x` was moved."""
    steps = filter(is_torchvisions, with_inner_steps(transform))
    lone = next((type(step).__name__ for step in steps if may_move(step)), None)
    spatial = {name for name, field in about.stored.items() if field.is_spatial} - {about.input}
    size, behind = x.shape[1:] if torch.is_tensor(x) and moved_by else (), []
    for name, part in others.items():
        if not torch.is_tensor(part):
            is_spatial = name in spatial or (name == LABEL and BOXES in spatial)
        else:
            is_spatial = part.ndim > 2 and name in spatial
        if is_spatial:
            behind += [name] * bool(lone or (moved_by and name not in moved))
        elif torch.is_tensor(part) and is_per_pixel(part.shape[1:], size):
            behind.append(name)
    if behind:
        warn_of_left_behind(
            f"{lone or moved_by} in batch_transform", about.input, list(map(str, behind))
        )
