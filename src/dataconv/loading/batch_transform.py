"""Applying a Loader's `batch_transform`, and warning where it doesn't do what users expect."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any

import torch

from dataconv.errors import UsageError, warn
from dataconv.loading.followers import is_chain
from dataconv.loading.following import is_per_pixel, warn_of_left_behind
from dataconv.loading.known_steps import (
    chooses_once,
    flattened,
    is_torchvisions,
    moves_alone,
    moves_pixels,
    with_inner_steps,
)
from dataconv.loading.protocol import Description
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
        context.moves = [] if followers else None
        with context.active():
            (x,) = call_each(transform, [before := parts[place]], "batch_transform")
        names = {key: dict(enumerate(about.fields)).get(key, key) for key in parts if key != place}
        others, moves = {names[key]: parts[key] for key in names}, context.moves or []
        is_followed = (
            torch.is_tensor(x)
            and torch.is_tensor(before)
            and is_chain(moves, before.shape, x.shape)
        )
        if followers and context.moved_by and is_followed:
            moved = followers.moved(others, moves)
            parts = parts | {key: moved[name] for key, name in names.items()}
        if not self._is_geometry_checked:
            self._check_geometry(transform, context.moved_by, is_followed, before, others, about)
        if isinstance(batch, Mapping):
            return parts | {place: x}
        return tuple((parts | {place: x}).values()) if isinstance(batch, tuple | list) else x

    def _check_geometry(
        self,
        transform: Any,
        moved_by: str | None,
        is_followed: bool,
        x: Any,
        others: dict[Any, Any],
        about: Description,
    ) -> None:
        """Warn of the other parts of a batch that stayed behind when its input `x` was moved."""
        self._is_geometry_checked = True
        spatial = [
            name for name, own in about.stored.items() if own.is_spatial and name != about.input
        ]
        steps = filter(is_torchvisions, with_inner_steps(transform))
        lone = next((type(s).__name__ for s in steps if moves_pixels(s) or moves_alone(s)), None)
        shapes = {name: part.shape[1:] for name, part in others.items() if torch.is_tensor(part)}
        size = x.shape[1:] if torch.is_tensor(x) and moved_by else ()
        behind = [
            n for n, shape in shapes.items() if n not in spatial and is_per_pixel(shape, size)
        ]
        behind += spatial if lone or (moved_by and not is_followed) else []
        if behind:
            cause = f"{lone or moved_by} in batch_transform"
            warn_of_left_behind(cause, about.input, list(map(str, behind)))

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
