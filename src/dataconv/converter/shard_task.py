"""Dividing chunks into shards, and writing one of those. `write_shard` may run on any worker."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dataconv import columns
from dataconv.columns import Batch
from dataconv.converter.chunks import Chunk
from dataconv.converter.cluster import Cluster
from dataconv.converter.schema import Schema
from dataconv.converter.scratch import Excerpt
from dataconv.converter.workers import WorkerPool
from dataconv.converter.workspace import UNDER_WAY, Workspace
from dataconv.errors import DataconvError
from dataconv.fields import KEY, Field
from dataconv.formats import FORMATS
from dataconv.formats.base import Placement, Shard
from dataconv.manifest import FileEntry
from dataconv.options import WriteOptions
from dataconv.statistics import FieldStatistics
from dataconv.storage import system
from dataconv.storage.locations import Location, Url
from dataconv.tasks import when_done

# A memmap has no shards, and grows in steps of at most this size.
_MEMMAP_STEP = 32_000_000

Statistics = dict[str, FieldStatistics]


def _limit(format: str, shard_size: int) -> int:
    return shard_size if FORMATS[format].sharded else min(shard_size, _MEMMAP_STEP)


class Cut(NamedTuple):
    """Some of a chunk's kept samples."""

    chunk: Chunk
    start: int
    stop: int


@dataclass(frozen=True)
class Destination:
    """How shards are written, and where. With no `folder` they are made only to be measured."""

    format: str
    shard_size: int
    folder: Location | None
    scratch: Location

    @property
    def is_sharded(self) -> bool:
        return FORMATS[self.format].sharded

    @property
    def limit(self) -> int:
        return _limit(self.format, self.shard_size)

    def sample_size(self, chunk: Chunk, schema: Schema) -> int:
        """What a sample counts towards the limit. A memmap's steps stay if its schema changes."""
        if self.is_sharded:
            return math.ceil(_sample_size(chunk, schema, self.format))
        return math.ceil(sum(chunk.sizes.values()) / chunk.count)


@dataclass(frozen=True)
class ShardTask:
    """A shard that `is_draft` stands in for its chunks' scratch files."""

    destination: Destination
    shard: Shard
    cuts: list[Cut]
    schema: Schema
    is_draft: bool = False

    @property
    def split(self) -> str:
        return self.cuts[0].chunk.split

    @property
    def key(self) -> tuple[str, int]:
        return self.split, self.shard.number

    @property
    def size(self) -> int:
        sample_size = self.destination.sample_size
        return sum((stop - start) * sample_size(own, self.schema) for own, start, stop in self.cuts)


@dataclass
class Written:
    """The files and statistics of one shard, or of several. A draft has an excerpt for each cut."""

    files: list[FileEntry] = field(default_factory=list)
    statistics: Statistics = field(default_factory=dict)
    excerpts: list[Excerpt] = field(default_factory=list)

    def add(self, statistics: Statistics, files: Sequence[FileEntry] = ()) -> None:
        self.files += files
        for name, own in statistics.items():
            self.statistics[name] = self.statistics.get(name, FieldStatistics()) + own


def fields_of(chunks: Sequence[Chunk], schema: Schema) -> dict[str, Field]:
    """A split's fields. One split may lack labels, but no part of a split may."""
    for chunk in chunks:
        if chunk.sizes.keys() != chunks[0].sizes.keys():
            one, other = (columns.string_at(own.load(0, 1)[KEY], 0) for own in (chunks[0], chunk))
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
    cuts: Sequence[Cut], schema: Schema, destination: Destination, number: int, first: int
) -> Iterator[ShardTask]:
    """Divide the rest of a split into shards, numbered from `number`, and samples from `first`."""
    fields = fields_of([cut.chunk for cut in cuts], schema)
    shards = list(_fill(cuts, schema, destination))
    for own in shards:
        count = sum(stop - start for _, start, stop in own)
        shard = Shard(number, first, count, fields, own is shards[-1])
        yield ShardTask(destination, shard, own, schema)
        number, first = number + 1, first + count


def _fill(cuts: Sequence[Cut], schema: Schema, destination: Destination) -> Iterator[list[Cut]]:
    shard: list[Cut] = []
    used, limit = 0, destination.limit
    for chunk, start, stop in cuts:
        size = destination.sample_size(chunk, schema)
        while start < stop:
            if shard and used + size > limit:
                yield shard
                shard, used = [], 0
            count = max(1, int(min(stop - start, (limit - used) / size)))
            shard.append(Cut(chunk, start, start + count))
            start, used = start + count, used + count * size
    yield shard


