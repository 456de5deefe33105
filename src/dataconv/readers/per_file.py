"""What all readers of a file a sample share: which files, in which parts, with which labels."""

from __future__ import annotations

import itertools
import operator
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from typing import ClassVar, TypeVar

import numpy as np

from dataconv import columns
from dataconv.columns import Batch, Column
from dataconv.dtypes import Array
from dataconv.errors import BadSample, Unreadable
from dataconv.fields import INPUT, KEY, LABEL, TagsKind
from dataconv.messages import show_size
from dataconv.options import ReadOptions
from dataconv.readers.base import PART_BYTES, FieldPlan, Found, Part, Plan, Reader, Source
from dataconv.readers.delimited.cells import Label
from dataconv.readers.labels import FoundLabels, are_tags, find_labels, splits_from_lists
from dataconv.readers.side_files import without_label_tables
from dataconv.readers.splits import find_splits
from dataconv.storage import compression
from dataconv.storage.files import Files
from dataconv.tasks import run_in_order

L = TypeVar("L")

_MOST_FILES_IN_A_PART = 2048

# A sample while it is read: its path, its label if that comes from outside, and its bytes.
Loaded = tuple[str, Label, bytes]


class PerFileReader(Reader[L]):
    """A reader whose samples are a file each."""

    understands = frozenset({"label", "label_from", "label_regex", "label_file", "decimal"})
    largest_file: ClassVar[int] = 2_000_000_000
    has_lines: ClassVar[bool] = False

    def claim(self, files: Files, options: ReadOptions) -> Files:
        return without_label_tables(super().claim(files, options))

    @abstractmethod
    def read_files(self, layout: L, files: Files, loaded: list[Loaded]) -> Iterator[Found]:
        """The samples in some megabytes of files."""

    def read(self, plan: Plan[L], part: Part) -> Iterator[Found]:
        files, loaded, size = part.files, [], 0

        def fetch(path: str) -> bytes | BadSample:
            try:
                return self.load(files, path)
            except BadSample as bad:
                return bad

        readers = files.tree.readers
        with ThreadPoolExecutor(readers) if readers > 1 else nullcontext() as threads:
            contents = run_in_order(threads, fetch, files.paths, 2 * readers)
            labels = part.detail or itertools.repeat(None)
            for path, label, data in zip(files.paths, labels, contents, strict=False):
                if isinstance(label, BadSample) or isinstance(data, BadSample):
                    yield (label if isinstance(label, BadSample) else data).within(path)  # type: ignore[union-attr]
                    continue
                loaded.append((path, label, data))
                size += len(data)
                if size >= 4 * PART_BYTES:
                    yield from self.read_files(plan.layout, files, loaded)
                    loaded, size = [], 0
        if loaded:
            yield from self.read_files(plan.layout, files, loaded)

    def load(self, files: Files, path: str) -> bytes:
        if not (data := load_file(files, path, self.largest_file)):
            raise BadSample("expected a sample, found an empty file", 1 if self.has_lines else None)
        return data


def load_file(files: Files, path: str, most: int) -> bytes:
    try:
        data = files.tree.read(path, most)
        if data and path.lower().endswith(compression.SUFFIXES):
            data = compression.unpacked_within(data, most)
    except OSError as error:
        raise Unreadable(f"it can't be read: {error.strerror or error}") from error
    if data is None:
        raise BadSample(f"expected a sample of at most {show_size(most)}, found a larger file")
    return data


def splits_and_labels(
    source: Source, has_own_labels: bool
) -> tuple[Sequence[str | None], FoundLabels]:
    """Each file's split, or None if it is left out, and the labels from outside the files."""
    splits = find_splits(source)
    if not has_own_labels and not any(splits) and (listed := splits_from_lists(source)):
        return listed
    found = FoundLabels(None) if has_own_labels else find_labels(source, splits)
    if found.labels and not source.options.labels.label_dtype and are_tags(found.labels):
        found = found._replace(kind=TagsKind.name)
    return splits, found


def plan_files(
    files: Files,
    layout: L,
    fields: Mapping[str, FieldPlan],
    splits: Sequence[str | None],
    found: FoundLabels,
) -> Plan[L]:
    parts = (
        Part(files.pick(numbers), split, found.labels and [found.labels[n] for n in numbers])
        for split, numbers in runs_of(files, splits)
    )
    if label := label_plan(found):
        fields = {**fields, LABEL: label}
    name = found.columns and ",".join(found.columns)
    return Plan(
        layout,
        parts,
        fields,
        side_files=found.files,
        label_name=name or None,
        has_file_per_sample=True,
    )


def label_plan(found: FoundLabels) -> FieldPlan | None:
    if found.classes or found.are_folders:
        return FieldPlan(classes=found.classes, are_classes=True)
    if found.labels and found.columns and len(found.columns) > 1:
        return FieldPlan(columns=found.columns, kind=found.kind)
    return None


def runs_of(files: Files, splits: Sequence[str | None]) -> Iterator[tuple[str, list[int]]]:
    """The split and the numbers of each part's files, which take some megabytes."""
    # A power of two, so that mending one file seldom moves the boundaries.
    sizes = sorted(files.stamp(path)[0] for path in files.spread(5))
    count = max(
        1, min(_MOST_FILES_IN_A_PART, 2 * PART_BYTES >> sizes[len(sizes) // 2].bit_length())
    )
    for split in (split for split in dict.fromkeys(splits) if split is not None):
        numbers = itertools.compress(itertools.count(), map(partial(operator.eq, split), splits))
        while chosen := list(itertools.islice(numbers, count)):
            yield split, chosen


def batch_of(files: Files, paths: Sequence[str], labels: Sequence[Label], x: Column) -> Batch:
    batch = {INPUT: x, KEY: columns.from_strings([files.key(path) for path in paths])}
    if labels[0] is not None:
        batch[LABEL] = label_column(labels)
    return batch


def label_column(labels: Sequence[Label]) -> Column:
    if isinstance(labels[0], str):
        return columns.from_strings([str(label) for label in labels])
    if isinstance(labels[0], int | float):
        return np.array(labels)
    arrays: list[Array] = [np.asarray(label) for label in labels]
    return columns.from_arrays(arrays)
