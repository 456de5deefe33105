"""Decoding and cropping a batch of images on threads, straight into one array."""

from __future__ import annotations

import dataclasses
import math
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
import simplejpeg

from dataconv.codecs.image import Size, centre_corner, crop_overlap, decode_image, jpeg_orientation
from dataconv.codecs.jpeg_crop import Excerpt, excerpts
from dataconv.dtypes import Array, DType
from dataconv.errors import BadSample

_LEAST_BYTES = 1 << 20
_SPARES = 4

_MOST_THREADS = 16
# Less work than this takes no longer than starting a thread, or is mostly Python's.
_PIXELS_A_THREAD = 400_000
_SMALL_IMAGE = 64 * 64
_PIXELS_A_JOB = 6_000_000


class Recycler:
    """Hands out large arrays, and reuses their memory once nobody holds them.

    The system zeroes fresh memory, which costs half as much as filling it with crops.
    """

    def __init__(self) -> None:
        self._spares: deque[Array] = deque(maxlen=_SPARES)

    def __reduce__(self) -> tuple[Any, ...]:
        return Recycler, ()

    def empty(self, shape: tuple[Any, ...], dtype: DType) -> Array:
        if (size := math.prod(shape) * dtype.itemsize) < _LEAST_BYTES:
            return np.empty(shape, dtype)
        memory = None
        with suppress(IndexError):
            memory = self._spares.pop()
        if memory is None or len(memory) != size:
            memory = np.empty(size, np.uint8)
        # Every view and tensor holds the lease, so it ends only when the last of them does.
        lease = _Lease(memory)
        weakref.finalize(lease, self._spares.append, memory).atexit = False
        return np.asarray(lease).view(dtype).reshape(shape)


class _Lease:
    def __init__(self, memory: Array) -> None:
        self.memory = memory
        self.__array_interface__ = memory.__array_interface__


@dataclass(frozen=True)
class Crop:
    """The part of each image to take: the whole if `size` is None, else its centre or any."""

    size: Size | None = None
    is_random: bool = False
    fast_decode: bool = False

    def corners(self, sizes: Array, random: np.random.Generator | None) -> Array:
        """Each crop's top and left. They are negative where an image is too small."""
        if self.size is None:
            return np.zeros_like(sizes)
        if not self.is_random:
            return centre_corner(sizes, self.size)
        assert random is not None
        spare = sizes - self.size
        return random.integers(np.minimum(spare, 0), np.maximum(spare, 0), endpoint=True)


