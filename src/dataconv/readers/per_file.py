"""What all readers of a file a sample share: which files, in which parts, with which labels."""

from __future__ import annotations

import io
import itertools
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from typing import ClassVar

import numpy as np

from dataconv import columns
from dataconv.columns import Batch, Column
from dataconv.dtypes import Array
from dataconv.errors import BadSample, Unreadable
from dataconv.messages import show_size
from dataconv.options import LABEL_OPTIONS, Options
from dataconv.readers.base import PART_BYTES, Found, Part, Reader, Source
from dataconv.readers.delimited.cells import Label
from dataconv.readers.labels import find_labels, without_label_tables
from dataconv.readers.splits import find_splits
from dataconv.storage import compression
from dataconv.storage.files import Files
from dataconv.tasks import run_in_order

_MOST_FILES_IN_A_PART = 2048

# A sample while it is read: its path, its label if that comes from outside, and its bytes.
Loaded = tuple[str, Label, bytes]


class PerFileReader(Reader):
    """A reader whose samples are a file each."""

    understands = LABEL_OPTIONS
    largest_file: ClassVar[int] = 2_000_000_000
    has_lines: ClassVar[bool] = False

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.has_own_labels = False

    @classmethod
    def claim(cls, files: Files, options: Options) -> Files:
        return without_label_tables(super().claim(files, options))

    @abstractmethod
    def read_files(self, files: Files, loaded: list[Loaded]) -> Iterator[Found]:
        """The samples in some megabytes of files."""

    def review_labels(self, source: Source, labels: list[Label]) -> None:
        """A place to say something about the labels that were found."""

    def parts(self, source: Source) -> Iterator[Part]:
        files = source.files
        splits = find_splits(source)
        labels = None if self.has_own_labels else find_labels(source, splits)
        self.review_labels(source, labels or [])
        # A power of two, so that mending one file seldom moves the boundaries.
        sizes = sorted(files.stamp(path)[0] for path in files.spread(5))
        count = max(
            1, min(_MOST_FILES_IN_A_PART, 2 * PART_BYTES >> sizes[len(sizes) // 2].bit_length())
        )
        for split in dict.fromkeys(splits):
            numbers = itertools.compress(itertools.count(), map(split.__eq__, splits))
            while chosen := list(itertools.islice(numbers, count)):
                yield Part(files.pick(chosen), split, labels and [labels[n] for n in chosen])

    def read(self, part: Part) -> Iterator[Found]:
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
                    yield from self.read_files(files, loaded)
                    loaded, size = [], 0
        if loaded:
            yield from self.read_files(files, loaded)

    @classmethod
    def load(cls, files: Files, path: str) -> bytes:
        try:
            data = files.tree.read(path, cls.largest_file + 1)
            if path.lower().endswith(compression.SUFFIXES):
                data = compression.unpacked(io.BytesIO(data)).read(cls.largest_file + 1)
        except OSError as error:
            raise Unreadable(f"it can't be read: {error.strerror or error}") from error
        if not data:
            raise BadSample("expected a sample, found an empty file", 1 if cls.has_lines else None)
        if len(data) > cls.largest_file:
            limit = show_size(cls.largest_file)
            raise BadSample(f"expected a sample of at most {limit}, found a larger file")
        return data


def batch_of(files: Files, paths: Sequence[str], labels: Sequence[Label], x: Column) -> Batch:
    batch = {"x": x, "key": columns.from_strings([files.key(path) for path in paths])}
    if labels[0] is not None:
        batch["y"] = label_column(labels)
    return batch


def label_column(labels: Sequence[Label]) -> Column:
    if isinstance(labels[0], str):
        return columns.from_strings([str(label) for label in labels])
    if isinstance(labels[0], int | float):
        return np.array(labels)
    arrays: list[Array] = [np.asarray(label) for label in labels]
    return columns.from_arrays(arrays)
