"""Transforms for the Loader's `batch_transform`, on the device, or for a dataset's `transform`.

Batches of images are (batch, channels, height, width). Each sample gets its own random numbers, and
keeps to its true size within a padded batch. In a Loader the numbers depend on its seed, the epoch,
the rank and the batch's number; elsewhere on torch's seed. A sample's masks, boxes and further
images are moved with its input.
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

from dataconv.codecs.image import height_and_width, resized_size, to_pil
from dataconv.column_scaler import is_transposed
from dataconv.dtypes import Array
from dataconv.errors import UsageError, warn
from dataconv.geometry import centre_corner, on_grid
from dataconv.moves import Move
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
        if getattr(given, "mode", None) in ("L", "RGB") and not isinstance(self, Normalize):
            return as_tensor_or_pil(self._of_sample, given)  # type: ignore[no-any-return]
        if not isinstance(given, Tensor):
            raise UsageError(
                f"dataconv's {type(self).__name__}: expected a tensor, found "
                f"{type(given).__name__}. Put it after the step that makes one, such as ToTensor."
            )
        context = current_context()
        if context.has_samples and context.stored and x.ndim == len(context.stored.field.shape):
            return self._of_sample(x)
        for padding in reversed(context.paddings):
            if padding.describes(x.shape):
                return self._of_padded(x, padding)
        return self._of_batch(x)

    def _of_batch(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _of_sample(self, x: Tensor) -> Tensor:
        return self._of_batch(x[None])[0]

    def _of_padded(self, x: Tensor, padding: Padding) -> Tensor:
        """Each sample by itself at its true size, padded again if they still differ."""
        varying, own, moves = padding.varying_axes, [], current_context().moves
        earlier = len(moves or ())
        for sample, shape in zip(x, padding.shapes.tolist(), strict=True):
            true = tuple(slice(n if axis in varying else None) for axis, n in enumerate(shape))
            own.append(self._of_sample(sample[true]))
        if moves and (each := (len(moves) - earlier) // len(own)):
            moves[earlier:] = [Move.joined(moves[earlier + n :: each]) for n in range(each)]
        padding = Padding(np.array([sample.shape for sample in own]), padding.value)
        if not padding.varying_axes:
            return torch.stack(own)
        current_context().paddings.append(padding)
        batch = own[0].new_full((len(own), *padding.shapes.max(axis=0).tolist()), padding.value)
        for target, sample in zip(batch, own, strict=True):
            target[tuple(map(slice, sample.shape))] = sample
        return batch


def as_tensor_or_pil(change: Callable[[Tensor], Tensor], image: Any) -> Any:
    """Change an image's planes, and give it back in the type that it had."""
    if isinstance(image, Tensor):
        return change(image)
    planes = torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)
    return to_pil(change(planes).permute(1, 2, 0).numpy())


