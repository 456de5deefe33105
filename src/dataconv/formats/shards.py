"""Shards: safetensors files with one stacked tensor a field."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import pairwise
from pathlib import Path

from dataconv.codecs.headers import read_safetensors_header, safetensors_header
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
from dataconv.manifest import FileEntry
from dataconv.storage.in_place import written_in_place


class Shards:
    sharded = True
    dataset_class = "ShardDataset"

    def overhead(self, fields: dict[str, Field]) -> int:
        return 0

    def write(self, folder: Path, shard: Shard, batches: Iterable[Batch]) -> WrittenShard:
        return write_safetensors(folder / f"shard-{shard.number:05d}.safetensors", shard, batches)

    def locate(
        self, files: list[FileEntry], fields: dict[str, Field], read: ReadRange
    ) -> dict[str, Placement]:
        find = tensor_finder(files[0], read)
        count = files[0].count
        return {name: place_flat(name, field, count, find, read) for name, field in fields.items()}


def write_safetensors(path: Path, shard: Shard, batches: Iterable[Batch]) -> WrittenShard:
    arrays = flatten(batches)
    header, order = safetensors_header(
        {n: (own[0].dtype, (sum(map(len, own)), *own[0].shape[1:])) for n, own in arrays.items()}
    )
    with written_in_place(path) as file:
        file.write(header)
        placements = {name: write_pieces(file, path.name, arrays[name]) for name in order}
    return WrittenShard([shard.entry(path.name, file)], placements)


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
