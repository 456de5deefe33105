"""What was done to each image of a batch, so that its masks, boxes and other images can follow.

Sizes and corners are (height, width) and (top, left), with a row for each image. The boxes here are
torchvision's: left, top, right and bottom.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dataconv.dtypes import Array
from dataconv.errors import UsageError

# In an index of source pixels, a place that shows none of the image.
BORDER = -1


class Move(NamedTuple):
    """From images of the sizes `before`, `extents` are cut at `corners`, resized and flipped."""

    before: Array
    corners: Array
    extents: Array
    sizes: Array
    flips: Array
    # torchvision resizes a mask by the pixel under each new one's corner, not under its centre.
    by_corner: bool = False

    @classmethod
    def cut(cls, before: Array, corners: Any, sizes: Any) -> Move:
        zeros = np.zeros_like(before)
        return cls(before, zeros + corners, zeros + sizes, zeros + sizes, zeros != 0)

    @classmethod
    def resize(cls, before: Array, sizes: Any, by_corner: bool = False) -> Move:
        zeros = np.zeros_like(before)
        return cls(before, zeros, before, zeros + sizes, zeros != 0, by_corner)

    @classmethod
    def flip(cls, before: Array, axis: int, flipped: Array) -> Move:
        flips = np.zeros(before.shape, bool)
        flips[:, axis] = flipped
        return cls(before, np.zeros_like(before), before, before, flips)

    @classmethod
    def joined(cls, moves: Sequence[Move]) -> Move:
        """One for the images of several."""
        return cls._make([*map(np.concatenate, zip(*(m[:-1] for m in moves), strict=True)), False])

    def of(self, row: int) -> Move:
        return Move._make([*(own[row : row + 1] for own in self[:-1]), self.by_corner])

    @property
    def cuts(self) -> bool:
        return bool(self.corners.any() or (self.extents != self.before).any())

    @property
    def resizes(self) -> bool:
        return bool((self.extents != self.sizes).any())


def source_pixels(moves: Sequence[Move], axis: int) -> Array:
    """For each image, the row (axis 0) or column that each of its new ones shows, or BORDER."""
    lengths = moves[-1].sizes[:, axis, None]
    places = np.arange(lengths.max())[None]
    is_shown = places < lengths
    for move in reversed(moves):
        before, corner, extent, size, flipped = (own[:, axis, None] for own in move[:-1])
        places = np.where(flipped, size - 1 - places, places)
        if move.by_corner:  # In float32, to round as torch does.
            places = (places.astype("f4") * (extent.astype("f4") / size.astype("f4"))).astype("i8")
        else:
            places = np.floor(corner + (places + 0.5) * extent / size).astype(np.int64)
        is_shown = is_shown & (places >= 0) & (places < before)
    return np.where(is_shown, places, BORDER)


def picked(planes: Array, rows: Array, columns: Array, fill: float = 0) -> Array:
    """A copy of the `source_pixels` of one mask or image, whose last axes are height and width."""
    result = planes.take(rows, -2, mode="clip").take(columns, -1, mode="clip")
    if BORDER in rows or BORDER in columns:
        with np.errstate(invalid="ignore"):
            if result.dtype.kind in "biu" and np.array(fill).astype(result.dtype) != fill:
                raise UsageError(
                    f"pad_value={fill} does not fit the border of a mask of {result.dtype}. "
                    "Choose one that does, such as 255."
                )
        result[..., rows == BORDER, :] = result[..., columns == BORDER] = fill
    return result


def moved_boxes(boxes: Sequence[Array], moves: Sequence[Move]) -> list[Array]:
    """Each image's boxes, cut to what is still seen of them. That may be nothing."""
    counts = [len(own) for own in boxes]
    owners = np.arange(len(counts)).repeat(counts)
    # For each box, two points of (top, left).
    points = np.concatenate(boxes).reshape(-1, 2, 2)[..., ::-1].astype(np.float64)
    for move in moves:
        _, corner, extent, size, flipped = (own[owners, None] for own in move[:-1])
        points = np.clip((points - corner) * size / extent, 0, size)
        points = np.where(flipped, size - points[:, ::-1], points)
    flat = points[..., ::-1].reshape(-1, 4).astype(np.float32)
    return np.split(flat, np.cumsum(counts)[:-1])


def has_area(boxes: Any) -> Any:
    """For each of an array's or a tensor's boxes, whether it covers anything."""
    return (boxes[:, 2:] > boxes[:, :2]).all(1)


def proportions(sizes: Array, others: Array) -> Array:
    """How many times larger the `others` are, along each axis.

    It is a whole ratio where the smaller image is the larger one's size divided and rounded down.
    """
    large, small = np.maximum(sizes, others), np.maximum(1, np.minimum(sizes, others))
    factor = np.maximum(1, large // small)
    whole = np.where(others >= sizes, factor, 1 / factor)
    is_whole = (large // factor == small).all(axis=1, keepdims=True)
    return np.where(is_whole, whole, others / np.maximum(1, sizes))


def in_proportion(moves: Sequence[Move], sizes: Array) -> list[Move]:
    """The same moves, for other images of the same scenes that have these `sizes`."""
    if not moves or (sizes == moves[0].before).all():
        return list(moves)
    ratios = proportions(moves[0].before, sizes)

    def scaled(lengths: Array) -> Array:
        exact: Array = lengths * ratios
        # Down, as the smaller image of a pair is made. The ratio's last bit mustn't cost a pixel.
        return exact if lengths.dtype.kind == "f" else np.floor(exact + 1e-6).astype(np.int64)

    result = [Move.cut(sizes, 0, np.maximum(1, scaled(moves[0].before)))]
    for move in moves:
        extents, after = (np.maximum(1, scaled(own)) for own in (move.extents, move.sizes))
        result.append(Move(result[-1].sizes, scaled(move.corners), extents, after, *move[-2:]))
    return result
