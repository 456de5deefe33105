"""`convert`: the steps of a conversion, in order."""

from __future__ import annotations

import errno
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dataconv.columns import Batch
from dataconv.converter import prefetch
from dataconv.converter.append import Base
from dataconv.converter.classes import read_classes
from dataconv.converter.gather import Gathering
from dataconv.converter.output_path import choose_output, workspace_for
from dataconv.converter.pack import Packed, finished_batch, measure, output_size
from dataconv.converter.progress import clock, progress_bar
from dataconv.converter.repeat import hold_the_same, recipe_of, side_digest, whole_datasets
from dataconv.converter.schema import Schema
from dataconv.converter.stage import Stamp
from dataconv.converter.workers import Cluster, WorkerPool
from dataconv.converter.workspace import Workspace
from dataconv.converter.write import Writing, report_missing
from dataconv.errors import DataconvError
from dataconv.manifest import Manifest
from dataconv.messages import Notes, show_size
from dataconv.options import Options
from dataconv.readers.discover import PathLike
from dataconv.readers.registry import Origin
from dataconv.storage import system
from dataconv.storage.locations import Location

_WORKERS_NEED = ("dataconv.converter.write",)

_PARTS = 3
_SAMPLES_SHOWN = 3


def convert(
    source: Any, out: PathLike | None = None, *, progress: bool = False, **options: Any
) -> Report:
    """Convert a source into a dataset that loads fast.

    Args:
        source: a folder, a file, an archive, a URL, a list of them, or a dict of them by split.
            Or a Dataset, an iterable of samples, a DataFrame, arrays, or a dict of those by split.
        out: the folder or URL to write. By default the source's name and the format, here.
        progress: whether to show a progress bar.
        **options: the flags of `dataconv convert`, as in `to="memmap", skip_bad=True`.
            `--from` is `reader`.

    Raises:
        DataconvError: with what is wrong and what to do about it.
    """
    settings, notes = Options.parse(options), Notes()
    if settings.classes:
        read_classes(settings.classes)
    with _explained(out):
        origin = Origin.of(source)
    path = choose_output(origin, out, settings.to)

    def gathering(scratch: Path) -> Gathering:
        base = Base.of(path, settings) if settings.append else None
        wants_labels = bool(base and "y" in base.fields)
        with clock("Looking at the source", progress):
            reader, opened = origin.open(settings, notes, scratch, wants_labels)
        return Gathering(reader, opened, base)

    with _explained(path):
        if settings.dry_run:
            with tempfile.TemporaryDirectory(prefix="dataconv-") as folder:
                return dry_run(gathering(Path(folder)), path)
        workspace = workspace_for(path, settings)
        with workspace.claimed(resume=bool(origin.roots)), _pool(settings, notes) as pool:
            with pool.warming_up(_WORKERS_NEED if origin.roots else ()):
                gathered = gathering(workspace.scratch)
            manifests, written = _Conversion(gathered, workspace, pool, progress).run()
    return Report(path, notes.guesses, notes.notices, manifests, written)


def _pool(options: Options, notes: Notes) -> WorkerPool | Cluster:
    if options.scheduler:
        return Cluster(options.scheduler, notes)
    return WorkerPool(options.workers or system.usable_cpus())


