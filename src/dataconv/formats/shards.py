"""Shards: safetensors files with one stacked tensor a field."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import safetensors

from dataconv.columns import Batch
from dataconv.dtypes import DTYPES, Array, dtype_name
from dataconv.formats.base import (
    LayoutError,
    Placement,
    ReadRange,
    Shard,
    StoredArray,
    flatten,
    place_flat,
)
from dataconv.manifest import Field, FileEntry

_CODES = "BOOL U8 U16 U32 U64 I8 I16 I32 I64 F16 F32 F64 BF16"
DTYPE_BY_CODE = dict(zip(_CODES.split(), DTYPES.values(), strict=True))
HEADER_LIMIT = 100_000_000


class Shards:
    sharded = True
    dataset_class = "ShardDataset"

    def overhead(self, fields: dict[str, Field]) -> int:
        return 0

    def write(self, folder: Path, shard: Shard, batches: Iterable[Batch]) -> list[str]:
        name = f"shard-{shard.number:05d}.safetensors"
        write_safetensors(folder / name, flatten(batches), shard.count)
        return [name]

    def locate(
        self, files: list[FileEntry], fields: dict[str, Field], read: ReadRange
    ) -> dict[str, Placement]:
        find = read_safetensors_header(files[0], read)
        count = files[0].count
        return {name: place_flat(name, field, count, find, read) for name, field in fields.items()}


class _Growing:
    """An array that is filled in stretches. Joining them at the end would double the memory."""

    def __init__(self, first: Array, rows: int) -> None:
        self.array = np.empty((rows, *first.shape[1:]), first.dtype)
        self.rows = 0

    def extend(self, stretch: Array) -> None:
        start, self.rows = self.rows, self.rows + len(stretch)
        if self.rows > len(self.array):
            self.array.resize((self.rows * 9 // 8, *stretch.shape[1:]), refcheck=False)
        self.array[start : self.rows] = stretch

    def spec(self) -> safetensors.TensorSpec:
        array = self.array[: self.rows]
        return safetensors.TensorSpec(
            dtype=dtype_name(array.dtype),
            shape=array.shape,
            data_ptr=array.ctypes.data,
            data_len=array.nbytes,
        )


def write_safetensors(path: Path, stretches: Iterable[tuple[str, Array]], count: int) -> None:
    arrays: dict[str, _Growing] = {}
    for name, stretch in stretches:
        if name not in arrays:
            arrays[name] = _Growing(stretch, count)
        arrays[name].extend(stretch)
    specs = {name: array.spec() for name, array in arrays.items()}
    # The library's files are private to their owner; colleagues should get what the umask allows.
    path.touch()
    mode = path.stat().st_mode
    try:
        safetensors.serialize_file(specs, path)
    except safetensors.SafetensorError as error:
        raise OSError(None, str(error), str(path)) from error
    if path.stat().st_mode != mode:
        os.chmod(path, mode)


def read_safetensors_header(file: FileEntry, read: ReadRange) -> Callable[[str], StoredArray]:
    """A function that finds a tensor in the file. The library keeps offsets to itself."""
    length = int.from_bytes(read(file.path, 0, 8).tobytes(), "little")
    try:
        if length > min(HEADER_LIMIT, file.size - 8):
            raise ValueError(f"it claims {length} bytes")
        header = json.loads(read(file.path, 8, length).tobytes())
        arrays, end = {}, 0
        header.pop("__metadata__", None)
        for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
            dtype, shape = DTYPE_BY_CODE[entry["dtype"]], tuple(map(int, entry["shape"]))
            arrays[name] = StoredArray(name, file, 8 + length + end, dtype, shape)
            if entry["data_offsets"] != [end, end := end + arrays[name].size]:
                raise ValueError(f"the offsets of {name} don't follow from the shapes")
    except (
        ValueError,
        KeyError,
        TypeError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise LayoutError(file.path, f"its safetensors header is unreadable ({error})") from error

    def find(name: str) -> StoredArray:
        if name not in arrays:
            raise LayoutError(file.path, f"expected a tensor {name}, found {', '.join(arrays)}")
        return arrays[name]

    return find
