"""An open dataset of any format, which gives out rows as NumPy columns."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from dataconv.core import system
from dataconv.core.columns import Column, Ragged, offsets_of
from dataconv.core.dtypes import Array
from dataconv.core.errors import DataconvError
from dataconv.core.manifest import RESTORE, FileEntry, Manifest, read_manifest
from dataconv.formats import FORMATS
from dataconv.formats.layout import LayoutError, Placement
from dataconv.formats.mapping import MappedFiles


class Store:
    """Opening checks every size, header and offset, so that no later read can leave its file."""

    def __init__(self, folder: Path, opened_as: Manifest | None = None) -> None:
        self.manifest = read_manifest(folder)
        if opened_as is not None:
            if not set(opened_as.files) <= set(self.manifest.files):
                raise DataconvError(f"{folder} was replaced after it was opened. Open it again.")
            self.manifest = opened_as
        self.folder = folder.absolute()
        self._maps = {file.path: _map(folder, file) for file in self.manifest.files}
        self._space = MappedFiles(self._maps)
        shards = self.manifest.shards()
        self.shard_starts = offsets_of([files[0].count for files in shards])
        try:
            self.placements = [self._locate(files) for files in shards]
        except LayoutError as error:
            file, problem = error.args
            raise DataconvError(f"{folder / file} is damaged: {problem}. {RESTORE}") from None
        self._gatherers: dict[str, Callable[[Array], Column]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.folder, self.manifest)

    def __len__(self) -> int:
        return self.manifest.count

    def gather(self, name: str, rows: Array) -> Column:
        """A fresh copy of one field's samples at `rows`, which come from `check_rows`."""
        if name not in self._gatherers:
            self._gatherers[name] = self._make_gatherer(name)
        return self._gatherers[name](rows)

    def check_rows(self, rows: Array) -> Array:
        """The row numbers as int64, with negative ones counted from the end."""
        count = len(self)
        if rows.dtype != np.int64:
            if rows.dtype.kind not in "iu" and rows.size:
                raise TypeError(f"expected whole numbers as indices, found {rows.dtype}")
            rows = rows.astype(np.int64)
        # Seen as unsigned, a negative number is huge, so one pass checks both ends.
        if rows.size and rows.view(np.uint64).max() >= count:
            if (outside := (rows < -count) | (rows >= count)).any():
                raise IndexError(f"index {rows[outside][0]} is outside the {count} samples")
            rows = rows % count
        return rows

    def _read(self, file: str, start: int, size: int) -> Array:
        return self._maps[file][start : start + size]

    def _locate(self, files: list[FileEntry]) -> dict[str, Placement]:
        if files[0].count == 0:
            raise LayoutError(files[0].path, "the manifest gives it no samples")
        fields = self.manifest.fields
        placements = FORMATS[self.manifest.format].locate(files, fields, self._read)
        for name, placement in placements.items():
            if not placement.is_sound(fields[name]):
                paths = ", ".join(file.path for file in files)
                raise LayoutError(placement.file, f"the offsets of {name} in {paths} are wrong")
        return placements

    def _make_gatherer(self, name: str) -> Callable[[Array], Column]:
        # The closures must not hold `self`: a cycle would keep the files mapped.
        field, space = self.manifest.fields[name], self._space
        dtype, size, shape = field.stored_dtype, field.sample_bytes, field.fixed_shape
        places = [shard[name] for shard in self.placements]
        bases = np.array([space.addresses[place.file] + place.start for place in places])

        if places[0].begins is None:
            origins = bases - self.shard_starts[:-1] * size
            shard_of = _shard_finder(self.shard_starts)

            def address(rows: Array) -> Array:
                return rows * size + origins[shard_of(rows)]  # type: ignore[no-any-return]
        else:
            pairs = zip(bases, places, strict=True)
            addresses = np.concatenate([base + place.spans()[0] for base, place in pairs])

            def address(rows: Array) -> Array:
                return addresses[rows]

        if field.dense:
            return lambda rows: np.ndarray(
                (len(rows), *shape), dtype, space.gather_equal(address(rows), size)
            )

        sizes = np.concatenate([place.spans()[1] for place in places])
        shapes = np.empty((len(self), 0), np.int64)
        if field.shape:
            shapes = np.concatenate([p.shapes for p in places if p.shapes is not None])

        def gather_ragged(rows: Array) -> Ragged:
            values = space.gather(address(rows), sizes[rows]).view(dtype)
            offsets = offsets_of(sizes[rows] // dtype.itemsize)
            return Ragged(values, offsets, shapes[rows], field.encoding)

        return gather_ragged


def _shard_finder(starts: Array) -> Callable[[Array], Array | int]:
    counts = np.diff(starts)
    if len(counts) == 1:
        return lambda rows: 0
    if (counts[:-1] == counts[0]).all() and counts[-1] <= counts[0]:
        return lambda rows: rows // counts[0]
    return lambda rows: starts[1:].searchsorted(rows, "right")


def size_problem(folder: Path, file: FileEntry, found: int | None) -> str | None:
    if found is None:
        return f"{folder / file.path} is missing"
    if found != file.size or found == 0:
        state = "cut short" if found < file.size else "damaged"
        return f"{folder / file.path} is {state}: expected {file.size:,} bytes, found {found:,}"
    return None


def _map(folder: Path, file: FileEntry) -> Array:
    try:
        with open(os.path.join(folder, file.path), "rb", buffering=0) as handle:
            problem = size_problem(folder, file, os.fstat(handle.fileno()).st_size)
            if problem is None:
                return system.map_file(handle, file.size)
    except FileNotFoundError:
        problem = size_problem(folder, file, None)
    raise DataconvError(f"{problem}. {RESTORE}")
