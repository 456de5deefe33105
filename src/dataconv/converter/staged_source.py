"""Step one: handing a source's parts out to be staged, and merging what is found in them."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import replace
from functools import cache, cached_property
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from dataconv import __version__
from dataconv.converter import prefetch
from dataconv.converter.account import unread_files
from dataconv.converter.append import Existing
from dataconv.converter.audio import require_one_rate
from dataconv.converter.changes import SourceWatch
from dataconv.converter.checks import check_result
from dataconv.converter.chunks import (
    Chunk,
    ColumnSurvey,
    Survey,
    is_hidden,
)
from dataconv.converter.drafts import Drafts
from dataconv.converter.rules import Rules
from dataconv.converter.schema import (
    Schema,
    ShapePattern,
    decide_schema,
    drop_misfits,
    fits,
    shape_for,
)
from dataconv.converter.stage import StagedPart, StageTask, Stamp, stage
from dataconv.converter.targets import labels_are_parsed
from dataconv.errors import BadSample, DataconvError
from dataconv.messages import LeftOut, Notes, counted, merged, some
from dataconv.readers.base import Part, Plan, Reader, Source
from dataconv.storage.locations import Location
from dataconv.tasks import has_several, run_in_order

# The bytes that may wait in memory: of one part, and of all that this machine's workers are given.
_MOST_HELD, _MOST_HELD_IN_ALL = 64_000_000, 1_000_000_000
_LIBRARIES = (
    "numpy",
    "pyarrow",
    "pillow",
    "pillow-simd",
    "simplejpeg",
    "cykooz.resizer",
    "soundfile",
)


class Staging:
    """Stages a source, and keeps all that is known of its parts so far.

    `existing` is the dataset that the samples are appended to, if any.
    """

    def __init__(
        self,
        reader: Reader[Any],
        source: Source,
        plan: Plan[Any],
        rules: Rules,
        skip_bad: bool,
        watch: SourceWatch,
        existing: Existing | None = None,
    ) -> None:
        self.reader, self.source, self.plan, self.rules = reader, source, plan, rules
        self.skip_bad, self.watch, self.existing = skip_bad, watch, existing
        self.chunks: list[Chunk] = []
        self.survey: Survey = {}
        self.skipped: dict[str, list[BadSample]] = {}
        self.stamp = Stamp()
        # The share of the source that is done, and in how many parts.
        self.share, self.parts = 0.0, 0
        self.reused = self._redone = 0
        # Parts are numbered from here, after those of any earlier staging in the same folder.
        self.first_number = 0
        self._tallies: Counter[str] = Counter()
        self._left_out: list[LeftOut] = []
        # The paths of the parts so far, and once all are done, those that any part had.
        self._paths: list[list[str]] = []
        self._read: set[str] | None = None

    def run(
        self,
        folder: Location,
        executor: Executor | None = None,
        workers: int = 1,
        prefetched_files: int = 0,
        is_cluster: bool = False,
        drafts: Drafts | None = None,
    ) -> Generator[tuple[float, int]]:
        """Stage the parts, and yield each one's share of the source and number of samples.

        Their chunks go to the `drafts`, or else to scratch files in the folder.
        """
        at_once = 2 * workers + 1
        most_held = min(_MOST_HELD, _MOST_HELD_IN_ALL // (1 if is_cluster else at_once))
        tasks = self._tasks(folder, lambda: most_held if drafts and drafts.is_open else 0)
        if executor is not None:
            # Starting local workers takes longer than a single part does.
            several, tasks = has_several(tasks)
            executor = executor if several or is_cluster else None
        ready = prefetch.prefetched(tasks, prefetched_files)
        handed_out: deque[Part] = deque()

        def remembered() -> Iterator[StageTask]:
            for task in ready:
                handed_out.append(task.part)
                yield task

        with closing(ready):
            for staged in run_in_order(executor, stage, remembered(), at_once, _is_loaded):
                if drafts is not None:
                    drafts.hold(staged.receipt)
                progress = self._add(handed_out.popleft(), staged)
                if drafts is not None:
                    drafts.add([chunk for chunk, _ in staged.summaries], self._provisional_schema)
                yield progress
        if sum(map(len, self._paths)) != len(files := self.source.files):
            self._read = {path for paths in self._paths for path in paths}
            self.stamp = Stamp.of(files, files.paths)

    def _tasks(self, folder: Location, most_held: Callable[[], int]) -> Iterator[StageTask]:
        plan, versions = replace(self.plan, parts=()), _versions()
        for number, part in enumerate(self.plan.parts, self.first_number):
            if part.fields is not None:
                self.rules = replace(self.rules, planned=part.fields)
            if len(part.files) == 1:  # It may be read in several parts.
                self.watch.add(part.files, part.files.paths)
            treatments, held = self.rules.treatments(), most_held()
            yield StageTask(self.reader, plan, treatments, part, number, folder, versions, held)

    def _add(self, part: Part, staged: StagedPart) -> tuple[float, int]:
        self._skip(part.split, staged.receipt.bad)
        for chunk, survey in staged.summaries:
            self.chunks.append(chunk)
            for name, column in survey.items():
                self.survey.setdefault(name, ColumnSurvey()).add(column)
        self._tallies += staged.receipt.tallies
        self._left_out += staged.receipt.left_out
        # A large file has many parts, and counts once.
        if [part.files.paths] != self._paths[-1:]:
            self.stamp += staged.stamp
            self._paths.append(part.files.paths)
        self.parts += 1
        self.reused += staged.reused
        self._redone += staged.redone
        share = len(part.files) / len(self.source.files) if part.share is None else part.share
        self.share += share
        return share, sum(chunk.count for chunk, _ in staged.summaries)

    def _skip(self, split: str, bad: Iterable[BadSample]) -> None:
        skipped = self.skipped.setdefault(split, [])
        for sample in bad:
            if not self.skip_bad:
                raise DataconvError(
                    f"{self._shown(split, sample)}. Mend it and run the same command to resume, "
                    "or add --skip-bad to leave bad samples out, and list them all."
                )
            skipped.append(sample)

    def _shown(self, split: str, bad: BadSample) -> BadSample:
        files = self.source.files
        if not files:
            return bad.within(f"{split} sample {bad.file}".strip())
        named = files.named_splits and not bad.file.startswith(f"{split}/")
        return bad.within(files.tree.show(f"{split}/{bad.file}" if named else bad.file))

    def conclude(self, is_whole: bool = True) -> Schema:
        """Leave out samples of a wrong shape, say what happened, and decide the schema.

        `is_whole` says that all of the source was staged.
        """
        require_one_rate(self.survey, self.rules)
        shapes, broken = self._shapes()
        for number, chunk in enumerate(self.chunks):
            self.chunks[number], misfits = drop_misfits(chunk, broken, self.existing is not None)
            self._skip(chunk.split, misfits)
        self.chunks = [chunk for chunk in self.chunks if chunk.kept]
        for split in self.skipped if is_whole else ():
            self._require_samples(split)
        if not self.chunks:
            self._require_samples(next(iter(self.skipped), ""))
        self._give_notices()
        self._note_parsed_labels()
        if self.existing is None:
            schema = decide_schema(self.survey, shapes, self.rules, self.source.notes)
        else:
            self.existing.check_splits({chunk.split for chunk in self.chunks})
            schema = self.existing.schema(self.survey, self.rules, self.source.notes)
        check_result(self.survey, schema, self.rules, self.source.notes, is_whole)
        return schema

    def _provisional_schema(self) -> Schema:
        """The schema of the parts so far. If it raises, `conclude` has the last word."""
        shapes, broken = self._shapes()
        if broken:
            raise DataconvError(f"Some samples of {some(broken)} have another shape.")
        self._note_parsed_labels()
        return decide_schema(self.survey, shapes, self.rules, Notes(quiet=True))

    def _shapes(self) -> tuple[dict[str, ShapePattern], dict[str, ShapePattern]]:
        """The shape of each field, and again of those that have samples of another."""
        stored = {name: own.shapes for name, own in self.survey.items() if not is_hidden(name)}
        shapes = {name: shape_for(name, found, self.rules) for name, found in stored.items()}
        broken = {n: own for n, own in shapes.items() if not all(fits(s, own) for s in stored[n])}
        return shapes, broken

    def _note_parsed_labels(self) -> None:
        if label := self.survey.get(self.rules.label):
            label.is_parsed = self._are_labels_parsed

    @cached_property
    def _are_labels_parsed(self) -> bool:
        return labels_are_parsed(self.reader, self.source, self.plan)

    def _give_notices(self) -> None:
        notes = self.source.notes
        for entry in merged([*unread_files(self.source, self.plan, self._read), *self._left_out]):
            notes.leave_out(entry)
        if self.reused:
            verb = "was" if self.reused == 1 else "were"
            notes.notice(
                f"Resumed: {self.reused:,} of {counted(self.parts, 'part')} {verb} reused."
            )
        if self._redone and not self.first_number:
            notes.notice(
                f"Redone: {counted(self._redone, 'part')} of the earlier run, as the files, the "
                "options or the libraries have changed."
            )
        for text, count in (+self._tallies).items():
            text = text.replace("{}", f"{count:,}")
            notes.notice(f"{text[0].upper()}{text[1:]}.")

    def _require_samples(self, split: str) -> None:
        if not any(chunk.split == split for chunk in self.chunks):
            where = f"{self.source.name}, split {split}" if split else self.source.name
            bad = self.skipped.get(split)
            found = f"only bad ones. The first is {self._shown(split, bad[0])}" if bad else "none"
            raise DataconvError(f"{where}: expected samples, found {found}.")


def _is_loaded(task: StageTask) -> bool:
    return task.part.loaded is not None


@cache
def _versions() -> str:
    versions = [__version__]
    for library in _LIBRARIES:
        try:
            versions.append(version(library))
        except PackageNotFoundError:
            versions.append("")
    return " ".join(versions)
