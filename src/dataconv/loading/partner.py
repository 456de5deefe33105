"""A sample's other fields, while the steps of a transform run on it as written."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
from torch import Tensor

from dataconv.errors import UsageError
from dataconv.fields import BOXES, Field
from dataconv.loading import known_steps as known
from dataconv.loading.followers import Followers, is_chain, moved_image
from dataconv.loading.pil_or_tensor import as_pil
from dataconv.moves import Move, has_area
from dataconv.transform_context import current_context
from dataconv.transforms import as_tensor_or_pil

# The name under which boxes and all that goes with them are one argument, as torchvision's target.
TARGET = "_target"


@dataclass(frozen=True)
class Partners:
    """The `fields` that go through the steps with the input.

    With `is_joint` every step gets them, as `transforms=` promises. Else only a step that moves the
    input does. `left_behind` is told of a step that has moved it and can't take them along.
    """

    input: str
    input_field: Field
    fields: Mapping[str, Field]
    is_joint: bool
    left_behind: Callable[[Any], None]

    @cached_property
    def has_spatial(self) -> bool:
        return any(field.is_spatial for field in self.fields.values())

    @cached_property
    def _members(self) -> list[str]:
        return [name for name, field in self.fields.items() if field.in_target or field.per_box]

    def of(self, decoded: dict[str, Any], followers: Followers) -> list[Partner]:
        """A partner for each decoded sample."""
        followers, partners = replace(followers, fields=self.fields), []
        for row in range(len(decoded[self.input])):
            parts: dict[str, Any] = {}
            for name in self.fields:
                within = parts.setdefault(TARGET, {}) if name in self._members else parts
                within[name] = decoded[name][row]
            partners.append(Partner(parts, self, followers))
        return partners

    def results(self, x: Any, partners: list[Partner]) -> dict[str, Any]:
        """The batch's fields after the steps. `transforms=` may have remade its targets at will."""
        samples = [partner.finished() for partner in partners]
        parts = {name: [sample[name] for sample in samples] for name in samples[0]}
        targets = parts.get(TARGET, []) if self.is_joint else parts.pop(TARGET, [])
        for name in self._members:
            if all(isinstance(own, dict) and name in own for own in targets):
                parts[name] = [own[name] for own in targets]
        return parts | {self.input: list(map(_unwrapped, x)) if isinstance(x, list) else x}


