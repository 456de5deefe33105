"""Cutting JPEGs down to their crops before they are decoded, without changing a pixel.

Most of decoding is reading the compressed bits, which normally must start at the first. A restart
marker after each tile (JPEG's MCU) makes the tiles independent, so that some of them are a JPEG
too. Without markers, only the rows below the crop can be spared.

A box is a top, left, bottom and right. Many files are cut at once, with calls of NumPy's that
release the GIL.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dataconv.codecs.image import jpeg_orientation
from dataconv.columns import offsets_of
from dataconv.dtypes import Array
from dataconv.recycler import Scratch

_BASELINE_FRAME, _START_OF_SCAN = 0xC0, 0xDA
_FIRST_RESTART, _END_OF_IMAGE = 0xD0, 0xD9
_TILE = 16
# The end of a header with a marker after each tile, and all three channels in one scan.
_MARKED_SCAN = re.compile(rb"\xff\xdd\0\x04\0\x01\xff\xda\0\x0c\x03")
_SCAN_HEADER = 14
# A frame's channels, where colour has half the resolution, and so a tile 16 pixels a side.
_HALVED_COLOUR = re.compile(rb"\x03.\x22..\x11..\x11", re.DOTALL)
_SIZE_IN_FRAME = 5
# Rows of tiles are copied in blocks of this many bytes. Any number of 0xFF may precede a marker,
# so those fill a row's last block: row n of this table fills all but the first n bytes.
_BLOCK = 128
_FILLS = np.triu(np.full((_BLOCK, _BLOCK), 0xFF, np.uint8))

# A JPEG, the box of its pixels, and whether undecoded data follows its last row.
Excerpt = tuple[bytearray | memoryview, Sequence[int], bool]


class _Header(NamedTuple):
    """Offsets in a baseline JPEG. They are 0 for another file, or for tiles without markers."""

    is_upright_jpeg: bool = False
    size_at: int = 0
    first_tile: int = 0


def excerpts(
    files: Sequence[Array], sizes: Array, crops: Array, scratch: Scratch
) -> list[Excerpt | None]:
    """Cut each JPEG down to as little as holds its crop. None is for other and turned files."""
    # A JPEG has at least one pixel, even for a crop that lies outside it.
    starts = np.minimum(np.maximum(crops[:, :2], 0), sizes - 1)
    crops = np.concatenate([starts, np.minimum(np.maximum(crops[:, 2:], starts + 1), sizes)], 1)
    headers = _headers(files, sizes)
    is_part = (crops[:, 2:] - starts != sizes).any(axis=1).tolist()
    marked = [n for n, header in enumerate(headers) if header.first_tile and is_part[n]]
    found: list[Excerpt | None] = [None] * len(files)
    if marked:
        places = np.array([headers[n][1:] for n in marked]).T
        parts = _tiles([files[n] for n in marked], sizes[marked], crops[marked], places, scratch)
        for number, part in zip(marked, parts, strict=False):
            found[number] = part
    for number, header in enumerate(headers):
        if found[number] is None and header.is_upright_jpeg:
            size, bottom = sizes[number].tolist(), int(crops[number, 2])
            found[number] = _top_rows(files[number].data, header.size_at, size, bottom)
    return found


def _top_rows(data: memoryview, size_at: int, size: list[int], bottom: int) -> Excerpt:
    if not size_at or bottom == size[0]:
        return data, [0, 0, *size], False
    shortened = bytearray(data)
    shortened[size_at : size_at + 2] = bottom.to_bytes(2)
    return shortened, [0, 0, bottom, size[1]], True


def _headers(files: Sequence[Array], sizes: Array) -> list[_Header]:
    """The files of one encoder differ only in their size, so most need no parsing."""
    headers, header, before, after = [], _Header(), b"", b""
    # Only a PNG can have a side that doesn't fit.
    written_sizes = (sizes[:, 0] << 16 | sizes[:, 1]).astype(np.uint32).tolist()
    for file, size in zip(files, written_sizes, strict=True):
        if not (
            before and file[: header.first_tile].tobytes() == before + size.to_bytes(4) + after
        ):
            header = _parsed(data := file.data, size)
            before = bytes(data[: header.size_at if header.first_tile else 0])
            after = bytes(data[header.size_at + 4 : header.first_tile])
        headers.append(header)
    return headers


def _parsed(data: memoryview, size: int) -> _Header:
    if data[0] != 0xFF or jpeg_orientation(data) not in (None, 1):
        return _Header()
    frame, scan = _frame_and_scan(data)
    at = frame + _SIZE_IN_FRAME
    if not frame or int.from_bytes(data[at : at + 4]) != size:
        return _Header(True)
    is_marked = _MARKED_SCAN.match(data, scan - 6) and _HALVED_COLOUR.match(data, at + 4)
    return _Header(True, at, scan + _SCAN_HEADER if is_marked else 0)


def _frame_and_scan(data: memoryview) -> tuple[int, int]:
    """The offsets of a baseline JPEG's frame header and scan header; zeros for any other."""
    start, frame, last = 2, 0, len(data) - 8
    while start < last and data[start] == 0xFF:
        if (kind := data[start + 1]) == _START_OF_SCAN:
            return frame, start
        if kind == _BASELINE_FRAME:
            frame = start
        start += 2 + (data[start + 2] << 8 | data[start + 3])
    return 0, 0


