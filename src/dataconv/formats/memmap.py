"""Memmap: one .npy file a field, for the whole dataset."""

from __future__ import annotations

import io
from collections.abc import Iterable
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import IO

from numpy.lib import format as npy

from dataconv.columns import Batch
from dataconv.dtypes import DType
from dataconv.formats.base import (
    LayoutError,
    Placement,
    ReadRange,
    Shard,
    StoredArray,
    bytes_of,
    flatten,
    place_flat,
)
from dataconv.manifest import Field, FileEntry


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
            head = io.BytesIO(read(file.path, 0, 4096).tobytes())
            try:
                npy.read_magic(head)
                shape, fortran_order, dtype = npy.read_array_header_1_0(head)
            except Exception as error:  # NumPy lets its tokenizer's and evaluator's errors out.
                raise LayoutError(file.path, f"its NumPy header is unreadable ({error})") from error
            stored = StoredArray(name, file, head.tell(), dtype, shape)
            if fortran_order or stored.start + stored.size != file.size:
                raise LayoutError(file.path, "its NumPy header does not match its content")
            return stored

        count = files[0].count
        return {name: place_flat(name, field, count, find, read) for name, field in fields.items()}


@lru_cache(maxsize=4096)
def npy_header(dtype: DType, shape: tuple[int, ...]) -> bytes:
    header = io.BytesIO()
    entries = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy.write_array_header_1_0(header, entries)
    return header.getvalue()
