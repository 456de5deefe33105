"""`convert`: the steps of a conversion, in order."""

from __future__ import annotations

import errno
import json
import tempfile
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from dataconv.converter import packing, prefetch, repetition
from dataconv.converter.destination import choose_output
from dataconv.converter.dry_run import dry_run
from dataconv.converter.gathering import Gathering
from dataconv.converter.labelling import read_classes
from dataconv.converter.measuring import Packed
from dataconv.converter.pool import WorkerPool
from dataconv.converter.progress import progress_bar
from dataconv.converter.report import Report, report_missing
from dataconv.converter.schema import Schema
from dataconv.converter.staging import Stamp
from dataconv.converter.workspace import Workspace
from dataconv.core import system
from dataconv.core.errors import DataconvError
from dataconv.core.manifest import MANIFEST, SKIPPED, Manifest, split_order
from dataconv.core.notes import Notes
from dataconv.core.options import Options
from dataconv.core.tasks import run_in_order
from dataconv.core.wording import counted
from dataconv.readers.listing import PathLike
from dataconv.readers.origin import Origin

# Each packing task holds one shard in memory.
_PACKING_MEMORY = 600_000_000
_WORKERS_NEED = ("dataconv.converter.packing", "dataconv.converter.staging")


def convert(
    source: Any, out: PathLike | None = None, *, progress: bool = False, **options: Any
) -> Report:
    """Convert a source into a dataset that loads fast.

    Args:
        source: a folder, a file, an archive, a list of them, or a dict of them by split. Or a
            Dataset, an iterable of samples, a DataFrame, arrays, or a dict of those by split.
        out: the folder to write. By default the source's name and the format, in this folder.
        progress: whether to show a progress bar.
        **options: the flags of `dataconv convert`, as in `to="memmap", skip_bad=True`.
            `--from` is `reader`.

    Raises:
        DataconvError: with what is wrong and what to do about it.
    """
    settings, notes = Options.parse(options), Notes()
    if settings.classes:
        read_classes(settings.classes)
    origin = Origin.of(source)
    path = choose_output(origin, out, settings.to)
    with _explained(path), WorkerPool(settings.workers or system.usable_cpus()) as pool:

        def gathering(scratch: Path) -> Gathering:
            with pool.warming_up(*_WORKERS_NEED * bool(origin.roots)):
                return Gathering(*origin.open(settings, notes, scratch))

        if settings.dry_run:
            with tempfile.TemporaryDirectory(prefix="dataconv-") as folder:
                return dry_run(gathering(Path(folder)), path)
        workspace = Workspace(path)
        with workspace.claimed(resume=bool(origin.roots)):
            conversion = _Conversion(gathering(workspace.staged), workspace, pool, progress)
            manifests, unchanged = conversion.run()
    return Report(path, notes.guesses, notes.notices, manifests, unchanged)


@contextmanager
def _explained(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT) or "os error 28" in str(error):
            raise DataconvError(
                f"{out}: there is no space left on its disk. Free some and run the same command "
                "to resume, or choose another drive with -o."
            ) from error
        raise DataconvError(
            f"{error.filename or out}: {error.strerror or error}. "
            "Mend that and run the same command to resume."
        ) from error


