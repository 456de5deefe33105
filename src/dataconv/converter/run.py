"""`convert`: the steps of a conversion, in order."""

from __future__ import annotations

import errno
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Never, TypeAlias

from dataconv.columns import Batch
from dataconv.converter import prefetch
from dataconv.converter.append import Existing
from dataconv.converter.classes import read_classes
from dataconv.converter.output import (
    choose_output,
    hold_the_same,
    intact_datasets,
    recipe_of,
    side_files_digest,
)
from dataconv.converter.progress import clock, progress_bar
from dataconv.converter.rules import Rules
from dataconv.converter.stage import Staging, Stamp
from dataconv.converter.workers import Cluster, WorkerPool
from dataconv.converter.workspace import Workspace, workspace_for
from dataconv.converter.write import Writer, Written, output_size, report_missing
from dataconv.errors import DataconvError
from dataconv.fields import label_of
from dataconv.manifest import Manifest
from dataconv.messages import Notes, show_size
from dataconv.options import Options, WriteOptions
from dataconv.readers.discover import PathLike
from dataconv.readers.registry import Origin
from dataconv.storage import system
from dataconv.storage.files import Files
from dataconv.storage.locations import Location

_Columns: TypeAlias = str | int | Sequence[str | int]
_Lengths: TypeAlias = str | int | Sequence[int]


_WORKERS_NEED = ("dataconv.converter.write",)
_DRY_RUN_PARTS = 3
_SAMPLES_SHOWN = 3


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


def convert(
    source: Any,
    out: PathLike | None = None,
    *,
    progress: bool = False,
    to: str = "shards",
    dry_run: bool = False,
    skip_bad: bool = False,
    overwrite: bool = False,
    append: bool = False,
    shuffle: bool = False,
    seed: int = 0,
    reader: str | None = None,
    include: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    label: _Columns | None = None,
    features: _Columns | None = None,
    drop: _Columns | None = None,
    each: str | None = None,
    trust: bool = False,
    label_from: str | None = None,
    label_regex: str | re.Pattern[str] | None = None,
    label_file: PathLike | None = None,
    label_dtype: Any = None,
    reindex_labels: bool = False,
    classes: PathLike | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    row_names: bool | None = None,
    skip_rows: int = 0,
    encoding: str | None = None,
    dtype: Any = None,
    shape: _Lengths | None = None,
    ragged: bool = False,
    resize: _Lengths | None = None,
    crop: _Lengths | None = None,
    mode: str | None = None,
    store: str | None = None,
    quality: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    shard_size: int | str = "256MB",
    **unknown: Never,
) -> Report:
    """Convert a source into a dataset that loads fast.

    The keywords are the flags of `dataconv convert`. Where one is None dataconv decides, and lists
    what it decided in the report's `guesses`.

    Example:
        report = dataconv.convert("photos", "photos.shards", resize=256, skip_bad=True)
        data = dataconv.open(report.path)

    Args:
        source: a folder, a file, an archive, a URL, a list of them, or a dict of them by split.
            Or a Dataset, an iterable of samples, a DataFrame, arrays, or a dict of those by split.
        out: the folder or URL to write. By default the source's name and the format, here.
        progress: show a progress bar.
        to: "shards", "memmap" or "webdataset".
        dry_run: only report what would be written.
        skip_bad: leave bad samples out, and list them in skipped.jsonl.
        overwrite: replace the output once the new one is whole.
        append: add the new samples to existing shards or tars.
        shuffle: mix the samples once, by `seed`.
        reader: the reader's name, instead of detecting it (--from).
        include, exclude: globs of the files to read, or to leave out.
        label, features, drop: the columns, keys or positions that make y, make x, or are left out.
        each: what one pickle or array is: "sample" or "batch".
        trust: let pickles run their code.
        label_from: "folder", "filename", "header" or "none".
        label_regex: its first group is the label in a file's name.
        label_file: a table of file names and labels, or an array.
        label_dtype: a dtype for the labels, or str if numbers are names.
        reindex_labels: number the labels from 0.
        classes: the class order: a file with a name a line, or another dataset.
        delimiter, decimal, encoding: how text is written.
        header, row_names, skip_rows: what stands above and before the values of a text file.
        dtype, shape: cast and reshape x. Nothing is ever clipped.
        ragged: allow samples of different lengths.
        resize, crop: scale images and keep their centre, as torchvision's Resize and CenterCrop.
        mode: "rgb" or "gray", with 8 bits.
        store: images as "raw", "jpeg" (at `quality`) or "original".
        workers: processes; by default the usable processors.
        scheduler: the address of a Dask cluster to convert on.
        shard_size: the size of a shard or tar.

    Raises:
        DataconvError: with what is wrong and what to do about it.
    """
    arguments = dict(locals())
    options = Options.parse({own.name: arguments[own.name] for own in fields(Options)} | unknown)
    if options.classes:
        read_classes(options.classes)  # A fault in it should stop the run before the long steps.
    with _explained(out):
        origin = Origin.of(source)
    conversion = _Conversion(origin, choose_output(origin, out, options.to), options, progress)
    with _explained(conversion.out):
        return conversion.dry_run() if options.dry_run else conversion.run()


