"""Decoding images and taking them through a layout, on one thread.

The threads share the GIL, and Python that runs right after a decode or a resize finds nothing in
the processor's cache and takes several times as long. So images go in groups, a phase at a time.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, repeat
from typing import NamedTuple

import numpy as np
import simplejpeg

from dataconv.codecs.image import decode_image, resized
from dataconv.codecs.jpeg_crop import Excerpt, excerpts
from dataconv.codecs.resample import Resampler, rgbx_planes
from dataconv.dtypes import Array
from dataconv.errors import BadSample
from dataconv.geometry import Fill, Filter, Layout, Stage
from dataconv.recycler import Scratch

GROUP_PIXELS = 1_500_000
# A pixel's exact colour depends on those up to two away.
_COLOUR_MARGIN = np.array([-2, -2, 2, 2])
# For a box of n times its final size, the factor by which libjpeg shrinks it while decoding.
_FACTORS = np.array([1, 1, 2, 2, 4, 4, 4, 4, 8])
_ALIASED = Filter("bilinear", antialias=False)


class _Stored(NamedTuple):
    """An image of which `box` is wanted. A JPEG's `part` is decoded `factor` times smaller."""

    values: Array
    shape: list[int]
    box: list[int]
    part: Excerpt | None
    factor: int

    def decoded_size(self) -> tuple[int, int]:
        top, left, bottom, right = self.part[1] if self.part else (0, 0, 0, 0)
        return -((top - bottom) // self.factor), -((left - right) // self.factor)


class _Stage(NamedTuple):
    """Some rows of a `Stage` as lists, which Python reads faster than arrays."""

    boxes: list[list[int]]
    visible: list[list[int]]
    fill: Fill
    sizes: list[list[int]]
    filter: Filter

    @classmethod
    def of(cls, stage: Stage, rows: slice) -> _Stage:
        boxes, visible = stage.boxes[rows].tolist(), stage.visible[rows].tolist()
        sizes = [] if stage.sizes is None else stage.sizes[rows].tolist()
        return cls(boxes, visible, stage.fill, sizes, stage.filter)


class Painter:
    """Between its phases, images are CHW. Colour may be uint32, whose low bytes are the pixels."""

    def __init__(self, is_encoded: bool, fast_decode: bool) -> None:
        self._is_encoded, self._fast_decode = is_encoded, fast_decode
        self._files, self._pixels = Scratch(), Scratch()

    @cached_property
    def _resampler(self) -> Resampler:
        return Resampler()

    def paint(
        self,
        views: list[Array],
        shapes: Array,
        layout: Layout,
        rows: slice,
        targets: Sequence[Array],
    ) -> None:
        """Fill `targets` from the stored `views`, which are the `rows` of the layout."""
        stages = [_Stage.of(stage, rows) for stage in layout.stages]
        directions = (1 - 2 * layout.flips[rows]).tolist()
        stored = self._stored(views, shapes, layout.stages[0], rows)
        for group in _groups(stored, layout.most_pixels[rows].tolist()):
            if self._is_encoded:
                images = self._decoded(stored[group])
            else:
                whole = [own.values.reshape(own.shape) for own in stored[group]]
                images = _cut(whole, stages[0].visible[group])
            for stage in stages:
                boxes, visible = stage.boxes[group], stage.visible[group]
                if stage is not stages[0]:
                    images = _cut(images, visible)
                if boxes != visible:
                    images = list(map(_with_border, images, boxes, visible, repeat(stage.fill)))
                if stage.sizes:
                    images = self._resized(images, stage.sizes[group], stage.filter)
            images = list(map(_flipped, images, directions[group]))
            for target, image in zip(list(targets[group]), images, strict=True):
                target[...] = image

    def _stored(
        self, views: list[Array], shapes: Array, first: Stage, rows: slice
    ) -> list[_Stored]:
        boxes = first.visible[rows]
        parts: Iterable[Excerpt | None] = repeat(None)
        factors: Iterable[int] = repeat(1)
        if self._is_encoded:
            needed = boxes if self._fast_decode else boxes + _COLOUR_MARGIN
            parts = excerpts(views, shapes[:, 1:], needed, self._files)
            if self._fast_decode and first.sizes is not None and not first.has_border:
                excess = ((boxes[:, 2:] - boxes[:, :2]) // first.sizes[rows]).min(axis=1)
                factors = _FACTORS.take(excess, mode="clip").tolist()
        found = zip(views, shapes.tolist(), boxes.tolist(), parts, factors, strict=False)
        return list(map(_Stored._make, found))

    def _decoded(self, stored: list[_Stored]) -> list[Array]:
        """The pixels within each one's box."""
        is_colour, sizes = stored[0].shape[0] == 3, [own.decoded_size() for own in stored]
        starts = [0, *accumulate([4 * height * width for height, width in sizes])]
        memory, colours = self._pixels.bytes(starts[-1] + 4), "RGBX" if is_colour else "GRAY"
        decoded: list[Array | None] = []
        for (_, _, _, part, factor), size, start in zip(stored, sizes, starts, strict=False):
            height, width = size if factor > 1 else (0, 0)
            try:
                pixels = part and simplejpeg.decode_jpeg(
                    part[0],
                    colours,
                    self._fast_decode,
                    min_height=height,
                    min_width=width,
                    buffer=memory[start:],
                    strict=not part[2],
                )
            except ValueError:
                pixels = None  # Slightly flawed files take the way that the conversion took.
            decoded.append(pixels)
        images = []
        for own, pixels, size, start in zip(stored, decoded, sizes, starts, strict=False):
            file, shape, (top, left, bottom, right), part, factor = own
            if part and pixels is not None and pixels.shape[:2] == size:
                image = rgbx_planes(memory, start, *size) if is_colour else pixels[None, ..., 0]
                down, across, _, _ = part[1]
                top, left, bottom, right = top - down, left - across, bottom - down, right - across
                if factor > 1:
                    top, left, bottom, right = (
                        (n + factor // 2) // factor for n in (top, left, bottom, right)
                    )
            else:
                image = _decoded_whole(file, shape)
            images.append(image[:, top:bottom, left:right])
        return images

    def _resized(self, images: list[Array], sizes: list[list[int]], asked: Filter) -> list[Array]:
        if not self._is_encoded and not _is_photo(images[0]):
            pairs = zip(images, sizes, strict=True)
            return [resized(a.transpose(1, 2, 0), (h, w)).transpose(2, 0, 1) for a, (h, w) in pairs]
        filters = [asked] * len(images)
        if self._fast_decode and asked.name == _ALIASED.name:
            # Up to twice the size, every pixel still counts without antialiasing.
            filters = [
                _ALIASED if image.shape[1] <= 2 * height and image.shape[2] <= 2 * width else asked
                for image, (height, width) in zip(images, sizes, strict=True)
            ]
        return self._resampler.resized(images, sizes, filters)


def _groups(stored: list[_Stored], later_pixels: list[int]) -> Iterator[slice]:
    """Runs of images that have at most GROUP_PIXELS in any phase, or single larger ones."""
    start = total = 0
    for number, (own, later) in enumerate(zip(stored, later_pixels, strict=True)):
        top, left, bottom, right = own.part[1] if own.part else (0, 0, *own.shape[1:])
        total += (pixels := max((bottom - top) * (right - left), later))
        if total > GROUP_PIXELS and number > start:
            yield slice(start, number)
            start, total = number, pixels
    yield slice(start, len(stored))


def _cut(images: list[Array], boxes: list[list[int]]) -> list[Array]:
    pairs = zip(images, boxes, strict=True)
    return [image[:, top:bottom, left:right] for image, (top, left, bottom, right) in pairs]


def _is_rgbx(image: Array) -> bool:
    """Whether this is a view from `rgbx_planes`, whose three planes overlap in our own buffer."""
    return image.strides[0] == 1 and image.itemsize == 4


def _is_photo(image: Array) -> bool:
    """Whether it has 8 bits in gray or colour, which is all that the fast resampler takes."""
    return _is_rgbx(image) or (image.dtype == np.uint8 and len(image) in (1, 3))


def _flipped(image: Array, directions: list[int]) -> Array:
    down, across = directions
    if across < 0 and _is_rgbx(image):
        # Narrowing is vectorised only forwards. The first plane holds whole pixels.
        image[0], across = image[0, :, ::-1], 1
    return image[:, ::down, ::across]


def _decoded_whole(file: Array, shape: list[int]) -> Array:
    image = decode_image(file.tobytes()).transpose(2, 0, 1)
    if list(image.shape[1:]) != shape[1:] or len(image) > shape[0]:
        raise BadSample(f"expected an image of shape {tuple(shape)}, found {image.shape}")
    return image


def _with_border(image: Array, box: list[int], visible: list[int], fill: Fill) -> Array:
    top, left, bottom, right = box
    shape = max(len(image), len(fill)), bottom - top, right - left
    canvas = np.empty(shape, np.uint8 if _is_rgbx(image) else image.dtype)
    canvas[:] = np.reshape(fill, (-1, 1, 1)) if len(fill) > 1 else fill[0]
    canvas[:, visible[0] - top : visible[2] - top, visible[1] - left : visible[3] - left] = image
    return canvas
