"""Drafts: shards that are written while the source is still read, by the schema so far.

They only save work. A dataset's bytes follow from its chunks and its final schema alone, so a
draft that those would not give is mended in place, or written again.
"""

from __future__ import annotations

import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from dataconv.converter.chunks import Chunk
from dataconv.converter.receipt import Receipt
from dataconv.converter.schema import Schema
from dataconv.converter.scratch import StagedBatch
from dataconv.converter.shard_task import Cut, ShardTask, ShardWriters, Written, plan_shards
from dataconv.converter.workspace import ASIDE
from dataconv.errors import DataconvError
from dataconv.storage.locations import Location
from dataconv.tasks import run_in_order, when_done

# While a shard is written, so many bytes of the next may gather in memory.
_AHEAD = 48_000_000
# A kill loses what is only in memory. So that is saved if it took long to read, or came slowly.
_MOST_SECONDS, _LEAST_SECONDS, _SLOW_BYTES_A_SECOND = 60, 2, 1_000_000
# Drafts gain nothing where most values change on their way in, as gray pixels among colours do.
_MOST_REMAINDER, _SMALL_REMAINDER = 0.5, 1_000_000

# A split, and a shard's number in it.
ShardKey = tuple[str, int]
# A shard's first sample, its fields, and each cut's batch, dropped rows, start and stop.
_Samples = tuple[int, list[str], list[tuple[StagedBatch, tuple[int, ...], int, int]]]


@dataclass(frozen=True)
class _Draft:
    """`numbering` counts how often names had been renumbered when it was begun."""

    samples: _Samples
    batches: list[StagedBatch]
    is_last: bool
    size: int
    numbering: int
    written: Future[Written]


def _samples_of(task: ShardTask) -> _Samples:
    cuts = [(chunk.batch, chunk.dropped, start, stop) for chunk, start, stop in task.cuts]
    return task.shard.first, list(task.shard.fields), cuts


class _Surprise(Exception):
    """The chunks so far can't be laid out like the drafts before them."""


