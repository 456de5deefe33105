"""Shards: safetensors files with one stacked tensor a field."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from itertools import pairwise
from pathlib import Path

import numpy as np
import safetensors

from dataconv.codecs.headers import read_safetensors_header
from dataconv.columns import Batch
from dataconv.dtypes import Array, dtype_name
from dataconv.fields import Field
from dataconv.formats.base import (
    LayoutError,
    Placement,
    ReadRange,
    Shard,
    StoredArray,
    flatten,
    parse_header,
    place_flat,
)
from dataconv.manifest import FileEntry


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
        find = tensor_finder(files[0], read)
        count = files[0].count
        return {name: place_flat(name, field, count, find, read) for name, field in fields.items()}


class _Growing:
    """An array that rows are appended to. Concatenating them at the end would double the memory."""

    def __init__(self, first: Array, rows: int) -> None:
        self.array = np.empty((rows, *first.shape[1:]), first.dtype)
        self.rows = 0

    def extend(self, more: Array) -> None:
        start, self.rows = self.rows, self.rows + len(more)
        if self.rows > len(self.array):
            self.array.resize((self.rows * 9 // 8, *more.shape[1:]), refcheck=False)
        self.array[start : self.rows] = more

    def spec(self) -> safetensors.TensorSpec:
        array = self.array[: self.rows]
        return safetensors.TensorSpec(
            dtype=dtype_name(array.dtype),
            shape=array.shape,
            data_ptr=array.ctypes.data,
            data_len=array.nbytes,
        )


def write_safetensors(path: Path, parts: Iterable[tuple[str, Array]], count: int) -> None:
    arrays: dict[str, _Growing] = {}
    for name, more in parts:
        if name not in arrays:
            arrays[name] = _Growing(more, count)
        arrays[name].extend(more)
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


def tensor_finder(file: FileEntry, read: ReadRange) -> Callable[[str], StoredArray]:
    """Parse a safetensors file's header, and return a function that finds a tensor by name."""
    headers = parse_header(file, read, read_safetensors_header)
    spans = sorted((header.start, header.start + header.size) for header in headers.values())
    if any(end != start for (_, end), (start, _) in pairwise(spans)):
        raise LayoutError(file.path, "the offsets in its safetensors header leave gaps or overlap")

    def find(name: str) -> StoredArray:
        if name not in headers:
            raise LayoutError(file.path, f"expected a tensor {name}, found {', '.join(headers)}")
        return StoredArray(name, file, headers[name])

    return find
