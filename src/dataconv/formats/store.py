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

# A table of addresses makes a batch a fifth faster, for 8 bytes a sample in each process.
_MOST_TABULATED = 1_000_000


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
        """A fresh copy of one field's samples. Negative rows count from the end."""
        if name not in self._gatherers:
            self._gatherers[name] = self._make_gatherer(name)
        try:
            return self._gatherers[name](rows)
        except IndexError:
            outside = rows[(rows < -len(self)) | (rows >= len(self))]
            raise IndexError(f"index {outside[0]} is outside the {len(self)} samples") from None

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

        address: Callable[[Array], Array]
        if places[0].begins is None:
            address = _spaced_evenly(bases, self.shard_starts, size)
        else:
            pairs = zip(bases, places, strict=True)
            address = np.concatenate([base + place.spans()[0] for base, place in pairs]).take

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


def _spaced_evenly(bases: Array, starts: Array, size: int) -> Callable[[Array], Array]:
    """The addresses of rows of `size` bytes in shards at `bases`, or IndexError."""
    origins, count = bases - starts[:-1] * size, int(starts[-1])
    if count <= _MOST_TABULATED:
        table: Array = origins.repeat(np.diff(starts)) + np.arange(count) * size
        return table.take

    def address(rows: Array) -> Array:
        # Seen as unsigned, a negative number is huge, so one pass checks both ends.
        if rows.view(np.uint64).max(initial=0) >= count:
            if rows.min() < -count or rows.max() >= count:
                raise IndexError
            rows = rows % count
        addresses: Array = rows * size + origins.take(starts[1:].searchsorted(rows, "right"))
        return addresses

    return address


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
