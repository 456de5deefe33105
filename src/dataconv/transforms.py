"""Transforms for the Loader's `batch_transform`, on the device, or for a dataset's `transform`.

Batches of images are (batch, channels, height, width). Each sample gets its own random numbers, and
keeps to its true size within a padded batch. In a Loader the numbers depend on its seed, the epoch,
the rank and the batch's number; elsewhere on torch's seed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dataconv.codecs.image import height_and_width, resized_size
from dataconv.dtypes import Array
from dataconv.errors import UsageError, warn
from dataconv.geometry import centre_corner
from dataconv.options import parse_image_size
from dataconv.transform_context import Padding, StoredInput, current_context

__all__ = [
    "CenterCrop",
    "Compose",
    "Normalize",
    "Pad",
    "RandomCrop",
    "RandomHorizontalFlip",
    "RandomResizedCrop",
    "Resize",
]

_TRIES = 10
_WHITE = 255
# Values of 0 to 1 stay below this, even with noise added. Those of 0 to 255 seldom do.
_DARK = 16
# A batch whose mean lies this many deviations from the given one has another scale.
_ABSURD_MEAN = 50


@dataclass
class Compose:
    """Several transforms, one after the other."""

    transforms: Sequence[Callable[[Tensor], Tensor]]

    def __call__(self, x: Tensor) -> Tensor:
        for transform in self.transforms:
            x = transform(x)
        return x


class _Transform:
    """A transform of a batch, which also takes a sample, a padded batch or a list of views."""

    def __call__(self, x: Tensor) -> Tensor:
        given: Any = x
        if type(given) in (list, tuple):
            return type(given)(map(self, given))  # type: ignore[no-any-return]
        if not isinstance(given, Tensor):
            raise UsageError(
                f"dataconv's {type(self).__name__}: expected a tensor, found "
                f"{type(given).__name__}. Put it after the step that makes one, such as ToTensor."
            )
        context = current_context()
        if context.has_samples and context.stored and x.ndim == len(context.stored.field.shape):
            return self._of_sample(x)
        if context.padding and context.padding.describes(x.shape):
            return self._of_padded(x, context.padding)
        return self._of_batch(x)

    def _of_batch(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _of_sample(self, x: Tensor) -> Tensor:
        return self._of_batch(x[None])[0]

    def _of_padded(self, x: Tensor, padding: Padding) -> Tensor:
        """Each sample by itself at its true size, padded again if they still differ."""
        varying, own = padding.varying_axes, []
        for sample, shape in zip(x, padding.shapes.tolist(), strict=True):
            true = tuple(slice(n if axis in varying else None) for axis, n in enumerate(shape))
            own.append(self._of_sample(sample[true]))
        padding.shapes = np.array([sample.shape for sample in own])
        if not padding.varying_axes:
            return torch.stack(own)
        batch = own[0].new_full((len(own), *padding.shapes.max(axis=0).tolist()), padding.value)
        for target, sample in zip(batch, own, strict=True):
            target[tuple(map(slice, sample.shape))] = sample
        return batch


@dataclass
class Normalize(_Transform):
    """Floats with mean 0 and deviation 1, by default by the training split's statistics.

    `mean` and `std` are a number, or one for each channel. As with torchvision's ToTensor and
    Normalize, they are on a scale of 0 to 1 for 8-bit images. Padding stays as it is.
    """

    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    _known: dict[Any, tuple[Tensor, Tensor]] = field(default_factory=dict, init=False, repr=False)

    def _of_sample(self, x: Tensor) -> Tensor:
        # The figures are for an image's first axis, and for a row's or a sequence's last.
        return super()._of_sample(x) if x.ndim > 2 else self._of_batch(x)

    def _of_padded(self, x: Tensor, padding: Padding) -> Tensor:
        result = self._of_batch(x)
        for axis in padding.varying_axes:
            later = [1] * (x.ndim - 2 - axis)
            lengths = _on(x, padding.shapes[:, axis].copy()).view(-1, *[1] * (x.ndim - 1))
            places = torch.arange(x.shape[1 + axis], device=x.device).view(-1, *later)
            result = torch.where(places < lengths, result, x)
        return result

    def _of_batch(self, x: Tensor) -> Tensor:
        stored = current_context().stored
        mean, std = self._figures(stored)
        are_given, is_small = self.mean is not None, max(map(abs, mean)) <= 1
        are_scaled = are_given and is_small and (x.dtype == torch.uint8 or max(std) <= 1)
        may_be_either = x.dtype != torch.uint8 and _has_bright_bytes(stored)
        if are_scaled and x.dtype == torch.uint8:
            mean, std = (tuple(_WHITE * figure for figure in own) for own in (mean, std))
        is_new = (key := (mean, std, x.device, x.ndim)) not in self._known
        if is_new:
            shape = (-1, *[1] * (x.ndim - 2))
            factors = 1 / np.array([deviation or 1 for deviation in std])
            pair = (np.reshape(v, shape).astype(np.float32) for v in (-factors * mean, factors))
            self._known[key] = _on(x, next(pair)), _on(x, next(pair))
        shift, scale = self._known[key]
        x = x if x.is_floating_point() else x.float()
        if may_be_either and are_scaled:
            scale = torch.where(_is_scaled(x), scale, scale / _WHITE)
        elif may_be_either and not are_given:
            scale = torch.where(_is_scaled(x), scale * _WHITE, scale)
        result = torch.addcmul(shift, x, scale)
        if is_new and are_given and abs(found := result.nanmean().item()) > _ABSURD_MEAN:
            warn(
                f"Normalize gives values with a mean of {found:.0f}, not 0. Its mean and std seem "
                "meant for values on another scale: scale x first, or give figures on x's scale."
            )
        return result

    def _figures(self, stored: StoredInput | None) -> tuple[tuple[float, ...], tuple[float, ...]]:
        if self.mean is not None and self.std is not None:
            return tuple(np.ravel(self.mean).tolist()), tuple(np.ravel(self.std).tolist())
        if self.mean is None and self.std is None and stored and stored.field.statistics:
            statistics = stored.training_statistics or {}
            channels = statistics.get("channels", [statistics])
            return tuple(c["mean"] or 0 for c in channels), tuple(c["std"] for c in channels)
        raise UsageError(
            "Normalize needs both mean and std, or neither as a dataset's transform or a Loader's "
            'batch_transform. The stored ones are in data.statistics["x"].'
        )


def _has_bright_bytes(stored: StoredInput | None) -> bool:
    """Whether the stored values are bytes that can be told from the same scaled to 0 to 1."""
    if stored is None or stored.field.dtype != "uint8":
        return False
    return bool(((stored.field.statistics or {}).get("max") or 0) > 2 * _DARK)


def _is_scaled(x: Tensor) -> Tensor:
    """Whether floats that were bytes have been divided. A tensor, so as not to wait for a GPU."""
    some = x.flatten()[:: 1 + x.numel() // 4093]
    return x.amax() <= torch.where((some == some.round()).all(), 1, _DARK)


@dataclass
class Pad(_Transform):
    """A border: one width, (left and right, top and bottom), or (left, top, right, bottom)."""

    padding: int | Sequence[int]
    fill: float = 0

    def _of_batch(self, x: Tensor) -> Tensor:
        left, top, right, bottom = np.resize(self.padding, 4).tolist()
        _note_move(self, np.any(self.padding))
        return functional.pad(x, (left, right, top, bottom), value=self.fill)


@dataclass
class Resize(_Transform):
    """To a short side, or a height and a width. It is bilinear, with antialiasing."""

    size: int | Sequence[int]

    def _of_batch(self, x: Tensor) -> Tensor:
        before = x.shape[-2], x.shape[-1]
        if (size := resized_size(before, parse_image_size(self.size, "size"), None)) == before:
            return x
        _note_move(self, True)
        planes = x.reshape(-1, 1, *before).to(torch.promote_types(x.dtype, torch.float32))
        scaled = functional.interpolate(planes, size, mode="bilinear", antialias=True)
        scaled = scaled if x.is_floating_point() else scaled.round_()
        return scaled.to(x.dtype).reshape(*x.shape[:-2], *size)


@dataclass
class CenterCrop(_Transform):
    """The middle of each image. One that is too small gets a black border."""

    size: int | Sequence[int]

    def _of_batch(self, x: Tensor) -> Tensor:
        (height, width), (rows, cells) = _size(self.size), x.shape[-2:]
        _note_move(self, (rows, cells) != (height, width))
        top, left = centre_corner((rows, cells), (height, width)).tolist()
        return functional.pad(
            x, (-left, left + width - cells, -top, top + height - rows)
        ).contiguous()


@dataclass
class RandomCrop(_Transform):
    """A part of each image from a random place, after adding a border of `padding`."""

    size: int | Sequence[int]
    padding: int | Sequence[int] = 0

    def _of_batch(self, x: Tensor) -> Tensor:
        x = Pad(self.padding)._of_batch(x) if np.any(self.padding) else x
        height, width = size = _size(self.size)
        if (spare := np.subtract(x.shape[-2:], size)).min() < 0:
            raise UsageError(f"RandomCrop: expected images of at least {size}, found {x.shape}.")
        _note_move(self, spare.any())
        top, left = _on(
            x, current_context().random.integers(0, spare, (len(x), 2), endpoint=True).T.copy()
        )
        crops = x.unfold(-2, height, 1).unfold(-2, width, 1).movedim((-4, -3), (1, 2))
        return crops[torch.arange(len(x), device=x.device), top, left].contiguous()


@dataclass
class RandomResizedCrop(_Transform):
    """A part of random area and proportions, scaled bilinearly to `size`.

    It antialiases only where it runs while images are decoded, at the start of a `transform`.
    """

    size: int | Sequence[int]
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)

    def _of_batch(self, x: Tensor) -> Tensor:
        _note_move(self, True)
        random, whole = current_context().random, np.array(x.shape[:-3:-1])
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
class RandomHorizontalFlip(_Transform):
    """Each image mirrored with the chance `p`."""

    p: float = 0.5

    def _of_batch(self, x: Tensor) -> Tensor:
        _note_move(self, self.p > 0)
        flipped = _on(x, current_context().random.random((len(x), *[1] * (x.ndim - 1))) < self.p)
        return torch.where(flipped, x.flip(-1), x)


def _note_move(transform: object, moves_pixels: object) -> None:
    if moves_pixels:
        current_context().moved_by = type(transform).__name__


def _on(x: Tensor, values: Array) -> Tensor:
    return torch.from_numpy(values).to(x.device, non_blocking=True)


def _size(size: int | Sequence[int]) -> tuple[int, int]:
    return height_and_width(parse_image_size(size, "size"))
