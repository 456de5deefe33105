"""Decoding and cropping a batch of images on threads, straight into one array."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
import simplejpeg
import torch
from torch.utils.data import get_worker_info

from dataconv.core import system
from dataconv.core.columns import IMAGE
from dataconv.core.dtypes import Array
from dataconv.core.errors import BadSample
from dataconv.core.images.decoding import decode, jpeg_orientation, jpeg_top
from dataconv.core.images.editing import Size, centre, overlap
from dataconv.core.manifest import Field
from dataconv.datasets.recycling import Recycler
from dataconv.datasets.tensors import torch_seeded

# How many batches are read side by side, sharing the processors with this thread's.
BATCHES_AT_ONCE = ContextVar("dataconv batches at once", default=1)
_MOST_THREADS = 16
# Less work than this takes no longer than starting a thread, or is mostly Python's.
_PIXELS_A_THREAD = 400_000
_SMALL_IMAGE = 64 * 64


@dataclass(frozen=True)
class ImageReading:
    crop: Size | None
    random_crop: bool
    fast_decode: bool
    _spares: Recycler = dataclasses.field(default_factory=Recycler)

    def read(
        self, field: Field, pieces: list[Array], shapes: Array, random: np.random.Generator | None
    ) -> Array | list[Array]:
        """The images stacked, or as a list if they differ in size. Raises BadSample."""
        sizes = shapes[:, 1:]
        size = self.crop or (None if None in field.shape else field.shape[1:])
        dtype, corners = field.stored_dtype, self._corners(sizes, random)
        images: Any = (
            self._spares.empty((len(pieces), field.shape[0], *size), dtype)
            if size
            else [np.empty(shape, dtype) for shape in shapes.tolist()]
        )
        all_shapes, all_corners, jobs = shapes.tolist(), corners.tolist(), iter(range(len(pieces)))
        # One spare pixel, since `_planes` reads a little past the last.
        room = 4 * int(sizes.prod(axis=1).max()) + 4

        def work() -> None:
            scratch = np.empty(room * (field.encoding == IMAGE), np.uint8)
            for row in jobs:
                shape, (top, left), target = all_shapes[row], all_corners[row], images[row]
                _, height, width = target.shape
                if field.encoding == IMAGE:
                    image = self._decoded(pieces[row], shape, top + height, scratch)
                else:
                    image = pieces[row].reshape(shape)
                if top < 0 or left < 0 or top + height > shape[1] or left + width > shape[2]:
                    rows, to_rows = overlap(top, shape[1], height)
                    cells, to_cells = overlap(left, shape[2], width)
                    target[:] = 0
                    target[:, to_rows, to_cells] = image[:, rows, cells]
                else:
                    target[:] = image[:, top : top + height, left : left + width]

        pixels = int(sizes.prod(axis=1).sum())
        _on_threads(work, pixels // _PIXELS_A_THREAD if pixels > _SMALL_IMAGE * len(pieces) else 1)
        return images  # type: ignore[no-any-return]

    def _corners(self, sizes: Array, random: np.random.Generator | None) -> Array:
        if self.crop is None:
            return np.zeros_like(sizes)
        if not self.random_crop:
            return centre(sizes, self.crop)
        spare, random = sizes - self.crop, random or torch_seeded()
        return random.integers(np.minimum(spare, 0), np.maximum(spare, 0), endpoint=True)

    def _decoded(self, file: Array, shape: list[int], rows: int, scratch: Array) -> Array:
        """At least the top `rows`, channels first. The low bytes of the values are the pixels."""
        channels, height, width = shape
        if file[0] == 0xFF and jpeg_orientation(file.data) in (None, 1):
            # A last row's exact colours depend on the two rows below it.
            rows += 0 if self.fast_decode else 2
            top = jpeg_top(file.data, rows) if rows < height else None
            colours = "RGBX" if channels == 3 else "GRAY"
            # Slightly flawed files take the way that the conversion took.
            with suppress(ValueError):
                pixels: Array = simplejpeg.decode_jpeg(
                    top or file.data, colours, self.fast_decode, buffer=scratch, strict=not top
                )
                if pixels.shape[:2] == (rows if top else height, width):
                    return (
                        _planes(scratch, len(pixels), width)
                        if channels == 3
                        else pixels[None, ..., 0]
                    )
        image = decode(file.tobytes()).transpose(2, 0, 1)
        if image.shape[1:] != (height, width) or len(image) > channels:
            raise BadSample(f"expected an image of shape {tuple(shape)}, found {image.shape}")
        return image


def _planes(rgbx: Array, height: int, width: int) -> Array:
    """Narrowing these words to bytes is vectorised, and thrice as fast as a transposing copy."""
    return np.ndarray((3, height, width), np.uint32, rgbx, strides=(1, 4 * width, 4))


def _on_threads(work: Callable[[], None], wanted: int) -> None:
    """The threads last for one batch, so that none is left behind or lost in a fork."""
    worker = get_worker_info()
    sharers = worker.num_workers if worker else BATCHES_AT_ONCE.get()
    allowed = min(_MOST_THREADS, system.usable_cpus() // sharers)
    faults: list[BaseException] = []

    def guarded() -> None:
        try:
            work()
        except BaseException as fault:
            faults.append(fault)

    threads = [threading.Thread(target=guarded) for _ in range(min(wanted, allowed) - 1)]
    for thread in threads:
        thread.start()
    guarded()
    for thread in threads:
        thread.join()
    if faults:
        raise faults[0]


def to_pil(image: torch.Tensor) -> Any:
    from PIL import Image

    pixels = image.numpy()
    return Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
