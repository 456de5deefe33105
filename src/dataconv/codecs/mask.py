"""Masks: their class numbers from a user's file, and the PNGs in which they are stored.

A stored mask is a PNG without filters and with one chunk of data. Any program can open it, and zlib
alone decodes it, several times as fast as Pillow and only as far down as a crop needs.
"""

from __future__ import annotations

import math
import struct
import warnings
import zlib
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from dataconv.codecs.image import (
    ALPHA,
    decode_image,
    image_format,
    open_image,
    orientation_of,
    turned,
)
from dataconv.dtypes import Array, DType
from dataconv.errors import BadSample

LOSSY = (
    "masks that are JPEG files: {}. JPEG blurs class numbers at each edge, and they are stored as "
    "they decode. Use the masks' PNG files if there are any, or else threshold them"
)

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER = struct.Struct(">IIBB3x")
_HEADER_START, _DATA_START = 16, 41
# The values of a PNG by its bit depth and colour type. RGBA holds one number of four bytes.
_PACKINGS: dict[tuple[int, int], DType] = {
    (8, 0): np.dtype("u1"),
    (16, 0): np.dtype(">u2"),
    (8, 6): np.dtype(">i4"),
}
# What Pillow multiplies gray values of 2 and 4 bits by.
_SPREAD = {"L;2": 85, "L;4": 17}


def decode_mask(data: bytes, remarks: set[str]) -> Array:
    """The (height, width) numbers in a file, upright by its own tag. Raises BadSample."""
    if (indices := _palette_indices(data)) is not None:
        return indices
    pixels = decode_image(data, lost := set[str]())
    if (differs := (pixels != pixels[..., :1]).any(axis=2)).any():
        raise BadSample(
            "expected a mask of class numbers (a palette or gray image), found colours such as "
            f"{tuple(pixels[differs][0].tolist())}. Only you know each colour's class: save the "
            "masks with a palette that has the colours in their classes' order, as with PIL's "
            "mask.quantize(palette=..., dither=0). To keep the colours, give --field y:image=... "
            "in place of y:mask=..."
        )
    if ALPHA in lost and pixels.min() == pixels.max():
        remarks.add(
            "masks of one colour, whose transparency (alpha) was taken as their numbers: {}"
        )
        alpha = open_image(data, image_format(data) or "").convert("RGBA").getchannel("A")
        return turned(np.asarray(alpha), orientation_of(data))
    remarks |= lost
    if image_format(data) == "JPEG":
        remarks.add(LOSSY)
    # torch does little with unsigned numbers of more than 8 bits.
    return pixels[..., 0].astype(np.int32) if pixels.dtype == np.uint16 else pixels[..., 0]


def _palette_indices(data: bytes) -> Array | None:
    """The numbers of a file that Pillow would turn into colours, or spread from 0 to 255."""
    # `decode_image` says what is wrong with a file that fails here.
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        image = open_image(data, kind := image_format(data) or "PNG")
        spread = _SPREAD.get(image.tile[0][3], 1) if kind == "PNG" else 1
        if image.mode in ("P", "PA", "1") or spread > 1:
            numbers = np.atleast_3d(np.asarray(image))[..., 0].astype(np.uint8) // spread
            # Pillow has turned a TIFF already.
            return numbers if kind == "TIFF" else turned(numbers, orientation_of(data))
    return None


def colours_of(data: bytes, mask: Array) -> dict[int, bytes]:
    """The colour that a PNG's palette gives each of its mask's numbers."""
    start = data.find(b"PLTE", 0, data.find(b"IDAT")) + 4
    if start < 4 or image_format(data) != "PNG":
        return {}
    numbers = np.flatnonzero(np.bincount(mask.ravel())).tolist()
    return {n: data[start + 3 * n : start + 3 * n + 3] for n in numbers}


def pack_mask(mask: Array) -> bytes:
    """A PNG of whole numbers, with the planes of a stack one below the other. Raises BadSample."""
    rows = mask.reshape(-1, mask.shape[-1]) if mask.size else np.zeros((1, 1), np.uint8)
    low, high = int(rows.min()), int(rows.max())
    for packing, dtype in _PACKINGS.items():
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            lines = np.zeros((len(rows), 1 + rows.shape[1] * dtype.itemsize), np.uint8)
            lines[:, 1:] = np.ascontiguousarray(rows, dtype).view(np.uint8)
            header = _HEADER.pack(rows.shape[1], len(rows), *packing)
            chunks = b"IHDR" + header, b"IDAT" + zlib.compress(lines.data), b"IEND"
            return _SIGNATURE + b"".join(
                (len(own) - 4).to_bytes(4) + own + zlib.crc32(own).to_bytes(4) for own in chunks
            )
    raise BadSample(f"expected class numbers that fit 32 bits, found {low} to {high}")


def unpack_mask(
    file: Array, shape: Sequence[int], dtype: DType, height: int | None = None
) -> Array:
    """The mask that `pack_mask` made a file of, or its top `height` rows. It may be read-only."""
    if not math.prod(shape):
        return np.zeros(shape, dtype)
    try:
        width, count, depth, colours = _HEADER.unpack_from(file.data, _HEADER_START)
        if (count, width) != (math.prod(shape[:-1]), shape[-1]):
            raise ValueError(f"it has {count} x {width} pixels")
        if height is not None and count == shape[-2]:
            count, shape = height, (*shape[:-2], height, width)
        packed = _PACKINGS[depth, colours]
        stride = 1 + width * packed.itemsize
        lines = zlib.decompressobj().decompress(file[_DATA_START:].data, count * stride)
        rows = np.ndarray((count, width), packed, lines, 1, (stride, packed.itemsize))
    except (struct.error, zlib.error, KeyError, TypeError, ValueError) as error:
        raise BadSample(f"a mask of shape {tuple(shape)} is damaged ({error})") from None
    return rows.reshape(shape).astype(dtype, copy=False)
