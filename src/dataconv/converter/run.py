"""`convert`: the steps of a conversion, in order."""

from __future__ import annotations

import errno
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Never, TypeAlias

from dataconv.columns import Batch
from dataconv.converter import family, prefetch, stored_options
from dataconv.converter.account import refuse_unread_sources
from dataconv.converter.append import Existing
from dataconv.converter.changes import SourceChanged, SourceWatch
from dataconv.converter.classes import read_classes
from dataconv.converter.cluster import Cluster
from dataconv.converter.drafts import Drafts
from dataconv.converter.groups import grouped
from dataconv.converter.output import (
    choose_output,
    hold_the_same,
    intact_datasets,
    recipe_of,
    side_files_digest,
)
from dataconv.converter.progress import clock, progress_bar
from dataconv.converter.rules import Rules
from dataconv.converter.schema import Schema
from dataconv.converter.shard_task import ShardWriters, Written, output_size
from dataconv.converter.stage import Stamp
from dataconv.converter.staged_source import Staging
from dataconv.converter.workers import WorkerPool
from dataconv.converter.workspace import Workspace, holding_parent, workspace_for
from dataconv.converter.write import Writer, manifest_of, report_missing
from dataconv.errors import DataconvError, UsageError
from dataconv.fields import input_of, label_of
from dataconv.manifest import MANIFEST, Manifest, Provenance, dataset_folders
from dataconv.messages import LeftOut, Notes, merged, show_size, some
from dataconv.options import Options, WriteOptions
from dataconv.readers.base import Reader, Source
from dataconv.readers.discover import PathLike
from dataconv.readers.plugin import FileReader, LargeFileReader
from dataconv.readers.registry import Origin
from dataconv.readers.splits import split_in
from dataconv.storage import system
from dataconv.storage.files import Files
from dataconv.storage.locations import Location

_Columns: TypeAlias = str | int | Sequence[str | int]
_Plugin: TypeAlias = FileReader | LargeFileReader
_Lengths: TypeAlias = str | int | Sequence[int]