class ShardWriters:
    """Runs `write_shard` where the samples are: on the cluster, or else on threads of this process.

    Without `keep`, shards are made only for their checksums.
    """

    def __init__(
        self, options: WriteOptions, workspace: Workspace, pool: WorkerPool | Cluster, keep: bool
    ) -> None:
        self.options, self.workspace, self._keep = options, workspace, keep
        self.is_sharded = FORMATS[options.to].sharded
        self._pool = pool
        self.cluster = pool if isinstance(pool, Cluster) else None
        # A memmap's steps go into the same files, one after the other.
        self.count = pool.size if self.is_sharded else 1
        self._threads = ThreadPoolExecutor(self.count, "dataconv-shard")
        self._flusher = ThreadPoolExecutor(1, "dataconv-flush")
        self._flushes: dict[Location, Future[None]] = {}

    @property
    def executor(self) -> Executor:
        return self.cluster if self.cluster and self.is_sharded else self._threads

    @property
    def bytes_at_once(self) -> int:
        """Of drafts: one's worth on this machine, and on a cluster two for each thread."""
        limit = _limit(self.options.to, self.options.shard_size)
        return limit * (self.count if self.cluster else 1)

    def stay_here(self) -> None:
        """Do without any cluster, as the samples are read in this process, like a generator's."""
        self.cluster = None

    def stop_pool(self) -> None:
        """End the tasks, and any wait for a cluster, which may have no worker left to answer."""
        self._pool.shutdown()

    def destination(self, split: str) -> Destination:
        folder = self.workspace.building(split) if self._keep or not self.is_sharded else None
        return Destination(self.options.to, self.options.shard_size, folder, self.workspace.staged)

    def submit(self, task: ShardTask) -> Future[Written]:
        return self.executor.submit(write_shard, task)

    def flush_meanwhile(self, files: Iterable[Location]) -> None:
        """Publishing flushes every file, and need not wait for those that were flushed before."""
        for file in files:
            earlier = self._flushes.get(file)
            if isinstance(file, Path) and (
                not earlier or (earlier.done() and not earlier.exception())
            ):
                self._flushes[file] = self._flusher.submit(system.flush_to_disk, file)

    def wait_for_flushes(self) -> None:
        """Windows renames no file that is open, and Linux reports a failed write only once."""
        while self._flushes:
            if not (flush := self._flushes.popitem()[1]).cancel():
                when_done(flush).result()

    def close(self) -> None:
        """Finish what is begun on this machine, and begin nothing else."""
        self._threads.shutdown(cancel_futures=True)
        self._flusher.shutdown(cancel_futures=True)


def write_shard(task: ShardTask) -> Written:
    """All of its samples are loaded first, as they may lie in the files that it overwrites."""
    destination, schema, written = task.destination, task.schema, Written()

    def load(cut: Cut) -> tuple[Batch, Batch]:
        batch = cut.chunk.load(cut.start, cut.stop)
        return batch if task.is_draft else {}, batch if cut.chunk.finished else schema.finish(batch)

    # The last shard is written when the workers are done, so its work is shared out too.
    with ThreadPoolExecutor(2, "dataconv-write") as threads, _local_folder(destination) as folder:
        staged, batches = zip(*threads.map(load, task.cuts), strict=True)
        stored = ({name: batch[name] for name in task.shard.fields} for batch in batches)
        writing = threads.submit(FORMATS[destination.format].write, folder, task.shard, stored)
        for statistics in threads.map(schema.measure, batches):
            written.add(statistics)
        written.files, placements = writing.result()
        if isinstance(destination.folder, Url):
            for file in written.files:
                _upload(folder / file.path, file, destination.folder, task)
    if task.is_draft:
        written.excerpts = list(_excerpts(task, staged, batches, placements))
    return written


@contextmanager
def _local_folder(destination: Destination) -> Iterator[Path]:
    """The shard's own folder, or one for this run of the task, which may run elsewhere too."""
    if isinstance(destination.folder, Path):
        yield destination.folder
        return
    parent = destination.scratch if isinstance(destination.scratch, Path) else None
    with tempfile.TemporaryDirectory("", UNDER_WAY, parent, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def _upload(path: Path, file: FileEntry, folder: Url, task: ShardTask) -> None:
    """Unless an earlier task has left the same bytes there."""
    target = folder / file.path
    record = task.destination.scratch / f"uploaded-{task.split}-{file.path}"

    def state() -> bytes:
        return repr((file, target.stamp())).encode()

    if not record.is_file() or record.read_bytes() != state():
        target.upload(path)
        record.write_bytes(state())


def _excerpts(
    task: ShardTask,
    staged: Sequence[Batch],
    stored: Sequence[Batch],
    placements: dict[str, Placement],
) -> Iterator[Excerpt]:
    folder, row = task.destination.folder, 0
    assert folder is not None
    starts = {name: placements[name].start for name in task.shard.fields}
    for (chunk, start, stop), batch, finished in zip(task.cuts, staged, stored, strict=True):
        places = {}
        for name in starts:
            placement, own = placements[name], task.schema.by_name[name]
            if placement.begins is None:
                runs = np.array([[starts[name], size := columns.values_of(finished[name]).nbytes]])
                starts[name] += size
            else:
                runs = np.column_stack(placement.spans(slice(row, row + stop - start)))
            if own.keeps_values(batch[name]):
                numbered = [column.place for column in own.named_columns]
                places[name] = folder / placement.file, runs, numbered
        yield chunk.batch.excerpt(start, batch, places)
        row += stop - start
