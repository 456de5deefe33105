"""Shards: safetensors files with one stacked tensor a field."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import safetensors

from dataconv.core.columns import Batch
from dataconv.core.dtypes import DTYPES, Array, dtype_name
from dataconv.core.manifest import Field, FileEntry
from dataconv.formats.flat import StoredArray, bytes_of, flatten, place_flat
from dataconv.formats.layout import LayoutError, Placement, ReadRange, Shard

_CODES = "BOOL U8 U16 U32 U64 I8 I16 I32 I64 F16 F32 F64 BF16"
DTYPE_BY_CODE = dict(zip(_CODES.split(), DTYPES.values(), strict=True))
_HEADER_LIMIT = 100_000_000


class Shards:
    sharded = True
    dataset_class = "ShardDataset"

    def overhead(self, fields: dict[str, Field]) -> int:
        return 0

    def write(self, folder: Path, shard: Shard, batches: Iterable[Batch]) -> list[str]:
        name = f"shard-{shard.number:05d}.safetensors"
        write_safetensors(folder / name, flatten(batches))
        return [name]

    def locate(
        self, files: list[FileEntry], fields: dict[str, Field], read: ReadRange
    ) -> dict[str, Placement]:
        find = read_safetensors_header(files[0], read)
        count = files[0].count
        return {name: place_flat(name, field, count, find, read) for name, field in fields.items()}


def write_safetensors(path: Path, stretches: Iterable[tuple[str, Array]]) -> None:
    # A bytearray grows in place, where joining a list of arrays would double the memory.
    buffers: dict[str, bytearray] = {}
    layouts: dict[str, tuple[str, list[int]]] = {}
    for name, array in stretches:
        buffers.setdefault(name, bytearray()).extend(bytes_of(array))
        _, shape = layouts.setdefault(name, (dtype_name(array.dtype), [0, *array.shape[1:]]))
        shape[0] += len(array)
    specs = {
        name: safetensors.TensorSpec(
            dtype=dtype,
            shape=shape,
            data_ptr=np.frombuffer(buffers[name], np.uint8).ctypes.data,
            data_len=len(buffers[name]),
        )
        for name, (dtype, shape) in layouts.items()
    }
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
        if length > min(_HEADER_LIMIT, file.size - 8):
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
