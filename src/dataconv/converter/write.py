"""Step two: chunks are divided into shards, workers write those, and manifests list them.

`write_shard` runs in a worker. `Writer` runs in the parent, and hands the shards out.
"""

from __future__ import annotations

import json
import math
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from dataconv import columns
from dataconv.columns import Batch
from dataconv.converter.append import without_duplicates
from dataconv.converter.chunks import Chunk, load_batch
from dataconv.converter.progress import clock, progress_bar
from dataconv.converter.schema import Schema
from dataconv.converter.shuffle import PILE_BYTES, Deal, deal, shuffled
from dataconv.converter.stage import Staging
from dataconv.converter.workers import Cluster, WorkerPool
from dataconv.converter.workspace import UNDER_WAY, Workspace
from dataconv.errors import DataconvError
from dataconv.fields import KEY, LABEL, Field, label_of
from dataconv.formats import FORMATS
from dataconv.formats.base import Shard
from dataconv.formats.open_dataset import OpenDataset
from dataconv.manifest import SKIPPED, FileEntry, Manifest, Provenance, file_checksum, split_order
from dataconv.messages import LeftOut, Notes, counted
from dataconv.options import WriteOptions
from dataconv.statistics import FieldStatistics
from dataconv.storage import system
from dataconv.storage.locations import Location, place
from dataconv.tasks import run_in_order
from dataconv.training_split import with_training_statistics

# Each writing task holds one shard in memory, and each shuffling task a pile, twice.
_MEMORY_FOR_TASKS = 600_000_000
_BYTES_A_LISTED_FILE = 200

# A chunk, and the start and stop of some of its kept samples.
Cut = tuple[Chunk, int, int]


@dataclass(frozen=True)
class Destination:
    """How shards are written, and where. With no `folder` they are made only to be measured."""

    format: str
    shard_size: int
    folder: Location | None
    scratch: Location


@dataclass(frozen=True)
class ShardTask:
    destination: Destination
    split: str
    shard: Shard
    cuts: list[Cut]
    schema: Schema


@dataclass
class Written:
    """The files and statistics of one shard, or of several."""

    files: list[FileEntry] = field(default_factory=list)
    statistics: dict[str, FieldStatistics] = field(default_factory=dict)

    @classmethod
    def of(cls, manifest: Manifest) -> Written:
        statistics = {
            name: FieldStatistics.from_json(own.statistics, own.class_counts)
            for name, own in manifest.fields.items()
        }
        return cls(list(manifest.files), statistics)

    def add(self, statistics: dict[str, FieldStatistics], files: Iterable[FileEntry] = ()) -> None:
        self.files += files
        for name, own in statistics.items():
            self.statistics[name] = self.statistics.get(name, FieldStatistics()) + own

    def manifest(self, format: str, fields: dict[str, Field]) -> Manifest:
        count = sum({file.shard: file.count for file in self.files}.values())
        measured = {
            name: replace(
                fields[name], statistics=own.to_json(), class_counts=own.class_counts(count)
            )
            for name, own in self.statistics.items()
        }
        return Manifest(format, count, fields | measured, self.files)


