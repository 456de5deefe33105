"""Resizing uint8 images for a batch, with the kernel that torchvision uses.

Images are (channels, height, width). Their values may be uint32, whose low bytes are the pixels.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from dataconv.dtypes import Array
from dataconv.geometry import Filter


def rgbx_planes(rgbx: Array, height: int, width: int) -> Array:
    """View RGBX pixels as three planes of uint32, each with its channel in the low byte.

    Narrowing them to bytes is vectorised, and three times as fast as a transposing copy. It reads
    a little past the last pixel, so `rgbx` needs a spare one.
    """
    return np.ndarray((3, height, width), np.uint32, rgbx, 0, (1, 4 * width, 4))


class Resampler:
    """One thread's buffers. torch is fast only with channels last, and so gets RGBX pixels."""

    def __init__(self) -> None:
        # Conversions import this module, and start without torch.
        import torch

        self._from_numpy = torch.from_numpy
        # These are what `interpolate` calls. Its checks would hold the GIL for 2% of an image's
        # time, and it can't write into a buffer.
        kernels: Any = torch._C._nn
        self._kernels = {
            Filter("bilinear", True): kernels._upsample_bilinear2d_aa,
            Filter("bicubic", True): kernels._upsample_bicubic2d_aa,
            Filter("bilinear", False): kernels.upsample_bilinear2d,
            Filter("bicubic", False): kernels.upsample_bicubic2d,
        }
        self._input = np.empty(0, np.uint8)
        self._size: list[int] = []

    def resized(self, image: Array, size: list[int], filter: Filter) -> Array:
        """The result is overwritten by the next."""
        channels, height, width = image.shape
        if len(self._input) < 4 * height * width:
            self._input = np.empty(4 * height * width, np.uint8)
        # torch would make a crop contiguous itself, but on a further team of threads.
        if image.itemsize == 4 or channels == 1:
            np.ndarray((height, width), np.uint32, self._input)[:] = image[0]
        else:
            for channel in range(channels):
                plane = np.ndarray((height, width), np.uint8, self._input, channel, (4 * width, 4))
                plane[:] = image[channel]
        if size != self._size:
            memory = np.empty(4 * size[0] * size[1] + 4, np.uint8)
            self._size, self._planes = size, rgbx_planes(memory, *size)
            self._output = self._as_tensor(memory, *size)
        source = self._as_tensor(self._input, height, width)
        self._kernels[filter](source, size, False, out=self._output)
        return self._planes if channels == 3 else self._planes[:1]

    def _as_tensor(self, rgbx: Array, height: int, width: int) -> Any:
        strides = 4 * height * width, 1, 4 * width, 4
        return self._from_numpy(np.ndarray((1, 4, height, width), np.uint8, rgbx, 0, strides))
