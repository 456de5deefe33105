"""Resizing, cropping and recolouring pixels as torchvision does, and encoding them."""

from __future__ import annotations

import io
import threading
from collections.abc import Sequence
from functools import lru_cache
from importlib.metadata import version
from typing import Any

import numpy as np

from dataconv.codecs.image import shared, to_pil, with_spare_byte
from dataconv.dtypes import Array
from dataconv.errors import BadSample

QUALITY = 95
_TOO_SMALL_TO_CUT = 64

Size = tuple[int, int]


def resized_size(size: Size, resize: tuple[int, ...] | None) -> Size:
    """One number is the short side's length."""
    if resize is None:
        return size
    if len(resize) == 2:
        return resize[0], resize[1]
    long = int(resize[0] * max(size) / min(size))
    return (resize[0], long) if size[0] <= size[1] else (long, resize[0])


def square(size: tuple[int, ...]) -> Size:
    return size[0], size[-1]


def centre(sizes: Array | Sequence[int], wanted: Size) -> Array:
    """The top and left of centre crops. They are negative where an image is too small."""
    half = np.subtract(sizes, wanted) / 2
    return np.where(half < 0, np.trunc(half), half.round()).astype(np.int64)


def overlap(start: int, length: int, wanted: int) -> tuple[slice, slice]:
    """What a crop from `start` takes from an image, and where in the crop that goes."""
    first, last = max(start, 0), min(start + wanted, length)
    return slice(first, last), slice(first - start, last - start)


def centre_cropped(pixels: Array, size: Size) -> Array:
    """An image that is too small gets a black border."""
    corner = centre(pixels.shape[:2], size).tolist()
    (rows, to_rows), (cells, to_cells) = map(overlap, corner, pixels.shape, size)
    padded = with_spare_byte(pixels)
    cropped = np.zeros((*size, padded.shape[2]), pixels.dtype)
    cropped[to_rows, to_cells] = padded[rows, cells]
    return cropped[..., :3]


def resizer_name() -> str:
    if _has_pillow_simd():
        return f"Pillow-SIMD {version('pillow-simd')}"
    return f"cykooz.resizer {version('cykooz.resizer')} (Pillow {version('pillow')} decodes)"


def _has_pillow_simd() -> bool:
    import PIL

    return ".post" in PIL.__version__


def resized(pixels: Array, size: Size) -> Array:
    """Bilinear, with antialiasing."""
    if size == pixels.shape[:2]:
        return pixels
    from PIL import Image

    bilinear = Image.Resampling.BILINEAR
    if pixels.dtype != np.uint8:
        planes = (to_pil(plane.astype(np.float32)) for plane in pixels.transpose(2, 0, 1))
        result = np.dstack([np.asarray(plane.resize(size[::-1], bilinear)) for plane in planes])
        return (result if pixels.dtype.kind == "f" else result.round()).astype(pixels.dtype)
    # Of the modes with four bytes, the resizer takes only this one without regard to alpha.
    image = shared(pixels, "CMYK")
    if _has_pillow_simd():
        target = image.resize(size[::-1], bilinear)
    else:
        resizer, options = _resizer(threading.get_ident())
        resizer.resize_pil(image, target := Image.new(image.mode, size[::-1], None), options)
    return np.atleast_3d(np.asarray(target))[..., :3]


@lru_cache(maxsize=64)
def _resizer(thread: int) -> tuple[Any, Any]:
    """Each thread has its own, as a resizer keeps its working memory."""
    from cykooz_resizer import FilterType, ResizeAlg, ResizeOptions, Resizer

    return Resizer(), ResizeOptions(ResizeAlg.convolution(FilterType.bilinear))


def in_eight_bits(pixels: Array) -> Array:
    if pixels.dtype == np.uint8:
        return pixels
    top = 65535 if pixels.dtype.kind in "iu" else 1
    if not 0 <= pixels.min() <= pixels.max() <= top:
        raise BadSample(
            f"expected values from 0 to {top} to scale to 8 bits, found {pixels.min():.6g} to "
            f"{pixels.max():.6g}. Leave --mode out to keep them as they are"
        )
    scaled: Array = (pixels * (255 / top)).round().astype(np.uint8)
    return scaled


def in_gray(pixels: Array) -> Array:
    if pixels.shape[2] == 1:
        return pixels
    return np.atleast_3d(np.asarray(shared(pixels).convert("L")))


def as_jpeg(pixels: Array, quality: int) -> bytes:
    if max(pixels.shape) > 65_500:
        raise BadSample("a JPEG has at most 65,500 pixels a side. Give --store raw or --resize")
    # Markers let a reader decode only the tiles of a crop, and cost three bytes each.
    is_photo = pixels.shape[2] == 3 and min(pixels.shape[:2]) > _TOO_SMALL_TO_CUT
    return _encoded(shared(pixels), "JPEG", quality=quality, restart_marker_blocks=int(is_photo))


def as_png(pixels: Array) -> bytes:
    return _encoded(to_pil(pixels), "PNG", compress_level=3)


def _encoded(image: Any, kind: str, **settings: int) -> bytes:
    image.save(file := io.BytesIO(), kind, **settings)
    return file.getvalue()
