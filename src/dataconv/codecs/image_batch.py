"""Decoding, cutting and resizing a batch of images on threads, straight into one array."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

from dataconv.codecs.image_painter import Painter
from dataconv.dtypes import Array, DType
from dataconv.geometry import Layout
from dataconv.recycler import Recycler

_MOST_THREADS = 16
# Less work than this takes no longer than starting a thread, or is mostly Python's.
_PIXELS_A_THREAD = 400_000
_SMALL_IMAGE = 64 * 64
_PIXELS_A_JOB = 16_000_000


@dataclass(frozen=True)
class ImageBatcher:
    """Makes batches of one field's images. `shape` is (C, H, W), with None where they differ."""

    shape: tuple[int | None, ...]
    dtype: DType
    is_encoded: bool
    # Whether all images come out with one size.
    stacks: bool
    fast_decode: bool
    _recycler: Recycler = dataclasses.field(default_factory=Recycler)
    # Those that no thread is using. They are kept for their buffers.
    _painters: list[Painter] = dataclasses.field(default_factory=list)

    def read(
        self, views: list[Array], shapes: Array, layout: Layout, cpus: int
    ) -> Array | list[Array]:
        """The images stacked, or as a list if they can differ in size. Raises BadSample."""
        sizes, count = shapes[:, 1:], len(views)
        images: Any = (
            self._recycler.empty((count, self.shape[0], *layout.sizes[0].tolist()), self.dtype)
            if self.stacks
            else [
                np.empty((self.shape[0] or 1, *size), self.dtype) for size in layout.sizes.tolist()
            ]
        )
        pixels = sizes.prod(axis=1)
        threads = _thread_count(int(pixels.sum()), count, cpus)
        # Large jobs spare Python's time, but threads need several each to end together.
        step = max(1, min(_PIXELS_A_JOB // int(pixels.max()), count // (4 * threads - 3)))
        jobs = iter([slice(start, start + step) for start in range(0, count, step)])
        first = layout.stages[0]

        def cut() -> None:
            for rows in jobs:
                _cut_out(views[rows], sizes[rows], first.boxes[rows], images[rows])

        def fill() -> None:
            try:
                painter = self._painters.pop()
            except IndexError:
                painter = Painter(self.is_encoded, self.fast_decode)
            for rows in jobs:
                painter.paint(views[rows], shapes[rows], layout, rows, images[rows])
            self._painters.append(painter)

        only_cuts = (
            not (self.is_encoded or isinstance(images, list) or layout.flips.any())
            and len(layout.stages) == 1
            and first.sizes is None
            and not first.has_border
        )
        _on_threads(cut if only_cuts else fill, threads)
        return images  # type: ignore[no-any-return]


def _cut_out(views: list[Array], sizes: Array, corners: Array, targets: Array) -> None:
    """Copy crops that lie within raw images. NumPy is faster if a row is one item."""
    _, channels, height, width = targets.shape
    row, across = np.dtype(f"V{width * targets.itemsize}"), sizes[:, 1] * targets.itemsize
    starts = corners[:, 0] * across + corners[:, 1] * targets.itemsize
    layouts = np.column_stack([starts, sizes[:, 0] * across, across]).tolist()
    crops = [
        np.ndarray((channels, height), row, view, start, strides)
        for view, (start, *strides) in zip(views, layouts, strict=True)
    ]
    np.concatenate(crops, out=targets.view(row).reshape(-1, height))


def _thread_count(pixels: int, images: int, cpus: int) -> int:
    wanted = pixels // _PIXELS_A_THREAD if pixels > _SMALL_IMAGE * images else 1
    return max(1, min(wanted, _MOST_THREADS, cpus))


def _on_threads(work: Callable[[], None], count: int) -> None:
    """Run `work` on this thread and `count - 1` others."""
    if count == 1:
        return work()
    # A pool for each batch, since one that is kept would not survive a DataLoader's fork.
    with ThreadPoolExecutor(count - 1, "dataconv-image") as pool:
        others = [pool.submit(work) for _ in range(count - 1)]
        work()
        for other in others:
            other.result()