@dataclass
class Writer:
    """Writes a staged source's splits. Without `keep`, shards are made only for their checksums."""

    staging: Staging
    schema: Schema
    options: WriteOptions
    workspace: Workspace
    pool: WorkerPool | Cluster
    progress: bool
    keep: bool

    def __post_init__(self) -> None:
        self.executor = self.pool if self.staging.used_workers else None
        self.notes, self.added = self.staging.source.notes, 0
        existing = self.staging.existing
        self.format = existing.format if existing else self.options.to
        self.old = existing.manifests if existing else {}

    def run(
        self, recipe: str, provenance: Provenance
    ) -> tuple[dict[str, Manifest], dict[str, bytes]]:
        """Return each split's manifest, and the content of its list of skipped samples."""
        chunks, old = self.staging.chunks, self.old
        size = output_size(chunks, self.schema, self.format)
        self.workspace.require_space(scratch=size * self.options.shuffle, output=size)
        splits = sorted({*old, *(chunk.split for chunk in chunks)}, key=split_order)
        tasks = [task for split in splits for task in self._tasks(split)]
        self.added = sum(task.shard.count for task in tasks)
        written = {split: Written.of(old[split]) if split in old else Written() for split in splits}
        # A memmap is one task, however large it is.
        begun = partial(share_under_way, self.workspace.staged, size)
        with progress_bar("Writing", self.progress, begun) as advance:
            at_once = self._at_once(self.options.shard_size)
            results = run_in_order(self.executor, write_shard, tasks, at_once)
            for task, result in zip(tasks, results, strict=True):
                written[task.split].add(result.statistics, result.files)
                advance(task.shard.count / self.added, task.shard.count)
        names = {s: m.fields for s, m in old.items()} | {t.split: t.shard.fields for t in tasks}
        manifests, skipped = {}, {}
        for split in splits:
            fields = {name: self.schema.fields[name] for name in names[split]}
            if LABEL in self.schema.fields and LABEL not in fields:
                # A town's number must not stand in for the price that a test split lacks.
                while (label := label_of(fields)) and not fields[label].in_target:
                    fields[label] = replace(fields[label], never_label=True)
            manifest = written[split].manifest(self.format, fields)
            skipped[split] = self._skipped(split)
            manifest = replace(manifest, recipe=recipe, provenance=provenance)
            # Appending leaves it as it was made, and a new split joins the others.
            if made := old.get(split) or next(iter(old.values()), None):
                manifest = replace(manifest, recipe=made.recipe, provenance=made.provenance)
            manifests[split] = replace(manifest, skipped=skipped[split].count(b"\n"))
            report_missing(manifests[split], split, self.notes)
        planned = self.staging.plan.fields.get(self.staging.plan.input)
        inherited = planned.as_in_training if planned and not old else None
        return with_training_statistics(manifests, inherited), skipped

    def _at_once(self, task_bytes: int) -> int:
        """How many tasks of this size to hand out, within this machine's memory."""
        spare = _MEMORY_FOR_TASKS - _BYTES_A_LISTED_FILE * len(self.staging.source.files)
        fitting = self.pool.size if isinstance(self.pool, Cluster) else spare // task_bytes
        return max(1, min(2 * self.pool.size, fitting))

    def _tasks(self, split: str) -> Iterator[ShardTask]:
        chunks = [chunk for chunk in self.staging.chunks if chunk.split == split]
        number, first = self.workspace.first_number(split), 0
        if chunks and (old := self.old.get(split)):
            if (fields := _fields_of(chunks, self.schema)).keys() != old.fields.keys():
                raise DataconvError(
                    f"{self.workspace.out / split}: expected the new samples to have the fields "
                    f"{', '.join(old.fields)}, found {', '.join(fields)}. If labels are missing, "
                    "say where they are with --label-from or --label-file."
                )
            opened = OpenDataset(self.workspace.out / split)
            with clock("Looking for samples that it has already", self.progress):
                chunks = without_duplicates(chunks, opened, self.schema, self.notes)
            number, first = max(file.shard for file in old.files) + 1, old.count
        if chunks and self.options.shuffle:
            _fields_of(chunks, self.schema)
            seed = self.options.seed, zlib.crc32(split.encode())
            chunks = shuffled(chunks, seed, self.workspace.staged, self.schema, self._deal)
        if chunks:
            folder = self.workspace.building(split) if self.keep else None
            destination = Destination(
                self.format, self.options.shard_size, folder, self.workspace.staged
            )
            yield from plan_shards(chunks, self.schema, destination, number, first)

    def _deal(self, deals: list[Deal]) -> Iterator[list[Chunk | None]]:
        at_once = self._at_once(3 * PILE_BYTES)
        with progress_bar("Shuffling", self.progress) as advance:
            for piles in run_in_order(self.executor, deal, deals, at_once):
                advance(1 / len(deals), sum(chunk.count for chunk in piles if chunk))
                yield piles

    def _skipped(self, split: str) -> bytes:
        path, bad = self.workspace.out / split / SKIPPED, self.staging.skipped.get(split, [])
        earlier = path.read_bytes().splitlines(True) if split in self.old and path.is_file() else []
        entries = ({"file": one.file, "line": one.line, "cause": one.problem} for one in bad)
        lines, known = (json.dumps(entry).encode() + b"\n" for entry in entries), set(earlier)
        if bad:
            where = "/".join(filter(None, [self.workspace.out.name, split, SKIPPED]))
            count = counted(len(bad), "bad sample")
            self.notes.notice(f"Skipped {count}, listed in {where}. The first is {bad[0]}.")
            self.notes.left_out.append(
                LeftOut("bad sample", f"listed in {where}", (), "", len(bad))
            )
        return b"".join([*earlier, *(line for line in lines if line not in known)])


def _fields_of(chunks: Sequence[Chunk], schema: Schema) -> dict[str, Field]:
    """A split's fields. One split may lack labels, but no part of a split may."""
    for chunk in chunks:
        if chunk.sizes.keys() != chunks[0].sizes.keys():
            one, other = (
                columns.strings_of(load_batch(p.path)[KEY])[0] for p in (chunks[0], chunk)
            )
            raise DataconvError(
                f"{other}: expected the fields {', '.join(chunks[0].sizes)} as in {one}, "
                f"found {', '.join(chunk.sizes)}. Convert them separately."
            )
    return {name: field for name, field in schema.fields.items() if name in chunks[0].sizes}


