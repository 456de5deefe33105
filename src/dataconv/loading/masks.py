"""Noticing a mask that stays behind when its image is cut or flipped."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from dataconv.errors import warn


def is_per_pixel(shapes: ArrayLike, image_shapes: ArrayLike) -> bool:
    """Whether samples have their images' height and width, with any channels first or last.

    Each argument is one sample's shape, or has a row for each sample.
    """
    own, size = np.atleast_2d(shapes), np.atleast_2d(image_shapes)[:, -2:]
    if min(own.shape[1], size.shape[1]) < 2:
        return False
    return bool((own[:, -2:] == size).all() or (own[:, :2] == size).all())


def warn_of_left_behind(cause: str, image: str, others: list[str]) -> None:
    names = " and ".join(others)
    warn(
        f"{cause} changes only {image}, and leaves {names} behind, with a value for each of its "
        "pixels, so they no longer line up. Cut and flip them together instead: in the training "
        "loop, or in a subclass's __getitem__."
    )
