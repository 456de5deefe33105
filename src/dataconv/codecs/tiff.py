"""The TIFFs that Pillow can't give whole: those of further bands, planes or rare dtypes."""

from __future__ import annotations

import io
import logging
import math
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from dataconv.dtypes import Array
from dataconv.errors import BadSample

# It logs each odd tag of each file, which Python would print. Damage is raised.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

_COLOUR_BANDS: dict[int, int] = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.RGB: 3,
}


class Page(NamedTuple):
    """A TIFF's first image. `pixels` are (height, width, bands), with any alpha last."""

    pixels: Array
    has_alpha: bool
    orientation: object
    has_further_pages: bool


def read_first_page(data: bytes, most_pixels: int) -> Page:
    """Raises BadSample for a kind that isn't read, and any error for damage."""
    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        page = tiff.pages.first
        _check(page, len(data), most_pixels)
        try:
            planes, _, height, width, _ = page.shaped
            values = page.asarray(maxworkers=1).reshape(planes, height, width, -1)
            pixels = values.transpose(1, 2, 0, 3).reshape(height, width, -1)
        except (ValueError, NotImplementedError, ImportError) as error:
            if not isinstance(error, ImportError) and "imagecodecs" not in str(error):
                raise
            pixels = _as_if_transparent(data, page)
        extra = page.extrasamples
        has_alpha = (
            len(extra) == 1 == page.samplesperpixel - _COLOUR_BANDS[page.photometric]
            and extra[0] != EXTRASAMPLE.UNSPECIFIED
        )
        # Smaller copies of the image, as GeoTIFFs have, are nothing to lose.
        has_further = any(not other.aspage().is_reduced for other in tiff.pages[1:20])
        # A large stack of ImageJ's has one header for all its pages.
        has_further |= (tiff.imagej_metadata or {}).get("images", 1) != 1
        return Page(pixels, has_alpha, page.tags.valueof("Orientation"), has_further)


def _check(page: Any, file_size: int, most_pixels: int) -> None:
    ends = list(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True)))
    # tifffile would fill in what is missing with zeros.
    if len(ends) < math.prod(page.chunked) or not 0 < max(ends) <= file_size:
        raise ValueError("its pixels are not all in the file")
    is_real = page.dtype is not None and page.dtype.kind in "iuf"
    if not is_real or page.imagedepth != 1 or page.photometric not in _COLOUR_BANDS:
        raise BadSample(
            f"expected a TIFF of gray, RGB or bands of real numbers, found {_describe(page)}. Read "
            "such files with tifffile in Python, and pass the arrays to dataconv.convert"
        )
    height, width = max(page.imagelength, page.tilelength), max(page.imagewidth, page.tilewidth)
    if height * width * max(4, page.samplesperpixel) > 4 * most_pixels:
        raise BadSample(
            f"expected an image of at most {most_pixels:,} pixels and {4 * most_pixels:,} values, "
            f"found {width} x {height} in {_describe(page)}. Cut it up with another program"
        )


def _as_if_transparent(data: bytes, page: Any) -> Array:
    """Pillow has more compressions, and keeps a second or fourth band that is called alpha."""
    from PIL import Image

    bands = page.samplesperpixel
    is_plain = page.planarconfig == 1 and page.compression != tifffile.COMPRESSION.JPEG
    if is_plain and bands in (2, 4) and (page.dtype, page.bitspersample) == (np.uint8, 8):
        with tifffile.TiffFile(file := io.BytesIO(data)) as copy:
            tags = copy.pages.first.tags
            colours = PHOTOMETRIC.RGB if bands == 4 else PHOTOMETRIC.MINISBLACK
            tags["PhotometricInterpretation"].overwrite(colours)
            # Pillow would turn it upright, which is left to the caller.
            for name, value in (("ExtraSamples", EXTRASAMPLE.UNASSALPHA), ("Orientation", 1)):
                if name in tags:
                    tags[name].overwrite(value)
        with suppress(OSError, KeyError):
            return np.asarray(Image.open(file, formats=["TIFF"]))
    raise BadSample(
        f"a TIFF of {_describe(page)} needs imagecodecs, which is not installed. "
        "Run: pip install imagecodecs"
    )


def _describe(page: Any) -> str:
    def named(value: Any) -> str:
        return str(getattr(value, "name", value))

    bands = page.samplesperpixel
    is_whole_bytes = page.dtype is not None and page.bitspersample == 8 * page.dtype.itemsize
    depth = page.dtype if is_whole_bytes else f"{page.bitspersample} bits"
    traits = [f"{bands} band{'s' * (bands != 1)} of {depth}"]
    traits += [f"in a volume of {page.imagedepth} layers"] * (page.imagedepth != 1)
    traits += [f"in {named(page.photometric)} colours"] * (page.photometric not in _COLOUR_BANDS)
    traits += [f"with {named(page.compression)} compression"] * (page.compression != 1)
    return " ".join(traits)
