"""Memmap: one .npy file a field, for the whole dataset."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import IO

from dataconv.codecs.headers import npy_header, read_npy_header
from dataconv.columns import Batch
from dataconv.dtypes import DType
from dataconv.fields import Field
from dataconv.formats.base import (
    LayoutError,
    Placement,
    ReadRange,
    Shard,
    StoredArray,
    bytes_of,
    flatten,
    parse_header,
    place_flat,
)
from dataconv.manifest import FileEntry


class Memmap:
    sharded = False
    dataset_class = "MemmapDataset"

    def overhead(self, fields: dict[str, Field]) -> int:
        return 0

    def write(self, folder: Path, shard: Shard, batches: Iterable[Batch]) -> list[str]:
        files: dict[str, IO[bytes]] = {}
        layouts: dict[str, tuple[DType, list[int]]] = {}
        with ExitStack() as stack:
            for name, array in flatten(batches):
                if name not in files:
                    files[name] = stack.enter_context((folder / f"{name}.npy").open("wb"))
                    files[name].write(npy_header(array.dtype, array.shape))
                    layouts[name] = array.dtype, [0, *array.shape[1:]]
                files[name].write(bytes_of(array))
                layouts[name][1][0] += len(array)
            # NumPy pads a header so that its first length can grow without moving the values.
            for name, (dtype, shape) in layouts.items():
                files[name].seek(0)
                files[name].write(npy_header(dtype, tuple(shape)))
        return [f"{name}.npy" for name in files]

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
