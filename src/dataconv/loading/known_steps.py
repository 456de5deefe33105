"""The steps of torchvision and of `dataconv.transforms` that we can take in their place.

They are known by their exact class, and torchvision is never imported.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dataconv import geometry, transforms
from dataconv.codecs.image import height_and_width
from dataconv.geometry import Filter, Geometry, Step
from dataconv.options import parse_image_size

_BORDER = "padding fill padding_mode"
# A step with any further attribute has an argument that we don't know, or has been patched.
_ARGUMENTS = {
    name: frozenset(["training", *arguments.split()])
    for name, arguments in {
        "Compose": "transforms",
        "Resize": "size interpolation max_size antialias",
        "CenterCrop": "size",
        "RandomCrop": f"size pad_if_needed {_BORDER}",
        "RandomResizedCrop": "size scale ratio interpolation antialias",
        "RandomHorizontalFlip": "p",
        "RandomVerticalFlip": "p",
        "Pad": _BORDER,
        "ToTensor": "",
        "PILToTensor": "",
        "ToPILImage": "mode",
        "ToImage": "",
        "ToPureTensor": "",
        "ToDtype": "dtype scale",
        "ConvertImageDtype": "dtype",
        "Normalize": "mean std inplace",
        "ImageClassification": "resize_size crop_size mean std interpolation antialias",
    }.items()
}
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_RANDOM_OTHERS = "AugMix AutoAugment ColorJitter ElasticTransform ScaleJitter TrivialAugmentWide"
_MOVING = re.compile(
    "Crop|Resize|Pad|Flip|Rotation|Affine|Perspective|Elastic|Zoom|ScaleJ|Shortest"
)
_MODULES = "torchvision.transforms.", transforms.__name__
# These move pixels too.
_REFUSING_MASKS = re.compile("FiveCrop|TenCrop|Aug")

# It may change its tensor in place, unless that is uint8.
BatchStep = Callable[[Tensor], Tensor]


def is_torchvisions(step: object) -> bool:
    return type(step).__module__.startswith("torchvision.transforms.")


def is_ours(step: object) -> bool:
    return type(step).__module__ == transforms.__name__


def is_v1(step: object) -> bool:
    return is_torchvisions(step) and ".v2." not in type(step).__module__


def known_name(step: object) -> str | None:
    name = type(step).__name__
    if name in _ARGUMENTS and (is_torchvisions(step) or is_ours(step)):
        if _ARGUMENTS[name].issuperset(key for key in vars(step) if key[0] != "_"):
            if not (getattr(step, "_forward_hooks", 0) or getattr(step, "_forward_pre_hooks", 0)):
                return name
    return None


def name_of(step: Any) -> str:
    if isinstance(step, Cast | AsTensor):
        return ""
    return str(getattr(step, "__name__", type(step).__name__))


def arguments_of(step: object) -> list[Any]:
    """A copy of a known step's arguments, which tells whether the user has changed it since."""
    if not known_name(step):
        return []
    values = (value for key, value in vars(step).items() if key[0] != "_")
    return [repr(v.tolist() if isinstance(v, Tensor | np.ndarray) else v) for v in values]


def flattened(transform: Any) -> Iterator[Any]:
    """The steps of a Compose or a Sequential, with those of any within it."""
    if known_name(transform) == "Compose" or type(transform) is torch.nn.Sequential:
        for step in getattr(transform, "transforms", transform):
            yield from flattened(step)
    elif transform is not None:
        yield transform


def only_normalizes(steps: list[Any]) -> bool:
    """Whether all steps are our Normalize, which does the same to a part as to the whole."""
    return all(type(step) is transforms.Normalize for step in steps)