class Partner:
    """One sample's `parts`: the arguments that a step gets after the input, by name."""

    def __init__(self, parts: dict[str, Any], about: Partners, followers: Followers) -> None:
        self._about, self._followers = about, followers
        self.start_with(parts)

    def start_with(self, parts: dict[str, Any]) -> None:
        self.parts, self._is_wrapped = parts, False

    def through(self, step: Any, x: Any) -> Any:
        """Run a step, and return the input that it gives."""
        context, is_joint = current_context(), self._about.is_joint
        context.grid, is_uneven = self._followers.grid, self._has_other_size(x)
        if self._must_plan(step, x, is_uneven) and (geometry := known.as_plain_geometry(step)):
            geometry = replace(geometry, grid=context.grid)
            layout = geometry.lay_out(np.array([_size_of(x)]), context.random)
            self._follow(layout.moves)
            return as_tensor_or_pil(partial(moved_image, layout.moves), x)
        if is_uneven and known.needs_one_size(step):
            if is_joint:
                raise UsageError(
                    f"transforms: {known.name_of(step)} can't keep images of two sizes in "
                    "proportion. Use flips, RandomRotation, and plain crops, borders and resizes."
                )
            self._about.left_behind(step)
        elif is_joint and known.takes_samples(step):
            return self._together(self._adapted(step), x)
        elif known.moves_samples(step):
            is_plain, x = type(x) is Tensor, self._together(self._adapted(step), x)
            return _unwrapped(x) if is_plain else x
        moves: list[Move] = []
        context.moves = moves
        result = step(x)
        before, after = _size_of(x), _size_of(result)
        if moves and after and is_chain(moves, (1, *before), (1, *after)):
            self._follow(moves)
        elif moves or (before and after and before != after):
            self._about.left_behind(step)
        return result

    def _has_other_size(self, x: Any) -> bool:
        fields, size = self._about.fields, _size_of(x)
        images = (
            own for name, own in self.parts.items() if name in fields and fields[name].is_image
        )
        return any(_size_of(image) != size for image in images)

    def _must_plan(self, step: Any, x: Any, is_uneven: bool) -> bool:
        """v1 takes one image, v2 takes images of one size, and CenterCrop has no `fill`."""
        has_border = known.known_name(step) == "CenterCrop" and bool(self._border)
        is_needed = is_uneven or has_border or known.is_v1(step)
        return is_needed and self._about.has_spatial and bool(_size_of(x))

    @property
    def _border(self) -> float | None:
        """That of the first mask; None without one."""
        masks = (name for name, field in self._about.fields.items() if field.is_mask)
        return next(map(self._followers.border, masks), None)

    def _follow(self, moves: list[Move]) -> None:
        if moves:
            batch = {name: [part] for name, part in self.finished().items()}
            self.parts = {name: own[0] for name, own in self._followers.moved(batch, moves).items()}

    def finished(self) -> dict[str, Any]:
        """The parts as plain tensors, less the boxes that have left the picture."""
        if self._is_wrapped:
            self.parts = {
                name: _unwrapped(self._with_seen_boxes(part)) for name, part in self.parts.items()
            }
            self._is_wrapped = False
        return self.parts

    def _together(self, step: Any, x: Any) -> Any:
        if (self._about.input_field.is_image or self._about.has_spatial) and _tv_tensors():
            if not self._is_wrapped:
                self.parts = {n: self._wrapped(n, part, x) for n, part in self.parts.items()}
            # v2 takes the first plain tensor for the image too, and leaves its axes as they are.
            if type(x) is Tensor and x.ndim > 2 and not (self._is_wrapped and self._about.is_joint):
                x = _tv_tensors().Image(x)
            self._is_wrapped = True
        results = step(x, *self.parts.values())
        if not self.parts:
            return results
        if not isinstance(results, tuple | list) or len(results) != 1 + len(self.parts):
            count = len(results) if isinstance(results, tuple | list) else 1
            raise UsageError(
                f"transforms: expected it to return the {1 + len(self.parts)} values that it gets, "
                f"as in `return x, y`; found {count}. For a function of x alone, give transform=."
            )
        self.parts = dict(zip(self.parts, results[1:], strict=True))
        return results[0]

    def _wrapped(self, name: str, part: Any, x: Any) -> Any:
        if isinstance(part, dict):
            return {key: self._wrapped(key, own, x) for key, own in part.items()}
        field, tv_tensors = self._followers.fields.get(name), _tv_tensors()
        if field is None or not field.is_spatial or not isinstance(part, Tensor):
            return part
        if field.is_image:
            return tv_tensors.Image(part) if isinstance(x, Tensor) else as_pil(part)
        if field.is_mask:
            return tv_tensors.Mask(part)
        return tv_tensors.BoundingBoxes(part, format="XYXY", canvas_size=_size_of(x))

    def _with_seen_boxes(self, part: Any) -> Any:
        boxes = part.get(BOXES) if isinstance(part, dict) else None
        if getattr(getattr(boxes, "format", None), "name", None) != "XYXY":
            return part
        if (stays := has_area(_unwrapped(boxes))).all():
            return part
        fields = self._followers.fields
        per_box = [name for name in part if name in fields and fields[name].per_box]
        return part | {n: part[n][stays] for n in per_box if len(part[n]) == len(stays)}

    def _adapted(self, step: Any) -> Any:
        """A v2 step that gives masks their own border, and drops all the entries of a box."""
        if type(step).__name__ == "SanitizeBoundingBoxes" and known.is_torchvisions(step):
            if step.labels_getter == "default" and TARGET in self.parts:
                return type(step)(step.min_size, step.min_area, self._entries_of_boxes)
        if (border := self._border) is None or known.has_users_code(step):
            return step
        # In a `transform` the fill is meant for the input. In a mask it would be a class.
        fills = (getattr(inner, "fill", 0) for inner in known.with_inner_steps(step))
        if not known.moves_samples(step) or not (
            border or (any(fills) and not self._about.is_joint)
        ):
            return step
        for inner in known.with_inner_steps(step := copy.deepcopy(step)):
            if isinstance(getattr(inner, "_fill", None), dict):
                inner._fill.setdefault(_tv_tensors().Mask, border)
        return step

    def _entries_of_boxes(self, _sample: Any) -> list[Tensor]:
        fields = self._about.fields
        per_box = (n for n in self.parts[TARGET] if n in fields and fields[n].per_box)
        return [self.parts[TARGET][name] for name in per_box if not fields[name].is_spatial]


@cache
def _tv_tensors() -> Any:
    """None without torchvision, where a function of the user's gets plain tensors."""
    return find_spec("torchvision") and import_module("torchvision.tv_tensors")


def _unwrapped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _unwrapped(own) for key, own in value.items()}
    is_wrapped = type(value).__module__.startswith("torchvision.tv_tensors")
    return value.as_subclass(Tensor) if is_wrapped else value


def _size_of(image: Any) -> tuple[int, ...]:
    """Height and width. It is empty for what isn't a tensor or a PIL image."""
    if isinstance(image, Tensor):
        return tuple(image.shape[-2:]) if image.ndim > 1 else ()
    return (image.height, image.width) if type(image).__module__.startswith("PIL.") else ()
