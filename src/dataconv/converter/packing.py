"""Step two: staged batches are divided into shards, and workers write them."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dataconv.converter.measuring import Packed, measure
from dataconv.converter.schema import Schema
from dataconv.converter.scratch import load_batch
from dataconv.converter.survey import Piece
from dataconv.converter.workspace import UNDER_WAY
from dataconv.core import columns, system
from dataconv.core.columns import Batch
from dataconv.core.errors import DataconvError
from dataconv.core.locations import Location, place
from dataconv.core.manifest import Field, FileEntry, file_checksum
from dataconv.core.tasks import run_in_order
from dataconv.formats import FORMATS
from dataconv.formats.layout import Shard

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
