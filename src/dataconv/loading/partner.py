"""A sample's other fields, while the steps of a transform run on it as written."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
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
    def _members(self) -> list[str]:
        return [name for name, field in self.fields.items() if field.in_target or field.per_box]

    def of(self, decoded: dict[str, Any], border: Callable[[str], float]) -> list[Partner]:
        """A partner for each decoded sample."""
        followers, partners = Followers(self.fields, border), []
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
        if not self._suits(step, x) and (geometry := known.as_plain_geometry(step)):
            layout = geometry.lay_out(np.array([_size_of(x)]), current_context().random)
            self._follow(layout.moves)
            return as_tensor_or_pil(partial(moved_image, layout.moves), x)
        if self._about.is_joint and known.takes_samples(step):
            return self._together(step, x)
        if known.moves_samples(step):
            is_plain, x = type(x) is Tensor, self._together(self._with_borders(step), x)
            return _unwrapped(x) if is_plain else x
        moves: list[Move] = []
        current_context().moves = moves
        result = step(x)
        before, after = _size_of(x), _size_of(result)
        if moves and after and is_chain(moves, (1, *before), (1, *after)):
            self._follow(moves)
        elif moves or (before and after and before != after and not known.moves_alone(step)):
            self._about.left_behind(step)
        return result

    def _suits(self, step: Any, x: Any) -> bool:
        """Whether torchvision would keep the parts with x. v2 does that for images of one size."""
        fields, size = self._about.fields, _size_of(x)
        if not (size and any(field.is_spatial for field in fields.values())):
            return True
        images = (
            part for name, part in self.parts.items() if name in fields and fields[name].is_image
        )
        return not known.is_v1(step) and all(_size_of(image) == size for image in images)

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
        if self._about.input_field.is_image and _tv_tensors():
            if not self._is_wrapped:
                self.parts = {n: self._wrapped(n, part, x) for n, part in self.parts.items()}
            if type(x) is Tensor and not (self._is_wrapped and self._about.is_joint):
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

    def _with_borders(self, step: Any) -> Any:
        """A step's `fill` is meant for the input. In a mask it would be a class."""
        masks = [name for name, field in self._followers.fields.items() if field.is_mask]
        border = self._followers.border(masks[0]) if masks else 0
        fills = (getattr(inner, "fill", 0) for inner in known.with_inner_steps(step))
        if not masks or not (border or any(fills)):
            return step
        for inner in known.with_inner_steps(step := copy.deepcopy(step)):
            if isinstance(getattr(inner, "_fill", None), dict):
                inner._fill.setdefault(_tv_tensors().Mask, border)
        return step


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