def unpacked(step: Any) -> list[Any]:
    """The steps within the `transforms()` of torchvision's weights. Any other stays as it is."""
    if known_name(step) != "ImageClassification":
        return [step]
    v1 = sys.modules["torchvision.transforms"]
    resize = v1.Resize(step.resize_size, step.interpolation, antialias=step.antialias)
    scale, normalize = v1.ConvertImageDtype(torch.float32), v1.Normalize(step.mean, step.std)
    return [resize, v1.CenterCrop(step.crop_size), AsTensor(), scale, normalize]


def with_inner_steps(transform: Any) -> Iterator[Any]:
    """The steps, and those that they choose among, as RandomApply does."""
    for step in flattened(transform):
        yield step
        for inner in getattr(step, "transforms", ()) if is_torchvisions(step) else ():
            yield from with_inner_steps(inner)


def has_users_code(transform: Any) -> bool:
    return not all(
        is_ours(step)
        or isinstance(step, AsTensor | Cast)
        or (is_torchvisions(step) and type(step).__name__ != "Lambda")
        for step in with_inner_steps(transform)
    )


def moves_pixels(step: Any) -> bool:
    """Whether it is a crop, a flip or the like, of torchvision's or ours, or a subclass of one."""
    ours = (own for own in type(step).__mro__ if own.__module__.startswith(_MODULES))
    return any(_MOVING.search(own.__name__) for own in ours)


def may_move(step: Any) -> bool:
    return moves_pixels(step) or _refuses_masks(step)


def _refuses_masks(step: Any) -> bool:
    return is_torchvisions(step) and bool(_REFUSING_MASKS.search(type(step).__name__))


def takes_samples(step: Any) -> bool:
    """Whether a step can be given a whole sample. The others take an image alone."""
    return not any(
        is_ours(own) or is_v1(own) or _refuses_masks(own) or isinstance(own, AsTensor | Cast)
        for own in with_inner_steps(step)
    )


def moves_samples(step: Any) -> bool:
    """Whether it is all v2's, and moves masks and boxes with their image."""
    is_v2 = takes_samples(step) and not has_users_code(step)
    return is_v2 and any(map(moves_pixels, with_inner_steps(step)))


def is_followed(step: Any, is_joint: bool) -> bool:
    """Whether the other fields can be moved as a step that runs as written moves the input."""
    if as_plain_geometry(step) or (takes_samples(step) if is_joint else moves_samples(step)):
        return True
    return all(map(is_ours, filter(may_move, with_inner_steps(step))))


def needs_one_size(step: Any) -> bool:
    """Whether a step of torchvision's counts in pixels, and so can't keep images in proportion."""
    movers = (own for own in with_inner_steps(step) if is_torchvisions(own) and moves_pixels(own))
    return any(not re.search("Flip|Rotation", type(own).__name__) for own in movers)


def as_plain_geometry(step: Any) -> Geometry | None:
    """The same done to an image of any dtype, if the step is torchvision's and has no extras."""
    steps = as_geometry(step, Form(1, is_scaled=True)) if is_torchvisions(step) else None
    filters = {getattr(own, "filter", Filter())[:2] for own in steps or ()}
    return Geometry(tuple(steps)) if steps and filters == {Filter()[:2]} else None


def by_type(step: Any) -> tuple[Any, torch.dtype | None]:
    """Of a ToDtype with a dict of dtypes: the step for images, and the dtype of masks."""
    if known_name(step) == "ToDtype" and isinstance(step.dtype, dict):
        dtypes = {getattr(key, "__name__", key): dtype for key, dtype in step.dtype.items()}
        images, masks = dtypes.pop("Image", None), dtypes.pop("Mask", None)
        if images and not any(dtypes.values()):
            return type(step)(images, step.scale), masks
    return step, None


def chooses_once(step: Any) -> bool:
    """Whether a step makes one random choice for all the images that it is given."""
    name = type(step).__name__
    if not is_torchvisions(step):
        return False
    if name in ("GaussianBlur", "JPEG"):
        return len(set(np.ravel(step.quality if name == "JPEG" else step.sigma))) > 1
    return name.startswith("Rand") or name in _RANDOM_OTHERS.split()


