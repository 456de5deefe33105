"""Applying --dtype, --shape and the image options to what a reader yields.

Every image is decoded whole here, once, so that a damaged one is found before training.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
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
    in_eight_bits,
    in_gray,
    resized,
    resized_size,
)
from dataconv.columns import IMAGE_FILE, RAW, Batch, Ragged
from dataconv.converter.chunks import is_hidden, sums_column
from dataconv.converter.rules import Treatment
from dataconv.dtypes import DTYPES, Array, DType, cast, computable, dtype_name
from dataconv.errors import BadSample, DataconvError, UsageError
from dataconv.fields import KEY
from dataconv.messages import show_shape
from dataconv.options import ArrayOptions, ImageOptions
from dataconv.readers.base import LINE, Found, Tally
from dataconv.statistics import channel_sums

_BATCH_BYTES = 16 << 20


def conform(batch: Batch, treatments: Mapping[str, Treatment]) -> Iterator[Found]:
    """Yield the batch with each field treated, less the samples for which that fails."""
    found: Iterable[Found] = [batch]
    for name, column in batch.items():
        treatment = treatments.get(name, Treatment())
        # Image files are decoded and then cast; arrays get their shape, and only then are images.
        if columns.encoding_of(column) == IMAGE_FILE:
            found = _applied(_store_images, found, name, treatment)
        if treatment.arrays != ArrayOptions():
            found = _applied(_cast_and_reshape, found, name, treatment)
        if columns.encoding_of(column) != IMAGE_FILE and treatment.images.are_given:
            found = _applied(_store_images, found, name, treatment)
    return iter(found)


def _applied(
    step: Callable[[Batch, str, Treatment], Iterator[Found]],
    items: Iterable[Found],
    name: str,
    treatment: Treatment,
) -> Iterator[Found]:
    for item in items:
        if isinstance(item, dict) and columns.length_of(item):
            yield from step(item, name, treatment)
        else:
            yield item


def _cast_and_reshape(batch: Batch, name: str, treatment: Treatment) -> Iterator[Found]:
    column, options = batch[name], treatment.arrays
    if columns.encoding_of(column) != RAW:
        raise UsageError(f"--dtype and --shape apply to arrays of numbers, and {name} holds none.")
    problems: dict[int, str] = {}
    sizes = columns.sizes_of(column)
    if options.dtype is not None:
        before = columns.values_of(column)
        values, damaged = cast(before, DTYPES[options.dtype])
        if damaged is not None:
            places = np.flatnonzero(damaged)
            rows = columns.offsets_of(sizes).searchsorted(places, "right") - 1
            for row, first in zip(*np.unique(rows, return_index=True), strict=True):
                found = computable(before.ravel())[places[first]]
                problems[row] = f"expected numbers that fit --dtype {options.dtype}, found {found}"
        column = columns.with_values(column, values)
    if options.shape is not None:
        step = abs(math.prod(options.shape))
        for row in np.flatnonzero(sizes % step if -1 in options.shape else sizes != step).tolist():
            expected = f"the values to fill --shape {show_shape(options.shape)}"
            problems[row] = f"expected {expected}, found {sizes[row]:,} values"
    batch = {**batch, name: column}
    if problems:
        yield from bad_samples(batch, problems)
        batch = columns.take_batch(batch, np.delete(np.arange(len(column)), list(problems)))
    if options.shape is not None and columns.length_of(batch):
        batch[name] = _reshape(batch[name], options.shape)
    yield batch


def bad_samples(batch: Batch, problems: dict[int, str]) -> Iterator[BadSample]:
    """An error for each row that has a problem."""
    keys = columns.strings_of(batch[KEY])
    for row in sorted(problems):
        line = int(columns.values_of(batch[LINE])[row]) if LINE in batch else None
        yield BadSample(problems[row], line, keys[row])


def _reshape(column: Array | Ragged, shape: tuple[int, ...]) -> Array | Ragged:
    if not isinstance(column, Ragged):
        return column.reshape(len(column), *shape)
    shapes = np.tile(np.array(shape, np.int64), (len(column), 1))
    if -1 in shape:
        shapes[:, shape.index(-1)] = columns.sizes_of(column) // abs(math.prod(shape))
    return Ragged(column.values, column.offsets, shapes)


class _Stored(NamedTuple):
    """An image to store. `values` are its pixels or, beside a `file`, its `channel_sums`."""

    row: int
    dtype: DType
    shape: tuple[int, ...]
    file: bytes | None
    values: Array


def _store_images(batch: Batch, name: str, treatment: Treatment) -> Iterator[Found]:
    """Yield the batch with the field as it is stored: channels first, or as JPEG and PNG files."""
    options, store = treatment.images, treatment.store or treatment.images.store_for_pixels
    column = columns.to_ragged(batch[name])
    if column.encoding != IMAGE_FILE and (
        column.shapes.shape[1] != 3 or not np.isin(column.shapes[:, 0], (1, 3)).all()
    ):
        raise UsageError(
            "The image options expect images, or arrays of 1 or 3 channels, height and width; "
            f"found {name} of shape {show_shape(column.shapes[0].tolist())}. "
            "Give --shape, as in 1,28,28."
        )
    keys = columns.strings_of(batch[KEY])
    planes = _planes(batch, name)
    done: list[_Stored] = []
    size = 0
    for row, item in enumerate(
        column.flat_samples() if column.encoding == IMAGE_FILE else column.arrays()
    ):
        remarks: set[str] = set()
        try:
            data = item.tobytes() if column.encoding == IMAGE_FILE else None
            pixels = item.transpose(1, 2, 0) if data is None else decode_image(data, remarks)
            edited = _edit(pixels, options, remarks)
            for other, shapes in planes.items():
                _check_plane(other, shapes[row], pixels, edited, keys[row], options, remarks)
            stored = _encode(
                edited, data if edited is pixels else None, data, options, store, remarks
            )
        except BadSample as bad:
            yield bad.within(keys[row])
            continue
        yield from map(Tally, sorted(remarks))
        if done and (size > _BATCH_BYTES or done[0].dtype != edited.dtype):
            yield _with_images(batch, name, done)
            done, size = [], 0
        values = edited.transpose(2, 0, 1)
        shape = values.shape
        if stored is not None:
            values = channel_sums(as_shared_pil(edited).histogram())
        done.append(_Stored(row, edited.dtype, shape, stored, values))
        size += edited.nbytes if stored is None else len(stored)
    if done:
        yield _with_images(batch, name, done)


def _planes(batch: Batch, name: str) -> dict[str, list[list[int]]]:
    """The samples' shapes in each other field that has the axes to be a mask."""
    shapes = {n: columns.shapes_of(c) for n, c in batch.items() if n != name and not is_hidden(n)}
    return {other: own.tolist() for other, own in shapes.items() if own.shape[1] > 1}