def _tiles(
    files: list[Array], sizes: Array, crops: Array, places: Array, scratch: Scratch
) -> list[Excerpt]:
    """A JPEG of each crop's tiles, or none at all if any restart marker is missing.

    `places` has the offsets of each file's dimensions and of its first tile.
    """
    # Blocks reach past the first and the last file.
    bounds = _BLOCK + offsets_of(list(map(len, files)))
    data, is_marked = scratch.bytes(2 * (int(bounds[-1]) + _BLOCK)).reshape(2, -1)
    joined = np.concatenate(files, out=data[_BLOCK:-_BLOCK])
    size_at, first_tile = bounds[:-1] + places
    # Among the bits, the byte 0xFF is followed by 0 unless it begins a marker.
    codes = np.equal(joined, 0xFF, out=is_marked[: len(joined)].view(bool))[:-1].nonzero()[0]
    codes += _BLOCK + 1
    codes = codes[data.take(codes) != 0]
    first_code = codes.searchsorted(first_tile)
    down, across = -(-sizes.T // _TILE)
    if (codes.searchsorted(bounds[1:]) - first_code != down * across).any():
        return []
    (top, left), (bottom, right) = crops.T[:2] // _TILE, -(-crops.T[2:] // _TILE)
    # The decoder smooths the colour of very narrow images in another way.
    left = np.minimum(left, np.maximum(across - 2, 0))
    heights, widths = bottom - top, right - left
    boxes = np.array([top, left, bottom, right]).T * _TILE
    boxes[:, 2:] = np.minimum(boxes[:, 2:], sizes)
    new_sizes = np.ascontiguousarray(boxes[:, 2:] - boxes[:, :2], ">u2")
    data[size_at[:, None] + np.arange(4)] = new_sizes.view(np.uint8)

    # Tile n lies between the codes n - 1 and n. Those that are kept must count 0 to 7 anew.
    codes[first_code - 1] = first_tile - 1
    # Each file's first row stands for its header.
    file, row = _runs(heights + 1)
    is_header, row, row_widths = row == 0, np.maximum(row - 1, 0), widths[file]
    firsts = (first_code + top * across + left)[file] + row * across[file]
    # A row that is shorter than the longest has its last code several times.
    columns = np.minimum(np.arange(widths.max()), row_widths[:, None] - 1)
    counts = (columns + (row * row_widths)[:, None]).astype(np.uint8)
    data[codes.take(columns + firsts[:, None])] = counts & 7 | _FIRST_RESTART
    starts, lasts = codes[firsts - 1] + 1, codes[firsts + row_widths - 1]
    last_rows = (heights + 1).cumsum() - 1
    data[lasts[last_rows]] = _END_OF_IMAGE
    # No fill may follow a header, so its blocks begin before it instead.
    slack = (bounds[:-1] - first_tile) % _BLOCK
    starts[is_header], lasts[is_header] = bounds[:-1] - slack, first_tile - 1

    kept, ends = _joined(data, starts, lasts)
    stops = ends[last_rows]
    begins = slack + np.concatenate([[0], stops[:-1]])
    spans = zip(begins.tolist(), stops.tolist(), boxes.tolist(), strict=True)
    return [(kept[start:stop], box, False) for start, stop, box in spans]


def _joined(data: Array, starts: Array, lasts: Array) -> tuple[memoryview, Array]:
    """Spans of the data, each filled up to whole blocks before its last byte, and their ends."""
    whole, rest = np.divmod(lasts - starts, _BLOCK)
    span, block = _runs(whole + 1)
    anywhere = np.ndarray((len(data) - _BLOCK + 1, _BLOCK), np.uint8, data, 0, (1, 1))
    blocks, ends = anywhere[starts[span] + block * _BLOCK], (whole + 1).cumsum()
    blocks[ends - 1] |= _FILLS[rest]
    blocks[ends - 1, -1] = data[lasts]
    return blocks.reshape(-1).data, ends * _BLOCK


def _runs(lengths: Array) -> tuple[Array, Array]:
    """From the lengths 2 and 3, each item's run (0, 0, 1, 1, 1) and place in it (0, 1, 0, 1, 2)."""
    runs = np.arange(len(lengths)).repeat(lengths)
    return runs, np.arange(len(runs)) - (lengths.cumsum() - lengths)[runs]
