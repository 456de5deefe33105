"""Rows without quotes, split and parsed in NumPy at three times the speed of Arrow's CSV reader.

Most numbers have at most eight characters after their sign. Each of those is taken as one 64-bit
word, whose digits are summed with three multiplications (known as SWAR). Arrow parses the others.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dataconv.dtypes import Array

# So many bytes are parsed at a time, to stay in the processor's cache.
_PIECE = 160_000
_WORD = 8
_ZEROS = np.uint64(int.from_bytes(b"0" * _WORD))
# By a cell's length: the bytes that it has of the word that ends with it.
_LAST_BYTES = np.array([2**64 - 2 ** (64 - 8 * length) for length in range(_WORD + 1)], np.uint64)
# By the bits before the decimal mark, and one more if there is a minus. With 64 there is no mark.
_DIVISORS = np.array([(-1) ** bits * 10.0 ** (_WORD - bits // 8) for bits in range(72)])
# Each step joins neighbouring groups of digits: ones into pairs, those into fours, and so on.
_JOINS = [
    (np.uint64(10**digits << 8 * digits | 1), np.uint64(8 * digits), np.uint64(mask))
    for digits, mask in ((1, 0x00FF00FF00FF00FF), (2, 0x0000FFFF0000FFFF), (4, 0xFFFFFFFF))
]


@dataclass(frozen=True)
class Cells:
    """Some rows' UTF-8, and where each cell begins and ends in it, as (rows, columns)."""

    codes: Array
    starts: Array
    ends: Array

    def __len__(self) -> int:
        return len(self.starts)

    def are_empty(self, place: int) -> bool:
        return np.array_equal(self.starts[:, place], self.ends[:, place])

    def texts(self, place: int) -> list[str]:
        data = self.codes.tobytes()
        bounds = zip(self.starts[:, place].tolist(), self.ends[:, place].tolist(), strict=True)
        return [data[start:end].decode() for start, end in bounds]

    def distinct(self, place: int) -> set[str]:
        lengths = self.ends[:, place] - self.starts[:, place]
        if lengths.max() > _WORD:
            return set(self.texts(place))
        words = _words_before(self.codes, self.ends[:, place]) & _LAST_BYTES[lengths]
        return {word.to_bytes(_WORD, "little").lstrip(b"\0").decode() for word in {*words.tolist()}}

    def numbers(self, places: Sequence[int], decimal: str) -> Array | None:
        """Columns at rising places as float64, with NaN for an empty cell. None if one is odd."""
        is_run = places[-1] - places[0] == len(places) - 1
        chosen = slice(places[0], places[-1] + 1) if is_run else list(places)
        starts, ends = self.starts[:, chosen].ravel(), self.ends[:, chosen].ravel()
        first_lengths = ends[:100] - starts[:100]
        if 2 * np.count_nonzero(first_lengths > _WORD + 1) > len(first_lengths):
            values, left = np.empty(len(ends)), np.arange(len(ends))
        else:
            values, left = _short_numbers(self.codes, starts, ends, decimal)
        if len(left):
            values[left] = np.nan
            if len(left := left[starts[left] < ends[left]]):
                found = (
                    _any_numbers(self.codes, starts[left], ends[left]) if decimal == "." else None
                )
                if found is None:
                    return None
                values[left] = found
        return values.reshape(len(self), -1)


def split_rows(data: bytes, width: int, delimiter: str) -> Iterator[Cells | None]:
    """The rows' cells, a piece at a time. None stands for rows of another width."""
    start, has_returns = 0, b"\r" in data
    while start < len(data):
        stop = data.find(b"\n", start + _PIECE) + 1 or len(data)
        # The lines' words are read whole, and a last line may lack its end.
        size = stop - start + (data[stop - 1] != ord("\n"))
        codes = np.full(size + 2 * _WORD + -size % _WORD, ord("\n"), np.uint8)
        codes[_WORD : _WORD + stop - start] = np.frombuffer(data, np.uint8, stop - start, start)
        yield _cells_in(codes, size, width, ord(delimiter), has_returns)
        start = stop


def _cells_in(codes: Array, size: int, width: int, mark: int, has_returns: bool) -> Cells | None:
    text = codes[_WORD - 1 : _WORD + size]
    is_end = text == ord("\n")
    rows = np.count_nonzero(is_end) - 1
    is_end |= text == mark
    bounds = is_end.nonzero()[0]
    if len(bounds) != rows * width + 1 or (text[bounds[::width]] != ord("\n")).any():
        return None
    starts = (bounds[:-1] + _WORD).reshape(rows, width)
    ends = (bounds[1:] + (_WORD - 1)).reshape(rows, width)
    if has_returns:
        ends[:, -1] -= (returns := codes[ends[:, -1] - 1] == ord("\r"))
        if np.count_nonzero(text == ord("\r")) != np.count_nonzero(returns):
            return None
    return Cells(codes, starts, ends)


def _words_before(codes: Array, ends: Array) -> Array:
    """The eight bytes before each end. Two aligned reads are faster than one that isn't."""
    aligned, places = codes.view("<u8"), ends >> 3
    bits = ((ends & 7) << 3).view(np.uint64)
    words: Array = aligned.take(places)
    words <<= np.uint64(64) - bits
    places -= 1
    words |= aligned.take(places) >> bits
    return words


def _short_numbers(codes: Array, starts: Array, ends: Array, decimal: str) -> tuple[Array, Array]:
    """Each cell's value, and the cells that aren't short decimals, whose values are left over.

    Digits and divisor are both exact, so the one division rounds as any parser does.
    """
    is_negative = codes.take(starts) == ord("-")
    lengths = ends - starts
    lengths -= is_negative
    words = _words_before(codes, ends)
    words ^= _ZEROS
    words &= _LAST_BYTES.take(lengths, mode="clip")
    mark = ord(decimal) ^ ord("0")
    marks = (words.view(np.uint8) == mark).view(np.uint64)
    words ^= marks * np.uint64(mark)
    mark_counts, short_lengths = np.bitwise_count(marks), lengths.astype(np.uint8)
    is_odd = (lengths > _WORD) | (mark_counts > 1) | (short_lengths <= mark_counts)
    if words.view(np.uint8).max() > 9:
        is_odd |= (words.view(np.uint8) > 9).view(np.uint64) != 0
    # The decimals move up into the mark's place, which leaves a further 0 at the end.
    marks -= np.uint64(1)
    whole = words & marks
    words ^= whole
    words >>= np.uint64(8)
    words |= whole
    for factor, shift, mask in _JOINS:
        words *= factor
        words >>= shift
        words &= mask
    values = _DIVISORS.take(np.bitwise_count(marks) + is_negative.view(np.uint8))
    return np.divide(words.view(np.int64), values, out=values), is_odd.nonzero()[0]


def _any_numbers(codes: Array, starts: Array, ends: Array) -> Array | None:
    """The cells are every other string of an Arrow array, and what lies between them is null."""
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