@dataclass
class Normalize(_Transform):
    """Floats with mean 0 and deviation 1, by default by the training split's statistics.

    `mean` and `std` are a number, or one for each channel or column. As with torchvision's ToTensor
    and Normalize, they are on a scale of 0 to 1 for 8-bit images. Padding stays as it is.

    Without them, each column of a table or a sequence has its own figures. A missing value then
    becomes 0, its column's mean. Category numbers stay as they are, and a missing one becomes -1.
    """

    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    _known: dict[Any, tuple[Tensor, Tensor]] = field(default_factory=dict, init=False, repr=False)

    def _of_sample(self, x: Tensor) -> Tensor:
        return super()._of_sample(x) if x.ndim else self._of_batch(x)

    def _of_padded(self, x: Tensor, padding: Padding) -> Tensor:
        is_true = torch.ones((), dtype=torch.bool, device=x.device)
        for axis in padding.varying_axes:
            later = [1] * (x.ndim - 2 - axis)
            lengths = on_device_of(x, padding.shapes[:, axis].copy()).view(-1, *[1] * (x.ndim - 1))
            places = torch.arange(x.shape[1 + axis], device=x.device).view(-1, *later)
            is_true = is_true & (places < lengths)
        # An earlier step may have moved or changed the padding, which is then like any value.
        is_intact = (
            is_true | (x.isnan() if math.isnan(padding.value) else x == padding.value)
        ).all()
        return torch.where(is_true | ~is_intact, self._of_batch(x), x)

    def _of_batch(self, x: Tensor) -> Tensor:
        context = current_context()
        if self.mean is None and self.std is None and context.stored:
            if (columns := context.stored.columns) and (axis := columns.axis_in(x)):
                if context.moved_by:
                    warn(
                        f"Normalize() has figures for each column, which {context.moved_by} has "
                        "moved. Put Normalize first, or for images convert with --shape 1,H,W."
                    )
                return columns.normalized(x, axis)
        mean, std = self._figures(context.stored)
        is_scaled = context.is_scaled.get(id(self)) if x.is_floating_point() else None
        factor = 1.0
        if self.mean is None:
            factor = 1 / _WHITE if is_scaled else 1
        elif max(map(abs, mean)) <= 1:
            are_bytes_cast = is_scaled is False and max(std) <= 1 < _stored_mean(context.stored)
            factor = _WHITE if x.dtype == torch.uint8 or are_bytes_cast else 1
        shape = _shape_of_figures(max(len(mean), len(std)), x, context.stored)
        is_new = (key := (mean, std, factor, x.device, shape)) not in self._known
        if is_new:
            factors = 1 / np.array([factor * deviation or 1 for deviation in std])
            pair = -factors * factor * mean, factors
            shift, scale = (on_device_of(x, np.reshape(v, shape).astype(np.float32)) for v in pair)
            self._known[key] = shift, scale
        shift, scale = self._known[key]
        result = torch.addcmul(shift, x if x.is_floating_point() else x.float(), scale)
        if is_new and x.numel():
            self._check_scale(x, result, context.stored, is_scaled)
        return result

    def _check_scale(
        self, x: Tensor, result: Tensor, stored: StoredInput | None, is_scaled: bool | None
    ) -> None:
        """Warn where the user's own code has left the values on another scale than the figures."""
        if self.mean is not None or is_scaled:
            if abs(found := result.nanmean().item()) > _ABSURD_MEAN:
                warn(
                    f"Normalize gives values with a mean of {found:.0f}, not 0. Its mean and std "
                    "seem meant for values on another scale: scale x first, or give figures on "
                    "x's scale."
                )
        elif is_scaled is None and stored and stored.field.dtype.startswith("uint"):
            if x.is_floating_point() and 0 < x.amax() <= 1 < _stored_mean(stored):
                warn(
                    "Normalize() takes the statistics of the stored whole numbers, and gets values "
                    "of at most 1. Leave out the step that scales them, or give a mean and std."
                )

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


def _shape_of_figures(count: int, x: Tensor, stored: StoredInput | None) -> tuple[int, ...]:
    """The shape in which so many means lie along the channels or the columns of a batch."""
    if x.ndim == 3 and count == x.shape[2] > 1:
        field = stored.field if stored else None
        has_columns_last = field and len(field.shape) < 3 and not field.time_axis
        if (has_columns_last and not is_transposed(x)) or count != x.shape[1]:
            return (-1,)
    # A gray image takes three figures, and gets three channels.
    if x.ndim > 1 and count != 1 and x.shape[1] not in (count, 1):
        raise UsageError(
            f"Normalize: expected a mean and a std for each channel or column of samples of shape "
            f"{tuple(x.shape[1:])}, found {count}. Give those, or one number for all."
        )
    return (-1, *[1] * (x.ndim - 2))


def _stored_mean(stored: StoredInput | None) -> float:
    return float(((stored and stored.field.statistics) or {}).get("mean") or 0)


@dataclass
class Pad(_Transform):
    """A border: one width, (left and right, top and bottom), or (left, top, right, bottom)."""

    padding: int | Sequence[int]
    fill: float = 0

    def _of_batch(self, x: Tensor) -> Tensor:
        left, top, right, bottom = np.resize(self.padding, 4).tolist()
        size = x.shape[-2] + top + bottom, x.shape[-1] + left + right
        _note_move(self, np.any(self.padding), x, Move.cut, (-top, -left), size)
        return functional.pad(x, (left, right, top, bottom), value=self.fill)


@dataclass
class Resize(_Transform):
    """To a short side, or a height and a width. It is bilinear, with antialiasing."""

    size: int | Sequence[int]

    def _of_batch(self, x: Tensor) -> Tensor:
        before = x.shape[-2], x.shape[-1]
        size = resized_size(before, parse_image_size(self.size, "size"), None)
        _note_move(self, size != before, x, Move.resize, size)
        return x if size == before else rescaled(x, size)


def rescaled(x: Tensor, size: Sequence[int]) -> Tensor:
    planes = x.reshape(-1, 1, *x.shape[-2:]).to(torch.promote_types(x.dtype, torch.float32))
    scaled = functional.interpolate(planes, tuple(size), mode="bilinear", antialias=True)
    scaled = scaled if x.is_floating_point() else scaled.round_()
    return scaled.to(x.dtype).reshape(*x.shape[:-2], *size)


