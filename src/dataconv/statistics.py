"""Statistics that can be computed batch by batch and merged."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field, fields
from itertools import zip_longest
from typing import Any

import numpy as np

from dataconv.columns import Column
from dataconv.dtypes import Array, computable, is_whole

# Small enough for the float64 copy to stay in the processor's cache.
_STEP = 1 << 16
_WIDE = 32
# With more different values than this, whole numbers are more likely amounts than classes.
MOST_COUNTED = 100_000
_MOST_MASK_VALUES = 1024
_POWERS_OF_BYTES = np.arange(256)[:, None] ** np.arange(3)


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
        slices = (flat[start : start + _STEP] for start in range(0, flat.size, _STEP))
        with np.errstate(all="ignore"):
            return sum((cls._of_slice(computable(own)) for own in slices), cls())

    @classmethod
    def _of_slice(cls, values: Array) -> Moments:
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


@dataclass(frozen=True, eq=False)
class ColumnMoments:
    """The count, mean and M2 of each column's finite values. A table may have thousands."""

    count: Array
    mean: Array
    m2: Array

    @classmethod
    def of(cls, rows: Array) -> ColumnMoments:
        total, step = cls(*np.zeros((3, rows.shape[1]))), max(64, _STEP // rows.shape[1])
        for start in range(0, len(rows), step):
            total += cls._of_slice(computable(rows[start : start + step]))
        return total

    @classmethod
    @np.errstate(all="ignore")
    def _of_slice(cls, rows: Array) -> ColumnMoments:
        # NumPy is fast along the axis that lies together in memory, if that is long enough.
        wide = rows.astype(np.float64, order="C" if rows.shape[1] >= _WIDE else "F")
        count, sums, unusable = np.full(rows.shape[1], len(rows)), np.einsum("rc->c", wide), None
        if not np.isfinite(sums).all():
            wide[unusable := ~np.isfinite(wide)] = 0
            count, sums = count - unusable.sum(axis=0), wide.sum(axis=0)
        mean = sums / np.maximum(1, count)
        wide -= mean
        if unusable is not None:
            wide[unusable] = 0
        return cls(count, mean, np.einsum("rc,rc->c", wide, wide))

    @np.errstate(all="ignore")
    def pooled(self, values: Array) -> Moments:
        """Those of all the columns' `values` together, without another pass for the sums."""
        if not values.size or self.count.sum() < values.size:
            return Moments.of(values)
        low, high = (own(computable(values)).item() + 0 for own in (np.min, np.max))
        mean = float(self.mean.mean())
        m2 = float((self.m2 + self.count * np.square(self.mean - mean)).sum())
        return Moments(values.size, low, high, mean, m2)

    @classmethod
    def from_json(cls, entries: dict[str, Any]) -> ColumnMoments:
        return cls(*(np.array(entries[own.name], np.float64) for own in fields(cls)))

    @np.errstate(all="ignore")
    def __add__(self, other: ColumnMoments) -> ColumnMoments:
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / np.maximum(1, count)
        m2 = self.m2 + other.m2 + gap * share * gap * self.count
        return ColumnMoments(count, self.mean + gap * share, m2)

    def to_json(self) -> dict[str, Any]:
        std = np.sqrt(self.m2 / np.maximum(1, self.count))
        figures = {"mean": self.mean, "std": std, "m2": self.m2}
        return {"count": self.count.astype(np.int64).tolist()} | {
            name: [value if math.isfinite(value) else None for value in own.tolist()]
            for name, own in figures.items()
        }


@dataclass(frozen=True)
class FieldStatistics:
    """What is measured of a field: all its values, each channel or column, and a label's counts.

    `pixels` are how many a mask has of each value.
    """

    moments: Moments | None = None
    channels: tuple[Moments, ...] = ()
    counts: Counter[int] = field(default_factory=Counter)
    pixels: Counter[int] = field(default_factory=Counter)
    columns: ColumnMoments | None = None

    @classmethod
    def of_pixels(cls, counted: Array) -> FieldStatistics:
        """From the `pixel_counts` of some masks, one below the other."""
        values, places = np.unique(counted[:, 0], return_inverse=True)
        if not len(values):
            return cls(Moments())
        counts = np.bincount(places, counted[:, 1]).astype(np.int64)
        mean = float(np.average(values, weights=counts))
        m2 = float((counts * np.square(values - mean)).sum())
        moments = Moments(int(counts.sum()), int(values[0]), int(values[-1]), mean, m2)
        return cls(
            moments, pixels=Counter(dict(zip(values.tolist(), counts.tolist(), strict=True)))
        )

    @classmethod
    def from_json(
        cls, entries: dict[str, Any] | None, counts: dict[str, int] | None
    ) -> FieldStatistics:
        entries = entries or {}
        labels, pixels = (
            Counter({int(number): count for number, count in (own or {}).items()})
            for own in (counts, entries.get("pixels"))
        )
        return cls(
            Moments.from_json(entries) if entries else None,
            tuple(map(Moments.from_json, entries.get("channels", ()))),
            labels,
            pixels,
            ColumnMoments.from_json(entries["columns"]) if entries.get("columns") else None,
        )

    def __add__(self, other: FieldStatistics) -> FieldStatistics:
        channels = zip_longest(self.channels, other.channels, fillvalue=Moments())
        return FieldStatistics(
            other.moments and (self.moments or Moments()) + other.moments,
            tuple(mine + theirs for mine, theirs in channels),
            self.counts + other.counts if len(self.counts) <= MOST_COUNTED else self.counts,
            self.pixels + other.pixels if len(self.pixels) <= _MOST_MASK_VALUES else self.pixels,
            self.columns + other.columns if self.columns and other.columns else other.columns,
        )

    def to_json(self) -> dict[str, Any] | None:
        if self.moments is None:
            return None
        entries = self.moments.to_json()
        if self.channels:
            entries["channels"] = [own.to_json() for own in self.channels]
        if 0 < len(self.pixels) <= _MOST_MASK_VALUES and self.pixels.total() == self.moments.count:
            entries["pixels"] = {str(value): self.pixels[value] for value in sorted(self.pixels)}
        # Samples that were appended to may have no figures by column.
        if self.columns and self.columns.count.sum() == self.moments.count:
            entries["columns"] = self.columns.to_json()
        return entries

    def class_counts(self, samples: int) -> dict[str, int] | None:
        """The counts by label, if each of so many samples was counted."""
        if not 0 < len(self.counts) <= MOST_COUNTED or self.counts.total() != samples:
            return None
        return {str(label): self.counts[label] for label in sorted(self.counts)}


def count_labels(column: Column) -> Counter[int]:
    """How often each label occurs. It is empty unless each sample is one whole number."""
    if not isinstance(column, np.ndarray) or column.ndim != 1 or not is_whole(column.dtype):
        return Counter()
    labels, counts = np.unique(column, return_counts=True)
    return Counter(dict(zip(map(int, labels), counts.tolist(), strict=True)))


def pixel_counts(mask: Array) -> Array:
    """A row for each value in a mask: the value, and how often it occurs."""
    if mask.dtype == np.uint8:  # Counting is faster than sorting.
        values = np.flatnonzero(counts := np.bincount(mask.ravel()))
        return np.column_stack([values, counts[values]])
    return np.column_stack(np.unique(mask, return_counts=True)).astype(np.int64)


def channel_sums(histogram: list[int]) -> Array:
    """Rows for `Moments.of_sums` for red, green and blue, from 256 counts for each channel."""
    counts = np.fromiter(histogram, np.int64, min(len(histogram), 3 * 256)).reshape(-1, 256)
    present, sums = counts > 0, np.empty((3, 5), np.int64)
    sums[:, [0, 3, 4]] = counts @ _POWERS_OF_BYTES
    sums[:, 1], sums[:, 2] = present.argmax(axis=1), 255 - present[:, ::-1].argmax(axis=1)
    return sums
