"""Step two: staged batches are divided into shards, and workers write them."""

from __future__ import annotations

import math
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from dataconv import columns
from dataconv.columns import IMAGE_FILE, RAW, Batch, Ragged
from dataconv.converter.conform import SUMS
from dataconv.converter.schema import Schema
from dataconv.converter.scratch import Piece, load_batch
from dataconv.converter.workspace import UNDER_WAY
from dataconv.dtypes import is_whole
from dataconv.errors import DataconvError
from dataconv.fields import Field
from dataconv.formats import FORMATS
from dataconv.formats.base import Shard
from dataconv.manifest import FileEntry, Manifest, file_checksum
from dataconv.statistics import MOST_COUNTED, Moments
from dataconv.storage import system
from dataconv.storage.locations import Location, place
from dataconv.tasks import run_in_order

# A piece and the range of its kept samples.
Cut = tuple[Piece, int, int]


@dataclass(frozen=True)
class Target:
    """How shards are written, and where: with no `folder` they are only measured."""

    format: str
    shard_size: int
    folder: Location | None
    scratch: Location


@dataclass(frozen=True)
class PackTask:
    target: Target
    split: str
    shard: Shard
    cuts: list[Cut]
    schema: Schema


def fields_of(pieces: Sequence[Piece], schema: Schema) -> dict[str, Field]:
    """A split's fields. One split may lack labels, but no part of a split may."""
    for piece in pieces:
        if piece.sizes.keys() != pieces[0].sizes.keys():
            one, other = (
                columns.strings_of(load_batch(p.path)["key"])[0] for p in (pieces[0], piece)
            )
            raise DataconvError(
                f"{other}: expected the fields {', '.join(pieces[0].sizes)} as in {one}, "
                f"found {', '.join(piece.sizes)}. Convert them separately."
            )
    return {name: field for name, field in schema.fields.items() if name in pieces[0].sizes}


def sample_size(piece: Piece, schema: Schema, format: str) -> float:
    """About how many bytes one of the piece's samples takes in the output."""
    fields = {name: field for name, field in schema.fields.items() if name in piece.sizes}
    sizes = (f.sample_bytes if f.dense else piece.sizes[n] / piece.count for n, f in fields.items())
    return sum(sizes) + FORMATS[format].overhead(fields)


def output_size(pieces: Sequence[Piece], schema: Schema, format: str) -> float:
    return sum(piece.kept * sample_size(piece, schema, format) for piece in pieces)


def plan_shards(
    pieces: Sequence[Piece], schema: Schema, target: Target, first_number: int = 0, first: int = 0
) -> Iterator[PackTask]:
    """`first` is the number of the first sample, and `first_number` that of the first shard."""
    fields = fields_of(pieces, schema)
    sizes = [sample_size(piece, schema, target.format) for piece in pieces]
    limit = target.shard_size if FORMATS[target.format].sharded else math.inf
    for number, cuts in enumerate(_fill(pieces, sizes, limit), first_number):
        shard = Shard(number, first, sum(stop - start for _, start, stop in cuts), fields)
        yield PackTask(target, pieces[0].split, shard, cuts, schema)
        first += shard.count


def _fill(pieces: Sequence[Piece], sizes: list[float], limit: float) -> Iterator[list[Cut]]:
    shard: list[Cut] = []
    used = 0
    for piece, size in zip(pieces, map(math.ceil, sizes), strict=True):
        start = 0
        while start < piece.kept:
            if shard and used + size > limit:
                yield shard
                shard, used = [], 0
            count = max(1, int(min(piece.kept - start, (limit - used) / size)))
            shard.append((piece, start, start + count))
            start, used = start + count, used + count * size
    yield shard


def finished_batch(piece: Piece, start: int, stop: int, schema: Schema) -> Batch:
    batch = load_batch(piece.path)
    if piece.dropped:
        batch = columns.take_batch(batch, np.delete(np.arange(piece.count), piece.dropped))
    batch = columns.take_batch(batch, slice(start, stop))
    return batch if piece.finished else schema.finish(batch)


def share_under_way(scratch: Location, total_bytes: float) -> float:
    """How much of the output the running tasks have written."""
    size = 0
    with suppress(OSError):  # A task may finish meanwhile.
        for path in scratch.glob(f"{UNDER_WAY}*/*") if isinstance(scratch, Path) else ():
            size += path.stat().st_size
    return size / max(1, total_bytes)


