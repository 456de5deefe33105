"""Giving each column of a table or a sequence the mean 0 and the deviation 1."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dataconv.errors import warn
from dataconv.fields import Field

# A deviation below this share of the mean is the rounding of a column that never changes.
_ROUNDING = 1e-13
_NO_CATEGORY = -1


def is_transposed(x: Tensor) -> bool:
    """Whether a batch is a view with its last two axes swapped."""
    return x.ndim > 2 and x.stride(-2) == 1 and x.stride(-1) > 1 and x.shape[-1] > 1


class ColumnScaler:
    """`figures` are the training split's `columns`, as its statistics have them."""

    def __init__(self, field: Field, figures: dict[str, Any]) -> None:
        self._field = field
        mean, std = (np.nan_to_num(np.array(figures[n], np.float64)) for n in ("mean", "std"))
        std[std <= _ROUNDING * np.abs(mean)] = 1
        fill, categories = np.zeros(len(mean)), field.category_places
        mean[categories], std[categories], fill[categories] = 0, 1, _NO_CATEGORY
        self._figures = np.stack([mean, std, fill])
        self._tensors: dict[tuple[torch.device, torch.dtype, int], tuple[Tensor, ...]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tensors": {}}

    def axis_in(self, x: Tensor) -> int | None:
        """The batch's axis of columns, from the end, which an earlier step may have moved."""
        stored, count = self._field.column_axis or -1, self._figures.shape[1]
        # A transposed view shows itself by its strides, and a slice by its gaps.
        axes = (-3 - stored, stored) if is_transposed(x) else (stored, -3 - stored)
        for axis in axes[: 1 + (is_transposed(x) or x.is_contiguous())]:
            if x.ndim > -axis and x.shape[axis] == count:
                return axis
        if self._field.columns:
            warn(
                f"Normalize() expected the {count:,} stored columns, found samples of shape "
                f"{tuple(x.shape[1:])}, and takes one mean and std for all values. For each "
                "column's own, put it before the step that changes the shape."
            )
        return None

    def normalized(self, x: Tensor, axis: int) -> Tensor:
        dtype = torch.promote_types(x.dtype, torch.float32)
        if (key := (x.device, dtype, axis)) not in self._tensors:
            figures = torch.from_numpy(self._figures).to(dtype).to(x.device)
            self._tensors[key] = tuple(figures[:, :, None] if axis == -2 else figures)
        mean, std, fill = self._tensors[key]
        # Subtracting first keeps the digits of a column that lies far from 0, as times do.
        result = (x - mean).div_(std)
        return torch.where(result.isnan(), fill, result)
