"""Crops, borders, resizes and flips, planned for a whole batch before any pixel is read.

The steps have torchvision's meaning and distributions. A size is a height and a width, a corner a
top and a left, and a box a top, left, bottom and right. Arrays have a row for each image.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from dataconv.dtypes import Array
from dataconv.errors import UsageError
from dataconv.moves import Move, in_proportion

Size = tuple[int, int]
# A border's value: one for all channels, or one for each.
Fill = tuple[int, ...]

BLACK: Fill = (0,)
_TRIES = 10


class Random(Protocol):
    """The part of NumPy's Generator that the steps use."""

    def random(self, size: int, /) -> Array: ...

    def uniform(self, low: float, high: float, size: int, /) -> Array: ...

    def integers(self, low: Any, high: Array, /) -> Array: ...


class Filter(NamedTuple):
    name: str = "bilinear"
    antialias: bool = True
    # How masks follow: see `Move`.
    by_corner: bool = False


# At sharp edges, torch's is up to 7 levels away from it.
PILLOWS_BICUBIC = Filter("Pillow's bicubic")


@dataclass
class Stage:
    """Cuts `boxes` from its input, and then resizes them if it has `sizes`.

    Only the `visible` part of a box shows the input. The rest is a border of `fill`.
    """

    boxes: Array
    visible: Array
    fill: Fill = BLACK
    sizes: Array | None = None
    filter: Filter = Filter()  # noqa: RUF009

    @classmethod
    def whole(cls, sizes: Array) -> Stage:
        boxes = np.hstack([np.zeros_like(sizes), sizes])
        return cls(boxes, boxes)

    @property
    def has_border(self) -> bool:
        return bool((self.boxes != self.visible).any())


class Layout:
    """What becomes of each image: some stages, and then `flips`, upside down and left to right.

    `moves` say the same step by step, for the fields that follow. Crops start on the `grid`.
    """

    def __init__(self, sizes: Array, grid: int = 1) -> None:
        self.sizes, self._grid = sizes, grid
        self.stages = [Stage.whole(sizes)]
        self.flips = np.zeros(sizes.shape, bool)
        self.moves: list[Move] = []

    @classmethod
    def following(cls, moves: Sequence[Move], sizes: Array) -> Layout:
        """For other images of the same scenes, which have these `sizes`."""
        layout = cls(sizes)
        for move in in_proportion(moves, sizes):
            if move.cuts:
                layout.cut(move.corners, move.extents)
            layout.resize(move.sizes, Filter())
            layout.flips ^= move.flips
        return layout

    @cached_property
    def most_pixels(self) -> Array:
        """The most pixels that each image has after any cut or resize."""
        sizes = [stage.boxes[:, 2:] - stage.boxes[:, :2] for stage in self.stages]
        sizes += [stage.sizes for stage in self.stages if stage.sizes is not None]
        most: Array = np.array(sizes).prod(axis=2).max(axis=0)
        return most

    def cut(self, corners: Array, sizes: Array | Size, fill: Fill = BLACK) -> None:
        """Take a part of each image. Where that reaches past the image, it gets a border."""
        self.moves.append(move := Move.cut(self.sizes, on_grid(corners, self._grid), sizes))
        corners, sizes = move.corners, move.sizes
        spare = self.sizes - corners - sizes
        # The flips come last, so what is cut after one is cut from the other side.
        corners = np.where(self.flips, spare, corners)
        stage, adds_border = self.stages[-1], min(corners.min(), spare.min()) < 0
        if stage.sizes is not None or (adds_border and fill != stage.fill and stage.has_border):
            self.stages.append(stage := Stage.whole(self.sizes))
        starts = stage.boxes[:, :2] + corners
        stage.boxes = np.hstack([starts, starts + sizes])
        stage.visible = np.minimum(
            np.maximum(stage.visible, stage.boxes[:, [0, 1, 0, 1]]), stage.boxes[:, [2, 3, 2, 3]]
        )
        stage.fill = fill if adds_border else stage.fill
        self.sizes = sizes

    def resize(self, sizes: Array | Size, filter: Filter) -> None:
        sizes = np.zeros_like(self.sizes) + sizes
        if (sizes != self.sizes).any():
            self.moves.append(Move.resize(self.sizes, sizes, filter.by_corner))
            if self.stages[-1].sizes is not None:
                self.stages.append(Stage.whole(self.sizes))
            self.stages[-1].sizes, self.stages[-1].filter, self.sizes = sizes, filter, sizes

    def flip(self, axis: int, flipped: Array) -> None:
        self.moves.append(Move.flip(self.sizes, axis, flipped))
        self.flips[:, axis] ^= flipped


