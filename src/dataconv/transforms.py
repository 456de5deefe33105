"""Transforms of whole batches, on the batch's device, for the Loader's `batch_transform`.

Images are (batch, channels, height, width). Each sample gets its own random numbers. In a Loader
they depend on its seed, the epoch, the rank and the batch's number; elsewhere on torch's seed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dataconv.codecs.image import centre_corner, height_and_width
from dataconv.dtypes import Array
from dataconv.errors import UsageError
from dataconv.options import parse_image_size

__all__ = [
    "CenterCrop",
    "Compose",
    "Normalize",
    "Pad",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
]

_TRIES = 10


@dataclass
class BatchContext:
    """What the Loader tells a batch transform. `seed` is its seed, the epoch, rank and batch."""

    seed: tuple[int, ...]
    statistics: dict[str, Any] | None
    # The last of our transforms that has cut, padded or flipped the batch.
    moved_by: str | None = None

    @cached_property
    def random(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)


# A context variable, since a user's own function may stand between the Loader and our transforms.
CURRENT: ContextVar[BatchContext | None] = ContextVar("dataconv batch", default=None)


def torch_seeded() -> np.random.Generator:
    """Random numbers that follow torch's seed, which a DataLoader sets anew in each worker."""
    return np.random.default_rng(int(torch.randint(2**62, (), device="cpu")))


@dataclass
class Compose:
    """Several transforms, one after the other."""

    transforms: Sequence[Callable[[Tensor], Tensor]]

    def __call__(self, x: Tensor) -> Tensor:
        for transform in self.transforms:
            x = transform(x)
        return x


@dataclass
class Normalize:
    """Floats with mean 0 and deviation 1, by default by the dataset's stored statistics.

    `mean` and `std` are a number, or one for each channel. As with torchvision's ToTensor and
    Normalize, they are on a scale of 0 to 1 for uint8 images.
    """

    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    _known: dict[Any, tuple[Tensor, Tensor]] = field(default_factory=dict, init=False, repr=False)

    def __call__(self, x: Tensor) -> Tensor:
        mean, std = self._figures(x)
        if (key := (mean, std, x.device, x.ndim)) not in self._known:
            shape = (-1, *[1] * (x.ndim - 2))
            scale = 1 / np.array([deviation or 1 for deviation in std])
            pair = (
                np.reshape(v, shape).astype(np.float32) for v in (-np.array(mean) * scale, scale)
            )
            self._known[key] = _on(x, next(pair)), _on(x, next(pair))
        shift, scale_on_device = self._known[key]
        return torch.addcmul(shift, x if x.is_floating_point() else x.float(), scale_on_device)

    def _figures(self, x: Tensor) -> tuple[tuple[float, ...], tuple[float, ...]]:
        if self.mean is not None and self.std is not None:
            white = 255 if x.dtype == torch.uint8 else 1
            return tuple(white * np.ravel(self.mean)), tuple(white * np.ravel(self.std))
        context = CURRENT.get()
        if self.mean is not None or self.std is not None or not (context and context.statistics):
            raise UsageError(
                "Normalize needs both mean and std, or neither as a Loader's batch_transform. "
                'The stored ones are in data.statistics["x"].'
            )
        channels = context.statistics.get("channels", [context.statistics])
        return tuple(c["mean"] or 0 for c in channels), tuple(c["std"] for c in channels)


@dataclass
class Pad:
    """A border: one width, (left and right, top and bottom), or (left, top, right, bottom)."""

    padding: int | Sequence[int]
    fill: float = 0

    def __call__(self, x: Tensor) -> Tensor:
        left, top, right, bottom = np.resize(self.padding, 4).tolist()
        _note_move(self, np.any(self.padding))
        return functional.pad(x, (left, right, top, bottom), value=self.fill)


@dataclass
class CenterCrop:
    """The middle of each image. One that is too small gets a black border."""

    size: int | Sequence[int]

    def __call__(self, x: Tensor) -> Tensor:
        (height, width), (rows, cells) = _size(self.size), x.shape[-2:]
        _note_move(self, (rows, cells) != (height, width))
        top, left = centre_corner((rows, cells), (height, width)).tolist()
        return functional.pad(
            x, (-left, left + width - cells, -top, top + height - rows)
        ).contiguous()


@dataclass
class RandomCrop:
    """A part of each image from a random place, after adding a border of `padding`."""

    size: int | Sequence[int]
    padding: int | Sequence[int] = 0

    def __call__(self, x: Tensor) -> Tensor:
        x = Pad(self.padding)(x) if np.any(self.padding) else x
        height, width = size = _size(self.size)
        if (spare := np.subtract(x.shape[-2:], size)).min() < 0:
            raise UsageError(f"RandomCrop: expected images of at least {size}, found {x.shape}.")
        _note_move(self, spare.any())
        top, left = _on(x, _random().integers(0, spare, (len(x), 2), endpoint=True).T.copy())
        crops = x.unfold(-2, height, 1).unfold(-2, width, 1).movedim((-4, -3), (1, 2))
        return crops[torch.arange(len(x), device=x.device), top, left].contiguous()


@dataclass
class RandomResizedCrop:
    """A part of random area and proportions, scaled to `size`: bilinear, not antialiased."""

    size: int | Sequence[int]
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)

    def __call__(self, x: Tensor) -> Tensor:
        _note_move(self, True)
        random, whole = _random(), np.array(x.shape[:-3:-1])
        area = random.uniform(*self.scale, (_TRIES, len(x), 1)) * whole.prod()
        ratio = np.exp(random.uniform(math.log(self.ratio[0]), math.log(self.ratio[1]), area.shape))
        tried = np.sqrt(area * ratio ** np.array([1, -1])) / whole
        first_that_fits = (tried <= 1).all(axis=2).argmax(axis=0)
        extent = tried[first_that_fits, np.arange(len(x))]
        extent /= np.maximum(1, extent.max(axis=1, keepdims=True))
        theta = np.zeros((len(x), 2, 3), np.float32)
        theta[:, [0, 1], [0, 1]] = extent
        theta[:, :, 2] = random.uniform(-1, 1, extent.shape) * (1 - extent)
        grid = functional.affine_grid(_on(x, theta), [*x.shape[:2], *_size(self.size)], False)
        scaled = functional.grid_sample(x.float(), grid, padding_mode="border", align_corners=False)
        return (scaled if x.is_floating_point() else scaled.round_()).to(x.dtype)


@dataclass
class RandomHorizontalFlip:
    """Each image mirrored with the chance `p`."""

    p: float = 0.5

    def __call__(self, x: Tensor) -> Tensor:
        _note_move(self, self.p > 0)
        flipped = _on(x, _random().random((len(x), *[1] * (x.ndim - 1))) < self.p)
        return torch.where(flipped, x.flip(-1), x)


def _note_move(transform: object, moves_pixels: object) -> None:
    if moves_pixels and (context := CURRENT.get()):
        context.moved_by = type(transform).__name__


def _random() -> np.random.Generator:
    return context.random if (context := CURRENT.get()) else torch_seeded()


def _on(x: Tensor, values: Array) -> Tensor:
    return torch.from_numpy(values).to(x.device, non_blocking=True)


def _size(size: int | Sequence[int]) -> tuple[int, int]:
    return height_and_width(parse_image_size(size, "size"))
