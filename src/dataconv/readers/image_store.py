"""Choosing how images are stored, from a few of them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from dataconv.codecs.image import (
    QUALITY,
    as_jpeg,
    decode_image,
    has_other_bands,
    height_and_width,
    image_format,
    resized,
    resized_size,
)
from dataconv.dtypes import Array
from dataconv.errors import BadSample, UsageError
from dataconv.geometry import Size
from dataconv.messages import Notes
from dataconv.options import ArrayOptions, ImageOptions

IMAGES_SEEN = 16
_SMALL = 128 * 128
_PHOTO_SIDE = 256
_ENOUGH_PIXELS = 30_000_000
_ADVISED_SIDE = 512
_WORTH_SHRINKING = 3
_DEEP = "images of more than 8 bits without --mode, or of other than 1 or 3 bands"


def holds_photos(files: Iterable[bytes]) -> bool:
    """Whether these are images that are larger than a model usually takes."""
    with suppress(BadSample):
        return all(min(decode_image(data, set()).shape[:2]) > _PHOTO_SIDE for data in files)
    return False


def choose_store(
    files: Iterable[bytes], options: ImageOptions, arrays: ArrayOptions, notes: Notes
) -> str:
    """Choose among "raw", "jpeg" and "original" by some of the image files."""
    sizes, kinds, deep, changed, seen = set(), [], False, False, 0
    shrinking = _Shrinking()
    for data in files:
        try:
            pixels = decode_image(data, set())
        except BadSample:
            continue
        size = resized_size((pixels.shape[0], pixels.shape[1]), options.resize, options.max_side)
        size = height_and_width(options.crop) if options.crop else size
        sizes.add(size)
        kinds.append(image_format(data))
        fits_no_file = pixels.dtype != np.uint8 or has_other_bands(pixels)
        deep |= fits_no_file and not options.mode
        changed |= size != pixels.shape[:2] or (options.mode == "gray" and pixels.shape[2] > 1)
        changed |= has_other_bands(pixels)
        if not (options.geometry_flags or deep or has_other_bands(pixels)):
            shrinking.try_on(data, pixels)
        if (seen := seen + pixels.size) > _ENOUGH_PIXELS and len(kinds) > 2:
            break
    if deep or arrays.dtype or arrays.shape:
        if options.store not in (None, "raw") or options.quality:
            cause = _DEEP if deep else "--dtype and --shape"
            raise UsageError(f"Only --store raw goes with {cause}.")
        return "raw"
    if options.store != "raw" and not options.quality:
        shrinking.point_out_gain(notes)
    if options.store or options.quality:
        return options.store or "jpeg"
    if len(sizes) == 1 and math.prod(sizes.pop()) <= _SMALL:
        notes.guess("the images are small and of one size, so are stored decoded", "--store")
        return "raw"
    are_photos = 2 * kinds.count("JPEG") > len(kinds)
    # With "original", a large photo that we haven't seen would be shrunk into a PNG.
    if not (changed or options.resize or options.crop or (options.max_side and are_photos)):
        notes.guess("the images are stored as the files have them", "--store")
        return "original"
    if are_photos:
        notes.notice(
            f"Any photo that is changed is stored as JPEG at quality {QUALITY}, which alters "
            "its pixels a little. --store raw keeps them exactly and reads faster, but takes "
            "about five times the space."
        )
        return "jpeg"
    notes.guess("the changed images are stored decoded", "--store")
    return "raw"


def store_for_pil(size: Size, options: ImageOptions, notes: Notes) -> str:
    """How to store PIL images, which have lost their files. `size` is that of one."""
    if options.store:
        return options.store
    size = resized_size(size, options.resize, options.max_side)
    size = height_and_width(options.crop) if options.crop else size
    if math.prod(size) <= _SMALL:
        notes.guess("the PIL images are stored decoded", "--store")
    else:
        notes.notice(
            "The PIL images are stored decoded (raw), which reads fastest but takes many times the "
            "space of JPEG or PNG files. To keep the files as they are, convert their folder, or "
            "give each file's bytes in place of the image. Or compress them anew: --store jpeg, "
            "or without loss --store original."
        )
    return "raw"


@dataclass
class _Shrinking:
    """What the advised --max-side would make of some images: their pixels and bytes."""

    sizes: list[Size] = field(default_factory=list)
    pixels_after: int = 0
    bytes_before: int = 0
    bytes_after: int = 0

    def try_on(self, data: bytes, pixels: Array) -> None:
        self.sizes.append(size := (pixels.shape[0], pixels.shape[1]))
        smaller = resized_size(size, None, _ADVISED_SIDE)
        self.pixels_after += math.prod(smaller)
        self.bytes_before += len(data)
        if smaller == size:
            self.bytes_after += len(data)
        elif image_format(data) == "JPEG":
            self.bytes_after += len(as_jpeg(resized(pixels, smaller), QUALITY))
        else:
            self.bytes_after += math.prod(smaller) * pixels.shape[2]

    def point_out_gain(self, notes: Notes) -> None:
        gain = sum(map(math.prod, self.sizes)) / max(1, self.pixels_after)
        if gain >= _WORTH_SHRINKING:
            height, width = max(self.sizes, key=math.prod)
            share = max(0.01, self.bytes_after / self.bytes_before)
            space = f", and they would take about {share:.0%} of the space" if share < 1 else ""
            notes.notice(
                f"The images are large, such as {width} x {height}, and are stored at that size. "
                f"If your model takes smaller ones, give --max-side {_ADVISED_SIDE}: each epoch "
                f"would decode {gain:.0f} times fewer pixels{space}."
            )