class _Conversion:
    def __init__(
        self, gathering: Gathering, workspace: Workspace, pool: WorkerPool, progress: bool
    ) -> None:
        self.pool = pool
        self.gathering = gathering
        self.workspace = workspace
        self.progress = progress
        self.source = gathering.source
        self.options = self.source.options
        self.workers = pool.size
        self.window = prefetch.files_per_window(self.source.files)
        self.side_digest = repetition.side_digest(self.source)

    def run(self) -> tuple[dict[str, Manifest], bool]:
        """The manifests by split, and whether the output was there already."""
        workspace = self.workspace
        workspace.refuse_foreign_files()
        existing = None
        if workspace.is_taken() and not self.options.overwrite:
            existing, surely_same = self._compare_with_existing()
            if surely_same:
                workspace.discard_staged()
                return existing, True
        schema = self._stage(self.pool if self.workers > 1 else None)
        manifests = self._pack(self.pool if self.gathering.used_workers else None, schema)
        digest = self.gathering.stamp.digest + self.side_digest
        if existing is None:
            repetition.mark(workspace.dataset, digest)
            workspace.publish()
            return manifests, False
        workspace.discard_staged()
        if existing != manifests:
            raise self._exists()
        repetition.mark(workspace.out, digest)
        return existing, True

    def _compare_with_existing(self) -> tuple[dict[str, Manifest], bool]:
        files, out = self.source.files, self.workspace.out
        existing = repetition.whole_datasets(out)
        stamp = Stamp.of(files, prefetch.in_disk_order(files, bool(self.window)))
        recipes = {manifest.recipe for manifest in existing.values()}
        if recipes != {repetition.recipe_of(self.source, stamp, existing)}:
            raise self._exists()
        if files and repetition.is_marked(out, stamp.digest + self.side_digest):
            return existing, True
        self.source.notes.notice(f"{out.name} exists. Reading the source to see if it has changed.")
        return existing, False

    def _exists(self) -> DataconvError:
        return DataconvError(
            f"{self.workspace.out} exists, and is not what this source and these options give. "
            "Replace it with --overwrite, or choose another output with -o."
        )

    def _stage(self, executor: Executor | None) -> Schema:
        gathering = self.gathering
        steps = gathering.stage(self.workspace.staged, executor, self.workers, self.window)
        with progress_bar("Reading", self.progress) as advance, closing(steps):
            for share, count in steps:
                advance(share, count)
                if gathering.parts == 1 and 0 < share < 1 and not gathering.reused:
                    # Scratch files and output, less a margin for an unusual first part.
                    staged = sum(sum(piece.sizes.values()) for piece in gathering.pieces)
                    self.workspace.require_space(1.5 * staged / share, "scratch files and output")
        return gathering.conclude()

    def _pack(self, executor: Executor | None, schema: Schema) -> dict[str, Manifest]:
        options, pieces = self.options, self.gathering.pieces
        self.workspace.require_space(packing.output_size(pieces, schema, options.to), "the output")
        tasks: list[packing.PackTask] = []
        for split in sorted({piece.split for piece in pieces}, key=split_order):
            folder = self.workspace.dataset / split
            folder.mkdir(parents=True, exist_ok=True)
            own = [piece for piece in pieces if piece.split == split]
            tasks += packing.plan_shards(own, schema, options.to, options.shard_size, folder)

        packed = {task.split: Packed() for task in tasks}
        total = sum(task.shard.count for task in tasks)
        at_once = max(1, min(2 * self.workers, _PACKING_MEMORY // options.shard_size))
        with progress_bar("Writing", self.progress) as advance:
            results = run_in_order(executor, packing.pack, tasks, at_once)
            for task, result in zip(tasks, results, strict=True):
                packed[task.split].add(result)
                advance(task.shard.count / total, task.shard.count)

        fields = {task.split: task.shard.fields for task in tasks}
        recipe = repetition.recipe_of(self.source, self.gathering.stamp, packed)
        manifests = {}
        for split, written in packed.items():
            classes = schema.classes if "y" in fields[split] else None
            manifest = written.manifest(options.to, fields[split], classes)
            skipped = len(self.gathering.skipped[split])
            manifests[split] = replace(manifest, skipped=skipped, recipe=recipe)
            self._write_records(split, manifests[split])
        return manifests

    def _write_records(self, split: str, manifest: Manifest) -> None:
        folder, notes = self.workspace.dataset / split, self.source.notes
        if skipped := self.gathering.skipped[split]:
            with (folder / SKIPPED).open("w", newline="\n") as file:
                for bad in skipped:
                    entry = {"file": bad.file, "line": bad.line, "cause": bad.problem}
                    file.write(json.dumps(entry) + "\n")
            where = Path(self.workspace.out.name, split, SKIPPED)
            count = counted(len(skipped), "bad sample")
            notes.notice(f"Skipped {count}, listed in {where}. The first is {skipped[0]}.")
        report_missing(manifest, split, notes)
        (folder / MANIFEST).write_bytes(manifest.to_bytes())
        packing.flush_to_disk(folder / MANIFEST)