_WORKERS_NEED = ("dataconv.converter.stage", "dataconv.readers.per_file")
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
    left_out: list[LeftOut] = field(default_factory=list, repr=False)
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
    reader: str | type[_Plugin] | _Plugin | None = None,
    include: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    label: _Columns | None = None,
    features: _Columns | None = None,
    drop: _Columns | None = None,
    field: str | Sequence[str] = (),
    group_by: _Columns | None = None,
    date_order: str | None = None,
    sheet: str | int | None = None,
    transform: Callable[[Any], Any] | None = None,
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
    skip_rows: int | None = None,
    encoding: str | None = None,
    dtype: Any = None,
    shape: _Lengths | None = None,
    ragged: bool = False,
    resize: _Lengths | None = None,
    max_side: int | None = None,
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
        reader: the reader's name, or your own FileReader, instead of detecting it (--from).
        include, exclude: globs of the files to read, or to leave out.
        label, features, drop: the columns, keys or positions that make y, make x, or are left out.
        field: each "NAME=WHAT" or "NAME:KIND=WHAT" makes a field of a folder, a pattern of files,
            columns or a key, as in ["x=images", "y:mask=masks"].
        group_by: the columns whose value the rows of one sequence share.
        date_order: "dmy", "mdy" or "ymd", where a table's dates leave it open.
        sheet: the name or number of a workbook's sheet.
        transform: a function of one sample's x, as the dataset would give it. It is computed once,
            in the workers if it is slow, and its result is stored as x.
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
        max_side: shrink the images whose long side is longer than this. It never enlarges.
        mode: "rgb" or "gray", with 8 bits.
        store: images as "raw", "jpeg" (at `quality`) or "original".
        workers: processes; by default the usable processors.
        scheduler: the address of a Dask cluster to convert on.
        shard_size: the size of a shard or tar.

    Raises:
        DataconvError: with what is wrong and what to do about it.
    """
    arguments = dict(locals()) | {"transform": transform is not None}
    if transform is not None and not callable(transform):
        raise UsageError(f"transform: expected a function of x, found {transform!r:.60}.")
    options = Options.parse({own.name: arguments[own.name] for own in fields(Options)} | unknown)
    # A fault in it should stop the run before the long steps.
    class_order = read_classes(options.classes) if options.classes else None
    with _explained(out):
        origin = Origin.of(source)
    given = {*options.given, *["skip_rows"] * (skip_rows is not None)}
    path = choose_output(origin, out, options.to)
    conversion = _Conversion(origin, path, options, given, class_order, progress, transform)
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


@dataclass
class _Conversion:
    """One conversion. It holds all options, and gives each step those that the step needs."""

    origin: Origin
    out: Location
    options: Options
    # The names of the options that the user gave, as --append fills in the others.
    given: set[str]
    class_order: list[str] | None
    progress: bool
    transform: Callable[[Any], Any] | None
    notes: Notes = field(default_factory=Notes)
    # The dataset that is appended to.
    existing: Existing | None = None

    def run(self) -> Report:
        has_files = bool(self.origin.roots)
        workspace = workspace_for(self.out, bool(self.options.scheduler))
        with (
            holding_parent(self.out, self.notes) if self._changes_a_split() else nullcontext(),
            workspace.claimed(resume=has_files),
            self._pool() as pool,
        ):
            with pool.warming_up(_WORKERS_NEED if has_files else ()):
                staging = self._inspect(workspace.scratch)
            try:
                manifests, written = self._convert(staging, workspace, pool)
            except SourceChanged:
                workspace.discard_staged()
                raise
        if "" in manifests and not self.options.append:
            family.compare_with_neighbours(self.out, manifests[""], self.notes)
        return self._report(manifests, written)

    def _report(
        self, manifests: dict[str, Manifest], written: int = 0, trial: Trial | None = None
    ) -> Report:
        notes = self.notes
        left_out = merged(notes.left_out)
        return Report(self.out, notes.guesses, notes.notices, manifests, left_out, written, trial)

    def _changes_a_split(self) -> bool:
        """Whether the output is one that a conversion into the folder above could change too."""
        if self.options.append and split_in(self.out.name):
            return (self.out / MANIFEST).is_file()
        return bool(family.own_family(self.out))

    def _pool(self) -> WorkerPool | Cluster:
        if self.options.scheduler:
            return Cluster(self.options.scheduler, self.notes)
        return WorkerPool(self.options.workers or system.usable_cpus())

    def _inspect(self, scratch: Path) -> Staging:
        if self.options.append:
            self.existing = Existing.of(self.out, self.options.to, self.class_order)
        existing = self.existing
        with clock("Looking at the source", self.progress):
            if existing and existing.provenance:
                return self._inspect_as_before(scratch, existing, existing.provenance)
            return self._staging(*self._open({}, scratch, existing), {}, existing)

    def _open(
        self, reused: dict[str, Any], scratch: Path, existing: Existing | None
    ) -> tuple[Reader[Any], Source]:
        wants_labels = existing is not None and label_of(existing.fields) is not None
        options = replace(self.options, **reused).for_reading()
        reader, source = self.origin.open(options, self.notes, scratch, wants_labels)
        if existing:
            columns = existing.fields[input_of(existing.fields)].columns
            # The first release stored no partition's column.
            fixed = columns or (None if existing.provenance else [])
            has_splits = "" not in existing.manifests
            source = replace(source, fixed_columns=fixed, may_have_splits=has_splits)
            source = replace(source, fixed_fields=existing.fields.keys())
        return reader, source

    def _staging(
        self, reader: Reader[Any], source: Source, reused: dict[str, Any], existing: Existing | None
    ) -> Staging:
        options = replace(self.options, **reused)
        source, watch = replace(source, options=options.for_reading()), SourceWatch(source)
        plan = reader.inspect(source)
        refuse_unread_sources(source, plan)
        if reused:
            flags = stored_options.as_flags(reused)
            self.notes.guess(
                f"using {flags}, as for the samples in {self.out}", "any of these flags"
            )
        # Samples that are reworked have to fit the dataset only after that.
        fitted = None if options.group_by or options.transform else existing
        rules = Rules.of(plan, options, fitted.fields if fitted else {})
        return Staging(reader, source, plan, rules, options.skip_bad, watch, fitted)

    def _inspect_as_before(self, scratch: Path, existing: Existing, old: Provenance) -> Staging:
        """Inspect a source that is appended, with the options that made the dataset."""
        everything, shaping = stored_options.reusable(old, self.given)
        staging = None
        if everything != shaping:
            try:
                reader, source = self._open(everything, scratch, existing)
                if source.reader_name == old.reader:
                    staging = self._staging(reader, source, everything, existing)
            except DataconvError as error:
                if "--date-order" in str(error):
                    raise
                # The reader's options may not suit this source, as if it lacks a dropped column.
                if isinstance(self.origin.thing, Iterator) and old.reader == "python":
                    raise  # It can't be inspected twice.
                self.notes.left_out.clear()
        if staging is None:
            reader, source = self._open(shaping, scratch, existing)
            reused = {} if source.reader_name == "dataconv" else shaping
            if source.reader_name == old.reader:
                reused = reused | stored_options.for_the_label(everything)
            staging = self._staging(reader, source, reused, existing)
            passed = {name: value for name, value in everything.items() if name not in reused}
            if passed and source.reader_name == old.reader:
                flags = stored_options.as_flags(passed)
                self.notes.notice(f"This source is read without {flags}, which it can't take.")
        new = stored_options.provenance_of(self.options, staging.source, staging.plan, old.family)
        stored_options.refuse_conflicts(self.out, old, new, existing.fields)
        return staging

    def _convert(
        self, staging: Staging, workspace: Workspace, pool: WorkerPool | Cluster
    ) -> tuple[dict[str, Manifest], int]:
        """Return the manifests by split, and how many samples were written."""
        files = staging.source.files
        side = side_files_digest(staging.source) + staging.reader.revision
        prefetched = 0 if self.options.scheduler else prefetch.files_at_a_time(files)
        # The output of what seems to be the same command, run before.
        earlier = None
        if self.existing is None:
            workspace.refuse_foreign_files()
            if workspace.is_taken():
                family.refuse_strangers(self.out, self._may_be_a_split)
            if workspace.is_taken() and not self.options.overwrite:
                with clock(f"Comparing with {workspace.out.name}", self.progress):
                    stamp = Stamp.of(files, prefetch.in_disk_order(files, bool(prefetched)))
                    earlier = self._earlier_output(workspace, files, stamp)
                if files and not self.transform and workspace.is_marked(stamp.digest + side):
                    workspace.discard_staged()
                    return earlier, 0
                name = workspace.out.name
                self.notes.notice(f"{name} exists. Reading the source to see if it has changed.")

        # To be recognised, samples must come out as in the first release, which had no provenance.
        old = self.existing.manifests if self.existing else earlier or {}
        if any(manifest.provenance is None for manifest in old.values()):
            staging.rules = replace(staging.rules, decodes_whole=True)
        options = self.options.group(WriteOptions)
        options = replace(options, to=self.existing.format) if self.existing else options
        writers = ShardWriters(options, workspace, pool, keep=not earlier)
        drafts = Drafts(writers, self._may_draft(workspace) and not earlier)
        with closing(writers), drafts.saved_on_failure(resumes=bool(files)):
            self._stage(staging, workspace, pool, prefetched, drafts)
            manifests, skipped, added = self._write(staging, writers, drafts, pool)
            digest = staging.stamp.digest + side
            if self.existing is not None:
                workspace.extend(manifests, skipped)
            elif earlier is None:
                workspace.publish(manifests, skipped, digest)
            else:
                workspace.discard_staged()
                if not hold_the_same(earlier, manifests):
                    raise _exists(workspace.out)
                workspace.mark(digest)
                return earlier, 0
        return manifests, added

    def _may_draft(self, workspace: Workspace) -> bool:
        """Whether shards can be written before all samples are known."""
        options = self.options
        # In a bucket they would lie among the files of a dataset that may turn out to be kept.
        is_shared = not isinstance(workspace.out, Path) and workspace.is_taken()
        return not (
            options.shuffle or options.group_by or self.transform or self.existing or is_shared
        )

    def _write(
        self, staging: Staging, writers: ShardWriters, drafts: Drafts, pool: WorkerPool | Cluster
    ) -> tuple[dict[str, Manifest], dict[str, bytes], int]:
        """Return the manifests and skipped samples by split, and how many samples were written."""
        workspace, files = writers.workspace, staging.source.files
        splits = {chunk.split for chunk in staging.chunks}
        if self.existing is None and workspace.is_taken():
            family.refuse_strangers(self.out, splits.__contains__)
            if self.options.overwrite and (
                gone := dataset_folders(self.out).keys() - {"", *splits}
            ):
                names = some(sorted(gone))
                self.notes.notice(f"--overwrite replaces all of {self.out}, so {names} will go.")
        with clock("Checking the shapes and labels", self.progress):
            schema = staging.conclude()
        last, schema = self._reworked(staging, schema, workspace.staged, pool)
        if self.existing is None and splits == {""} and (others := family.siblings(self.out)):
            if not self.class_order:
                schema = family.numbered_like(schema, others, self.notes)
            family.point_out_differences(schema, others[0], self.notes)
        writer = Writer(last, schema, writers, drafts, self.progress)
        recipe = recipe_of(self.options.given, files, staging.stamp, splits)
        kin = family.own_family(self.out) if splits == {""} else recipe
        made = stored_options.provenance_of(self.options, staging.source, staging.plan, kin)
        return *writer.run(recipe, made), writer.added

    def _reworked(
        self,
        staging: Staging,
        schema: Schema,
        folder: Location,
        pool: WorkerPool | Cluster | None,
        is_whole: bool = True,
    ) -> tuple[Staging, Schema]:
        """Join rows to sequences, and then apply the transform, if either is asked for."""
        groups = staging.source.options.selection.group_by
        if self.existing and (groups or self.transform):
            schema = family.numbered_like(schema, [*self.existing.manifests.values()], self.notes)
        executor = pool if pool and pool.size > 1 else None

        def run(title: str, after: Staging) -> tuple[Staging, Schema]:
            steps = after.run(folder, executor, pool.size if pool else 1)
            with progress_bar(title, self.progress) as advance, closing(steps):
                for share, count in steps:
                    advance(share, count)
            for chunk in staging.chunks:
                chunk.batch.discard_file()
            return after, after.conclude(is_whole)

        if groups:
            fitted = None if self.transform else self.existing
            staging, schema = run("Grouping", grouped(staging, schema, fitted))
        if self.transform:
            from dataconv.converter.transform import transformed  # It imports torch.

            how = self.transform, folder, executor is not None, self.existing
            staging, schema = run("Transforming", transformed(staging, schema, *how))
        return staging, schema

    def _may_be_a_split(self, name: str) -> bool:
        """Whether the source could turn out to have a split of this name."""
        named = self.origin.thing if isinstance(self.origin.thing, Mapping) else ()
        return bool(split_in(name)) or name in {*named, *(r.split for r in self.origin.roots)}

    def _earlier_output(
        self, workspace: Workspace, files: Files, stamp: Stamp
    ) -> dict[str, Manifest]:
        """The output's manifests, if this command made them from files of these names and sizes."""
        earlier = intact_datasets(workspace.out)
        recipes = {manifest.recipe for manifest in earlier.values()}
        if recipes != {recipe_of(self.options.given, files, stamp, earlier)}:
            family.refuse_strangers(self.out, lambda name: False)
            raise _exists(workspace.out)
        return earlier

    def _stage(
        self,
        staging: Staging,
        workspace: Workspace,
        pool: WorkerPool | Cluster,
        prefetched: int,
        drafts: Drafts,
    ) -> None:
        if not drafts.is_open:
            workspace.discard_drafts()
        executor, is_cluster = pool if pool.size > 1 else None, isinstance(pool, Cluster)
        steps = staging.run(workspace.staged, executor, pool.size, prefetched, is_cluster, drafts)
        try:
            with progress_bar("Reading", self.progress) as advance, closing(steps):
                for share, count in steps:
                    advance(share, count)
                    if staging.parts == 1 and 0 < share < 1 and not staging.reused:
                        self._check_space(staging, workspace, drafts)
                drafts.wait()
        except (DataconvError, OSError):
            staging.watch.check()  # A file that is cut looks damaged.
            raise
        staging.watch.check()

    def _check_space(self, staging: Staging, workspace: Workspace, drafts: Drafts) -> None:
        """Estimate the output's size from the first part, and stop now if it won't fit."""
        size = sum(sum(chunk.sizes.values()) for chunk in staging.chunks) / staging.share
        if size and any(treatment.store for treatment in staging.rules.treatments().values()):
            self.notes.guess(f"the output will take about {show_size(size)}", "--store, --resize")
        size *= 0.75  # Less a margin for an unusual first part.
        workspace.require_space(*((0, size) if drafts.is_open else (size, 0)))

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
            last, schema = self._reworked(staging, schema, Path(folder), None, is_whole)
            chunks, written = last.chunks, Written()
            for chunk in chunks:
                written.add(schema.measure(schema.load(chunk)))
            first = schema.load(chunks[0], 0, _SAMPLES_SHOWN)
        count = sum(chunk.kept for chunk in chunks)
        manifest = replace(manifest_of(written, self.options.to, schema.fields), count=count)
        report_missing(manifest, "", self.notes)
        scale = 1 if is_whole or not staging.share else 1 / staging.share
        size = output_size(chunks, schema, self.options.to)
        trial = Trial(first, round(count * scale), round(size * scale), not is_whole)
        return self._report({"": manifest}, trial=trial)


def _exists(out: Location) -> DataconvError:
    return DataconvError(
        f"{out} exists, and is not what this source and these options give. "
        "Replace it with --overwrite, add to it with --append, or choose another with -o."
    )
