"""Decoding, cutting and resizing a batch of images on threads, straight into one array.

The threads share the GIL, so whatever can be worked out for many images at once is left to NumPy.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np
import simplejpeg

from dataconv.codecs.image import decode_image, jpeg_orientation
from dataconv.codecs.jpeg_crop import Excerpt, excerpts
from dataconv.codecs.resample import Resampler, rgbx_planes
from dataconv.dtypes import Array, DType
from dataconv.errors import BadSample
from dataconv.geometry import Fill, Filter, Geometry, Layout, Random
from dataconv.recycler import Recycler

_MOST_THREADS = 16
# Less work than this takes no longer than starting a thread, or is mostly Python's.
_PIXELS_A_THREAD = 400_000
_SMALL_IMAGE = 64 * 64
_PIXELS_A_JOB = 6_000_000
# A pixel's exact colour depends on those up to two away.
_COLOUR_MARGIN = np.array([-2, -2, 2, 2])
_MOST_HALVINGS = 3
_ALIASED = Filter("bilinear", antialias=False)

# CHW pixels that cover a box; their origin; and by what factor they are smaller than the image.
_Pixels = tuple[Array, Sequence[int], int]


@dataclass(frozen=True)
class ImageBatcher:
    """Makes batches of one field's images. `shape` is (C, H, W), with None where they differ."""

    shape: tuple[int | None, ...]
    dtype: DType
    is_encoded: bool
    geometry: Geometry
    _recycler: Recycler = dataclasses.field(default_factory=Recycler)

    def read(
        self, views: list[Array], shapes: Array, random: Random | None, cpus: int
    ) -> Array | list[Array]:
        """The images stacked, or as a list if they can differ in size. Raises BadSample."""
        sizes, count = shapes[:, 1:], len(views)
        layout = self.geometry.lay_out(sizes, random)
        images: Any = (
            self._recycler.empty((count, self.shape[0], *layout.sizes[0].tolist()), self.dtype)
            if self.geometry.fixes_size or None not in self.shape
            else [
                np.empty((self.shape[0] or 1, *size), self.dtype) for size in layout.sizes.tolist()
            ]
        )
        pixels = np.maximum(sizes.prod(axis=1), layout.sizes.prod(axis=1))
        threads = _thread_count(int(pixels.sum()), count, cpus)
        # Large jobs spare Python's time, but threads need several each to end together.
        step = max(1, min(_PIXELS_A_JOB // int(pixels.max()), count // (4 * threads - 3)))
        jobs = iter([slice(start, start + step) for start in range(0, count, step)])
        first = layout.stages[0]

        def cut() -> None:
            for rows in jobs:
                _cut_out(views[rows], sizes[rows], first.boxes[rows], images[rows])

        def fill() -> None:
            scratch = np.empty((4 * int(pixels.max()) + 4) * self.is_encoded, np.uint8)
            painter = _Painter(layout, self.geometry.fast_decode)
            for rows in jobs:
                found = self._pixels(views[rows], shapes[rows], layout, rows, scratch)
                painter.paint(found, rows, images[rows])

        only_cuts = (
            not (self.is_encoded or isinstance(images, list) or layout.flips.any())
            and len(layout.stages) == 1
            and first.sizes is None
            and not first.has_border
        )
        _on_threads(cut if only_cuts else fill, threads)
        return images  # type: ignore[no-any-return]

    def _pixels(
        self, views: list[Array], shapes: Array, layout: Layout, rows: slice, scratch: Array
    ) -> Iterator[_Pixels]:
        """Yield what the first stage shows of each image. The next overwrites `scratch`."""
        all_shapes, first = shapes.tolist(), layout.stages[0]
        if not self.is_encoded:
            return zip(map(np.ndarray.reshape, views, all_shapes), repeat((0, 0)), repeat(1))
        boxes, factors = first.visible[rows], [1] * len(views)
        if not self.geometry.fast_decode:
            boxes = boxes + _COLOUR_MARGIN
        elif first.sizes is not None and not first.has_border:
            # A JPEG can be decoded at a half, a quarter or an eighth of its size.
            excess = ((boxes[:, 2:] - boxes[:, :2]) / first.sizes[rows]).min(axis=1)
            factors = (1 << np.log2(excess).clip(0, _MOST_HALVINGS).astype(int)).tolist()
        parts = excerpts(views, shapes[:, 1:], boxes)
        return map(partial(self._decoded, scratch), views, all_shapes, parts, factors)

    def _decoded(
        self, scratch: Array, file: Array, shape: list[int], part: Excerpt, factor: int
    ) -> _Pixels:
        """Decode one excerpt. Colour may come as uint32, whose low bytes are the pixels."""
        channels, (data, box, has_rest) = shape[0], part
        if data[0] == 0xFF and jpeg_orientation(data) in (None, 1):
            height, width = -((box[0] - box[2]) // factor), -((box[1] - box[3]) // factor)
            try:
                pixels: Array = simplejpeg.decode_jpeg(
                    data,
                    "RGBX" if channels == 3 else "GRAY",
                    self.geometry.fast_decode,
                    min_height=height if factor > 1 else 0,
                    min_width=width if factor > 1 else 0,
                    buffer=scratch,
                    strict=not has_rest,
                )
            except ValueError:
                pass  # Slightly flawed files take the way that the conversion took.
            else:
                if pixels.shape[:2] == (height, width):
                    if channels == 3:
                        return rgbx_planes(scratch, height, width), box, factor
                    return pixels[None, ..., 0], box, factor
        image = decode_image(file.tobytes()).transpose(2, 0, 1)
        if list(image.shape[1:]) != shape[1:] or len(image) > channels:
            raise BadSample(f"expected an image of shape {tuple(shape)}, found {image.shape}")
        return image, (0, 0), 1


class _Painter:
    """Takes decoded images through a layout's stages, on one thread."""

    def __init__(self, layout: Layout, fast_decode: bool) -> None:
        self._layout, self._fast_decode = layout, fast_decode
        if any(stage.sizes is not None for stage in layout.stages):
            self._resized = Resampler().resized

    def paint(self, found: Iterator[_Pixels], rows: slice, targets: Sequence[Array]) -> None:
        layout = self._layout
        by_stage = [
            zip(
                stage.boxes[rows].tolist(),
                stage.visible[rows].tolist(),
                repeat(None) if stage.sizes is None else stage.sizes[rows].tolist(),
                repeat(stage),
            )
            for stage in layout.stages
        ]
        directions = (1 - 2 * layout.flips[rows]).tolist()
        for (image, origin, factor), target, (down, across), *stages in zip(
            found, targets, directions, *by_stage, strict=True
        ):
            for box, visible, size, stage in stages:
                top, left, bottom, right = visible
                top, bottom = top - origin[0], bottom - origin[0]
                left, right = left - origin[1], right - origin[1]
                if factor > 1:
                    top, left, bottom, right = (
                        round(v / factor) for v in (top, left, bottom, right)
                    )
                image, origin, factor = image[:, top:bottom, left:right], (0, 0), 1
                if box != visible:
                    image = _with_border(image, box, visible, stage.fill)
                if size and (image.shape[1] != size[0] or image.shape[2] != size[1]):
                    image = self._resized(image, size, self._filter(stage.filter, image, size))
            target[:] = image[:, ::down, ::across]

    def _filter(self, asked: Filter, image: Array, size: list[int]) -> Filter:
        # Below twice the size, every pixel still counts without antialiasing.
        if self._fast_decode and asked.name == _ALIASED.name:
            if image.shape[1] <= 2 * size[0] and image.shape[2] <= 2 * size[1]:
                return _ALIASED
        return asked


def _with_border(image: Array, box: list[int], visible: list[int], fill: Fill) -> Array:
    top, left, bottom, right = box
    is_narrowed = image.strides[0] == 1 and image.itemsize == 4
    shape = max(len(image), len(fill)), bottom - top, right - left
    canvas = np.empty(shape, np.uint8 if is_narrowed else image.dtype)
    canvas[:] = np.reshape(fill, (-1, 1, 1)) if len(fill) > 1 else fill[0]
    canvas[:, visible[0] - top : visible[2] - top, visible[1] - left : visible[3] - left] = image
    return canvas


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