class Step:
    is_random: ClassVar[bool] = False
    # Whether all images come out of it with one size.
    fixes_size: ClassVar[bool] = False

    def plan(self, layout: Layout, random: Random) -> None:
        raise NotImplementedError


@dataclass(frozen=True)
class CenterCrop(Step):
    size: Size
    fixes_size = True

    def plan(self, layout: Layout, random: Random) -> None:
        layout.cut(centre_corner(layout.sizes, self.size), self.size)


@dataclass(frozen=True)
class AnyCrop(Step):
    """`random_crop=True`. An image that is too small lies anywhere within a black border."""

    size: Size
    is_random = fixes_size = True

    def plan(self, layout: Layout, random: Random) -> None:
        spare = layout.sizes - self.size
        layout.cut(random.integers(np.minimum(spare, 0), np.maximum(spare, 0) + 1), self.size)


@dataclass(frozen=True)
class Pad(Step):
    """`widths` are left, top, right and bottom, as torchvision has them."""

    widths: tuple[int, ...]
    fill: Fill = BLACK

    def plan(self, layout: Layout, random: Random) -> None:
        left, top, right, bottom = self.widths
        sizes = np.add(layout.sizes, (top + bottom, left + right))
        layout.cut(np.array([-top, -left]), sizes, self.fill)


@dataclass(frozen=True)
class RandomCrop(Step):
    size: Size
    pad_if_needed: bool = False
    fill: Fill = BLACK
    # As torchvision's v1 does, where only one has a choice. It decides what a seed gives.
    draws_both_axes: bool = False
    is_random = fixes_size = True

    def plan(self, layout: Layout, random: Random) -> None:
        if (lacking := np.maximum(self.size - layout.sizes, 0)).any():
            if not self.pad_if_needed:
                height, width = layout.sizes[lacking.any(axis=1).argmax()].tolist()
                raise UsageError(
                    f"RandomCrop: expected images of at least {self.size[0]} x {self.size[1]}, "
                    f"found one of {height} x {width}. Put a Resize before it, or give it padding."
                )
            layout.cut(-lacking, layout.sizes + 2 * lacking, self.fill)
        spare = layout.sizes - self.size
        corners = np.zeros_like(spare)
        drawn = spare.any(axis=1) if self.draws_both_axes else spare > 0
        corners[drawn] = random.integers(0, spare[drawn] + 1)
        layout.cut(corners, self.size)


