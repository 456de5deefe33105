"""Opening a dataset of any format: checking its files, and reading rows of it as NumPy columns."""

from __future__ import annotations

from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from dataconv import columns
from dataconv.columns import Batch, Column, Ragged, byte_runs, concatenate, join_spans, offsets_of
from dataconv.dtypes import Array
from dataconv.errors import DataconvError
from dataconv.fields import Field
from dataconv.formats import FORMATS
from dataconv.formats.access import Access, MappedFiles, access_to, size_problem
from dataconv.formats.base import LayoutError, Placement, ReadRange
from dataconv.formats.scattered import read_runs
from dataconv.manifest import (
    MANIFEST,
    RESTORE,
    FileEntry,
    Manifest,
    file_checksum,
    is_intact,
    read_manifest,
)
from dataconv.storage.locations import Location, Url
from dataconv.tasks import Gate, Stopped, run_in_order

# A table of addresses makes a batch a fifth faster, for 8 bytes a sample in each process.
_MOST_TABULATED = 1_000_000

# Reading through a smaller gap costs a hard disk less than a seek.
_GAP_BYTES = 1_000_000
_LARGEST_READ = 12_000_000


# Fields that lie this close are fetched in one read.
_GAP = 1 << 15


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

    def views(self, name: str, rows: Array) -> tuple[list[Array], Array]:
        """Each sample's flat values, read-only and not copied, and the samples' shapes."""
        try:
            return self._field(name).views(rows)
        except IndexError:
            raise self._outside(rows) from None

    def gather_within(self, name: str, rows: Array, starts: Array, size: int) -> Array:
        """A fresh copy of `size` bytes from `starts` within each of some samples."""
        return self._access.gather(self._field(name).addresses(rows) + starts, size).view(np.uint8)

    def read_within(
        self, name: str, rows: Array, starts: Array, sizes: Array, spare_bytes: int, gate: Gate
    ) -> Array:
        """Runs of bytes within samples, one after the other, in large reads."""
        addresses = self._field(name).addresses(rows) + starts
        largest = min(_LARGEST_READ, spare_bytes // (self._access.readers + 2))
        return read_runs(
            self._access, addresses, sizes, largest, min(_GAP_BYTES, largest // 8), gate
        )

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

    def read_rows(self, names: Sequence[str], rows: Array, spare_bytes: int, gate: Gate) -> Batch:
        """Read the samples at sorted `rows`, with about `spare_bytes` of reads under way."""
        batch = {name: self._allocate(name, rows) for name in names}
        if not names or not len(rows):
            return batch

        def read(places: tuple[int, int]) -> tuple[tuple[int, int], Batch]:
            wanted = rows[slice(*places)]
            found = self.read(names, int(wanted[0]), int(wanted[-1]) + 1)
            is_run = (np.diff(wanted) == 1).all()
            return places, found if is_run else columns.take_batch(found, wanted - wanted[0])

        # The next reads are announced while the last is copied, so the disk never rests.
        at_once = self._access.readers + 2
        largest = min(_LARGEST_READ, spare_bytes // at_once)

        def reads() -> Iterator[tuple[int, int]]:
            planned, announced = list(self._reads(names, rows, largest)), 0
            for number, (first, last) in enumerate(planned):
                waits = gate.holds_back(sum(columns.bytes_before(c, last) for c in batch.values()))
                # While the gate is shut, the rest goes into the system's cache.
                until = len(planned) if waits else max(announced, number + 1)
                for start, end in planned[announced:until]:
                    if not gate.stop.is_set():
                        self._announce(names, int(rows[start]), int(rows[end - 1]) + 1)
                announced = until
                if waits:
                    gate.wait()
                yield first, last

        with (
            ThreadPoolExecutor(self._access.readers, "dataconv-read") as threads,
            closing(run_in_order(threads, read, reads(), at_once)) as results,
        ):
            for (first, last), found in results:
                if gate.stop.is_set():
                    raise Stopped
                for name, target in batch.items():
                    if isinstance(target, Ragged):
                        start, end = target.offsets[[first, last]]
                        target.values[start:end] = columns.values_of(found[name])
                    else:
                        target[first:last] = found[name]
        return batch

    def _reads(self, names: Sequence[str], rows: Array, largest: int) -> Iterator[tuple[int, int]]:
        """Yield each read's (start, stop) in `rows`, splitting at gaps and at `largest` bytes."""
        fields = self.manifest.fields
        passed = names if all(map(self.is_separate, names)) else fields
        ragged = [self._field(name).offsets for name in passed if not fields[name].dense]
        even = max(0, self.bytes_on_disk(names) - sum(own[-1] for own in ragged) / len(self))

        def bytes_before(row: Any) -> Any:
            return sum((own[row] for own in ragged), row * even)

        jumps = np.flatnonzero(np.diff(rows) > 1) + 1
        skipped = bytes_before(rows[jumps]) - bytes_before(rows[jumps - 1] + 1)
        gaps = jumps[skipped > min(_GAP_BYTES, largest // 8)]
        for first, last in pairwise([0, *gaps.tolist(), len(rows)]):
            while first < last:
                end = bytes_before(rows[first]) + largest
                stop = bisect(rows, end, first + 1, last, key=lambda row: bytes_before(row + 1))
                yield first, stop
                first = stop

    def _announce(self, names: Sequence[str], start: int, stop: int) -> None:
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
        sizes: Array = self._field(name).sizes
        sizes = sizes if rows is None else sizes[rows]
        return sizes + 8 * (1 + len(field.shape))

    def shapes(self, name: str) -> Array:
        """A row for each sample with its decoded shape; one row if all have the same."""
        field = self.manifest.fields[name]
        if None in field.shape:
            return self._field(name).shapes
        return np.array([field.shape], np.int64)

    def _allocate(self, name: str, rows: Array) -> Column:
        """A column for these samples that has everything but their values."""
        field = self.manifest.fields[name]
        dtype = field.stored_dtype
        if field.dense:
            return columns.allocate((len(rows), *field.fixed_shape), dtype)
        offsets = offsets_of(self._field(name).sizes[rows] // dtype.itemsize)
        shapes = self._field(name).shapes[rows]
        return Ragged(columns.allocate((int(offsets[-1]),), dtype), offsets, shapes, field.encoding)

    def is_separate(self, name: str) -> bool:
        """Whether a field can be read without reading through the others."""
        return not self.placements[0][name].is_interleaved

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


class FieldIndex:
    """Finds one field's samples in all shards by their rows."""

    def __init__(
        self, space: Access, field: Field, places: list[Placement], shard_starts: Array
    ) -> None:
        self._space, self._field = space, field
        self._dtype, self._size = field.stored_dtype, field.sample_bytes
        self._shape = field.fixed_shape if field.dense else None
        self._places, self._shard_starts = places, shard_starts
        self._whole: Array | None = None
        if isinstance(space, MappedFiles) and field.dense and len(places) == 1:
            self._whole = _as_one_array(space, field, places[0], int(shard_starts[-1]))
        if self._shape is None:
            self.sizes = np.concatenate([place.spans()[1] for place in places])
            self.shapes = np.empty((shard_starts[-1], 0), np.int64)
            if field.shape:
                self.shapes = np.concatenate([p.shapes for p in places if p.shapes is not None])

    @cached_property
    def offsets(self) -> Array:
        """The bytes of a ragged field before each row, and after the last."""
        return offsets_of(self.sizes)

    @cached_property
    def addresses(self) -> Callable[[Array], Array]:
        places = self._places
        bases = np.array([self._space.addresses[place.file] + place.start for place in places])
        if places[0].begins is None:
            return _spaced_evenly(bases, self._shard_starts, self._size)
        pairs = zip(bases, places, strict=True)
        starts: Array = np.concatenate([base + p.spans()[0] for base, p in pairs])
        return starts.take

    def gather(self, rows: Array) -> Column:
        if self._whole is not None:
            return self._whole.take(rows, 0)
        addresses = self.addresses(rows)
        if self._shape is not None:
            values = self._space.gather(addresses, self._size)
            return np.ndarray((len(rows), *self._shape), self._dtype, values)
        sizes = self.sizes[rows]
        values = self._space.gather(addresses, sizes).view(self._dtype)
        offsets = offsets_of(sizes // self._dtype.itemsize)
        return Ragged(values, offsets, self.shapes[rows], self._field.encoding)

    def views(self, rows: Array) -> tuple[list[Array], Array]:
        if self._shape is not None:
            sizes, shapes = np.full(len(rows), self._size), np.tile(self._shape, (len(rows), 1))
        else:
            sizes, shapes = self.sizes[rows], self.shapes[rows]
        views = self._space.views(self.addresses(rows), sizes)
        return [view.view(self._dtype) for view in views], shapes


def _as_one_array(files: MappedFiles, field: Field, place: Placement, count: int) -> Array | None:
    """A field as one array over the mapped file, if it lies so: `take` is the fastest gather."""
    if place.begins is not None:
        return None
    data = files.peek(place.file, place.start, place.size)
    whole: Array = np.ndarray((count, *field.fixed_shape), field.stored_dtype, data)
    # Otherwise `take` would copy all of it for each batch.
    return whole if whole.flags.aligned else None


def _spaced_evenly(bases: Array, starts: Array, size: int) -> Callable[[Array], Array]:
    """A function from rows to addresses, for samples of `size` bytes in shards at `bases`."""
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


class RowRange:
    """Some fields of a run of one shard's samples. `extents` are the reads that fetch them."""

    def __init__(
        self, placements: dict[str, Placement], fields: dict[str, Field], rows: slice
    ) -> None:
        self._placements, self._fields, self._rows = placements, fields, rows
        self._spans = {
            name: _spans(placements[name], field, rows) for name, field in fields.items()
        }
        waiting = sorted(
            (placements[name].file, int(starts.min()), int((starts + sizes).max()), name)
            for name, (starts, sizes) in self._spans.items()
        )
        self.extents: dict[tuple[str, int, int], list[str]] = {}
        while waiting:
            file, first, last, _ = waiting[0]
            names = []
            while waiting and waiting[0][0] == file and waiting[0][1] <= last + _GAP:
                _, _, end, name = waiting.pop(0)
                last = max(last, end)
                names.append(name)
            self.extents[file, first, last - first] = names

    def read(self, read: ReadRange) -> Batch:
        """A column may be a view of the bytes that `read` gave."""
        batch: Batch = {}
        for (file, first, size), names in self.extents.items():
            data = read(file, first, size)
            for name in names:
                starts, sizes = self._spans[name]
                layout = self._placements[name], self._fields[name], self._rows
                batch[name] = _column(data, starts - first, sizes, *layout)
        return batch


def _spans(placement: Placement, field: Field, rows: slice) -> tuple[Array, Array]:
    """The samples' offsets in the file and their sizes in bytes. Dense samples are one span."""
    if placement.begins is None:
        start, count = placement.start + rows.start * field.sample_bytes, rows.stop - rows.start
        return np.array([start]), np.array([count * field.sample_bytes])
    starts, sizes = placement.spans(rows)
    return starts + placement.start, sizes


def _column(
    data: Array, starts: Array, sizes: Array, placement: Placement, field: Field, rows: slice
) -> Column:
    dtype, count, size = field.stored_dtype, rows.stop - rows.start, int(sizes[0])
    if (starts[1:] == (starts + sizes)[:-1]).all():
        values = data[starts[0] : starts[-1] + sizes[-1]]
        # Neither a misaligned view, nor one that keeps other fields' bytes alive.
        values = values if len(values) == len(data) else values.copy()
    elif field.dense and size:
        values = byte_runs(data, size)[starts]
    else:
        values = join_spans(data, starts, sizes)
    if field.dense:
        return np.ndarray((count, *field.fixed_shape), dtype, values)
    shapes = np.empty((count, 0), np.int64) if placement.shapes is None else placement.shapes[rows]
    offsets = offsets_of(sizes // dtype.itemsize)
    return Ragged(values.view(dtype), offsets, np.array(shapes), field.encoding)


def find_damage(
    folder: Location, manifest: Manifest, advance: Callable[[int], object]
) -> list[str]:
    """Check every byte, and return a line for each damaged file. `advance` gets the bytes done."""
    damage = list(_damaged_files(folder, manifest, advance))
    if not damage:
        try:
            OpenDataset(folder)
        except DataconvError as error:
            damage.append(str(error))
    return damage


def _damaged_files(
    folder: Location, manifest: Manifest, advance: Callable[[int], object]
) -> Iterator[str]:
    if not is_intact((folder / MANIFEST).read_bytes()):
        yield f"{folder / MANIFEST} was changed: its bytes don't match its checksum"
    for file in manifest.files:
        path = folder / file.path
        try:
            if problem := size_problem(folder, file, _size_of(path)):
                yield problem
            elif (found := file_checksum(path)) != file.checksum:
                yield f"{path} is damaged: expected the checksum {file.checksum}, found {found}"
        except OSError as error:
            yield f"{path} can't be read: {error.strerror}"
        advance(file.size)


def _size_of(path: Location) -> int | None:
    if isinstance(path, Url):
        return stamp[0] if (stamp := path.stamp()) else None
    return path.stat().st_size if path.exists() else None
