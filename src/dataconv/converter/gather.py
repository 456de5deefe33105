"""Step one, in the parent: handing out parts and merging what the workers report."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, field
from importlib.metadata import PackageNotFoundError, version

from dataconv import __version__
from dataconv.converter import prefetch
from dataconv.converter.append import Base
from dataconv.converter.schema import (
    Pattern,
    Schema,
    decide_image_size,
    decide_schema,
    decide_shape,
    drop_misfits,
    fits,
    is_images,
)
from dataconv.converter.scratch import ColumnSurvey, Piece, Survey
from dataconv.converter.stage import StagedPart, StageTask, Stamp, stage
from dataconv.errors import BadSample, DataconvError
from dataconv.messages import counted, some
from dataconv.readers.base import Part, Reader, Source
from dataconv.storage.locations import Location
from dataconv.tasks import has_several, run_in_order

_LIBRARIES = ("numpy", "pyarrow", "pillow", "pillow-simd", "simplejpeg", "cykooz.resizer")


@dataclass
class Gathering:
    """Everything that is known of the staged parts so far."""

    reader: Reader
    source: Source
    base: Base | None = None
    pieces: list[Piece] = field(default_factory=list)
    survey: Survey = field(default_factory=dict)
    skipped: dict[str, list[BadSample]] = field(default_factory=dict)
    tallies: Counter[str] = field(default_factory=Counter)
    stamp: Stamp = field(default_factory=Stamp)
    share: float = 0.0
    parts: int = 0
    reused: int = 0
    redone: int = 0
    used_workers: bool = False
    _stamped: int = 0
    _last_paths: list[str] = field(default_factory=list)

    def stage(
        self, folder: Location, executor: Executor | None, workers: int, window: int = 0
    ) -> Generator[tuple[float, int]]:
        """Stage the parts, and yield each one's share of the source and number of samples."""
        context = _versions()
        parts = enumerate(self.reader.parts(self.source))
        tasks: Iterator[StageTask] = (
            StageTask(self._prepared(), part, number, folder, context) for number, part in parts
        )
        if executor is not None:
            several, tasks = has_several(tasks)
            self.used_workers = several or bool(self.source.options.scheduler)
        ready = prefetch.prefetched(tasks, window) if window else (task for task in tasks)
        handed_out: deque[Part] = deque()

        def remembered() -> Iterator[StageTask]:
            for task in ready:
                handed_out.append(task.part)
                yield task

        executor = executor if self.used_workers else None
        with closing(ready):
            for staged in run_in_order(executor, stage, remembered(), 2 * workers + 1, _is_loaded):
                yield self._add(handed_out.popleft(), staged)
        if self._stamped != len(files := self.source.files):
            self.stamp = Stamp.of(files, files.paths)

    def _prepared(self) -> Reader:
        """Some readers learn only with their first part that they have images."""
        if self.base is not None:
            self.base.prepare(self.reader)
        return self.reader

    def _add(self, part: Part, staged: StagedPart) -> tuple[float, int]:
        self._skip(part.split, staged.bad)
        for piece, survey in staged.summaries:
            self.pieces.append(piece)
            for name, column in survey.items():
                self.survey.setdefault(name, ColumnSurvey()).add(column)
        self.tallies += staged.tallies
        # A large file has many parts, and counts once.
        if part.files.paths != self._last_paths:
            self.stamp += staged.stamp
            self._stamped += len(part.files)
            self._last_paths = part.files.paths
        self.parts += 1
        self.reused += staged.reused
        self.redone += staged.redone
        share = len(part.files) / len(self.source.files) if part.share is None else part.share
        self.share += share
        return share, sum(piece.count for piece, _ in staged.summaries)

    def _skip(self, split: str, bad: Iterable[BadSample]) -> None:
        skipped = self.skipped.setdefault(split, [])
        for sample in bad:
            if not self.source.options.skip_bad:
                raise DataconvError(
                    f"{self._shown(split, sample)}. Mend it and run the same command to resume, "
                    "or add --skip-bad to leave bad samples out."
                )
            skipped.append(sample)

    def _shown(self, split: str, bad: BadSample) -> BadSample:
        files = self.source.files
        if not files:
            return bad.within(f"{split} sample {bad.file}".strip())
        named = files.named_splits and not bad.file.startswith(f"{split}/")
        return bad.within(files.tree.show(f"{split}/{bad.file}" if named else bad.file))

    def conclude(self, whole: bool = True) -> Schema:
        """Leave out samples of a wrong shape, say what happened, and decide the schema."""
        options, notes = self.source.options, self.source.notes
        patterns = {name: self._pattern(name) for name in self.survey if not name.startswith("_")}
        broken = {
            name: pattern
            for name, pattern in patterns.items()
            if not all(fits(shape, pattern) for shape in self.survey[name].shapes)
        }
        for number, piece in enumerate(self.pieces):
            self.pieces[number], misfits = drop_misfits(piece, broken)
            self._skip(piece.split, misfits)
        self.pieces = [piece for piece in self.pieces if piece.kept]
        for split in self.skipped if whole else ():
            self._require_samples(split)
        if not self.pieces:
            self._require_samples(next(iter(self.skipped), ""))

        if others := [p for p in self.source.others.paths if p not in self.source.used_others]:
            notes.notice(
                f"Left out {counted(len(others), 'file')} unlike the samples: {some(others)}"
            )
        if self.reused:
            notes.notice(f"Resumed: {self.reused:,} of {counted(self.parts, 'part')} were reused.")
        if self.redone:
            notes.notice(
                f"Redone: {counted(self.redone, 'part')} of the earlier run, as the files, the "
                "options or the libraries have changed."
            )
        for text, count in (+self.tallies).items():
            text = text.replace("{}", f"{count:,}")
            notes.notice(f"{text[0].upper()}{text[1:]}.")
        if self.base is not None:
            self.base.check_splits({piece.split for piece in self.pieces})
            return self.base.schema(self.survey, self.reader, options, notes)
        return decide_schema(self.survey, patterns, self.reader, options, notes)

    def _pattern(self, name: str) -> Pattern:
        options, shapes = self.source.options, self.survey[name].shapes
        if self.base is not None and (known := self.base.fields.get(name)):
            if name == "y" and not known.shape and shapes.keys() <= {(), (1,)}:
                return next(iter(shapes))
            return (None, *known.shape[1:]) if known.is_image else known.shape
        ragged = options.ragged or bool(self.reader.fields) or name not in ("x", "y")
        if name == "x" and is_images(self.reader, options):
            return decide_image_size(shapes, ragged or bool(options.resize))
        return decide_shape(shapes, ragged)

    def _require_samples(self, split: str) -> None:
        if not any(piece.split == split for piece in self.pieces):
            where = f"{self.source.name}, split {split}" if split else self.source.name
            bad = self.skipped.get(split)
            found = f"only bad ones. The first is {self._shown(split, bad[0])}" if bad else "none"
            raise DataconvError(f"{where}: expected samples, found {found}.")


def _is_loaded(task: StageTask) -> bool:
    return task.part.loaded is not None


def _versions() -> str:
    versions = [__version__]
    for library in _LIBRARIES:
        try:
            versions.append(version(library))
        except PackageNotFoundError:
            versions.append("")
    return " ".join(versions)