@dataclass(frozen=True)
class Resize(Step):
    """To `size`, which is a height and a width, or the short side with the long one limited."""

    size: tuple[int, ...]
    filter: Filter = Filter()  # noqa: RUF009
    max_side: int | None = None

    @property
    def fixes_size(self) -> bool:  # type: ignore[override]
        return len(self.size) == 2

    def plan(self, layout: Layout, random: Random) -> None:
        if self.fixes_size:
            return layout.resize(np.array(self.size), self.filter)
        short, long = (extreme(layout.sizes, 1, keepdims=True) for extreme in (np.min, np.max))
        short, long = np.array(self.size[0]), self.size[0] * long // short
        if self.max_side:
            short = np.where(long > self.max_side, self.max_side * short // long, short)
            long = np.minimum(long, self.max_side)
        is_long = layout.sizes > layout.sizes[:, ::-1]
        layout.resize(np.maximum(np.where(is_long, long, short), 1), self.filter)


@dataclass(frozen=True)
class RandomResizedCrop(Step):
    size: Size
    scale: tuple[float, ...]
    ratio: tuple[float, ...]
    filter: Filter = Filter()  # noqa: RUF009
    is_random = fixes_size = True

    def plan(self, layout: Layout, random: Random) -> None:
        whole, exponents = layout.sizes, np.array([-1, 1])
        sizes, waiting = np.empty_like(whole), np.arange(len(whole))
        for _ in range(_TRIES):
            own = whole[waiting]
            area = random.uniform(self.scale[0], self.scale[1], len(own)) * own[:, 0] * own[:, 1]
            logs = random.uniform(math.log(self.ratio[0]), math.log(self.ratio[1]), len(own))
            tried = sizes[waiting] = np.sqrt(
                area[:, None] * np.exp(logs[:, None] * exponents)
            ).round()
            if not len(waiting := waiting[((tried > own) | (tried < 1)).any(axis=1)]):
                break
        # Where no try fits, torchvision takes the largest centre whose proportions are allowed.
        height, width = whole[waiting].T
        limits = np.column_stack([width / self.ratio[0], height * self.ratio[1]]).round()
        sizes[waiting] = np.clip(limits, 1, whole[waiting])
        corners, fitted = (whole - sizes) // 2, np.ones(len(whole), bool)
        fitted[waiting] = False
        corners[fitted] = random.integers(0, (whole - sizes)[fitted] + 1)
        layout.cut(corners, sizes)
        layout.resize(self.size, self.filter)


@dataclass(frozen=True)
class RandomFlip(Step):
    """Along the axis 0, which turns an image upside down, or 1."""

    axis: int
    chance: float
    is_random = True

    def plan(self, layout: Layout, random: Random) -> None:
        layout.flip(self.axis, random.random(len(layout.flips)) < self.chance)


@dataclass(frozen=True)
class Geometry:
    """The steps that images take while they are decoded."""

    steps: tuple[Step, ...] = ()
    fast_decode: bool = False
    # Where a smaller image follows, how many pixels make one of its own.
    grid: int = 1
    # For an image that follows: whether its proportion to the input differs between samples.
    is_uneven: bool = False

    @property
    def is_random(self) -> bool:
        return any(step.is_random for step in self.steps)

    @property
    def fixes_size(self) -> bool:
        return any(step.fixes_size for step in self.steps)

    @property
    def resizes(self) -> int:
        return sum(isinstance(step, Resize | RandomResizedCrop) for step in self.steps)

    def lay_out(self, sizes: Array, random: Random | None) -> Layout:
        """Only random steps need `random`."""
        layout = Layout(sizes, self.grid)
        for step in self.steps:
            step.plan(layout, random)  # type: ignore[arg-type]
        return layout

    def moves(self, sizes: Array) -> bool:
        """Whether any pixel of such images can end up in another place."""
        if any(isinstance(step, RandomResizedCrop) for step in self.steps):
            return True
        if any(isinstance(step, RandomFlip) and step.chance for step in self.steps):
            return True
        sizes = np.unique(sizes, axis=0)
        with suppress(UsageError):
            layout = self.lay_out(sizes, np.random.default_rng(0))
            has_border = any(isinstance(step, Pad) and any(step.widths) for step in self.steps)
            return has_border or len(layout.stages) > 1 or bool((layout.sizes != sizes).any())
        return True

    def size_after(self, size: Sequence[int]) -> Size:
        """What one image's size becomes. It stays as it is if the steps would refuse it."""
        with suppress(UsageError):
            size = self.lay_out(np.array([size]), np.random.default_rng(0)).sizes[0].tolist()
        return size[0], size[1]


def on_grid(corners: Array, grid: int) -> Array:
    """Corners within an image, moved back to where a pixel of a smaller image begins."""
    return np.where(corners > 0, corners - corners % grid, corners)


def centre_corner(sizes: Array | Sequence[int], wanted: Size) -> Array:
    """The corners of centre crops. They are negative where an image is too small."""
    half = np.subtract(sizes, wanted) / 2
    return np.where(half < 0, np.trunc(half), half.round()).astype(np.int64)
