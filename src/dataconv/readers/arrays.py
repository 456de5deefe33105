"""The pickle, tensor and idx readers. They differ only in the files that they claim."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import IO, Any

from dataconv.errors import BadSample, DataconvError, naming
from dataconv.messages import counted
from dataconv.options import Options
from dataconv.readers.base import Part, Source
from dataconv.readers.label_table import labels_in_order, locate_label_file
from dataconv.readers.labels import find_labels, is_label_file
from dataconv.readers.objects import structure
from dataconv.readers.objects.extract import Extractor, Step, count_of, parts_of, with_labels
from dataconv.readers.objects.load import IDX, NPY, PICKLE, SAFETENSORS, load_objects
from dataconv.readers.objects.records import FEATURE_WORDS, WHOLE, members_of, named_like
from dataconv.readers.objects.structure import arrange, numbered_faults
from dataconv.readers.per_file import PerFileReader
from dataconv.readers.plugin import FileReader
from dataconv.readers.selection import LABEL_WORDS
from dataconv.readers.splits import find_splits, named_as_collections
from dataconv.storage import compression
from dataconv.storage.files import Files, name_of, stem_of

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
        return map(structure.unwrapped, load_objects(file, self.options.trust))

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
            labels = labels_in_order(source, *locate_label_file(source, options.label_file))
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
        return PICKLE.match(head) is not None


class TensorReader(ObjectReader):
    suffixes = compression.also_compressed(".pt", ".pth", ".npy", ".npz", ".safetensors")

    @classmethod
    def recognises(cls, head: bytes) -> bool:
        return bool(NPY.match(head) or SAFETENSORS.match(head))


class IdxReader(ObjectReader):
    suffixes = compression.also_compressed(".idx")

    @classmethod
    def recognises(cls, head: bytes) -> bool:
        return IDX.match(head) is not None


class BatchFiles:
    def __init__(self, extractor: Extractor, source: Source, labels: list[Any] | None) -> None:
        self.extractor, self.source, self.labels = extractor, source, labels
        self.options, self.notes = extractor.reader.options, source.notes
        self.count = 0

    def load(self, stack: ExitStack, path: str) -> Any:
        tree = self.source.files.tree
        with naming(tree.show(path)):
            objects = load_objects(stack.enter_context(tree.open(path)), self.options.trust)
            loaded = next(objects)
            if next(objects, None) is not None:
                raise BadSample("expected one array in it, found several")
        return loaded

    def of_file(self, path: str, split: str, label: Any) -> Iterator[Step]:
        files = self.source.files
        size, key, first = files.stamp(path)[0] or 1, files.key(path), 0
        are_pickles = PICKLE.match(files.head(path, 64)) is not None
        with files.tree.open(path) as file:
            found = numbered_faults(load_objects(file, self.options.trust))
            try:
                objects, many = arrange(found, file.tell, self.options, self.notes)
            except BadSample as bad:
                if len(files) > 1 and "\n" not in bad.problem and type(bad) is BadSample:
                    yield split, bad.within(key), 1
                    return
                with naming(files.tree.show(path)):
                    raise
            with naming(files.tree.show(path)):
                if not many:
                    if self.labels is not None or label is not None:
                        objects = (self._labelled(sample, label) for sample in objects)
                    for item in self.extractor.of_records(objects, key):
                        yield split, item, file.tell() / size
                    return
                for thing in objects:
                    if isinstance(thing, BadSample):
                        yield split, thing.within(key), 1
                        continue
                    share = file.tell() / size if are_pickles else 1
                    for own, item, done in self.of_object(thing, key, split, first, label):
                        yield own, item, share if first else done * share
                    first = self.count

    def of_object(
        self, thing: Any, key: str, split: str, first: int = 0, label: Any = None
    ) -> Iterator[Step]:
        found = structure.find_samples(thing, self.options, self.notes)
        total, done = sum(map(count_of, found.values())) or 1, 0
        for own, samples in found.items():
            if own and split:
                raise BadSample(
                    f"expected the samples of {split}, found the splits {', '.join(found)}"
                )
            count = count_of(samples)
            if self.labels is not None or label is not None:
                samples = with_labels(samples, self._take_labels(count, label))
            for item, share in self.extractor.of_samples(samples, key, first):
                yield own or split, item, (done + share * count) / total
            done += count
        self.count = first + done

    def _labelled(self, sample: Any, label: Any) -> Any:
        if isinstance(sample, BadSample):
            return sample
        return {WHOLE: sample, "y": self._take_labels(1, label)[0]}

    def _take_labels(self, count: int, label: Any) -> list[Any]:
        if self.labels is None:
            return [label] * count
        if len(self.labels) < count:
            raise self.miscounted(f"{len(self.labels):,} for {counted(count, 'sample')}")
        taken = self.labels[:count]
        del self.labels[:count]
        return taken

    def miscounted(self, found: str) -> DataconvError:
        return DataconvError(
            f"{self.source.name}: expected the label file to have a label for each sample, "
            f"found {found}. Check that the two belong together."
        )
