"""What the kinds and the preview share in drawing on matplotlib's axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dataconv.dtypes import Array, computable
from dataconv.messages import quoted


def shown_bands(count: int) -> list[int]:
    """The bands that a preview draws as red, green and blue, or the one that it draws in gray."""
    if count <= 4:
        return [0, 1, 2] if count > 2 else [0]
    # Neighbouring bands are much alike, and the outermost are often noisy.
    return [3 * count // 4, count // 2, count // 4]


def thinned(planes: Array) -> Array:
    """No more of an image's or a mask's pixels than a preview can show."""
    step = 1 + min(planes.shape[-2:]) // 400
    return computable(planes)[..., ::step, ::step]


def draw_pixels(axes: Any, pixels: Array, shape: Sequence[int], **options: Any) -> None:
    """Draw thinned pixels at the coordinates of the whole `shape`, which boxes are in."""
    axes.imshow(pixels, extent=(0, shape[-1], shape[-2], 0), **options)
    axes.axis("off")


def stretched(values: Array, percent: float) -> Array:
    """From 0 to 1, with that share of the values cut off at each end. Missing ones are 0."""
    finite = values[np.isfinite(values)]
    low, high = np.percentile(finite, [percent, 100 - percent]) if finite.size else (0, 0)
    scaled: Array = np.nan_to_num((values - low) / ((high - low) or 1))
    return scaled.clip(0, 1)


def draw_text(axes: Any, text: str) -> None:
    axes.text(0, 0.5, quoted(text, 28), fontsize=7, parse_math=False)
    axes.axis("off")