@dataclass(frozen=True)
class ImageBatcher:
    """Makes batches of one field's images. `shape` is (C, H, W), with None where they differ."""

    shape: tuple[int | None, ...]
    dtype: DType
    is_encoded: bool
    crop: Crop
    _recycler: Recycler = dataclasses.field(default_factory=Recycler)

    def read(
        self, views: list[Array], shapes: Array, random: np.random.Generator | None, cpus: int
    ) -> Array | list[Array]:
        """The images stacked, or as a list if they differ in size. Raises BadSample."""
        sizes = shapes[:, 1:]
        size = self.crop.size or (None if None in self.shape else self.shape[1:])
        corners = self.crop.corners(sizes, random)
        images: Any = (
            self._recycler.empty((len(views), self.shape[0], *size), self.dtype)
            if size
            else [np.empty(shape, self.dtype) for shape in shapes.tolist()]
        )
        pixels, count = sizes.prod(axis=1), len(views)
        threads = _thread_count(int(pixels.sum()), count, cpus)
        # Large jobs spare Python's time, but threads need several each to end together.
        step = max(1, min(_PIXELS_A_JOB // int(pixels.max()), count // (4 * threads - 3)))
        jobs = iter([slice(start, start + step) for start in range(0, count, step)])
        boxes = np.hstack([corners, corners + (size or sizes)])

        def cut() -> None:
            for rows in jobs:
                _cut_out(views[rows], sizes[rows], corners[rows], images[rows])

        def fill() -> None:
            # One spare pixel, since `_planes` reads a little past the last.
            scratch = np.empty((4 * int(pixels.max()) + 4) * self.is_encoded, np.uint8)
            for rows in jobs:
                found = self._pixels(views[rows], shapes[rows], boxes[rows], scratch)
                for target, box, (image, origin) in zip(
                    images[rows], boxes[rows].tolist(), found, strict=True
                ):
                    _copy_crop(image, box[0] - origin[0], box[1] - origin[1], target)

        only_cuts = not self.is_encoded and self.crop.size and (sizes >= self.crop.size).all()
        _on_threads(cut if only_cuts else fill, threads)
        return images  # type: ignore[no-any-return]

    def _pixels(
        self, views: list[Array], shapes: Array, boxes: Array, scratch: Array
    ) -> Iterator[tuple[Array, Sequence[int]]]:
        """Yield (CHW pixels that cover the box, their origin). The next overwrites `scratch`."""
        all_shapes = shapes.tolist()
        if not self.is_encoded:
            return zip(map(np.ndarray.reshape, views, all_shapes), repeat((0, 0)))
        # A pixel's exact colour depends on those up to two away.
        needed = boxes if self.crop.fast_decode else boxes + np.array([-2, -2, 2, 2])
        parts = excerpts(views, shapes[:, 1:], needed)
        return map(partial(self._decoded, scratch), views, all_shapes, parts)

    def _decoded(
        self, scratch: Array, file: Array, shape: list[int], part: Excerpt
    ) -> tuple[Array, Sequence[int]]:
        """Decode one excerpt. Colour may come as uint32, whose low bytes are the pixels."""
        (channels, height, width), (data, box, has_rest) = shape, part
        if file[0] == 0xFF and jpeg_orientation(file.data) in (None, 1):
            colours = "RGBX" if channels == 3 else "GRAY"
            # Slightly flawed files take the way that the conversion took.
            with suppress(ValueError):
                pixels: Array = simplejpeg.decode_jpeg(
                    data, colours, self.crop.fast_decode, buffer=scratch, strict=not has_rest
                )
                if (size := pixels.shape[:2]) == (box[2] - box[0], box[3] - box[1]):
                    return _planes(scratch, *size) if channels == 3 else pixels[None, ..., 0], box
        image = decode_image(file.tobytes()).transpose(2, 0, 1)
        if image.shape[1:] != (height, width) or len(image) > channels:
            raise BadSample(f"expected an image of shape {tuple(shape)}, found {image.shape}")
        return image, (0, 0)


def _cut_out(views: list[Array], sizes: Array, corners: Array, targets: Array) -> None:
    """Copy crops that lie within raw images. NumPy is faster if a row is one item."""
    _, channels, height, width = targets.shape
    row, across = np.dtype(f"V{width * targets.itemsize}"), sizes[:, 1] * targets.itemsize
    starts = corners[:, 0] * across + corners[:, 1] * targets.itemsize
    layouts = np.column_stack([starts, sizes[:, 0] * across, across]).tolist()
    crops = [
        np.ndarray((channels, height), row, view, start, strides)
        for view, (start, *strides) in zip(views, layouts, strict=True)
    ]
    np.concatenate(crops, out=targets.view(row).reshape(-1, height))


def _copy_crop(image: Array, top: int, left: int, target: Array) -> None:
    _, height, width = target.shape
    if top < 0 or left < 0 or top + height > image.shape[1] or left + width > image.shape[2]:
        rows, to_rows = crop_overlap(top, image.shape[1], height)
        cells, to_cells = crop_overlap(left, image.shape[2], width)
        target[:] = 0
        target[:, to_rows, to_cells] = image[:, rows, cells]
    else:
        target[:] = image[:, top : top + height, left : left + width]


def _planes(rgbx: Array, height: int, width: int) -> Array:
    """View RGBX pixels as three planes of uint32, each with its channel in the low byte.

    Narrowing them to bytes is vectorised, and three times as fast as a transposing copy.
    """
    return np.ndarray((3, height, width), np.uint32, rgbx, strides=(1, 4 * width, 4))


def _thread_count(pixels: int, images: int, cpus: int) -> int:
    wanted = pixels // _PIXELS_A_THREAD if pixels > _SMALL_IMAGE * images else 1
    return max(1, min(wanted, _MOST_THREADS, cpus))


def _on_threads(work: Callable[[], None], count: int) -> None:
    """Run `work` on this thread and `count - 1` others."""
    if count == 1:
        return work()
    # A pool for each batch, since one that is kept would not survive a DataLoader's fork.
    with ThreadPoolExecutor(count - 1, "dataconv-image") as pool:
        others = [pool.submit(work) for _ in range(count - 1)]
        work()
        for other in others:
            other.result()