def _check_plane(
    name: str,
    shape: list[int],
    before: Array,
    after: Array,
    key: str,
    options: ImageOptions,
    remarks: set[str],
) -> None:
    """Stop if an image's geometry changes, and that of a field of its size doesn't."""
    size, sizes = list(before.shape[:2]), (shape[-2:], shape[:2])
    if size not in sizes and size[::-1] not in sizes:
        return
    if before.shape[:2] != after.shape[:2] and len(shape) == 3 and 3 in (shape[0], shape[2]):
        # A second picture may be meant to keep its size, as in super-resolution.
        remarks.add(
            f"images that {options.geometry_flags} changed while {name} keeps their old size: "
            "{}. If it is a mask, the two no longer match"
        )
    elif before.shape[:2] != after.shape[:2]:
        raise DataconvError(
            f"Sample {key}: {name} has the shape {show_shape(shape)}, as a mask of its image of "
            f"{size[0]} x {size[1]} would. {options.geometry_flags} would change only the image, "
            "so the two would no longer match. Keep their size and change both as you train, or "
            f"leave {name} out with --drop."
        )
    elif size not in sizes:
        remarks.add(
            f"images whose height and width are swapped in {name}: {{}}. If it is a mask, turn it "
            "too: an image file is turned upright by its EXIF tag"
        )


def _edit(pixels: Array, options: ImageOptions, remarks: set[str]) -> Array:
    """Apply --mode, --resize, --max-side and --crop. It returns the same array if nothing changes.

    Gray becomes RGB later, once all images are known.
    """
    if options.mode:
        pixels = in_eight_bits(pixels)
    if options.mode == "gray":
        pixels = in_gray(pixels)
    size = resized_size((pixels.shape[0], pixels.shape[1]), options.resize, options.max_side)
    if size[0] * size[1] > MOST_PIXELS:
        raise BadSample(f"--resize would make it {size[1]} x {size[0]}, which is too many pixels")
    pixels = resized(pixels, size)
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


def _with_images(batch: Batch, name: str, done: list[_Stored]) -> Batch:
    rows, _, shapes, files, values = zip(*done, strict=True)
    rest = columns.take_batch({n: c for n, c in batch.items() if n != name}, np.array(rows))
    if files[0] is None:
        return {name: columns.from_arrays(values), **rest}
    images = columns.from_files(files, np.array(shapes))
    return {name: images, **rest, sums_column(name): np.array(values)}
