"""Handing pixels to Pillow.

Pillow and the resizer want four bytes for a colour pixel. So JPEGs are decoded with a spare byte,
and their pixels travel as a view of the other three, which Pillow can then take without a copy.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from dataconv.core.dtypes import Array

if TYPE_CHECKING:
    from PIL.Image import Image


def to_pil(pixels: Array) -> Image:
    """From (height, width, channels) or (height, width)."""
    from PIL import Image

    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def with_spare_byte(pixels: Array) -> Array:
    """The array of four channels whose first three these pixels are, or else the pixels."""
    base = pixels.base
    if not isinstance(base, np.ndarray) or base.shape != (*pixels.shape[:2], 4):
        return pixels
    is_view = pixels.__array_interface__ == base[..., :3].__array_interface__
    return base if is_view and base.dtype == np.uint8 and base.flags.c_contiguous else pixels


def shared(pixels: Array, mode: str = "RGBX") -> Image:
    """An image that is only to be read. It has this `mode` where that spares a copy."""
    from PIL import Image

    if (padded := with_spare_byte(pixels)) is pixels:
        return to_pil(pixels)
    return Image.frombuffer(mode, padded.shape[1::-1], padded, "raw", mode, 0, 1)
