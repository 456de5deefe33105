"""Doing to a batch's masks, boxes and further images what was done to its input, on any device.

A batch's `parts` are by field name, stacked or as lists. A list of dicts is torchvision's target.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dataconv.fields import BOXES, Field
from dataconv.loading.padding import pad, require_fit
from dataconv.moves import BORDER, Move, has_area, in_proportion, moved_boxes, source_pixels
from dataconv.transforms import as_tensor_or_pil, on_device_of, rescaled, sampled


@dataclass(frozen=True)
class Followers:
    """The `fields` that follow the input or go with its boxes, and the value of a mask's border.

    `grid` and the `uneven` images are those of `SharedGeometry`.
    """

    fields: Mapping[str, Field]
    border: Callable[[str], float]
    grid: int = 1
    uneven: frozenset[str] = frozenset()

    def can_follow(self, name: str, part: Any, size: Sequence[int]) -> bool:
        """Whether a batch's part is still what its kind says, beside inputs of this size."""
        if (field := self.fields.get(name)) is None or not torch.is_tensor(part):
            return True
        if field.is_mask:
            return part.ndim > 2 and part.shape[-2:] == tuple(size)
        return part.ndim == 4 and name not in self.uneven

    def moved(self, parts: dict[Any, Any], moves: Sequence[Move]) -> dict[Any, Any]:
        parts = {name: self._moved(name, part, moves) for name, part in parts.items()}
        return self.without_lost_boxes(parts)

    def _moved(self, name: str, part: Any, moves: Sequence[Move]) -> Any:
        if isinstance(part, list) and isinstance(part[0], dict):
            members = self.moved({key: [own[key] for own in part] for key in part[0]}, moves)
            return [
                dict(zip(members, own, strict=True)) for own in zip(*members.values(), strict=True)
            ]
        field = self.fields.get(name)
        if field is None or not field.is_spatial:
            return part
        if field.kind == BOXES:
            boxes = moved_boxes([own.numpy(force=True) for own in part], moves)
            return [torch.from_numpy(own).to(part[0].device) for own in boxes]
        if isinstance(part, list) and not torch.is_tensor(part[0]):
            return [as_tensor_or_pil(lambda own: self._moved(name, [own], moves)[0], part[0])]
        if isinstance(part, list):
            each = ([move.of(row) for move in moves] for row in range(len(part)))
            return [self._moved(name, own[None], m)[0] for own, m in zip(part, each, strict=True)]
        # A padded batch is as much larger than each of its samples as the input's is.
        before = moves[0].before
        moves = in_proportion(moves, before * np.array(part.shape[-2:]) // before.max(axis=0))
        if field.is_mask or not any(move.resizes for move in moves):
            return _picked(part, moves, self.border(name) if field.is_mask else 0)
        images = [moved_image([m.of(row) for m in moves], own) for row, own in enumerate(part)]
        return pad(images, self.border(name))

    def without_lost_boxes(self, parts: dict[Any, Any]) -> dict[Any, Any]:
        """Leave out the boxes of which nothing is seen, and their entries in other fields."""
        if BOXES not in parts or BOXES not in self.fields:
            return parts
        names = [name for name in parts if name in self.fields and self.fields[name].per_box]
        parts = parts | {name: list(parts[name]) for name in names}
        for row, stays in enumerate(map(has_area, parts[BOXES])):
            for name in () if stays.all() else names:
                parts[name][row] = parts[name][row][stays]
        return parts


def is_chain(moves: Sequence[Move], before: Sequence[int], after: Sequence[int]) -> bool:
    """Whether the moves alone lead from a batch of one shape to the other, and give one view."""
    starts, ends = [move.before for move in moves], [move.sizes for move in moves]
    if not moves or {before[0], after[0]} != set(map(len, starts)):
        return False
    outer = [tuple(starts[0].max(axis=0)), tuple(ends[-1].max(axis=0))]
    are_linked = all(map(np.array_equal, starts[1:], ends))
    return are_linked and outer == [tuple(before[-2:]), tuple(after[-2:])]


def _picked(planes: Tensor, moves: Sequence[Move], fill: float) -> Tensor:
    """The nearest pixels, for planes of (batch, ..., height, width)."""
    rows, cells = (source_pixels(moves, axis) for axis in (0, 1))
    is_border = (rows == BORDER)[:, :, None] | (cells == BORDER)[:, None]
    samples = on_device_of(planes, np.arange(len(planes)))[:, None, None]
    planes = planes.movedim((-2, -1), (1, 2))
    result = planes[
        samples, on_device_of(planes, rows)[:, :, None], on_device_of(planes, cells)[:, None]
    ]
    if is_border.any():
        require_fit(fill, planes.dtype)
        where = on_device_of(planes, is_border).view(*is_border.shape, *[1] * (planes.ndim - 3))
        result = torch.where(where, result.new_tensor(fill), result)
    return result.movedim((1, 2), (-2, -1)).contiguous()


def moved_image(moves: Sequence[Move], image: Tensor) -> Tensor:
    """One image, which may be padded, resized as `dataconv.transforms` do it."""
    for move in moves:
        height, width = move.before[0].tolist()
        batch = image[None, ..., :height, :width]
        if move.corners.dtype.kind == "f":
            image = sampled(batch, move)[0]
        else:
            image = (
                rescaled(batch, move.sizes[0].tolist())
                if move.resizes
                else _picked(batch, [move], 0)
            )[0]
    return image