class Drafts:
    """Takes the chunks as they are staged. Once it is not open, they go to scratch files."""

    def __init__(self, writers: ShardWriters, is_open: bool) -> None:
        self._writers, self.is_open = writers, is_open
        self._drafts: dict[ShardKey, _Draft] = {}
        self._running: deque[_Draft] = deque()
        # That of the latest drafts. All drafts share its layout.
        self._schema: Schema | None = None
        self._numbering = 0
        # The samples that are in no draft yet. By split, the next draft's number and first sample.
        self._waiting: list[Cut] = []
        self._waiting_size = 0
        self._next: dict[str, tuple[int, int]] = {}
        # The batches that aren't all in drafts yet.
        self._receipts: dict[StagedBatch, Receipt] = {}
        self._unsaved_since, self._unsaved_size = 0.0, 0

    @contextmanager
    def saved_on_failure(self, resumes: bool) -> Iterator[None]:
        """If the block fails, leave what was read on the disk, for a run that `resumes`."""
        try:
            yield
        except BaseException:
            self._writers.stop_pool()
            if resumes and not self._writers.cluster:
                with suppress(Exception):
                    self.wait()
                self._writers.close()
                with suppress(OSError, DataconvError):
                    self._save(self._receipts)
            raise

    def hold(self, receipt: Receipt) -> None:
        if any(batch.held and batch.held.is_here for batch in receipt.batches):
            self._writers.stay_here()
        self._receipts |= dict.fromkeys(receipt.batches, receipt)

    def add(self, chunks: list[Chunk], provisional_schema: Callable[[], Schema]) -> None:
        """Begin the shards that a part's chunks fill, and wait while too much is in memory."""
        if chunks and self.is_open:
            try:
                self._add(chunks, provisional_schema)
            except (_Surprise, DataconvError):
                self.is_open = False
        while self._running and (self._running[0].written.done() or self._is_full()):
            self._collect()
        if not self.is_open or self._is_time_to_save(chunks):
            self.wait()
            self._save(self._receipts)

    def _add(self, chunks: list[Chunk], provisional_schema: Callable[[], Schema]) -> None:
        split = chunks[0].split
        if self._waiting and self._waiting[0].chunk.split != split:
            self._begin(provisional_schema(), ends_split=True)
        if split in self._next and not self._waiting:
            raise _Surprise
        self._next.setdefault(split, (self._writers.workspace.first_number(split), 0))
        schema = self._schema = self._schema or provisional_schema()
        destination = self._writers.destination(split)
        self._waiting += [Cut(chunk, 0, chunk.count) for chunk in chunks]
        self._waiting_size += sum(c.count * destination.sample_size(c, schema) for c in chunks)
        if self._waiting_size > destination.limit:
            self._begin(provisional_schema(), ends_split=False)

    def _begin(self, schema: Schema, ends_split: bool) -> None:
        if self._drafts and self._schema:
            if schema.moved_since(self._schema):
                raise _Surprise
            self._numbering += not schema.extends(self._schema)
        self._schema, split = schema, self._waiting[0].chunk.split
        destination = self._writers.destination(split)
        tasks = list(plan_shards(self._waiting, schema, destination, *self._next[split]))
        self._waiting, self._waiting_size = [], 0
        if not ends_split:
            rest = tasks.pop()
            self._waiting, self._waiting_size = rest.cuts, rest.size
            self._next[split] = rest.shard.number, rest.shard.first
        for task in tasks:
            batches = [cut.chunk.batch for cut in task.cuts]
            written = self._writers.submit(replace(task, is_draft=True))
            self._running.append(
                _Draft(
                    _samples_of(task),
                    batches,
                    task.shard.is_last,
                    task.size,
                    self._numbering,
                    written,
                )
            )
            self._drafts[task.key] = self._running[-1]
            self._unsaved_size = 0

    def _is_full(self) -> bool:
        size = self._waiting_size + sum(draft.size for draft in self._running)
        return size > self._writers.bytes_at_once + _AHEAD

    def _is_time_to_save(self, chunks: list[Chunk]) -> bool:
        if not self._unsaved_size:
            self._unsaved_since = time.monotonic()
        self._unsaved_size += sum(sum(chunk.sizes.values()) for chunk in chunks)
        patience = min(_MOST_SECONDS, _LEAST_SECONDS + self._unsaved_size / _SLOW_BYTES_A_SECOND)
        return time.monotonic() - self._unsaved_since > patience

    def wait(self) -> None:
        while self._running:
            self._collect()

    def _collect(self) -> None:
        """Let the oldest running draft stand in for its batches."""
        draft = self._running[0]
        excerpts = when_done(draft.written).result().excerpts
        self._running.popleft()
        receipts = set()
        for batch, excerpt in zip(draft.batches, excerpts, strict=True):
            batch.excerpts.append(excerpt)
            if batch.is_in_shards:
                batch.held = None
                batch.discard_file()
                receipts.add(self._receipts.pop(batch))
        for receipt in receipts:
            receipt.write_if_complete()
        self._writers.flush_meanwhile({c.file for own in excerpts for c in own.copies.values()})
        remainder = sum(excerpt.remainder_size for excerpt in excerpts)
        if remainder > _SMALL_REMAINDER + _MOST_REMAINDER * draft.size:
            self.is_open = False

    def _save(self, batches: Iterable[StagedBatch]) -> None:
        unsaved = [batch for batch in batches if not batch.is_saved]
        saving = run_in_order(self._writers.cluster, StagedBatch.save, unsaved, len(unsaved))
        for batch, _ in zip(unsaved, saving, strict=True):
            batch.held, batch.is_saved = None, True
            if receipt := self._receipts.get(batch):
                receipt.write_if_complete()
        if not self.is_open:
            self._receipts.clear()
        self._unsaved_size = 0

    def __contains__(self, key: ShardKey) -> bool:
        return key in self._drafts

    def results_among(self, tasks: Sequence[ShardTask], schema: Schema) -> dict[ShardKey, Written]:
        """The final tasks that the drafts have done already."""
        if not self._schema or not schema.extends(self._schema):
            return {}
        done = {
            task.key: draft.written.result()
            for task in tasks
            if (draft := self._drafts.get(task.key))
            and (draft.samples, draft.is_last) == (_samples_of(task), task.shard.is_last)
            and draft.numbering == self._numbering
        }
        # A memmap's steps share their files' headers and checksums.
        stale = {split for split, _ in self._drafts.keys() - done.keys()}
        return {k: own for k, own in done.items() if self._writers.is_sharded or k[0] not in stale}

    def make_way_for(self, tasks: Sequence[ShardTask], schema: Schema) -> set[Location]:
        """Move the files in which the final tasks would overwrite what they have yet to read.

        It returns their new places.
        """
        moved = schema.moved_since(self._schema) if self._schema else set()
        samples = {task.key: _samples_of(task) for task in tasks}
        moves_all = bool(moved) and self._writers.is_sharded
        # The size of each file that has to make way.
        sizes: Counter[Location] = Counter()
        for key, draft in self._drafts.items():
            stays = not moves_all and draft.samples == samples.get(key)
            for excerpt in draft.written.result().excerpts:
                for name, copy in excerpt.copies.items():
                    if name in moved or not stays:
                        sizes[copy.file] += copy.size
        if not sizes:
            return set()
        self._writers.wait_for_flushes()
        workspace = self._writers.workspace
        batches = dict.fromkeys(batch for own in self._drafts.values() for batch in own.batches)
        if not isinstance(workspace.out, Path):  # A bucket can't rename.
            workspace.require_space(scratch=sizes.total(), output=0)
            self._save(batch for batch in batches if not batch.files().isdisjoint(sizes))
            return set()
        # Each is there until all of it is written again, and a memmap has one for a whole field.
        workspace.require_space(scratch=max(sizes.values()), output=0)
        places: dict[Location, Location] = {}
        for number, file in enumerate(sizes):
            places[file] = Path(str(file)).replace(workspace.scratch / f"{ASIDE}{number}")
        for batch in batches:
            batch.follow(places)
        return set(places.values())
