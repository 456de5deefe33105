"""The pickle, tensor and idx readers. They differ only in the files that they claim."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import IO, Any

from dataconv.core import compression
from dataconv.core.errors import BadSample, naming
from dataconv.core.files import Files, name_of, stem_of
from dataconv.core.options import Options
from dataconv.readers.labels.finding import find_labels, is_label_file
from dataconv.readers.labels.label_file import labels_in_order, locate
from dataconv.readers.objects import loading, structure
from dataconv.readers.objects.batch_files import BatchFiles
from dataconv.readers.objects.extraction import Extractor
from dataconv.readers.objects.file_reader import FileReader
from dataconv.readers.objects.parts import parts_of
from dataconv.readers.objects.records import FEATURE_WORDS, members_of, named_like
from dataconv.readers.per_file import PerFileReader
from dataconv.readers.protocol import Part, Source
from dataconv.readers.selection import LABEL_WORDS
from dataconv.readers.splits import find_splits, named_as_collections

_MOST_ARRAY_FILES = 12
_LARGE_FILE = 64 << 20


class ObjectReader(FileReader):
    """Files of one sample go to the workers. Files of many are loaded here, one at a time."""

    understands = FileReader.understands | {"each"}

    @classmethod
    def claim(cls, files: Files, options: Options) -> Files:
        # labels.npy beside images.npy is part of the data, but not beside a thousand samples.
        claimed = super(PerFileReader, cls).claim(files, options)
        return claimed if _is_bundle(claimed) else super().claim(files, options)

    def __init__(self, source: Source) -> None:
        PerFileReader.__init__(self, source)
        self.many = self._hold_many(_data_files(source.files), source)
        if not self.many:
            self.examine(source)

    def samples(self, file: IO[bytes]) -> Iterator[Any]:
        return map(structure.unwrapped, loading.load_objects(file, self.options.trust))

    def _hold_many(self, files: Files, source: Source) -> bool:
        if len(files) == 1 or self.options.each:
            return len(files) == 1 or self.options.each == "batch"
        named = _is_bundle(files) or named_as_collections(files)
        verdict = None
        for path in files.spread(3):
            if named and files.stamp(path)[0] > _LARGE_FILE:
                break
            with suppress(BadSample, OSError), files.tree.open(path) as file:
                verdict = structure.holds_many(next(self.samples(file)), self.options)
                break
        many = named if verdict is None else verdict
        source.notes.guess(
            f"each file is {'a batch of samples' if many else 'one sample'}", "--each"
        )
        return many

    def parts(self, source: Source) -> Iterator[Part]:
        if not self.many:
            yield from super().parts(source)
            return
        extractor = Extractor(self, source.notes, self._class_names(source.files))
        source = replace(source, files=_data_files(source.files))
        files, options = source.files, self.options
        labels = None
        if options.label_file:
            labels = labels_in_order(source, *locate(source, options.label_file))
        elif len(beside := _label_files(source)) == 1 and not _is_bundle(files):
            source.notes.guess(f"{beside[0]} is the label file", "--label-file, --label-from none")
            labels = labels_in_order(source, source.others.tree, beside[0])
        reading = BatchFiles(extractor, source, labels)
        if _is_bundle(files):
            with ExitStack() as stack, naming(source.name):
                arrays = {_array_name(path): reading.load(stack, path) for path in files.paths}
                yield from parts_of(files, reading.of_object(arrays, files.paths[0], ""), 1)
            return
        splits = find_splits(source, many_in_a_file=True)
        by_name = options.label_regex or options.label_from not in (None, "none")
        own = find_labels(source, splits) if by_name else None
        total = sum(files.stamp(path)[0] for path in files.paths) or 1
        for number, (path, split) in enumerate(zip(files.paths, splits, strict=True)):
            steps = reading.of_file(path, split, own and own[number])
            yield from parts_of(files.pick([number]), steps, files.stamp(path)[0] / total)
        if reading.labels:
            raise reading.miscounted(f"{len(reading.labels):,} too many")

    def _class_names(self, files: Files) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for path in files.without(_data_files(files)).paths:
            with naming(files.tree.show(path)), files.tree.open(path) as file:
                names |= structure.class_names(members_of(next(self.samples(file))))
        return names


def _label_files(source: Source) -> list[str]:
    """Those that lie beside plain arrays, which have no labels of their own."""
    options, files = source.options, source.files
    if options.label or options.label_from or len(files.ending_in((".npy",))) < len(files):
        return []
    return [path for path in source.others.paths if is_label_file(path, options)]


def _data_files(files: Files) -> Files:
    """Without CIFAR's list of class names."""
    if len(files) > 100:
        return files
    return files.where(lambda path: not re.fullmatch(r"(.*\.)?meta", name_of(path))) or files


def _array_name(path: str) -> str:
    plain = compression.without_compression(path)
    return re.sub(r"[.-]idx\d-\w+$|\.\w+$", "", plain)


def _is_bundle(files: Files) -> bool:
    """Whether a few files are the arrays of one set, as X_train.npy and y_train.npy are."""
    if not 1 < len(files) <= _MOST_ARRAY_FILES:
        return False
    stems = [stem_of(_array_name(path) + ".x") for path in files.paths]
    labels = [stem for stem in stems if named_like([stem], LABEL_WORDS)]
    features = [stem for stem in stems if named_like([stem], FEATURE_WORDS)]
    unnumbered = not any(re.search(r"[\W_]\d+$|^\d+$", stem) for stem in stems)
    return (
        0 < len(labels) < len(stems)
        and unnumbered
        and (bool(features) or len(stems) <= 2 * len(labels))
    )


class PickleReader(ObjectReader):
    suffixes = compression.also_compressed(".pkl", ".pickle", ".p", ".pk", ".pck", ".cpickle")

    @classmethod
    def recognises(cls, head: bytes) -> bool:
        return loading.PICKLE.match(head) is not None


class TensorReader(ObjectReader):
    suffixes = compression.also_compressed(".pt", ".pth", ".npy", ".npz", ".safetensors")

    @classmethod
    def recognises(cls, head: bytes) -> bool:
        return bool(loading.NPY.match(head) or loading.SAFETENSORS.match(head))


class IdxReader(ObjectReader):
    suffixes = compression.also_compressed(".idx")

    @classmethod
    def recognises(cls, head: bytes) -> bool:
        return loading.IDX.match(head) is not None
