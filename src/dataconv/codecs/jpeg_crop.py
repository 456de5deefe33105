"""Cutting JPEGs down to their crops before they are decoded, without changing a pixel.

Most of decoding is reading the compressed bits, which normally must start at the first. A restart
marker after each tile (JPEG's MCU) makes the tiles independent, so that some of them are a JPEG
too. Without markers, only the rows below the crop can be spared.

A box is a top, left, bottom and right. Many files are cut at once, so that NumPy does the work
and other threads don't wait for Python.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from dataconv.columns import offsets_of
from dataconv.dtypes import Array

_BASELINE_FRAME, _START_OF_SCAN = 0xC0, 0xDA
_FIRST_RESTART, _END_OF_IMAGE = 0xD0, 0xD9
_TILE = 16
# The end of a header with a marker after each tile, and all three channels in one scan.
_MARKED_SCAN = re.compile(rb"\xff\xdd\0\x04\0\x01\xff\xda\0\x0c\x03")
_SCAN_HEADER = 14
# A frame's channels, where colour has half the resolution, and so a tile 16 pixels a side.
_HALVED_COLOUR = re.compile(rb"\x03.\x22..\x11..\x11", re.DOTALL)
_SIZE_IN_FRAME = 5


class Excerpt(NamedTuple):
    """A JPEG of the pixels in `box`. With `has_rest`, undecoded data follows its last row."""

    data: bytes | bytearray | memoryview
    box: Sequence[int]
    has_rest: bool = False


def excerpts(files: Sequence[Array], sizes: Array, crops: Array) -> list[Excerpt]:
    """Cut each JPEG down to as little as still holds its crop. Other files stay whole."""
    # A JPEG has at least one pixel, even for a crop that lies outside it.
    starts = np.minimum(np.maximum(crops[:, :2], 0), sizes - 1)
    crops = np.hstack([starts, np.minimum(np.maximum(crops[:, 2:], starts + 1), sizes)])
    found, marked = [], []
    for number, (file, size, crop) in enumerate(
        zip(files, sizes.tolist(), crops.tolist(), strict=True)
    ):
        data, whole = file.data, [0, 0, *size]
        found.append(Excerpt(data, whole))
        frame, scan = (0, 0) if crop == whole else _frame_and_scan(data)
        at = frame + _SIZE_IN_FRAME
        if not frame or int.from_bytes(data[at : at + 4]) != size[0] << 16 | size[1]:
            continue
        if _MARKED_SCAN.match(data, scan - 6) and _HALVED_COLOUR.match(data, at + 4):
            marked.append((number, at, scan + _SCAN_HEADER))
        elif crop[2] < size[0]:
            shortened = bytearray(data)
            shortened[at : at + 2] = crop[2].to_bytes(2)
            found[number] = Excerpt(shortened, [0, 0, crop[2], size[1]], has_rest=True)
    if marked:
        numbers, *places = np.array(marked).T
        parts = _tiles([files[n] for n in numbers], sizes[numbers], crops[numbers], places)
        for (number, _, _), part in zip(marked, parts, strict=False):
            found[number] = part
    return found


def _frame_and_scan(data: memoryview) -> tuple[int, int]:
    """The offsets of a baseline JPEG's frame header and scan header; zeros for any other file."""
    start, frame, last = 2, 0, len(data) - 8 if data[0] == 0xFF else 0
    while start < last and data[start] == 0xFF:
        if (kind := data[start + 1]) == _START_OF_SCAN:
            return frame, start
        if kind == _BASELINE_FRAME:
            frame = start
        start += 2 + (data[start + 2] << 8 | data[start + 3])
    return 0, 0


def _tiles(
    files: list[Array], sizes: Array, crops: Array, places: list[Array]
) -> Iterator[Excerpt]:
    """Yield a JPEG of each crop's tiles, or nothing at all if any restart marker is missing.

    `places` has the offsets of each file's dimensions and of its first tile.
    """
    data = np.frombuffer(bytearray().join([file.data for file in files]), np.uint8)
    bounds = offsets_of([len(file) for file in files])
    size_at, first_tile = bounds[:-1] + places
    # Among the bits, the byte 0xFF is followed by 0 unless it begins a marker.
    codes = (data[:-1] == 0xFF).nonzero()[0] + 1
    codes = codes[data[codes] != 0]
    first_code = codes.searchsorted(first_tile)
    down, across = -(-sizes.T // _TILE)
    if (codes.searchsorted(bounds[1:]) - first_code != down * across).any():
        return
    (top, left), (bottom, right) = crops.T[:2] // _TILE, -(-crops.T[2:] // _TILE)
    # The decoder smooths the colour of very narrow images in another way.
    left = np.minimum(left, np.maximum(across - 2, 0))
    heights, widths = bottom - top, right - left

    # Tile n lies between the codes n - 1 and n. Those that are kept must count 0 to 7 anew.
    codes[first_code - 1] = first_tile - 1
    row_widths = widths.repeat(heights)
    rows = (first_code + top * across + left).repeat(heights)
    rows += _places_in_runs(heights) * across.repeat(heights)
    kept = codes[rows.repeat(row_widths) + _places_in_runs(row_widths)]
    data[kept] = _FIRST_RESTART + (_places_in_runs(heights * widths) & 7)
    data[kept[(heights * widths).cumsum() - 1]] = _END_OF_IMAGE
    boxes = np.array([top, left, bottom, right]).T * _TILE
    boxes[:, 2:] = np.minimum(boxes[:, 2:], sizes)
    new_sizes = np.ascontiguousarray(boxes[:, 2:] - boxes[:, :2], ">u2")
    data[size_at[:, None] + np.arange(4)] = new_sizes.view(np.uint8)

    view = data.data
    spans = zip(
        (codes[rows - 1] + 1).tolist(), (codes[rows + row_widths - 1] + 1).tolist(), strict=True
    )
    runs = iter([view[start:stop] for start, stop in spans])
    for start, stop, count, *box in np.c_[bounds[:-1], first_tile, heights, boxes].tolist():
        yield Excerpt(b"".join([view[start:stop], *islice(runs, count)]), box)


def _places_in_runs(lengths: Array) -> Array:
    """From the lengths 2 and 3, the numbers 0, 1, 0, 1, 2."""
    starts = offsets_of(lengths)
    places: Array = np.arange(starts[-1]) - starts[:-1].repeat(lengths)
    return places