@contextmanager
def _explained(out: Location | PathLike | None) -> Iterator[None]:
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
        self, gathering: Gathering, workspace: Workspace, pool: WorkerPool | Cluster, progress: bool
    ) -> None:
        self.pool = pool
        self.gathering = gathering
        self.workspace = workspace
        self.progress = progress
        self.source = gathering.source
        self.options = self.source.options
        self.window = 0 if self.options.scheduler else prefetch.files_per_window(self.source.files)
        self.side_digest = side_digest(self.source)

    def run(self) -> tuple[dict[str, Manifest], int]:
        """The manifests by split, and how many samples were written."""
        workspace, gathering, existing = self.workspace, self.gathering, None
        if gathering.base is None:
            workspace.refuse_foreign_files()
            if workspace.is_taken() and not self.options.overwrite:
                with clock(f"Comparing with {workspace.out.name}", self.progress):
                    existing, surely_same = self._compare_with_existing()
                if surely_same:
                    workspace.discard_staged()
                    return existing, 0
        schema = self._stage()
        executor = self.pool if gathering.used_workers else None
        writing = Writing(
            gathering, schema, workspace, executor, self.pool.size, self.progress, not existing
        )
        splits = {piece.split for piece in gathering.pieces}
        manifests, skipped = writing.run(recipe_of(self.source, gathering.stamp, splits))
        digest = gathering.stamp.digest + self.side_digest
        if gathering.base is not None:
            workspace.extend(manifests, skipped)
        elif existing is None:
            workspace.publish(manifests, skipped, digest)
        else:
            workspace.discard_staged()
            if not hold_the_same(existing, manifests):
                raise self._exists()
            workspace.mark(digest)
            return existing, 0
        return manifests, writing.added

    def _compare_with_existing(self) -> tuple[dict[str, Manifest], bool]:
        files, out = self.source.files, self.workspace.out
        existing = whole_datasets(out)
        stamp = Stamp.of(files, prefetch.in_disk_order(files, bool(self.window)))
        recipes = {manifest.recipe for manifest in existing.values()}
        if recipes != {recipe_of(self.source, stamp, existing)}:
            raise self._exists()
        if files and self.workspace.is_marked(stamp.digest + self.side_digest):
            return existing, True
        self.source.notes.notice(f"{out.name} exists. Reading the source to see if it has changed.")
        return existing, False

    def _exists(self) -> DataconvError:
        return DataconvError(
            f"{self.workspace.out} exists, and is not what this source and these options give. "
            "Replace it with --overwrite, add to it with --append, or choose another with -o."
        )

    def _stage(self) -> Schema:
        gathering, workers = self.gathering, self.pool.size
        executor = self.pool if workers > 1 else None
        steps = gathering.stage(self.workspace.staged, executor, workers, self.window)
        with progress_bar("Reading", self.progress) as advance, closing(steps):
            for share, count in steps:
                advance(share, count)
                if gathering.parts == 1 and 0 < share < 1 and not gathering.reused:
                    self._check_space(share)
        with clock("Checking the shapes and labels", self.progress):
            return gathering.conclude()

    def _check_space(self, share: float) -> None:
        size = sum(sum(piece.sizes.values()) for piece in self.gathering.pieces) / share
        if self.gathering.reader.store is not None and size:
            self.source.notes.guess(
                f"the output will take about {show_size(size)}", "--store, --resize"
            )
        # Less a margin for an unusual first part.
        self.workspace.require_space(scratch=0.75 * size, output=0.75 * size)


def dry_run(gathering: Gathering, path: Location) -> Report:
    notes, format = gathering.source.notes, gathering.source.options.to
    whole = True
    with closing(gathering.stage(gathering.source.scratch, None, 1)) as steps:
        for _ in steps:
            if gathering.parts >= _PARTS and gathering.pieces and gathering.share < 0.999:
                whole = False
                break
    schema = gathering.conclude(whole)
    pieces, packed = gathering.pieces, Packed()
    for piece in pieces:
        packed.add(measure(finished_batch(piece, 0, piece.kept, schema), schema))
    first = finished_batch(pieces[0], 0, _SAMPLES_SHOWN, schema)
    count = sum(piece.kept for piece in pieces)
    manifest = replace(packed.manifest(format, schema.fields, schema.classes), count=count)
    report_missing(manifest, "", notes)
    scale = 1 if whole or not gathering.share else 1 / gathering.share
    size = output_size(pieces, schema, format)
    trial = Trial(first, round(count * scale), round(size * scale), not whole)
    return Report(path, notes.guesses, notes.notices, {"": manifest}, trial=trial)


@dataclass(frozen=True)
class Report:
    """The outcome of a conversion. It stands for its path: `dataconv.open(report)` works.

    `path`, `count`, `skipped`, `splits`, `guesses` and `notices` are public.
    """

    path: Location
    guesses: list[str]
    notices: list[str]
    manifests: dict[str, Manifest] = field(repr=False)
    written: int = field(default=0, repr=False)
    trial: Trial | None = field(default=None, repr=False)

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def count(self) -> int:
        return sum(manifest.count for manifest in self.manifests.values())

    @property
    def skipped(self) -> int:
        return sum(manifest.skipped for manifest in self.manifests.values())

    @property
    def splits(self) -> dict[str, Location]:
        """The folder of each split, if there are splits."""
        return {split: self.path / split for split in self.manifests if split}


@dataclass(frozen=True)
class Trial:
    """A dry run's first samples, and what they suggest for the whole source."""

    first: Batch
    count: int
    size: int
    is_estimate: bool