@contextmanager
def _explained(out: Location | PathLike | None) -> Iterator[None]:
    """Turn the system's errors into ones that say what to do."""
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
    """One conversion. It holds all options, and gives each step those that the step needs."""

    def __init__(self, origin: Origin, out: Location, options: Options, progress: bool) -> None:
        self.origin, self.out, self.options, self.progress = origin, out, options, progress
        self.notes = Notes()

    def run(self) -> Report:
        options, has_files = self.options, bool(self.origin.roots)
        workspace = workspace_for(self.out, bool(options.scheduler))
        with workspace.claimed(resume=has_files), self._pool() as pool:
            with pool.warming_up(_WORKERS_NEED if has_files else ()):
                staging = self._inspect(workspace.scratch)
            manifests, written = self._convert(staging, workspace, pool)
        return Report(self.out, self.notes.guesses, self.notes.notices, manifests, written)

    def _pool(self) -> WorkerPool | Cluster:
        if self.options.scheduler:
            return Cluster(self.options.scheduler, self.notes)
        return WorkerPool(self.options.workers or system.usable_cpus())

    def _inspect(self, scratch: Path) -> Staging:
        options = self.options
        existing = Existing.of(self.out, options.to) if options.append else None
        old = existing.fields if existing else {}
        wants_labels = label_of(old) is not None
        with clock("Looking at the source", self.progress):
            reader, source = self.origin.open(
                options.for_reading(), self.notes, scratch, wants_labels
            )
            plan = reader.inspect(source)
        rules = Rules.of(plan, options, old)
        return Staging(reader, source, plan, rules, options.skip_bad, existing)

    def _convert(
        self, staging: Staging, workspace: Workspace, pool: WorkerPool | Cluster
    ) -> tuple[dict[str, Manifest], int]:
        """Return the manifests by split, and how many samples were written."""
        files, side = staging.source.files, side_files_digest(staging.source)
        prefetched = 0 if self.options.scheduler else prefetch.files_at_a_time(files)
        # The output of what seems to be the same command, run before.
        earlier = None
        if staging.existing is None:
            workspace.refuse_foreign_files()
            if workspace.is_taken() and not self.options.overwrite:
                with clock(f"Comparing with {workspace.out.name}", self.progress):
                    stamp = Stamp.of(files, prefetch.in_disk_order(files, bool(prefetched)))
                    earlier = self._earlier_output(workspace, files, stamp)
                if files and workspace.is_marked(stamp.digest + side):
                    workspace.discard_staged()
                    return earlier, 0
                name = workspace.out.name
                self.notes.notice(f"{name} exists. Reading the source to see if it has changed.")

        self._stage(staging, workspace, pool, prefetched)
        with clock("Checking the shapes and labels", self.progress):
            schema = staging.conclude()
        options = self.options.group(WriteOptions)
        writer = Writer(staging, schema, options, workspace, pool, self.progress, keep=not earlier)
        splits = {chunk.split for chunk in staging.chunks}
        manifests, skipped = writer.run(recipe_of(self.options.given, files, staging.stamp, splits))

        digest = staging.stamp.digest + side
        if staging.existing is not None:
            workspace.extend(manifests, skipped)
        elif earlier is None:
            workspace.publish(manifests, skipped, digest)
        else:
            workspace.discard_staged()
            if not hold_the_same(earlier, manifests):
                raise _exists(workspace.out)
            workspace.mark(digest)
            return earlier, 0
        return manifests, writer.added

    def _earlier_output(
        self, workspace: Workspace, files: Files, stamp: Stamp
    ) -> dict[str, Manifest]:
        """The output's manifests, if this command made them from files of these names and sizes."""
        earlier = intact_datasets(workspace.out)
        recipes = {manifest.recipe for manifest in earlier.values()}
        if recipes != {recipe_of(self.options.given, files, stamp, earlier)}:
            raise _exists(workspace.out)
        return earlier

    def _stage(
        self, staging: Staging, workspace: Workspace, pool: WorkerPool | Cluster, prefetched: int
    ) -> None:
        executor = pool if pool.size > 1 else None
        steps = staging.run(
            workspace.staged, executor, pool.size, prefetched, isinstance(pool, Cluster)
        )
        with progress_bar("Reading", self.progress) as advance, closing(steps):
            for share, count in steps:
                advance(share, count)
                if staging.parts == 1 and 0 < share < 1 and not staging.reused:
                    self._check_space(staging, workspace)

    def _check_space(self, staging: Staging, workspace: Workspace) -> None:
        """Estimate the output's size from the first part, and stop now if it won't fit."""
        size = sum(sum(chunk.sizes.values()) for chunk in staging.chunks) / staging.share
        if size and any(treatment.store for treatment in staging.rules.treatments().values()):
            self.notes.guess(f"the output will take about {show_size(size)}", "--store, --resize")
        # Less a margin for an unusual first part.
        workspace.require_space(scratch=0.75 * size, output=0.75 * size)

    def dry_run(self) -> Report:
        """Convert the first parts in a temporary folder."""
        with tempfile.TemporaryDirectory(prefix="dataconv-") as folder:
            staging, is_whole = self._inspect(Path(folder)), True
            with closing(staging.run(Path(folder))) as steps:
                for _ in steps:
                    if staging.parts >= _DRY_RUN_PARTS and staging.chunks and staging.share < 0.999:
                        is_whole = False
                        break
            schema = staging.conclude(is_whole)
            chunks, written = staging.chunks, Written()
            for chunk in chunks:
                written.add(schema.measure(schema.load(chunk)))
            first = schema.load(chunks[0], 0, _SAMPLES_SHOWN)
        count = sum(chunk.kept for chunk in chunks)
        manifest = replace(written.manifest(self.options.to, schema.fields), count=count)
        report_missing(manifest, "", self.notes)
        scale = 1 if is_whole or not staging.share else 1 / staging.share
        size = output_size(chunks, schema, self.options.to)
        trial = Trial(first, round(count * scale), round(size * scale), not is_whole)
        return Report(self.out, self.notes.guesses, self.notes.notices, {"": manifest}, trial=trial)


def _exists(out: Location) -> DataconvError:
    return DataconvError(
        f"{out} exists, and is not what this source and these options give. "
        "Replace it with --overwrite, add to it with --append, or choose another with -o."
    )