@dataclass
class CenterCrop(_Transform):
    """The middle of each image. One that is too small gets a black border."""

    size: int | Sequence[int]

    def _of_batch(self, x: Tensor) -> Tensor:
        _require_planes(self, x)
        (height, width), (rows, cells) = _size(self.size), x.shape[-2:]
        top, left = on_grid(
            centre_corner((rows, cells), (height, width)), current_context().grid
        ).tolist()
        _note_move(
            self, (rows, cells) != (height, width), x, Move.cut, (top, left), (height, width)
        )
        return functional.pad(
            x, (-left, left + width - cells, -top, top + height - rows)
        ).contiguous()


@dataclass
class RandomCrop(_Transform):
    """A part of each image from a random place, after adding a border of `padding`."""

    size: int | Sequence[int]
    padding: int | Sequence[int] = 0

    def _of_batch(self, x: Tensor) -> Tensor:
        _require_planes(self, x)
        x = Pad(self.padding)._of_batch(x) if np.any(self.padding) else x
        height, width = size = _size(self.size)
        if (spare := np.subtract(x.shape[-2:], size)).min() < 0:
            raise UsageError(
                f"RandomCrop: expected images of at least {height} x {width}, found one of "
                f"{x.shape[-2]} x {x.shape[-1]}. Put a Resize before it, or give it padding."
            )
        context = current_context()
        corners = on_grid(
            context.random.integers(0, spare, (len(x), 2), endpoint=True), context.grid
        )
        _note_move(self, spare.any(), x, Move.cut, corners, size)
        top, left = on_device_of(x, corners.T.copy())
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
        random, whole = current_context().random, np.array(x.shape[:-3:-1])
        area = random.uniform(*self.scale, (_TRIES, len(x), 1)) * whole.prod()
        ratio = np.exp(random.uniform(math.log(self.ratio[0]), math.log(self.ratio[1]), area.shape))
        tried = np.sqrt(area * ratio ** np.array([1, -1])) / whole
        first_that_fits = (tried <= 1).all(axis=2).argmax(axis=0)
        extent = tried[first_that_fits, np.arange(len(x))]
        extent /= np.maximum(1, extent.max(axis=1, keepdims=True))
        corner = (random.uniform(-1, 1, extent.shape) + 1) / 2 * (1 - extent)
        move = Move.resize(_sizes(x), _size(self.size))
        move = move._replace(corners=(corner * whole)[:, ::-1], extents=(extent * whole)[:, ::-1])
        _note_move(self, True, x, lambda sizes: move)
        return sampled(x, move)


def sampled(x: Tensor, move: Move) -> Tensor:
    """Bilinear crops whose corners lie between pixels."""
    theta = np.zeros((len(x), 2, 3), np.float32)
    theta[:, [1, 0], [1, 0]] = move.extents / move.before
    theta[:, ::-1, 2] = (2 * move.corners + move.extents) / move.before - 1
    grid = functional.affine_grid(
        on_device_of(x, theta), [*x.shape[:2], *move.sizes[0].tolist()], False
    )
    scaled = functional.grid_sample(x.float(), grid, padding_mode="border", align_corners=False)
    return (scaled if x.is_floating_point() else scaled.round_()).to(x.dtype)


@dataclass
class RandomHorizontalFlip(_Transform):
    """Each image mirrored with the chance `p`."""

    p: float = 0.5

    def _of_batch(self, x: Tensor) -> Tensor:
        flipped = current_context().random.random(len(x)) < self.p
        _note_move(self, self.p > 0, x, Move.flip, 1, flipped)
        return torch.where(on_device_of(x, flipped).view(-1, *[1] * (x.ndim - 1)), x.flip(-1), x)


def _require_planes(transform: object, x: Tensor) -> None:
    context = current_context()
    is_batch = context.stored is not None and not context.has_samples
    if x.ndim < (3 if is_batch or isinstance(transform, RandomCrop) else 2):
        raise UsageError(
            f"{type(transform).__name__}: expected samples with a height and a width, found the "
            f"shape {tuple(x.shape[1:])}. To cut sequences along time, open the dataset with "
            "crop=STEPS, and random_crop=True for a random place."
        )


def _note_move(
    transform: object, moves_pixels: object, x: Tensor, make: Callable[..., Move], *arguments: Any
) -> None:
    """Tell the context what is done to x. `make` gets the images' sizes and the arguments."""
    context = current_context()
    if moves_pixels:
        context.moved_by = type(transform).__name__
    if context.moves is not None:
        context.moves.append(make(_sizes(x), *arguments))


def _sizes(x: Tensor) -> Array:
    return np.tile(x.shape[-2:], (len(x), 1))


def on_device_of(x: Tensor, values: Array) -> Tensor:
    # CUDA has read unpinned memory when the call returns. MPS may read it after it is freed.
    return torch.from_numpy(values).to(x.device, non_blocking=x.is_cuda)


def _size(size: int | Sequence[int]) -> tuple[int, int]:
    return height_and_width(parse_image_size(size, "size"))
