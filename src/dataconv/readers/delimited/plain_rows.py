"""Rows without quotes, split and parsed in NumPy at twice the speed of Arrow's CSV reader.

Most numbers have at most eight characters after their sign. Each of those is taken as one 64-bit
word, whose digits are summed with three multiplications (known as SWAR). Arrow parses the others.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dataconv.dtypes import Array

# So many bytes are parsed at a time, to stay in the processor's cache.
_PIECE = 480_000
_WORD = 8
_ZEROS = np.uint64(int.from_bytes(b"0" * _WORD))
# By a cell's length: the bytes that it has of the word that ends with it.
_LAST_BYTES = np.array([2**64 - 2 ** (64 - 8 * length) for length in range(_WORD + 1)], np.uint64)
# By the number of bits before the decimal point. With 64 there is none.
_DIVISORS = np.array([float(10 ** (_WORD - bits // 8)) for bits in range(65)])
# Each step joins neighbouring groups of digits: ones into pairs, those into fours, and so on.
_JOINS = [
    (np.uint64(10**digits << 8 * digits | 1), np.uint64(8 * digits), np.uint64(mask))
    for digits, mask in ((1, 0x00FF00FF00FF00FF), (2, 0x0000FFFF0000FFFF), (4, 0xFFFFFFFF))
]


@dataclass(frozen=True)
class Cells:
    """Some rows' UTF-8, and the places just before and just after each cell, as (rows, columns)."""

    codes: Array
    befores: Array
    ends: Array

    def __len__(self) -> int:
        return len(self.ends)

    def _lengths(self, place: int) -> Array:
        lengths: Array = self.ends[:, place] - self.befores[:, place] - 1
        return lengths

    def are_empty(self, place: int) -> bool:
        return not self._lengths(place).any()

    def texts(self, place: int) -> list[str]:
        data = self.codes.tobytes()
        bounds = zip(self.befores[:, place].tolist(), self.ends[:, place].tolist(), strict=True)
        return [data[before + 1 : end].decode() for before, end in bounds]

    def distinct(self, place: int) -> set[str]:
        if (lengths := self._lengths(place)).max() > _WORD:
            return set(self.texts(place))
        words = _words_before(self.codes, self.ends[:, place]) & _LAST_BYTES[lengths]
        return {
            word.to_bytes(_WORD, "little").lstrip(b"\0").decode()
            for word in np.unique(words).tolist()
        }

    def numbers(self, places: Array, decimal: str) -> Array | None:
        """Some columns as float64, with NaN for an empty cell. None if another is no number."""
        is_run = (np.diff(places) == 1).all()
        chosen = slice(places[0], places[-1] + 1) if is_run else places
        starts, ends = (self.befores[:, chosen] + 1).ravel(), self.ends[:, chosen].ravel()
        first_lengths = ends[:100] - starts[:100]
        if 2 * np.count_nonzero(first_lengths > _WORD + 1) > len(first_lengths):
            values, left = np.empty(len(ends)), np.arange(len(ends))
        else:
            values, left = _short_numbers(self.codes, starts, ends, decimal)
        values[left] = np.nan
        if len(left := left[starts[left] < ends[left]]):
            left = left if is_run else left[starts[left].argsort()]
            found = _any_numbers(self.codes, starts[left], ends[left]) if decimal == "." else None
            if found is None:
                return None
            values[left] = np.where(np.isnan(found), np.nan, found)  # -nan is missing too.
        return values.reshape(len(self), -1)


def split_rows(data: bytes, width: int, delimiter: str) -> Iterator[Cells | None]:
    """The rows' cells, a piece at a time. None stands for rows of another width."""
    start, has_returns = 0, b"\r" in data
    while start < len(data):
        stop = data.find(b"\n", start + _PIECE) + 1 or len(data)
        lines = memoryview(data)[start : stop - (data[stop - 1] == ord("\n"))]
        # A line end on each side, and then enough to read every cell in whole words.
        padded = b"".join([bytes(_WORD - 1), b"\n", lines, b"\n", bytes(~len(lines) % _WORD)])
        yield _cells_in(np.frombuffer(padded, np.uint8), width, ord(delimiter), has_returns)
        start = stop


def _cells_in(codes: Array, width: int, delimiter: int, has_returns: bool) -> Cells | None:
    is_mark = codes == ord("\n")
    rows = np.count_nonzero(is_mark) - 1
    is_mark |= codes == delimiter
    marks = is_mark.nonzero()[0]
    if len(marks) != rows * width + 1 or (codes[marks[::width]] != ord("\n")).any():
        return None
    befores, ends = marks[:-1].reshape(rows, width), marks[1:].reshape(rows, width)
    if has_returns:
        ends = ends.copy()
        ends[:, -1] -= (returns := codes[ends[:, -1] - 1] == ord("\r"))
        if np.count_nonzero(codes == ord("\r")) != np.count_nonzero(returns):
            return None
    return Cells(codes, befores, ends)


def _words_before(codes: Array, ends: Array) -> Array:
    """The eight bytes before each end. Two aligned reads are faster than one that isn't."""
    aligned, places, bits = codes.view("<u8"), ends >> 3, (ends & 7).view(np.uint64)
    bits <<= 3
    words: Array = aligned[1:].take(places := np.subtract(places, 1, out=places))
    earlier = aligned.take(places)
    earlier >>= bits
    words <<= np.subtract(64, bits, out=bits)
    words |= earlier
    return words


def _short_numbers(codes: Array, starts: Array, ends: Array, decimal: str) -> tuple[Array, Array]:
    """Each cell's value, and the cells that aren't short decimals, whose values are left over.

    Digits and divisor are both exact, so the one division rounds as any parser does.
    """
    minuses = (codes.take(starts) == ord("-")).astype(np.int64)
    lengths = ends - starts
    lengths -= minuses
    words = _words_before(codes, ends)
    words ^= _ZEROS
    words &= _LAST_BYTES.take(lengths, mode="clip")
    point = ord(decimal) ^ ord("0")
    points = (words.view(np.uint8) == point).view(np.uint64)
    words ^= points * np.uint64(point)
    counts = np.bitwise_count(points)
    is_odd = (lengths > _WORD) | (lengths <= counts.astype(np.int64))
    if counts.max() > 1 or words.view(np.uint8).max() > 9:
        is_odd |= (counts > 1) | ((words.view(np.uint8) > 9).view(np.uint64) != 0)
    # The decimals move up into the point's place, which leaves a further 0 at the end.
    points -= np.uint64(1)
    whole = words & points
    words ^= whole
    words >>= np.uint64(8)
    words |= whole
    for factor, shift, mask in _JOINS:
        words *= factor
        words >>= shift
        words &= mask
    values = words.view(np.int64) / _DIVISORS.take(np.bitwise_count(points))
    minuses <<= 63
    minuses |= values.view(np.int64)
    return minuses.view(np.float64), is_odd.nonzero()[0]


def _any_numbers(codes: Array, starts: Array, ends: Array) -> Array | None:
    """The cells, in their order, are every other string of an Arrow array. The rest are null."""
    import pyarrow as pa

    offsets = np.empty(2 * len(starts), np.int32)
    offsets[0::2], offsets[1::2] = starts, ends
    buffers = b"\x55" * (len(starts) // 4 + 1), offsets, codes
    strings = pa.Array.from_buffers(pa.string(), len(offsets) - 1, [*map(pa.py_buffer, buffers)])
    try:
        numbers = strings.cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    return np.frombuffer(numbers.buffers()[1], np.float64, len(strings))[::2]
