"""Memmap: one .npy file a field, for the whole dataset."""

from __future__ import annotations

import math
from collections.abc import Iterable
from pathlib import Path

from dataconv.codecs.headers import npy_header, read_npy_header
from dataconv.columns import Batch
from dataconv.fields import Field
from dataconv.formats.base import (
    LayoutError,
    Placement,
    ReadRange,
    Shard,
    StoredArray,
    WrittenShard,
    flatten,
    parse_header,
    place_flat,
    write_pieces,
)
from dataconv.manifest import FileEntry, file_checksum
from dataconv.storage.in_place import written_in_place


class Memmap:
    sharded = False
    dataset_class = "MemmapDataset"

    def overhead(self, fields: dict[str, Field]) -> int:
        return 0

    def write(self, folder: Path, shard: Shard, batches: Iterable[Batch]) -> WrittenShard:
        """Each shard goes on from the one before it, and only the last completes the files."""
        ragged = [name for name, field in shard.fields.items() if shard.first and not field.dense]
        values_before = {n: _offset(folder / f"{n}.offsets.npy", shard.first) for n in ragged}
        rows_before = values_before | {f"{name}.offsets": shard.first + 1 for name in ragged}
        written = WrittenShard([], {})
        for name, pieces in flatten(batches, values_before).items():
            path, start = folder / f"{name}.npy", rows_before.get(name, shard.first)
            dtype, shape = pieces[0].dtype, pieces[0].shape[1:]
            with written_in_place(path, shard.is_last) as file:
                # NumPy pads a header so that its first length can grow without moving the values.
                file.write(npy_header(dtype, (start + sum(map(len, pieces)), *shape)))
                file.position += start * math.prod(shape) * dtype.itemsize
                written.placements[name] = write_pieces(file, path.name, pieces)
            if shard.is_last:
                count, checksum = shard.first + shard.count, file_checksum(path)
                written.files.append(FileEntry(path.name, 0, count, file.position, checksum))
        return written

    def locate(
        self, files: list[FileEntry], fields: dict[str, Field], read: ReadRange
    ) -> dict[str, Placement]:
        by_path = {file.path: file for file in files}

        def find(name: str) -> StoredArray:
            if (file := by_path.get(f"{name}.npy")) is None:
                raise LayoutError(f"{name}.npy", "the manifest does not list it")
            header = parse_header(file, read, read_npy_header)
            if header.fortran_order or header.start + header.size != file.size:
                raise LayoutError(file.path, "its NumPy header does not match its content")
            return StoredArray(name, file, header)

        count = files[0].count
        return {name: place_flat(name, field, count, find, read) for name, field in fields.items()}


def _offset(path: Path, row: int) -> int:
    with path.open("rb") as file:
        file.seek(read_npy_header(file).start + 8 * row)
        return int.from_bytes(file.read(8), "little")
