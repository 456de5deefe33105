"""Staging images: turning them upright, applying the image options, and encoding them.

Every image is decoded here, once, so that a damaged one is found before training.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dataconv import columns
from dataconv.codecs.image import (
    CMYK,
    MOST_PIXELS,
    QUALITY,
    as_jpeg,
    as_png,
    as_shared_pil,
    centre_cropped,
    decode_image,
    height_and_width,
    image_format,
    in_mode,
    jpeg_size,
    orientation_of,
    resized,
    resized_size,
    turned,
)
from dataconv.columns import IMAGE_FILE, Batch, Ragged
from dataconv.converter.chunks import located, sums_column
from dataconv.converter.frames import FRAME, Frame
from dataconv.converter.rules import Treatment
from dataconv.dtypes import Array, DType, dtype_name
from dataconv.errors import BadSample, UsageError
from dataconv.fields import KEY, ImageKind, has_bands_first
from dataconv.geometry import Size
from dataconv.messages import show_shape
from dataconv.moves import Move, in_proportion, picked, source_pixels
from dataconv.options import ImageOptions
from dataconv.readers.base import Found, Tally
from dataconv.statistics import channel_sums

_BATCH_BYTES = 16 << 20
_LEAST_LEFT_TO_SHRINK = 2.5
_REDUCED = (
    "large JPEGs decoded at a fraction of their size before resizing, which is faster: {}. A "
    "photo's pixels move by under one level on average, and fine print's by a few "
    "(--store raw avoids it)"
)


class _Stored(NamedTuple):
    """An image to store. `values` are its pixels or, beside a `file`, its `channel_sums`."""

    row: int
    dtype: DType
    shape: tuple[int, ...]
    file: bytes | None
    values: Array
    frame: Frame


def store_images(
    name: str,
    treatment: Treatment,
    batch: Batch,
    notes_frames: bool = False,
    followed: ImageOptions | None = None,
) -> Iterator[Found]:
    """Yield the batch with the field as it is stored: channels first, or as JPEG and PNG files.

    The input `notes_frames` for other fields, which then take its `followed` options in proportion.
    """
    options, store = treatment.images, treatment.store or treatment.images.store_for_pixels
    column = columns.to_ragged(batch[name])
    are_files = column.encoding == IMAGE_FILE
    if not are_files:
        column = _channels_first(name, column, treatment)
    keys = columns.strings_of(batch[KEY])
    done: list[_Stored] = []
    size = 0
    for row, item in enumerate(column.flat_samples() if are_files else column.arrays()):
        remarks: set[str] = set()
        try:
            data = item.tobytes() if are_files else None
            if data is None:
                pixels, whole = item.transpose(1, 2, 0), (item.shape[1], item.shape[2])
            else:
                may_reduce = store == "jpeg" and not treatment.decodes_whole
                pixels, whole = _decoded(data, options, may_reduce, remarks)
            turn = orientation_of(data) if data and (notes_frames or followed) else 1
            if followed and FRAME in batch:
                frame = Frame(*columns.values_of(batch[FRAME])[row].tolist())
                is_upright = turn != 1 or treatment.stored_dtype is not None
                turn = frame.turn_for(name, pixels.shape[:2], is_upright, remarks)
                edited = _following(turned(pixels, turn), frame.moves(followed))
            else:
                edited = _edit(pixels, whole, options, remarks)
            stored = _encode(
                edited, data if edited is pixels else None, data, options, store, remarks
            )
        except BadSample as bad:
            yield (located(bad, batch, name, row) if followed else bad).within(keys[row])
            continue
        yield from map(Tally, sorted(remarks))
        if done and (size > _BATCH_BYTES or done[0].dtype != edited.dtype):
            yield _with_images(batch, name, done, notes_frames)
            done, size = [], 0
        values = edited.transpose(2, 0, 1)
        shape = values.shape
        if stored is not None:
            values = channel_sums(as_shared_pil(edited).histogram())
        frame = Frame(*whole, turn)
        done.append(_Stored(row, edited.dtype, shape, stored, values, frame))
        size += edited.nbytes if stored is None else len(stored)
    if done:
        yield _with_images(batch, name, done, notes_frames)


def _decoded(
    data: bytes, options: ImageOptions, may_reduce: bool, remarks: set[str]
) -> tuple[Array, Size]:
    """The pixels, and the image's own size. A JPEG that will shrink a lot is decoded smaller.

    That is twice as fast, and changes a photo by about a tenth of what storing it as a JPEG does.
    """
    reduction = 1
    if may_reduce and (options.resize or options.max_side) and (whole := jpeg_size(data)):
        sides = list(zip(whole, resized_size(whole, options.resize, options.max_side), strict=True))
        fitting = (
            factor
            for factor in (8, 4, 2)
            if all(
                old % factor == 0 and old >= _LEAST_LEFT_TO_SHRINK * factor * new
                for old, new in sides
            )
        )
        reduction = next(fitting, 1)
    pixels = decode_image(data, remarks, reduction)
    if reduction > 1 and whole and pixels.shape[:2] != whole:
        remarks.add(_REDUCED)
        return pixels, whole
    return pixels, (pixels.shape[0], pixels.shape[1])


def _channels_first(name: str, column: Ragged, treatment: Treatment) -> Ragged:
    shapes = column.shapes
    if shapes.shape[1] == 2 and treatment.kind == ImageKind.name:
        return replace(column, shapes=np.insert(shapes, 0, 1, axis=1))
    if not all(map(has_bands_first, np.unique(shapes, axis=0).tolist() or [()])):
        raise UsageError(
            "The image options expect images, or arrays of channels, height and width; "
            f"found {name} of shape {show_shape(shapes[0].tolist())}. Give --shape, as in 1,28,28."
        )
    return column


def _following(pixels: Array, moves: list[Move]) -> Array:
    """Resize and cut a further image as its sample's input was."""
    for move in in_proportion(moves, np.array([pixels.shape[:2]])):
        if move.cuts:
            rows, cells = (source_pixels([move], axis)[0] for axis in (0, 1))
            pixels = picked(pixels.transpose(2, 0, 1), rows, cells).transpose(1, 2, 0)
        else:
            pixels = _resized(pixels, tuple(move.sizes[0].tolist()))
    return pixels


