"""Applying the image options to what a reader yields. Every image is decoded whole, once."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dataconv.core import columns
from dataconv.core.columns import IMAGE, Batch, Column
from dataconv.core.dtypes import Array, DType, dtype_name
from dataconv.core.errors import BadSample, UsageError
from dataconv.core.images import editing
from dataconv.core.images.decoding import CMYK, MOST_PIXELS, decode, kind_of
from dataconv.core.images.pillow import shared
from dataconv.core.options import Options
from dataconv.core.statistics import channel_sums
from dataconv.core.wording import show_shape
from dataconv.readers.protocol import Found, Tally

# A column that is not stored: `channel_sums` of each encoded image.
SUMS = "_sums"
_BATCH_BYTES = 16 << 20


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
    if x.encoding != IMAGE and (
        x.shapes.shape[1] != 3 or not np.isin(x.shapes[:, 0], (1, 3)).all()
    ):
        raise UsageError(
            "The image options expect images, or arrays of 1 or 3 channels, height and width; "
            f"found x of shape {show_shape(x.shapes[0].tolist())}. Give --shape, as in 1,28,28."
        )
    keys = columns.strings_of(batch["key"])
    done: list[_Stored] = []
    size = 0
    for row, item in enumerate(x.pieces() if x.encoding == IMAGE else x.arrays()):
        remarks: set[str] = set()
        try:
            data = item.tobytes() if x.encoding == IMAGE else None
            pixels = item.transpose(1, 2, 0) if data is None else decode(data, remarks)
            edited = _edit(pixels, options, remarks)
            stored = _encode(
                edited, data if edited is pixels else None, data, options, store, remarks
            )
        except BadSample as bad:
            yield bad.within(keys[row])
            continue
        yield from map(Tally, sorted(remarks))
        if done and (size > _BATCH_BYTES or done[0].dtype != edited.dtype):
            yield _batch(batch, done)
            done, size = [], 0
        values = edited.transpose(2, 0, 1)
        shape = values.shape
        if stored is not None:
            values = channel_sums(shared(edited).histogram())
        done.append(_Stored(row, edited.dtype, shape, stored, values))
        size += edited.nbytes if stored is None else len(stored)
    if done:
        yield _batch(batch, done)


def _edit(pixels: Array, options: Options, remarks: set[str]) -> Array:
    """The same array if nothing changes. Gray becomes RGB later, once all images are known."""
    if options.mode:
        pixels = editing.in_eight_bits(pixels)
    if options.mode == "gray":
        pixels = editing.in_gray(pixels)
    size = editing.resized_size((pixels.shape[0], pixels.shape[1]), options.resize)
    if size[0] * size[1] > MOST_PIXELS:
        raise BadSample(f"--resize would make it {size[1]} x {size[0]}, which is too many pixels")
    pixels = editing.resized(pixels, size)
    if options.crop and (crop := editing.square(options.crop)) != size:
        if crop[0] > size[0] or crop[1] > size[1]:
            remarks.add("images smaller than --crop, which got a black border: {} (--resize)")
        pixels = editing.centre_cropped(pixels, crop)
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
    kind = source and kind_of(source)
    # Unless JPEG was asked for, what was lossless stays so.
    lossy = store == "jpeg" and (kind == "JPEG" or bool(options.store or options.quality))
    # Decoders don't agree on the colours of CMYK.
    ordinary = (kind == "JPEG" and CMYK not in remarks) or (kind == "PNG" and not lossy)
    if unchanged and ordinary and not options.quality:
        return unchanged
    if lossy:
        return editing.as_jpeg(pixels, options.quality or editing.QUALITY)
    remarks.add("images stored as PNG with the same pixels, in place of their own bytes: {}")
    return editing.as_png(pixels)


def _batch(batch: Batch, done: list[_Stored]) -> Batch:
    rows, _, shapes, files, values = zip(*done, strict=True)
    result = columns.take_batch({n: c for n, c in batch.items() if n != "x"}, np.array(rows))
    x: Column
    if files[0] is None:
        x = columns.from_arrays(values)
    else:
        x = columns.from_files(files, np.array(shapes))
        result[SUMS] = np.array(values)
    return {"x": x, **result}


def in_colour(x: Column) -> Column:
    """Gray images with three equal channels. Encoded ones get them when they are decoded."""
    if not isinstance(x, columns.Ragged):
        return x if x.shape[1] == 3 else x.repeat(3, axis=1)
    if x.encoding == IMAGE:
        shapes = x.shapes.copy()
        shapes[:, 0] = 3
        return columns.Ragged(x.values, x.offsets, shapes, IMAGE)
    if (x.shapes[:, 0] == 3).all():
        return x
    return columns.from_arrays([a if len(a) == 3 else a.repeat(3, axis=0) for a in x.arrays()])
