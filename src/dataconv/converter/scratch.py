"""Where a staged batch is: in memory, in a scratch file, or in the shards that were written of it.

A shard has a `Copy` of each column whose values it stores unchanged. The other columns are in a
small remainder file, and the two make an `Excerpt` of the batch. Scratch files are .npz, so a
damaged one fails its own checksum.
"""

from __future__ import annotations

import io
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import IO

import numpy as np

from dataconv import columns
from dataconv.columns import Batch, Column, Ragged
from dataconv.dtypes import Array
from dataconv.formats.base import bytes_of
from dataconv.storage.locations import Location, Url, write_whole
from dataconv.tasks import Held

UNREADABLE = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)

# Before a field's name: the column with the first byte and the size of each run of its values.
_RUNS = "_runs:"
_WORTH_COMPRESSING = 0.1


def save_batch(path: Location, batch: Batch, compressed: bool = False) -> int:
    """It returns the size of the file."""
    arrays: dict[str, Array] = {}
    for name, column in batch.items():
        if isinstance(column, Ragged):
            sizes = columns.sizes_of(column)
            arrays[f"{name}/{column.encoding}"] = column.values
            arrays[f"sizes of {name}"] = sizes.astype(np.min_scalar_type(sizes.max(initial=0)))
            arrays[f"shapes of {name}"] = column.shapes
        else:
            arrays[f"{name}/"] = column

    def write(file: IO[bytes]) -> int:
        # np.savez_compressed has only a level that is several times as slow.
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED * compressed, compresslevel=1) as npz:
            for name, array in arrays.items():
                with npz.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array, allow_pickle=False)
        return file.tell()

    return write_whole(path, write)


def load_batch(path: Location) -> Batch:
    try:
        return _load_batch(path)
    except SystemError:
        # In some versions of Python 3.11, parsing a header fails if another thread parses one too.
        return _load_batch(path)


def _load_batch(path: Location) -> Batch:
    batch: Batch = {}
    file = io.BytesIO(path.read_bytes()) if isinstance(path, Url) else path
    with np.load(file, allow_pickle=False) as arrays:
        for entry in arrays.files:
            name, slash, encoding = entry.partition("/")
            if encoding:
                offsets = columns.offsets_of(arrays[f"sizes of {name}"].astype(np.int64))
                batch[name] = Ragged(arrays[entry], offsets, arrays[f"shapes of {name}"], encoding)
            elif slash:
                batch[name] = arrays[entry]
    return batch


@dataclass(frozen=True)
class Copy:
    """A shard's copy of a staged column's values.

    It has category numbers at the `numbered` places of each sample, where the column has zeros.
    """

    file: Location
    size: int
    checksum: int
    numbered: tuple[int, ...]

    def read(self, runs: Array, empty: Column, count: int) -> Column:
        """The `empty` column with its values. Raises ValueError if they have changed."""
        starts, sizes = runs.T
        first, size = int(starts[0]), int(starts[-1] + sizes[-1] - starts[0])
        with self.file.open("rb") as file:
            file.seek(first)
            data = np.frombuffer(file.read(size), np.uint8)
        if len(data) < size:
            raise ValueError(f"{self.file} has been cut")
        values = columns.join_spans(data, starts - first, sizes).view(empty.dtype)
        if self.numbered:
            values.reshape(count, -1)[:, self.numbered] = np.zeros((), values.dtype)
        if zlib.crc32(bytes_of(values)) != self.checksum:
            raise ValueError(f"{self.file} has changed")
        if isinstance(empty, Ragged):
            return replace(empty, values=values)
        return values.reshape(count, *empty.shape[1:])


@dataclass(frozen=True)
class Excerpt:
    """The rows of a staged batch that went into one shard.

    The shard has `copies` of some columns, and the scratch file `remainder` has all the rest.
    """

    start: int
    stop: int
    remainder: Location
    remainder_size: int
    copies: dict[str, Copy]

    def load(self) -> Batch:
        batch = load_batch(self.remainder)
        for name, copy in self.copies.items():
            runs = columns.values_of(batch.pop(_RUNS + name))
            batch[name] = copy.read(runs, batch[name], self.stop - self.start)
        return batch


@dataclass(eq=False)
class StagedBatch:
    """A batch as it was staged. It may be `held`, saved at `path`, and in `excerpts` at once."""

    path: Location
    count: int
    held: Held[Batch] | None = None
    is_saved: bool = False
    excerpts: list[Excerpt] = field(default_factory=list)

    @property
    def is_in_shards(self) -> bool:
        return sum(own.stop - own.start for own in self.excerpts) == self.count

    @property
    def is_on_disk(self) -> bool:
        return self.is_saved or self.is_in_shards

    def load(self, start: int = 0, stop: int | None = None) -> Batch:
        stop = self.count if stop is None else min(stop, self.count)
        if self.held is not None or self.is_saved:
            whole = load_batch(self.path) if self.held is None else self.held.get()
            return columns.take_batch(whole, slice(start, stop))
        batches = [
            columns.take_batch(own.load(), slice(max(0, start - own.start), stop - own.start))
            for own in self._excerpts_of(start, stop)
        ]
        return {name: columns.concatenate([own[name] for own in batches]) for name in batches[0]}

    def _excerpts_of(self, start: int, stop: int) -> list[Excerpt]:
        return [own for own in self.excerpts if own.start < stop and start < own.stop]

    def files(self, start: int = 0, stop: int | None = None) -> set[Location]:
        """The scratch file, or the shards' files, that `load` reads."""
        if self.is_saved:
            return {self.path}
        excerpts = self._excerpts_of(start, self.count if stop is None else stop)
        return {copy.file for own in excerpts for copy in own.copies.values()}

    def follow(self, moved: Mapping[Location, Location]) -> None:
        """Take note of the new places of some shards' files."""
        for copies in (own.copies for own in self.excerpts):
            copies |= {
                n: replace(c, file=moved[c.file]) for n, c in copies.items() if c.file in moved
            }

    def save(self) -> None:
        save_batch(self.path, self.load())

    def discard_file(self) -> None:
        if self.is_saved:
            self.path.unlink(missing_ok=True)
        self.is_saved = False

    def excerpt(
        self, start: int, batch: Batch, places: Mapping[str, tuple[Location, Array, Sequence[int]]]
    ) -> Excerpt:
        """Save what a shard lacks of the rows from `start`, which are `batch`.

        For each field that it has unchanged, `places` has the file, the runs of bytes in it, and
        the places that were numbered.
        """
        remainder, copies, stop = dict(batch), {}, start + columns.length_of(batch)
        for name, (file, runs, numbered) in places.items():
            values = columns.values_of(batch[name])
            copies[name] = Copy(file, values.nbytes, zlib.crc32(bytes_of(values)), tuple(numbered))
            remainder |= {name: columns.with_values(batch[name], values[:0]), _RUNS + name: runs}
        left, whole = (
            sum(columns.values_of(column).nbytes for column in own.values())
            for own in (remainder, batch)
        )
        # A resumed run may copy other fields, and must not replace a file that a receipt counts on.
        form = zlib.crc32(" ".join(sorted(copies)).encode())
        stem = self.path.name.removesuffix(".npz")
        path = self.path.with_name(f"{stem}-{start}-{stop}-{form:08x}.npz")
        size = save_batch(path, remainder, compressed=left > _WORTH_COMPRESSING * whole)
        return Excerpt(start, stop, path, size, copies)