@dataclass(frozen=True)
class Cast:
    """A dataset's `dtype`, as the step before its transform."""

    dtype: torch.dtype

    def __call__(self, x: Tensor) -> Tensor:
        return x.to(self.dtype)


class AsTensor:
    """PILToTensor for what isn't a tensor yet."""

    def __call__(self, x: Any) -> Any:
        functions = sys.modules["torchvision.transforms.functional"]
        return x if isinstance(x, Tensor) else functions.pil_to_tensor(x)


@dataclass(frozen=True)
class Form:
    """What an 8-bit image has become. `is_scaled` says that white is 1, and no longer 255."""

    channels: int
    is_pil: bool = False
    dtype: torch.dtype = torch.uint8
    is_scaled: bool = False


def as_conversion(step: Any, form: Form) -> tuple[Form, list[BatchStep]] | None:
    """For a step that changes only an image's type: the new form, and the same for a batch."""
    name = type(step).__name__ if isinstance(step, Cast | AsTensor) else known_name(step)
    is_bytes, tensor = form.dtype == torch.uint8, replace(form, is_pil=False)
    if name in ("ToTensor", "PILToTensor") and not form.is_pil:
        return None if is_v1(step) else (form, [])
    if name == "ToTensor":
        floats = Cast(torch.get_default_dtype())
        return Form(form.channels, False, floats.dtype, True), [floats, _divided]
    if name in ("PILToTensor", "ToImage", "AsTensor"):
        return tensor, []
    if name == "ToPureTensor":
        return form, []
    if name == "ToPILImage" and is_bytes and step.mode is None and not form.is_pil:
        return replace(form, is_pil=True), []
    if name in ("Cast", "ToDtype", "ConvertImageDtype") and not form.is_pil:
        if step.dtype == form.dtype:
            return form, []
        if step.dtype in _FLOATS:
            scales = is_bytes and (name == "ConvertImageDtype" or getattr(step, "scale", False))
            scaling = [_divided if is_v1(step) else _multiplied] * bool(scales)
            after = replace(form, dtype=step.dtype, is_scaled=form.is_scaled or bool(scales))
            return after, [Cast(step.dtype), *scaling]
    return None


# torchvision's two ways differ in the last bit.
def _divided(x: Tensor) -> Tensor:
    return x.div_(255)


def _multiplied(x: Tensor) -> Tensor:
    return x.mul_(1.0 / 255)


def as_normalization(step: Any, form: Form) -> tuple[Form, list[BatchStep]] | None:
    """For a Normalize that suits the form: the new form, and the same for a batch."""
    if known_name(step) != "Normalize" or form.is_pil:
        return None
    if is_ours(step):
        dtype = torch.promote_types(form.dtype, torch.float32)
        return replace(form, dtype=dtype, is_scaled=True), [step]
    mean, std = figures_of(step)
    if form.dtype not in _FLOATS or not all(std) or {len(mean), len(std)} - {1, form.channels}:
        return None
    return replace(form, is_scaled=True), [partial(_normalized, mean, std)]


def figures_of(normalize: Any) -> list[tuple[float, ...]]:
    return [tuple(map(float, np.ravel(own))) for own in (normalize.mean, normalize.std)]


def _normalized(mean: tuple[float, ...], std: tuple[float, ...], x: Tensor) -> Tensor:
    return x.sub_(_by_channel(mean, x.dtype, x.device)).div_(_by_channel(std, x.dtype, x.device))