def pack(task: PackTask) -> Packed:
    packed, shard = Packed(), task.shard

    def prepare(cut: Cut) -> tuple[Batch, Packed]:
        batch = finished_batch(*cut, task.schema)
        return {n: batch[n] for n in shard.fields}, measure(batch, task.schema)

    def batches() -> Iterator[Batch]:
        for batch, measured in run_in_order(threads, prepare, task.cuts, 3):
            packed.add(measured)
            yield batch

    # The task may be running elsewhere too, so it writes in a folder of its own.
    target = task.target
    beside = target.scratch if isinstance(target.scratch, Path) else None
    with (
        tempfile.TemporaryDirectory(prefix=UNDER_WAY, dir=beside) as folder,
        # There may be only one shard, so its writing is shared out too.
        ThreadPoolExecutor(2, "dataconv-pack") as threads,
    ):
        for name in FORMATS[target.format].write(Path(folder), shard, batches()):
            path = Path(folder, name)
            flushed = threads.submit(system.flush_to_disk, path)
            size, checksum = path.stat().st_size, file_checksum(path)
            packed.files.append(FileEntry(name, shard.number, shard.count, size, checksum))
            flushed.result()
            if target.folder is not None:
                place(path, target.folder / name)
    return packed


@dataclass
class Packed:
    """What was written, for one shard or for several. `channels` are those of images."""

    files: list[FileEntry] = field(default_factory=list)
    moments: dict[str, Moments] = field(default_factory=dict)
    channels: list[Moments] = field(default_factory=list)
    label_counts: Counter[int] = field(default_factory=Counter)

    @classmethod
    def of_manifest(cls, manifest: Manifest) -> Packed:
        figures = {name: f.statistics for name, f in manifest.fields.items() if f.statistics}
        return cls(
            list(manifest.files),
            {name: Moments.from_json(entries) for name, entries in figures.items()},
            list(map(Moments.from_json, figures.get("x", {}).get("channels", []))),
            Counter({int(label): n for label, n in (manifest.class_counts or {}).items()}),
        )

    def add(self, other: Packed) -> None:
        self.files += other.files
        for name, moments in other.moments.items():
            self.moments[name] = self.moments.get(name, Moments()) + moments
        mine = self.channels or [Moments()] * len(other.channels)
        self.channels = [a + b for a, b in zip(mine, other.channels, strict=False)]
        if len(self.label_counts) <= MOST_COUNTED:
            self.label_counts += other.label_counts

    def manifest(
        self, format: str, fields: dict[str, Field], classes: list[str] | None
    ) -> Manifest:
        figures = {name: moments.to_json() for name, moments in self.moments.items()}
        if self.channels:
            figures["x"]["channels"] = [moments.to_json() for moments in self.channels]
        measured = {name: replace(fields[name], statistics=own) for name, own in figures.items()}
        count = sum({file.shard: file.count for file in self.files}.values())
        counts = None
        if len(self.label_counts) <= MOST_COUNTED and self.label_counts.total() == count:
            counts = {str(label): self.label_counts[label] for label in sorted(self.label_counts)}
        if "y" in fields:
            measured["y"] = replace(
                measured.get("y", fields["y"]), classes=classes, class_counts=counts
            )
        return Manifest(format, count, fields | measured, self.files)


def measure(batch: Batch, schema: Schema) -> Packed:
    measured = Packed(channels=_channels(batch, schema) if schema.has_images else [])
    for name, column in batch.items():
        if name == "x" and schema.has_images:
            measured.moments[name] = sum(measured.channels, Moments())
        elif name in schema.fields and columns.encoding_of(column) == RAW:
            measured.moments[name] = Moments.of(columns.values_of(column))
    y = batch.get("y")
    if isinstance(y, np.ndarray) and y.ndim == 1 and is_whole(y.dtype):
        labels, counts = np.unique(y, return_counts=True)
        measured.label_counts = Counter(dict(zip(map(int, labels), counts.tolist(), strict=True)))
    return measured


def _channels(batch: Batch, schema: Schema) -> list[Moments]:
    x, channels = batch["x"], range(schema.fields["x"].fixed_shape[0])
    if not isinstance(x, Ragged):
        return [Moments.of(x[:, channel]) for channel in channels]
    if x.encoding == IMAGE_FILE:
        return [Moments.of_sums(columns.values_of(batch[SUMS])[:, n]) for n in channels]
    images = x.arrays()
    return [Moments.of(np.concatenate([image[n].ravel() for image in images])) for n in channels]
