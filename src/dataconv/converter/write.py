"""Step two, in the parent: from staged pieces to shards, and the manifests that list them."""

from __future__ import annotations

import json
import zlib
from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial

from dataconv.converter.append import Base, without_duplicates
from dataconv.converter.gather import Gathering
from dataconv.converter.pack import (
    Packed,
    PackTask,
    Target,
    fields_of,
    output_size,
    pack,
    plan_shards,
    share_under_way,
)
from dataconv.converter.progress import clock, progress_bar
from dataconv.converter.schema import Schema
from dataconv.converter.scratch import Piece
from dataconv.converter.shuffle import PILE_BYTES, Deal, deal, shuffled
from dataconv.converter.workspace import Workspace
from dataconv.errors import DataconvError
from dataconv.formats.open_dataset import OpenDataset
from dataconv.manifest import SKIPPED, Manifest, split_order
from dataconv.messages import Notes, counted
from dataconv.tasks import run_in_order

# Each packing task holds one shard in memory, and each shuffling task a pile, twice.
_MEMORY_FOR_TASKS = 600_000_000
_BYTES_A_LISTED_FILE = 200


@dataclass
class Writing:
    """With `keep` off, the shards are made only for their checksums."""

    gathering: Gathering
    schema: Schema
    workspace: Workspace
    executor: Executor | None
    workers: int
    progress: bool
    keep: bool

    def __post_init__(self) -> None:
        self.options, self.notes = self.gathering.source.options, self.gathering.source.notes
        self.base: Base | None = self.gathering.base
        self.format = self.base.format if self.base else self.options.to
        self.old = self.base.manifests if self.base else {}
        self.added = 0

    def run(self, recipe: str) -> tuple[dict[str, Manifest], dict[str, bytes]]:
        """Each split's manifest, and the content of its list of skipped samples."""
        everything, schema = self.gathering.pieces, self.schema
        size = output_size(everything, schema, self.format)
        self.workspace.require_space(scratch=size * self.options.shuffle, output=size)
        splits = sorted({*self.old, *(piece.split for piece in everything)}, key=split_order)
        tasks = [task for split in splits for task in self._plan(split)]
        packed = {s: Packed.of_manifest(self.old[s]) if s in self.old else Packed() for s in splits}
        self.added = sum(task.shard.count for task in tasks)
        # A memmap is one task, however large it is.
        begun = partial(share_under_way, self.workspace.staged, size)
        with progress_bar("Writing", self.progress, begun) as advance:
            at_once = self._at_once(self.options.shard_size)
            for task, result in zip(
                tasks, run_in_order(self.executor, pack, tasks, at_once), strict=True
            ):
                packed[task.split].add(result)
                advance(task.shard.count / self.added, task.shard.count)

        names = {s: m.fields for s, m in self.old.items()} | {
            t.split: t.shard.fields for t in tasks
        }
        manifests, skipped = {}, {}
        for split in splits:
            fields = {name: schema.fields[name] for name in names[split]}
            manifest = packed[split].manifest(
                self.format, fields, schema.classes if "y" in fields else None
            )
            skipped[split] = self._skipped(split)
            own = next(iter(self.old.values())).recipe if self.old else recipe
            manifests[split] = replace(manifest, skipped=skipped[split].count(b"\n"), recipe=own)
            report_missing(manifests[split], split, self.notes)
        return manifests, skipped

    def _at_once(self, task_bytes: int) -> int:
        spare = _MEMORY_FOR_TASKS - _BYTES_A_LISTED_FILE * len(self.gathering.source.files)
        fitting = self.workers if self.options.scheduler else spare // task_bytes
        return max(1, min(2 * self.workers, fitting))

    def _plan(self, split: str) -> Iterator[PackTask]:
        pieces = [piece for piece in self.gathering.pieces if piece.split == split]
        number, first = self.workspace.first_number(split), 0
        if pieces and (old := self.old.get(split)):
            if (fields := fields_of(pieces, self.schema)).keys() != old.fields.keys():
                raise DataconvError(
                    f"{self.workspace.out / split}: expected the new samples to have the fields "
                    f"{', '.join(old.fields)}, found {', '.join(fields)}. If labels are missing, "
                    "say where they are with --label-from or --label-file."
                )
            opened = OpenDataset(self.workspace.out / split)
            with clock("Looking for samples that it has already", self.progress):
                pieces = without_duplicates(pieces, opened, self.schema, self.notes)
            number, first = max(file.shard for file in old.files) + 1, old.count
        if pieces and self.options.shuffle:
            fields_of(pieces, self.schema)
            seed = self.options.seed, zlib.crc32(split.encode())
            pieces = shuffled(pieces, seed, self.workspace.staged, self.schema, self._deal)
        if pieces:
            folder = self.workspace.building(split) if self.keep else None
            target = Target(self.format, self.options.shard_size, folder, self.workspace.staged)
            yield from plan_shards(pieces, self.schema, target, number, first)

    def _deal(self, deals: list[Deal]) -> Iterator[list[Piece | None]]:
        at_once = self._at_once(3 * PILE_BYTES)
        with progress_bar("Shuffling", self.progress) as advance:
            for piles in run_in_order(self.executor, deal, deals, at_once):
                advance(1 / len(deals), sum(piece.count for piece in piles if piece))
                yield piles

    def _skipped(self, split: str) -> bytes:
        path, bad = self.workspace.out / split / SKIPPED, self.gathering.skipped.get(split, [])
        earlier = path.read_bytes().splitlines(True) if split in self.old and path.is_file() else []
        entries = ({"file": one.file, "line": one.line, "cause": one.problem} for one in bad)
        lines, known = (json.dumps(entry).encode() + b"\n" for entry in entries), set(earlier)
        if bad:
            where = "/".join(filter(None, [self.workspace.out.name, split, SKIPPED]))
            count = counted(len(bad), "bad sample")
            self.notes.notice(f"Skipped {count}, listed in {where}. The first is {bad[0]}.")
        return b"".join([*earlier, *(line for line in lines if line not in known)])


def report_missing(manifest: Manifest, split: str, notes: Notes) -> None:
    for name, stored in manifest.fields.items():
        where = f"{name} of {split}" if split else name
        if stored.statistics and (count := stored.statistics["missing"]):
            notes.notice(
                f"{where} has {counted(count, 'missing value')}, stored as NaN. They make a loss "
                "NaN unless you fill them, as with torch.nan_to_num."
            )
        if stored.statistics and (count := stored.statistics["infinite"]):
            notes.notice(f"{where} has {counted(count, 'infinite value')}.")
