"""Choosing how images are stored, from a few of them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from dataconv.codecs.image import (
    QUALITY,
    decode_image,
    height_and_width,
    image_format,
    resized_size,
)
from dataconv.errors import BadSample, UsageError
from dataconv.messages import Notes
from dataconv.options import ArrayOptions, ImageOptions

IMAGES_SEEN = 16
_SMALL = 128 * 128
_PHOTO_SIDE = 256
_ENOUGH_PIXELS = 30_000_000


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
    for data in files:
        try:
            pixels = decode_image(data, set())
        except BadSample:
            continue
        size = resized_size((pixels.shape[0], pixels.shape[1]), options.resize)
        size = height_and_width(options.crop) if options.crop else size
        sizes.add(size)
        kinds.append(image_format(data))
        deep |= pixels.dtype != np.uint8 and not options.mode
        changed |= size != pixels.shape[:2] or (options.mode == "gray" and pixels.shape[2] > 1)
        if (seen := seen + pixels.size) > _ENOUGH_PIXELS and len(kinds) > 2:
            break
    if deep or arrays.dtype or arrays.shape:
        if options.store not in (None, "raw") or options.quality:
            cause = "images of more than 8 bits without --mode" if deep else "--dtype and --shape"
            raise UsageError(f"Only --store raw goes with {cause}.")
        return "raw"
    if options.store or options.quality:
        return options.store or "jpeg"
    if len(sizes) == 1 and math.prod(sizes.pop()) <= _SMALL:
        notes.guess("the images are small and of one size, so are stored decoded", "--store")
        return "raw"
    if not changed and not options.resize and not options.crop:
        notes.guess("the images are stored as the files have them", "--store")
        return "original"
    if 2 * kinds.count("JPEG") > len(kinds):
        notes.notice(
            f"The changed photos are stored as JPEG at quality {QUALITY}, which alters "
            "their pixels a little. --store raw keeps them exactly and reads faster, but takes "
            "about five times the space."
        )
        return "jpeg"
    notes.guess("the changed images are stored decoded", "--store")
    return "raw"
