"""Applying --dtype, --shape and the image options to what a reader yields."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dataconv import columns
from dataconv.codecs.image import CMYK, MOST_PIXELS, decode_image, image_format, shared
from dataconv.codecs.image_edit import (
    QUALITY,
    as_jpeg,
    as_png,
    centre_cropped,
    in_eight_bits,
    in_gray,
    resized,
    resized_size,
    square,
)
from dataconv.columns import IMAGE_FILE, RAW, Batch, Column, Ragged
from dataconv.dtypes import DTYPES, Array, DType, cast, computable, dtype_name
from dataconv.errors import BadSample, UsageError
from dataconv.messages import show_shape
from dataconv.options import Options
from dataconv.readers.base import LINE, Found, Reader, Tally
from dataconv.statistics import channel_sums

# A column that is not stored: `channel_sums` of each encoded image.
SUMS = "_sums"
_BATCH_BYTES = 16 << 20


def conform(batch: Batch, reader: Reader) -> Iterator[Found]:
    """Image files are decoded and then cast; arrays get their shape, and then are images."""
    options = reader.options
    store = reader.store or options.store_for_arrays
    steps = [lambda batch: _cast_and_reshape(batch, options)]
    if columns.encoding_of(batch["x"]) == IMAGE_FILE:
        steps.insert(0, lambda batch: store_images(batch, options, store))
    elif options.changes_images:
        steps.append(lambda batch: store_images(batch, options, store))
    for found in steps[0](batch):
        more = isinstance(found, dict) and columns.length_of(found) and len(steps) > 1
        yield from steps[1](found) if more else [found]


def _cast_and_reshape(batch: Batch, options: Options) -> Iterator[Found]:
    """The batch with `x` cast and reshaped, less the samples for which that can't be done."""
    x = batch["x"]
    if options.dtype is None and options.shape is None:
        yield batch
        return
    if columns.encoding_of(x) != RAW:
        raise UsageError("--dtype and --shape apply to arrays of numbers, and x holds none.")
    problems: dict[int, str] = {}
    sizes = columns.sizes_of(x)
    if options.dtype is not None:
        before = columns.values_of(x)
        values, damaged = cast(before, DTYPES[options.dtype])
        if damaged is not None:
            places = np.flatnonzero(damaged)
            rows = columns.offsets_of(sizes).searchsorted(places, "right") - 1
            for row, first in zip(*np.unique(rows, return_index=True), strict=True):
                found = computable(before.ravel())[places[first]]
                problems[row] = f"expected numbers that fit --dtype {options.dtype}, found {found}"
        x = columns.with_values(x, values)
    if options.shape is not None:
        step = abs(math.prod(options.shape))
        for row in np.flatnonzero(sizes % step if -1 in options.shape else sizes != step).tolist():
            expected = f"the values to fill --shape {show_shape(options.shape)}"
            problems[row] = f"expected {expected}, found {sizes[row]:,} values"
    batch = {**batch, "x": x}
    if problems:
        yield from bad_samples(batch, problems)
        batch = columns.take_batch(batch, np.delete(np.arange(len(x)), list(problems)))
    if options.shape is not None and columns.length_of(batch):
        batch["x"] = _reshape(batch["x"], options.shape)
    yield batch


def bad_samples(batch: Batch, problems: dict[int, str]) -> Iterator[BadSample]:
    keys = columns.strings_of(batch["key"])
    for row in sorted(problems):
        line = int(columns.values_of(batch[LINE])[row]) if LINE in batch else None
        yield BadSample(problems[row], line, keys[row])


def _reshape(x: Array | Ragged, shape: tuple[int, ...]) -> Array | Ragged:
    if not isinstance(x, Ragged):
        return x.reshape(len(x), *shape)
    shapes = np.tile(np.array(shape, np.int64), (len(x), 1))
    if -1 in shape:
        shapes[:, shape.index(-1)] = columns.sizes_of(x) // abs(math.prod(shape))
    return Ragged(x.values, x.offsets, shapes)


class _Stored(NamedTuple):
    """`values` are the pixels, or with a `file` only their `channel_sums`."""

    row: int
    dtype: DType
    shape: tuple[int, ...]
    file: bytes | None
    values: Array


