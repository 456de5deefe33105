"""Step two: the final schema divides all chunks into shards, and manifests list those."""

from __future__ import annotations

import json
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace

from dataconv.converter.append import without_duplicates
from dataconv.converter.chunks import Chunk
from dataconv.converter.drafts import Drafts, ShardKey
from dataconv.converter.progress import clock, progress_bar
from dataconv.converter.schema import Schema
from dataconv.converter.shard_task import (
    Cut,
    ShardTask,
    ShardWriters,
    Written,
    fields_of,
    plan_shards,
    write_shard,
)
from dataconv.converter.shuffle import PILE_BYTES, Deal, deal, shuffled
from dataconv.converter.staged_source import Staging
from dataconv.errors import DataconvError
from dataconv.fields import LABEL, Field, label_of
from dataconv.formats.open_dataset import OpenDataset
from dataconv.manifest import SKIPPED, Manifest, Provenance, split_order
from dataconv.messages import LeftOut, Notes, counted
from dataconv.statistics import FieldStatistics
from dataconv.storage.locations import Location
from dataconv.tasks import run_in_order
from dataconv.training_split import with_training_statistics

# Each writing task holds one shard in memory, and each shuffling task a pile, twice.
_MEMORY_FOR_TASKS = 600_000_000
_BYTES_A_LISTED_FILE = 200


def manifest_of(written: Written, format: str, fields: dict[str, Field]) -> Manifest:
    count = sum({file.shard: file.count for file in written.files}.values())
    measured = {
        name: replace(fields[name], statistics=own.to_json(), class_counts=own.class_counts(count))
        for name, own in written.statistics.items()
    }
    return Manifest(format, count, fields | measured, written.files)


def _written_in(manifest: Manifest) -> Written:
    statistics = {
        name: FieldStatistics.from_json(own.statistics, own.class_counts)
        for name, own in manifest.fields.items()
    }
    return Written(list(manifest.files), statistics)


@dataclass
class Writer:
    """Writes what the drafts have left to write of a staged source's splits."""

    staging: Staging
    schema: Schema
    writers: ShardWriters
    drafts: Drafts
    progress: bool

    def __post_init__(self) -> None:
        self.options, self.workspace = self.writers.options, self.writers.workspace
        self.notes, self.added = self.staging.source.notes, 0
        self.old = self.staging.existing.manifests if self.staging.existing else {}

    def run(
        self, recipe: str, provenance: Provenance
    ) -> tuple[dict[str, Manifest], dict[str, bytes]]:
        """Return each split's manifest, and the content of its list of skipped samples."""
        old = self.old
        splits = sorted({*old, *(chunk.split for chunk in self.staging.chunks)}, key=split_order)
        tasks = [task for split in splits for task in self._tasks(split)]
        self.added = sum(task.shard.count for task in tasks)
        written = {
            split: _written_in(old[split]) if split in old else Written() for split in splits
        }
        with progress_bar("Writing", self.progress) as advance:
            for task, result in zip(tasks, self._write(tasks), strict=True):
                written[task.split].add(result.statistics, result.files)
                advance(task.shard.count / self.added, task.shard.count)
        self.writers.wait_for_flushes()
        names = {s: m.fields for s, m in old.items()} | {t.split: t.shard.fields for t in tasks}
        manifests, skipped = {}, {}
        for split in splits:
            fields = {name: self.schema.fields[name] for name in names[split]}
            if LABEL in self.schema.fields and LABEL not in fields:
                # A town's number must not stand in for the price that a test split lacks.
                while (label := label_of(fields)) and not fields[label].in_target:
                    fields[label] = replace(fields[label], never_label=True)
            manifest = manifest_of(written[split], self.options.to, fields)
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

    def _write(self, tasks: list[ShardTask]) -> Iterator[Written]:
        """Each task's result. A scratch file goes once the last task that reads it is done."""
        done = self.drafts.results_among(tasks, self.schema)
        undone = [task for task in tasks if task.key not in done]
        saved = [chunk for task in undone for chunk, _, _ in task.cuts if chunk.batch.is_saved]
        freed = sum({chunk.batch: sum(chunk.sizes.values()) for chunk in saved}.values())
        needed = sum(task.size for task in undone if task.key not in self.drafts) - freed
        self.workspace.require_space(scratch=0, output=needed)
        aside = self.drafts.make_way_for(tasks, self.schema)
        last_readers = {
            file: task.key
            for task in undone
            for chunk, start, stop in task.cuts
            for file in (chunk.batch.files() if chunk.dropped else chunk.batch.files(start, stop))
            if chunk.batch.is_saved or file in aside
        }
        spent: dict[ShardKey, list[Location]] = defaultdict(list)
        for file, key in last_readers.items():
            spent[key].append(file)
        at_once = self._at_once(self.options.shard_size)
        results = run_in_order(self.writers.executor, write_shard, undone, at_once)
        for task in tasks:
            yield done.get(task.key) or next(results)
            for file in spent[task.key]:
                file.unlink(missing_ok=True)

    def _at_once(self, task_bytes: int) -> int:
        """How many tasks of this size to hand out, within this machine's memory."""
        spare = _MEMORY_FOR_TASKS - _BYTES_A_LISTED_FILE * len(self.staging.source.files)
        count = self.writers.count
        return count if self.writers.cluster else max(1, min(count, spare // task_bytes))

    def _tasks(self, split: str) -> Iterator[ShardTask]:
        chunks = [chunk for chunk in self.staging.chunks if chunk.split == split]
        number, first = self.workspace.first_number(split), 0
        if chunks and (old := self.old.get(split)):
            if (fields := fields_of(chunks, self.schema)).keys() != old.fields.keys():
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
            fields_of(chunks, self.schema)
            seed = self.options.seed, zlib.crc32(split.encode())
            chunks = shuffled(chunks, seed, self.workspace.staged, self.schema, self._deal)
        if chunks:
            cuts = [Cut(chunk, 0, chunk.kept) for chunk in chunks]
            yield from plan_shards(
                cuts, self.schema, self.writers.destination(split), number, first
            )

    def _deal(self, deals: list[Deal]) -> Iterator[list[Chunk | None]]:
        at_once = self._at_once(3 * PILE_BYTES)
        deals = [replace(own, may_run_twice=bool(self.writers.cluster)) for own in deals]
        with progress_bar("Shuffling", self.progress) as advance:
            results = run_in_order(self.writers.executor, deal, deals, at_once)
            for own, piles in zip(deals, results, strict=True):
                for chunk in own.chunks if own.may_run_twice else ():
                    chunk.batch.discard_file()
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
