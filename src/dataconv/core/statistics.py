"""Statistics that can be computed in pieces and merged."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from dataconv.core.dtypes import Array, computable

# Small enough for the float64 copy to stay in the processor's cache.
_CHUNK = 1 << 16
# float32 holds the sum of 256 squares of bytes exactly, and fewer stay in the cache.
_EXACT_ROWS = 128


@dataclass(frozen=True)
class Moments:
    """Of the finite values: count, extremes, mean and M2 (the sum of squared deviations)."""

    count: int = 0
    min: float = math.inf
    max: float = -math.inf
    mean: float = 0.0
    m2: float = 0.0
    missing: int = 0
    infinite: int = 0

    @classmethod
    def of(cls, values: Array) -> Moments:
        flat = values.reshape(-1)
        chunks = (flat[start : start + _CHUNK] for start in range(0, flat.size, _CHUNK))
        with np.errstate(all="ignore"):
            return sum((cls._of_chunk(computable(chunk)) for chunk in chunks), cls())

    @classmethod
    def _of_chunk(cls, values: Array) -> Moments:
        low, high = values.min().item() + 0, values.max().item() + 0
        if values.dtype == np.uint8:
            squares = np.square(values, dtype=np.uint16).sum(dtype=np.uint32)
            sums = values.size, low, high, values.sum(dtype=np.uint32), squares
            return cls.of_sums(np.array([sums], np.int64))
        if not (math.isfinite(low) and math.isfinite(high)):
            others = cls(missing=int(np.isnan(values).sum()), infinite=int(np.isinf(values).sum()))
            return cls.of(values[np.isfinite(values)]) + others
        wide = values.astype(np.float64)
        mean = float(wide.mean())
        wide -= mean
        # Not a dot product: its last bits would depend on the number of BLAS threads.
        return cls(values.size, low, high, mean, float(np.square(wide, out=wide).sum()))

    @classmethod
    def of_sums(cls, rows: Array) -> Moments:
        """From rows of whole numbers: count, minimum, maximum, sum and sum of squares."""
        count, _, _, total, squares = rows.sum(axis=0).tolist()
        low, high = int(rows[:, 1].min()), int(rows[:, 2].max())
        return cls(count, low, high, total / count, (squares * count - total * total) / count)

    @classmethod
    def from_json(cls, entries: dict[str, Any]) -> Moments:
        known = {own.name: entries.get(own.name) for own in fields(cls)}
        return cls(**{name: value for name, value in known.items() if value is not None})

    def __add__(self, other: Moments) -> Moments:
        count = self.count + other.count
        share = other.count / count if count else 0.0
        gap = other.mean - self.mean
        return Moments(
            count,
            min(self.min, other.min),
            max(self.max, other.max),
            self.mean + gap * share,
            self.m2 + other.m2 + gap * share * gap * self.count,
            self.missing + other.missing,
            self.infinite + other.infinite,
        )

    def to_json(self) -> dict[str, Any]:
        std = math.sqrt(self.m2 / self.count) if self.count else math.nan
        figures = {"min": self.min, "max": self.max, "mean": self.mean, "std": std, "m2": self.m2}
        return {
            "count": self.count,
            **{k: v if self.count and math.isfinite(v) else None for k, v in figures.items()},
            "missing": self.missing,
            "infinite": self.infinite,
        }


def channel_sums(pixels: Array) -> Array:
    """A row for `Moments.of_sums` for red, green and blue, from 8-bit (height, width, channels)."""
    height, width, channels = pixels.shape
    # Down the columns first, where NumPy works on whole rows at once.
    rows, figures = pixels.reshape(height, -1), np.zeros((4, width * channels), np.int64)
    figures[:2] = rows.min(axis=0), rows.max(axis=0)
    for start in range(0, height, _EXACT_ROWS):
        some = rows[start : start + _EXACT_ROWS].astype(np.float32)
        figures[2] += (np.ones(len(some), np.float32) @ some).astype(np.int64)
        figures[3] += np.einsum("ij,ij->j", some, some).astype(np.int64)
    low, high, total, squared = figures.reshape(4, width, channels).swapaxes(1, 2).copy()
    sums = [[height * width] * channels, low.min(1), high.max(1), total.sum(1), squared.sum(1)]
    return np.broadcast_to(np.array(sums).T, (3, 5))