def store_images(batch: Batch, options: Options, store: str) -> Iterator[Found]:
    """The batch with `x` as it is stored: channels first, or as JPEG and PNG files."""
    x = columns.to_ragged(batch["x"])
    if x.encoding != IMAGE_FILE and (
        x.shapes.shape[1] != 3 or not np.isin(x.shapes[:, 0], (1, 3)).all()
    ):
        raise UsageError(
            "The image options expect images, or arrays of 1 or 3 channels, height and width; "
            f"found x of shape {show_shape(x.shapes[0].tolist())}. Give --shape, as in 1,28,28."
        )
    keys = columns.strings_of(batch["key"])
    done: list[_Stored] = []
    size = 0
    for row, item in enumerate(x.flat_samples() if x.encoding == IMAGE_FILE else x.arrays()):
        remarks: set[str] = set()
        try:
            data = item.tobytes() if x.encoding == IMAGE_FILE else None
            pixels = item.transpose(1, 2, 0) if data is None else decode_image(data, remarks)
            edited = _edit(pixels, options, remarks)
            stored = _encode(
                edited, data if edited is pixels else None, data, options, store, remarks
            )
        except BadSample as bad:
            yield bad.within(keys[row])
            continue
        yield from map(Tally, sorted(remarks))
        if done and (size > _BATCH_BYTES or done[0].dtype != edited.dtype):
            yield _image_batch(batch, done)
            done, size = [], 0
        values = edited.transpose(2, 0, 1)
        shape = values.shape
        if stored is not None:
            values = channel_sums(shared(edited).histogram())
        done.append(_Stored(row, edited.dtype, shape, stored, values))
        size += edited.nbytes if stored is None else len(stored)
    if done:
        yield _image_batch(batch, done)


def _edit(pixels: Array, options: Options, remarks: set[str]) -> Array:
    """The same array if nothing changes. Gray becomes RGB later, once all images are known."""
    if options.mode:
        pixels = in_eight_bits(pixels)
    if options.mode == "gray":
        pixels = in_gray(pixels)
    size = resized_size((pixels.shape[0], pixels.shape[1]), options.resize)
    if size[0] * size[1] > MOST_PIXELS:
        raise BadSample(f"--resize would make it {size[1]} x {size[0]}, which is too many pixels")
    pixels = resized(pixels, size)
    if options.crop and (crop := square(options.crop)) != size:
        if crop[0] > size[0] or crop[1] > size[1]:
            remarks.add("images smaller than --crop, which got a black border: {} (--resize)")
        pixels = centre_cropped(pixels, crop)
    return pixels


def _encode(
    pixels: Array,
    unchanged: bytes | None,
    source: bytes | None,
    options: Options,
    store: str,
    remarks: set[str],
) -> bytes | None:
    if store == "raw":
        return None
    if pixels.dtype != np.uint8:
        raise BadSample(
            f"expected 8 bits a value, found {dtype_name(pixels.dtype)}. "
            "Give --store raw to keep them, or --mode rgb or --mode gray for 8 bits"
        )
    kind = source and image_format(source)
    # Unless JPEG was asked for, what was lossless stays so.
    lossy = store == "jpeg" and (kind == "JPEG" or bool(options.store or options.quality))
    # Decoders don't agree on the colours of CMYK.
    ordinary = (kind == "JPEG" and CMYK not in remarks) or (kind == "PNG" and not lossy)
    if unchanged and ordinary and not options.quality:
        return unchanged
    if lossy:
        return as_jpeg(pixels, options.quality or QUALITY)
    remarks.add("images stored as PNG with the same pixels, in place of their own bytes: {}")
    return as_png(pixels)


def _image_batch(batch: Batch, done: list[_Stored]) -> Batch:
    rows, _, shapes, files, values = zip(*done, strict=True)
    result = columns.take_batch({n: c for n, c in batch.items() if n != "x"}, np.array(rows))
    x: Column
    if files[0] is None:
        x = columns.from_arrays(values)
    else:
        x = columns.from_files(files, np.array(shapes))
        result[SUMS] = np.array(values)
    return {"x": x, **result}