def _sample_size(chunk: Chunk, schema: Schema, format: str) -> float:
    """About how many bytes one of the chunk's samples takes in the output."""
    fields = {name: field for name, field in schema.fields.items() if name in chunk.sizes}
    sizes = (f.sample_bytes if f.dense else chunk.sizes[n] / chunk.count for n, f in fields.items())
    return sum(sizes) + FORMATS[format].overhead(fields)


def output_size(chunks: Sequence[Chunk], schema: Schema, format: str) -> float:
    return sum(chunk.kept * _sample_size(chunk, schema, format) for chunk in chunks)


def plan_shards(
    chunks: Sequence[Chunk],
    schema: Schema,
    destination: Destination,
    first_number: int = 0,
    first: int = 0,
) -> Iterator[ShardTask]:
    """Divide one split into shards, numbering them from `first_number` and samples from `first`."""
    fields = _fields_of(chunks, schema)
    sizes = [_sample_size(chunk, schema, destination.format) for chunk in chunks]
    limit = destination.shard_size if FORMATS[destination.format].sharded else math.inf
    for number, cuts in enumerate(_fill(chunks, sizes, limit), first_number):
        shard = Shard(number, first, sum(stop - start for _, start, stop in cuts), fields)
        yield ShardTask(destination, chunks[0].split, shard, cuts, schema)
        first += shard.count


def _fill(chunks: Sequence[Chunk], sizes: list[float], limit: float) -> Iterator[list[Cut]]:
    """Yield each shard's cuts. `sizes` are the bytes of one sample of each chunk."""
    shard: list[Cut] = []
    used = 0
    for chunk, size in zip(chunks, map(math.ceil, sizes), strict=True):
        start = 0
        while start < chunk.kept:
            if shard and used + size > limit:
                yield shard
                shard, used = [], 0
            count = max(1, int(min(chunk.kept - start, (limit - used) / size)))
            shard.append((chunk, start, start + count))
            start, used = start + count, used + count * size
    yield shard


def share_under_way(scratch: Location, total_bytes: float) -> float:
    """How much of the output the running tasks have written."""
    size = 0
    with suppress(OSError):  # A task may finish meanwhile.
        for path in scratch.glob(f"{UNDER_WAY}*/*") if isinstance(scratch, Path) else ():
            size += path.stat().st_size
    return size / max(1, total_bytes)


@contextmanager
def _own_folder(scratch: Location) -> Iterator[Path]:
    """A folder for one run of a task, since the same task may be running elsewhere too."""
    # On Windows, a file from a private folder, such as tempfile's, stays private when it is moved.
    parent, mode = (scratch, 0o777) if isinstance(scratch, Path) else (tempfile.gettempdir(), 0o700)
    (folder := Path(parent, UNDER_WAY + os.urandom(6).hex())).mkdir(mode)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def write_shard(task: ShardTask) -> Written:
    written, shard, destination = Written(), task.shard, task.destination

    def prepare(cut: Cut) -> tuple[Batch, dict[str, FieldStatistics]]:
        batch = task.schema.load(*cut)
        return {name: batch[name] for name in shard.fields}, task.schema.measure(batch)

    def batches() -> Iterator[Batch]:
        for batch, statistics in run_in_order(threads, prepare, task.cuts, 3):
            written.add(statistics)
            yield batch

    with (
        _own_folder(destination.scratch) as folder,
        # There may be only one shard, so its writing is shared out too.
        ThreadPoolExecutor(2, "dataconv-write") as threads,
    ):
        for name in FORMATS[destination.format].write(folder, shard, batches()):
            path = folder / name
            flushed = threads.submit(system.flush_to_disk, path)
            size, checksum = path.stat().st_size, file_checksum(path)
            written.files.append(FileEntry(name, shard.number, shard.count, size, checksum))
            flushed.result()
            if destination.folder is not None:
                place(path, destination.folder / name)
    return written


def report_missing(manifest: Manifest, split: str, notes: Notes) -> None:
    """Give a notice for each field that holds NaN or infinity."""
    for name, stored in manifest.fields.items():
        where = f"{name} of {split}" if split else name
        if stored.statistics and (count := stored.statistics["missing"]):
            fills = "Normalize() or " * (name == manifest.input and "columns" in stored.statistics)
            notes.notice(
                f"{where} has {counted(count, 'missing value')}, stored as NaN. They make a loss "
                f"NaN unless you fill them, as {fills}torch.nan_to_num does."
            )
        if stored.statistics and (count := stored.statistics["infinite"]):
            notes.notice(f"{where} has {counted(count, 'infinite value')}.")
