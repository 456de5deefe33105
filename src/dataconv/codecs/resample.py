"""Resizing uint8 images for a batch, with the kernel that torchvision uses.

Images are (channels, height, width). Their values may be uint32, whose low bytes are the pixels.
"""

from __future__ import annotations

from itertools import accumulate
from typing import Any

import numpy as np

from dataconv.dtypes import Array
from dataconv.geometry import PILLOWS_BICUBIC, Filter
from dataconv.recycler import Scratch


def rgbx_planes(rgbx: Array, start: int, height: int, width: int) -> Array:
    """View RGBX pixels as three planes of uint32, each with its channel in the low byte.

    Narrowing them to bytes is vectorised, and three times as fast as a transposing copy. It reads
    a little past the last pixel, so `rgbx` needs a spare one.
    """
    return np.ndarray((3, height, width), np.uint32, rgbx, start, (1, 4 * width, 4))


class Resampler:
    """One thread's buffers. torch is fast only with channels last, and so gets RGBX pixels."""

    def __init__(self) -> None:
        # Conversions import this module, and start without torch.
        import torch

        self._from_numpy, self._inference_mode = torch.from_numpy, torch.inference_mode
        # These are what `interpolate` calls, which can't write into a buffer.
        kernels: Any = torch._C._nn
        self._kernels = {
            ("bilinear", True): kernels._upsample_bilinear2d_aa,
            ("bicubic", True): kernels._upsample_bicubic2d_aa,
            ("bilinear", False): kernels.upsample_bilinear2d,
            ("bicubic", False): kernels.upsample_bicubic2d,
            PILLOWS_BICUBIC[:2]: _pillows_bicubic,
        }
        self._inputs = Scratch()
        self._outputs: list[tuple[list[int], Any, Array]] = []

    def resized(
        self, images: list[Array], sizes: list[list[int]], filters: list[Filter]
    ) -> list[Array]:
        """The results are overwritten by the next call, once that has read its images."""
        shapes = [image.shape for image in images]
        starts = [0, *accumulate([4 * height * width for _, height, width in shapes])]
        memory, copies, sources = self._inputs.bytes(starts[-1]), [], []
        for image, (channels, height, width), start in zip(images, shapes, starts, strict=False):
            # torch would make a crop contiguous itself, but on a further team of threads.
            rgbx = _channels_last(memory, start, height, width)
            if image.itemsize == 4 or channels == 1:
                copies.append((np.ndarray((height, width), np.uint32, memory, start), image[0]))
            else:
                copies += zip(rgbx[0], image, strict=False)
            sources.append(self._from_numpy(rgbx))
        outputs, kernels = self._outputs_for(sizes), [self._kernels[own[:2]] for own in filters]
        for target, pixels in copies:
            target[...] = pixels
        for kernel, source, (size, output, _) in zip(kernels, sources, outputs, strict=True):
            kernel(source, size, False, out=output)
        pairs = zip(outputs, shapes, strict=True)
        return [planes if shape[0] == 3 else planes[:1] for (_, _, planes), shape in pairs]

    def _outputs_for(self, sizes: list[list[int]]) -> list[tuple[list[int], Any, Array]]:
        for number, size in enumerate(sizes):
            if number == len(self._outputs) or self._outputs[number][0] != size:
                memory = np.empty(4 * size[0] * size[1] + 4, np.uint8)
                # One that is made in inference mode can't be written to outside it.
                with self._inference_mode(False):
                    tensor = self._from_numpy(_channels_last(memory, 0, *size))
                self._outputs[number : number + 1] = [(size, tensor, rgbx_planes(memory, 0, *size))]
        return self._outputs[: len(sizes)]


def _pillows_bicubic(source: Any, size: list[int], _align_corners: bool, out: Any) -> None:
    from PIL import Image  # Conversions import this module, and most need no Pillow.

    rgbx = source.numpy()[0].transpose(1, 2, 0)
    image = Image.frombuffer("RGBX", (rgbx.shape[1], rgbx.shape[0]), rgbx, "raw", "RGBX", 0, 1)
    resized = image.resize((size[1], size[0]), Image.Resampling.BICUBIC)
    out.numpy()[0].transpose(1, 2, 0)[...] = np.asarray(resized)


def _channels_last(rgbx: Array, start: int, height: int, width: int) -> Array:
    strides = 4 * height * width, 1, 4 * width, 4
    return np.ndarray((1, 4, height, width), np.uint8, rgbx, start, strides)
