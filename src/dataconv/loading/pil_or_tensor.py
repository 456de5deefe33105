"""Choosing whether a transform's first step gets a PIL image, as from ImageFolder, or a tensor."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dataconv.codecs.image import to_pil
from dataconv.errors import UsageError, warn
from dataconv.fields import Field
from dataconv.loading import known_steps as known

_FROM_PIL = ("ToTensor", "PILToTensor")
_MOST_CHANNELS = 4


def first_conversion(steps: list[Any], field: Field) -> int | None:
    """The place of the step that makes a tensor, if a PIL image could reach it."""
    if field.dtype == "uint8" and (field.is_image or len(field.shape) == 2):
        for place, step in enumerate(steps):
            if isinstance(step, known.Cast) or known.known_name(step) == "ToPILImage":
                break
            if known.known_name(step) in (*_FROM_PIL, "ToImage"):
                return place
    return None


def expects_pil(steps: list[Any], field: Field) -> bool:
    place = first_conversion(steps, field)
    if place is None or known.known_name(steps[place]) not in _FROM_PIL:
        return False
    # Code that was written for our tensors may well do the scaling that this step then skips.
    if not known.is_v1(steps[place]) and known.known_name(steps[place]) == "ToTensor":
        if any(map(known.has_users_code, steps[place + 1 : place + 2])):
            warn(
                "v2.ToTensor leaves the dataset's uint8 tensors as they are, so the step after it "
                "gets values from 0 to 255. For values from 0 to 1, open the dataset with pil=True."
            )
            return False
    return True


def suits(value: Any, conversion: Any) -> bool:
    """Whether the step that makes a tensor would take the value for the image that it is."""
    if isinstance(value, np.ndarray):
        return value.ndim == 2 or (value.ndim == 3 and value.shape[2] <= _MOST_CHANNELS)
    return not (isinstance(value, Tensor) and known.is_v1(conversion))


def as_pil(image: Tensor) -> Any:
    if image.ndim == 3 and len(image) > 1 and image.dtype != torch.uint8:
        raise UsageError(
            f"pil=True: expected 8 bits a value, found colour images of {image.dtype}, which PIL "
            "can't hold. Leave pil out, or convert them with --mode rgb."
        )
    return to_pil(image.numpy().transpose(1, 2, 0) if image.ndim == 3 else image.numpy())
