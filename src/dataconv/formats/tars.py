"""WebDataset tars: a member for each field of each sample, and an index beside each tar.

The members are built in NumPy, many at once; benchmarks/tab.py compares that with the
webdataset library's writer.
"""

from __future__ import annotations

import tarfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dataconv import columns
from dataconv.codecs.headers import npy_header
from dataconv.columns import IMAGE_FILE, UTF8, Batch, Column, Ragged, byte_runs
from dataconv.dtypes import Array
from dataconv.fields import KEY, LABEL, Field
from dataconv.formats.base import (
    LayoutError,
    Placement,
    ReadRange,
    Shard,
    WrittenShard,
    bytes_of,
    place_flat,
)
from dataconv.formats.shards import tensor_finder, write_safetensors
from dataconv.manifest import FileEntry
from dataconv.storage.in_place import InPlaceFile, written_in_place

_BLOCK = tarfile.BLOCKSIZE
_KEY_DIGITS = 10
_SIZE_DIGITS = slice(124, 135)
_CHECKSUM_DIGITS = slice(148, 154)
_CHECKSUM = slice(148, 156)
_ROWS_AT_ONCE = 4096


class Tars:
    sharded = True
    dataset_class = "TarDataset"

    def overhead(self, fields: dict[str, Field]) -> int:
        return sum(_overhead(field) for field in fields.values())

    def write(self, folder: Path, shard: Shard, batches: Iterable[Batch]) -> WrittenShard:
        path = folder / f"shard-{shard.number:05d}.tar"
        with written_in_place(path) as tar:
            index = list(_write_members(tar, shard, batches))
            tar.write(bytes(2 * _BLOCK + -(tar.position + 2 * _BLOCK) % tarfile.RECORDSIZE))
        files, placements = write_safetensors(path.with_suffix(".index"), shard, index)
        for name in shard.fields.keys() - placements.keys():
            begins, ends = np.concatenate([own[f"{name}.spans"] for own in index]).T
            placements[name] = Placement(path.name, 0, tar.position, begins, ends)
        return WrittenShard([shard.entry(path.name, tar), *files], placements)

    def locate(
        self, files: list[FileEntry], fields: dict[str, Field], read: ReadRange
    ) -> dict[str, Placement]:
        if len(files) != 2:
            raise LayoutError(files[0].path, "expected the manifest to list a tar and its index")
        tar, index = files
        find = tensor_finder(index, read)
        placements = {}
        for name, field in fields.items():
            if _is_in_index(name, field):
                placements[name] = place_flat(name, field, tar.count, find, read)
                continue
            spans = find(f"{name}.spans").table((tar.count, 2), read)
            shapes = None
            if field.shape and not field.dense:
                shapes = find(f"{name}.shapes").table((tar.count, len(field.shape)), read)
            placements[name] = Placement(tar.path, 0, tar.size, spans[:, 0], spans[:, 1], 1, shapes)
        return placements


def _overhead(field: Field) -> int:
    if not field.dense:
        return _BLOCK * 7 // 4
    content = len(npy_header(field.stored_dtype, field.fixed_shape)) + field.sample_bytes
    return _BLOCK + content + -content % _BLOCK - field.sample_bytes


def _is_class_number(name: str, field: Field) -> bool:
    """Such a label is text in the tar, as WebDataset users expect."""
    return name == LABEL and field.dtype == "int64" and field.shape == ()


def _is_in_index(name: str, field: Field) -> bool:
    """The index has these fields too, so that they can be read without the whole tar."""
    return name == KEY or _is_class_number(name, field)