@lru_cache(maxsize=64)
def _by_channel(figures: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Kept, as a copy to the GPU for each batch would wait for the training step."""
    return torch.tensor(figures, dtype=dtype, device=device).view(-1, 1, 1)


class _Unmatched(Exception):
    """An argument for which we have no equal."""


def as_geometry(step: Any, form: Form) -> list[Step] | None:
    """The same done to the 8-bit image, if the step is a crop, border, resize or flip."""
    with suppress(_Unmatched):
        match known_name(step):
            case "RandomHorizontalFlip":
                return [geometry.RandomFlip(1, step.p)]
            case "RandomVerticalFlip":
                return [geometry.RandomFlip(0, step.p)]
            case "CenterCrop":
                return [geometry.CenterCrop(_size(step))]
            case "Pad":
                return [geometry.Pad(_widths(step.padding), _fill(step, form))]
            case "RandomCrop":
                return _random_crop(step, form)
            case "Resize" if is_ours(step):
                return [geometry.Resize(parse_image_size(step.size, "size"))]
            case "Resize":
                size, most = _whole_numbers(step.size, 1, (1, 2)), step.max_size
                if most is None or (len(size) == 1 and isinstance(most, int) and most > size[0]):
                    return [geometry.Resize(size, _filter(step, form), most)]
            case "RandomResizedCrop":
                scale, ratio = (tuple(map(float, pair)) for pair in (step.scale, step.ratio))
                if len(scale) == len(ratio) == 2 and 0 <= scale[0] <= scale[1]:
                    if 0 < ratio[0] <= ratio[1]:
                        filter = _filter(step, form)
                        return [geometry.RandomResizedCrop(_size(step), scale, ratio, filter)]
    return None


def _random_crop(step: Any, form: Form) -> list[Step]:
    padding, if_needed = step.padding, bool(getattr(step, "pad_if_needed", False))
    has_border = padding is not None and np.any(padding)
    fill = _fill(step, form) if has_border or if_needed else geometry.BLACK
    crop = geometry.RandomCrop(_size(step), if_needed, fill, is_v1(step))
    if not has_border:
        return [crop]
    widths = _widths(padding)
    if is_torchvisions(step) and not is_v1(step):
        left, right, top, bottom = widths
        widths = left, top, right, bottom
    return [geometry.Pad(widths, fill), crop]


def _whole_numbers(value: Any, least: int, counts: tuple[int, ...]) -> tuple[int, ...]:
    numbers = tuple(value) if isinstance(value, tuple | list) else (value,)
    if len(numbers) not in counts or not all(isinstance(n, int) and n >= least for n in numbers):
        raise _Unmatched
    return numbers


def _size(step: Any) -> geometry.Size:
    if is_ours(step):
        return height_and_width(parse_image_size(step.size, "size"))
    return height_and_width(_whole_numbers(step.size, 1, (1, 2)))


def _widths(padding: Any) -> tuple[int, ...]:
    return (_whole_numbers(padding, 0, (1, 2, 4)) * 4)[:4]


def _fill(step: Any, form: Form) -> geometry.Fill:
    fill = _whole_numbers(getattr(step, "fill", 0), 0, (1, form.channels))
    is_constant = getattr(step, "padding_mode", "constant") == "constant"
    if not is_constant or max(fill) > (0 if form.is_scaled else 255):
        raise _Unmatched
    return fill


def _filter(step: Any, form: Form) -> Filter:
    if is_ours(step):
        return Filter()
    name = getattr(step.interpolation, "value", step.interpolation)
    name = {2: "bilinear", 3: "bicubic"}.get(name, name)
    # On floats, which v1 makes of a tensor, bicubic's overshoot isn't clipped between its passes.
    is_clipped = form.is_pil or (form.dtype == torch.uint8 and not is_v1(step))
    if name != "bilinear" and (name != "bicubic" or not is_clipped):
        raise _Unmatched
    if form.channels not in (1, 3):
        raise _Unmatched
    if step.antialias not in (True, False, None):
        raise _Unmatched
    if name == "bicubic" and form.is_pil:
        return geometry.PILLOWS_BICUBIC._replace(by_corner=True)
    return Filter(name, form.is_pil or bool(step.antialias), by_corner=True)