def _resized(pixels: Array, size: Size) -> Array:
    if size[0] * size[1] > MOST_PIXELS:
        raise BadSample(f"--resize would make it {size[1]} x {size[0]}, which is too many pixels")
    return resized(pixels, size)


def _edit(pixels: Array, whole: Size, options: ImageOptions, remarks: set[str]) -> Array:
    """Apply --mode, --resize, --max-side and --crop. It returns the same array if nothing changes.

    Gray becomes RGB later, once all images are known.
    """
    if options.mode:
        pixels = in_mode(pixels, options.mode, remarks)
    size = resized_size(whole, options.resize, options.max_side)
    pixels = _resized(pixels, size)
    if options.crop and (crop := height_and_width(options.crop)) != size:
        if crop[0] > size[0] or crop[1] > size[1]:
            remarks.add("images smaller than --crop, which got a black border: {} (--resize)")
        pixels = centre_cropped(pixels, crop)
    return pixels


def _encode(
    pixels: Array,
    unchanged: bytes | None,
    source: bytes | None,
    options: ImageOptions,
    store: str,
    remarks: set[str],
) -> bytes | None:
    """The file to store, or None for raw pixels.

    `source` is the file that the pixels came from, and `unchanged` too if they weren't edited.
    """
    if store == "raw":
        return None
    if pixels.dtype != np.uint8:
        raise BadSample(
            f"expected 8 bits a value, found {dtype_name(pixels.dtype)}. "
            "Give --store raw to keep them, or --mode rgb or --mode gray for 8 bits"
        )
    file_format = source and image_format(source)
    # Unless JPEG was asked for, what was lossless stays so.
    lossy = store == "jpeg" and (file_format == "JPEG" or bool(options.store or options.quality))
    # Decoders don't agree on the colours of CMYK.
    ordinary = (file_format == "JPEG" and CMYK not in remarks) or (
        file_format == "PNG" and not lossy
    )
    if unchanged and ordinary and not options.quality:
        return unchanged
    if lossy:
        return as_jpeg(pixels, options.quality or QUALITY)
    remarks.add("images stored as PNG with the same pixels, in place of their own bytes: {}")
    return as_png(pixels)


def _with_images(batch: Batch, name: str, done: list[_Stored], notes_frames: bool) -> Batch:
    rows, _, shapes, files, values, frames = zip(*done, strict=True)
    rest = columns.take_batch({n: c for n, c in batch.items() if n != name}, np.array(rows))
    if notes_frames:
        rest[FRAME] = np.array(frames)
    if files[0] is None:
        return {name: columns.from_arrays(values), **rest}
    images = columns.from_files(files, np.array(shapes))
    return {name: images, **rest, sums_column(name): np.array(values)}