@dataclass(frozen=True)
class _Members:
    """One field's members for a batch. Each holds its prefix and then its payload.

    `suffix` is that of all their names, or an array with one for each.
    """

    suffix: str | Array
    prefixes: Column | None
    payloads: Column

    @classmethod
    def of(cls, name: str, field: Field, column: Column) -> _Members:
        if field.encoding == UTF8:
            return cls(f"{name}.txt", None, column)
        if field.encoding == IMAGE_FILE:
            files = columns.to_ragged(column)
            is_jpeg = files.values[files.offsets[:-1]] == 0xFF
            return cls(np.where(is_jpeg, f"{name}.jpg", f"{name}.png"), None, column)
        if _is_class_number(name, field):
            numbers = columns.values_of(column).tolist()
            return cls(f"{name}.cls", None, columns.from_strings(list(map(str, numbers))))
        if isinstance(column, Ragged):
            headers = [npy_header(column.dtype, tuple(shape)) for shape in column.shapes.tolist()]
            prefixes = columns.from_arrays([np.frombuffer(head, np.uint8) for head in headers])
        else:
            header = np.frombuffer(npy_header(column.dtype, column.shape[1:]), np.uint8)
            prefixes = np.tile(header, (len(column), 1))
        return cls(f"{name}.npy", prefixes, column)

    @property
    def payload_sizes(self) -> Array:
        return columns.sizes_of(self.payloads) * self.payloads.dtype.itemsize

    @property
    def sizes(self) -> Array:
        return self.payload_sizes + (
            0 if self.prefixes is None else columns.sizes_of(self.prefixes)
        )


def _write_members(tar: InPlaceFile, shard: Shard, batches: Iterable[Batch]) -> Iterator[Batch]:
    """Write the samples, and yield the index's columns as they become known."""
    first = shard.first
    for batch in _in_small_batches(batches):
        members = {name: _Members.of(name, shard.fields[name], batch[name]) for name in batch}
        sizes = np.stack([member.sizes for member in members.values()], axis=1)
        offsets = columns.offsets_of((_BLOCK + sizes + -sizes % _BLOCK).ravel())
        output = np.zeros(offsets[-1], np.uint8)
        index: Batch = {}
        for place, (name, member) in enumerate(members.items()):
            starts = offsets[place : -1 : len(members)]
            ends = starts + _BLOCK + sizes[:, place]
            begins = ends - member.payload_sizes
            _scatter(output, starts, _headers(first, member.suffix, sizes[:, place]))
            if member.prefixes is not None:
                _scatter(output, starts + _BLOCK, member.prefixes)
            _scatter(output, begins, member.payloads)
            column = batch[name]
            if _is_in_index(name, shard.fields[name]):
                index[name] = column
                continue
            index[f"{name}.spans"] = np.stack([begins, ends], axis=1) + tar.position
            if isinstance(column, Ragged) and column.shapes.shape[1]:
                index[f"{name}.shapes"] = column.shapes
        yield index
        tar.write(output.data)
        first += len(sizes)


def _in_small_batches(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Tiny samples grow a hundredfold in a tar."""
    for batch in batches:
        for start in range(0, columns.length_of(batch), _ROWS_AT_ONCE):
            yield columns.take_batch(batch, slice(start, start + _ROWS_AT_ONCE))


def _headers(first: int, suffix: str | Array, sizes: Array) -> Array:
    suffixes, choices = np.unique(suffix, return_inverse=True)
    names = [f"{'0' * _KEY_DIGITS}.{ending}" for ending in suffixes]
    templates = [list(tarfile.TarInfo(name).tobuf(tarfile.USTAR_FORMAT)) for name in names]
    headers: Array = np.array(templates, np.uint8)[np.broadcast_to(choices, len(sizes))]
    _write_digits(headers[:, :_KEY_DIGITS], np.arange(first, first + len(sizes)), 10)
    _write_digits(headers[:, _SIZE_DIGITS], sizes, 8)
    headers[:, _CHECKSUM] = ord(" ")
    _write_digits(headers[:, _CHECKSUM_DIGITS], headers.sum(axis=1, dtype=np.uint32), 8)
    headers[:, _CHECKSUM_DIGITS.stop] = 0
    return headers


def _write_digits(target: Array, numbers: Array, base: int) -> None:
    powers = base ** np.arange(target.shape[1] - 1, -1, -1, dtype=np.int64)
    if numbers.max() >= powers[0] * base:
        raise OverflowError("a tar holds samples of less than 8 GB; convert to shards instead")
    target[:] = numbers[:, None] // powers % base + ord("0")


def _scatter(output: Array, starts: Array, column: Column) -> None:
    """Copy each sample's bytes to its start in the output."""
    data = bytes_of(columns.values_of(column))
    if not isinstance(column, Ragged):
        if size := len(data) // len(column):
            byte_runs(output, size)[starts] = np.frombuffer(data, f"V{size}")
        return
    bounds = (column.offsets * column.dtype.itemsize).tolist()
    target = output.data
    for start, begin, end in zip(starts.tolist(), bounds, bounds[1:], strict=False):
        target[start : start + end - begin] = data[begin:end]
