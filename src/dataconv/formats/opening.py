"""An open dataset of any format, which gives out rows as NumPy columns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dataconv.core.columns import Batch, Column, Ragged, concatenate, offsets_of
from dataconv.core.dtypes import Array
from dataconv.core.errors import DataconvError
from dataconv.core.locations import Location
from dataconv.core.manifest import RESTORE, FileEntry, Manifest
from dataconv.core.manifest_reading import read_manifest
from dataconv.formats import FORMATS
from dataconv.formats.access import access_to
from dataconv.formats.indexing import FieldIndex
from dataconv.formats.layout import LayoutError, Placement
from dataconv.formats.ranges import RowRange


class OpenDataset:
    """Opening checks every size, header and offset, so that no later read can leave its file."""

    def __init__(self, folder: Location, opened_as: Manifest | None = None) -> None:
        self.manifest = read_manifest(folder)
        if opened_as is not None:
            if not set(opened_as.files) <= set(self.manifest.files):
                raise DataconvError(f"{folder} was replaced after it was opened. Open it again.")
            self.manifest = opened_as
        self.folder = folder.absolute() if isinstance(folder, Path) else folder
        self._access = access_to(folder, self.manifest.files)
        self.readers = self._access.readers
        shards = self.manifest.shards()
        self.shard_starts = offsets_of([files[0].count for files in shards])
        try:
            self.placements = self._access.map(self._locate, shards)
        except LayoutError as error:
            file, problem = error.args
            raise DataconvError(f"{folder / file} is damaged: {problem}. {RESTORE}") from None
        self._indexes: dict[str, FieldIndex] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return OpenDataset, (self.folder, self.manifest)

    def __len__(self) -> int:
        return self.manifest.count

    def gather(self, name: str, rows: Array) -> Column:
        """A fresh copy of one field's samples. Negative rows count from the end."""
        try:
            return self._field(name).gather(rows)
        except IndexError:
            raise self._outside(rows) from None

    def pieces(self, name: str, rows: Array) -> tuple[list[Array], Array]:
        """Each sample's flat values, read-only and not copied, and the samples' shapes."""
        try:
            return self._field(name).pieces(rows)
        except IndexError:
            raise self._outside(rows) from None

    def _outside(self, rows: Array) -> IndexError:
        outside = rows[(rows < -len(self)) | (rows >= len(self))]
        return IndexError(f"index {outside[0]} is outside the {len(self)} samples")

    def _field(self, name: str) -> FieldIndex:
        if name not in self._indexes:
            places = [shard[name] for shard in self.placements]
            field = self.manifest.fields[name]
            self._indexes[name] = FieldIndex(self._access, field, places, self.shard_starts)
        return self._indexes[name]

    def read(self, names: Sequence[str], start: int, stop: int) -> Batch:
        """A run of samples, in large reads that leave nothing mapped."""
        batches = [own.read(self._access.read) for own in self._ranges(names, start, stop)]
        return {name: concatenate([batch[name] for batch in batches]) for name in names}

    def announce(self, names: Sequence[str], start: int, stop: int) -> None:
        """Say which run is read next, so that the disk need not wait for the request."""
        for own in self._ranges(names, start, stop):
            for extent in own.extents:
                self._access.announce(*extent)

    def _ranges(self, names: Sequence[str], start: int, stop: int) -> Iterator[RowRange]:
        fields = {name: self.manifest.fields[name] for name in names}
        while start < stop:
            shard = int(self.shard_starts.searchsorted(start, "right")) - 1
            first, end = self.shard_starts[shard : shard + 2].tolist()
            yield RowRange(
                self.placements[shard], fields, slice(start - first, min(stop, end) - first)
            )
            start = min(stop, end)

    def sizes(self, name: str, rows: Array | None) -> Array | int:
        """The bytes that each sample takes in memory; one number if all take the same."""
        field = self.manifest.fields[name]
        if field.dense:
            return field.sample_bytes
        sizes: Array = self._field(name).sizes + 8 * (1 + len(field.shape))
        return sizes if rows is None else sizes[rows]

    def allocate(self, name: str, rows: Array) -> Column:
        """A column for these samples that has everything but their values."""
        field = self.manifest.fields[name]
        dtype = field.stored_dtype
        if field.dense:
            return np.empty((len(rows), *field.fixed_shape), dtype)
        offsets = offsets_of(self._field(name).sizes[rows] // dtype.itemsize)
        shapes = self._field(name).shapes[rows]
        return Ragged(np.empty(offsets[-1], dtype), offsets, shapes, field.encoding)

    def is_apart(self, name: str) -> bool:
        """Whether a field can be read without reading through the others."""
        return not self.placements[0][name].is_shared

    def bytes_on_disk(self, names: Sequence[str]) -> float:
        """How many bytes reading these fields takes for an average sample."""
        places = (shard[name] for shard in self.placements for name in names)
        return max(1, sum({(p.file, p.start, p.size): p.size for p in places}.values()) / len(self))

    def _locate(self, files: list[FileEntry]) -> dict[str, Placement]:
        if files[0].count == 0:
            raise LayoutError(files[0].path, "the manifest gives it no samples")
        fields = self.manifest.fields
        placements = FORMATS[self.manifest.format].locate(files, fields, self._access.peek)
        for name, placement in placements.items():
            if not placement.is_sound(fields[name]):
                paths = ", ".join(file.path for file in files)
                raise LayoutError(placement.file, f"the offsets of {name} in {paths} are wrong")
        return placements
