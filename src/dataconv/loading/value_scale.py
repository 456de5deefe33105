"""Following stored bytes through a transform's steps, to know whether white is 255 or 1."""

from __future__ import annotations

import re
from collections.abc import Iterable
from enum import Enum, auto
from typing import Any

import torch

from dataconv.errors import warn
from dataconv.fields import Field
from dataconv.loading import known_steps as known

_CASTS = ("Cast", "ToDtype", "ConvertImageDtype", "ToTensor")
# These steps of torchvision's clip floats to 1, or take 1 for white.
_COLOUR_STEPS = re.compile(
    "Jitter(?<!ScaleJitter)|Aug|Solarize|Invert|contrast|Equalize|Posterize|Sharpness|Photometric"
)


class Scale(Enum):
    BYTES = auto()
    FLOATS_TO_255 = auto()
    FLOATS_TO_1 = auto()
    UNKNOWN = auto()


def follow_scale(steps: Iterable[Any], scale: Scale, field: Field) -> tuple[dict[int, bool], Scale]:
    """By the id of each step that gets floats of a known scale, whether they run to 1.

    Also returns the scale after the last step. It warns of a step that expects the other scale.
    """
    is_scaled: dict[int, bool] = {}
    if field.dtype != "uint8":
        return is_scaled, Scale.UNKNOWN
    for step in steps:
        if scale in (Scale.FLOATS_TO_1, Scale.FLOATS_TO_255):
            is_scaled[id(step)] = scale is Scale.FLOATS_TO_1
        if scale is Scale.FLOATS_TO_255 and (field.statistics or {}).get("mean", 0) > 1:
            for inner in filter(_expects_scaled, known.with_inner_steps(step)):
                warn(
                    f"torchvision's {type(inner).__name__} expects floats from 0 to 1 here, and "
                    "gets values from 0 to 255. Leave the dataset's dtype out, and make floats "
                    "with ToTensor() or v2.ToDtype(torch.float32, scale=True)."
                )
        scale = _after(step, scale)
    return is_scaled, scale


def _after(step: Any, scale: Scale) -> Scale:
    name = type(step).__name__
    if known.has_users_code(step) or name in ("Normalize", "ImageClassification"):
        return Scale.UNKNOWN
    if name == "ToPILImage":
        return Scale.BYTES
    if name not in _CASTS:
        return scale
    dtype = getattr(step, "dtype", torch.float32)
    if not getattr(dtype, "is_floating_point", False):
        return Scale.BYTES if dtype == torch.uint8 else Scale.UNKNOWN
    if scale is Scale.FLOATS_TO_255:
        return scale
    if name in ("ToTensor", "ConvertImageDtype") or getattr(step, "scale", False):
        return Scale.FLOATS_TO_1
    return Scale.FLOATS_TO_255 if scale is Scale.BYTES else scale


def _expects_scaled(step: Any) -> bool:
    if not known.is_torchvisions(step):
        return False
    if known.known_name(step) == "Normalize":
        return max(map(max, known.figures_of(step))) < 1
    return bool(_COLOUR_STEPS.search(type(step).__name__))
