"""The pickle, tensor, hdf5 and idx readers, which differ only in the files that they claim.

Files of one sample go to the workers. Files of many are loaded in this process, one at a time.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import IO, Any

from dataconv.errors import BadSample, DataconvError, naming_file
from dataconv.fields import LABEL
from dataconv.messages import LeftOut, counted, merged
from dataconv.options import ReadOptions
from dataconv.readers.base import Part, Plan, Reader, Source
from dataconv.readers.delimited.cells import Label
from dataconv.readers.known_datasets import may_list_classes
from dataconv.readers.label_table import labels_in_order, locate_label_file
from dataconv.readers.labels import find_labels
from dataconv.readers.objects import structure
from dataconv.readers.objects.extract import Extractor, Step, count_of, with_labels
from dataconv.readers.objects.hdf5 import HDF5_HEAD, is_hdf5, load_hdf5
from dataconv.readers.objects.load import IDX, NPY, PICKLE, SAFETENSORS, load_objects
from dataconv.readers.objects.records import FEATURE_WORDS, WHOLE, members_of, named_like
from dataconv.readers.objects.structure import arrange_dumps, until_fault
from dataconv.readers.plugin import RecordFileReader, RecordLayout, RecordParser
from dataconv.readers.selection import LABEL_WORDS
from dataconv.readers.side_files import is_label_file, without_label_tables
from dataconv.readers.splits import find_splits, named_as_collections
from dataconv.readers.table_columns import TABLE_OPTIONS
from dataconv.readers.unpaired import refuse_masks_by_name
from dataconv.storage import compression
from dataconv.storage.files import Files, stem_of

_MOST_ARRAY_FILES = 12
# Of more HDF5 files, so many are searched for attributes and links that are left out.
_MOST_ACCOUNTED = 1000
_LARGE_FILE = 64 << 20


class ObjectReader(RecordFileReader):
    understands = RecordFileReader.understands | TABLE_OPTIONS | {"each"}

    def claim(self, files: Files, options: ReadOptions) -> Files:
        # labels.npy beside images.npy is part of the data, but not beside a thousand samples.
        claimed = Reader.claim(self, files, options)
        return claimed if _is_bundle(claimed) else without_label_tables(claimed)

    def inspect(self, source: Source) -> Plan[RecordLayout | None]:
        files, class_names = _without_class_lists(source)
        with_data = replace(source, files=files)
        if _hold_many(with_data):
            plan = _plan_batches(with_data, class_names)
            return replace(plan, side_files=(*plan.side_files, *source.files.without(files).paths))
        if not source.options.given & {"label", "label_file", "label_regex"}:
            refuse_masks_by_name(source)
        samples = partial(_objects_in, trust=source.options.trust)
        return self.plan_records(source, RecordParser(samples, type(self).__name__))


class PickleReader(ObjectReader):
    suffixes = compression.also_compressed(".pkl", ".pickle", ".p", ".pk", ".pck", ".cpickle")

    def recognises(self, head: bytes) -> bool:
        return PICKLE.match(head) is not None


class TensorReader(ObjectReader):
    suffixes = compression.also_compressed(".pt", ".pth", ".npy", ".npz", ".safetensors")

    def recognises(self, head: bytes) -> bool:
        return bool(NPY.match(head) or SAFETENSORS.match(head))


class Hdf5Reader(ObjectReader):
    suffixes = (".h5", ".hdf5", ".hdf", ".he5")

    def recognises(self, head: bytes) -> bool:
        return is_hdf5(head) and not head.startswith(b"MATLAB")

    def inspect(self, source: Source) -> Plan[RecordLayout | None]:
        files, left_out = source.files, list[LeftOut]()
        for path in files.spread(_MOST_ACCOUNTED):
            if len(files) == 1 and not is_hdf5(head := files.head(path, HDF5_HEAD)):
                raise DataconvError(
                    f"{files.tree.show(path)}: expected an HDF5 file, found one that begins with "
                    f"{head[:8]!r}. Download or copy it again."
                )
            # A damaged file is reported when it is read.
            with suppress(BadSample, OSError), files.tree.open(path) as file:
                load_hdf5(file, left_out)
        for entry in merged(left_out):
            source.notes.leave_out(entry)
        return super().inspect(source)


class IdxReader(ObjectReader):
    suffixes = compression.also_compressed(".idx")

    def recognises(self, head: bytes) -> bool:
        return IDX.match(head) is not None


def _objects_in(file: IO[bytes], trust: bool) -> Iterator[Any]:
    return map(structure.unwrapped, load_objects(file, trust))


def _without_class_lists(source: Source) -> tuple[Files, dict[str, list[str]]]:
    """The files of samples, and the lists of class names that the others hold."""
    files, options = source.files, source.options
    lists = set()
    names: dict[str, list[str]] = {}
    for path in filter(may_list_classes, files.paths if 1 < len(files) <= 100 else ()):
        # One that can't be read stays among the samples, where it is reported.
        with suppress(BadSample, OSError), files.tree.open(path) as file:
            thing = next(_objects_in(file, options.trust))
            if not structure.holds_many(thing, options.selection):
                lists.add(path)
                names |= structure.class_names(members := members_of(thing))
                rest = [name for name in members if name not in names]
                source.notes.leave_out(LeftOut("member", f"of {path} beside class names", rest))
    return files.where(lambda path: path not in lists) or files, names


def _hold_many(source: Source) -> bool:
    """Whether each file has many samples, rather than one."""
    files, selection = source.files, source.options.selection
    if len(files) == 1 or selection.each:
        return len(files) == 1 or selection.each == "batch"
    named = _is_bundle(files) or named_as_collections(files)
    verdict = None
    for path in files.spread(3):
        if named and files.stamp(path)[0] > _LARGE_FILE:
            break
        with suppress(BadSample, OSError), files.tree.open(path) as file:
            verdict = structure.holds_many(next(_objects_in(file, source.options.trust)), selection)
            break
    many = named if verdict is None else verdict
    source.notes.guess(f"each file is {'a batch of samples' if many else 'one sample'}", "--each")
    return many


def _plan_batches(source: Source, class_names: dict[str, list[str]]) -> Plan[RecordLayout | None]:
    options, is_bundle = source.options.labels, _is_bundle(source.files)
    label_file, labels = None, None
    if options.label_file:
        tree, label_file = locate_label_file(source, options.label_file)
        labels = labels_in_order(source, tree, label_file)
    elif len(beside := _label_files(source)) == 1 and not is_bundle:
        source.notes.guess(f"{beside[0]} is the label file", "--label-file, --label-from none")
        label_file, labels = beside[0], labels_in_order(source, source.others.tree, beside[0])
    batches = _BatchFiles(source, class_names, labels)
    if is_bundle:
        return Plan(None, batches.parts_of_bundle(), side_files=(label_file,) if label_file else ())
    splits = find_splits(source, many_in_a_file=True)
    by_name = options.label_regex or options.label_from not in (None, "none")
    own = find_labels(source, splits).labels if by_name else None
    return Plan(None, batches.parts(splits, own), side_files=(label_file,) if label_file else ())


def _label_files(source: Source) -> list[str]:
    """The label files beside plain .npy arrays, which have no labels of their own."""
    options, files = source.options.labels, source.files
    if options.label or options.label_from or len(files.ending_in((".npy",))) < len(files):
        return []
    return [path for path in source.others.paths if is_label_file(path, options)]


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


class _BatchFiles:
    """Reads files of many samples in order. `labels` are a label file's, for all the samples."""

    def __init__(
        self, source: Source, class_names: dict[str, list[str]], labels: list[Any] | None
    ) -> None:
        self.source, self.labels, self.notes = source, labels, source.notes
        self.trust, self.selection = source.options.trust, source.options.selection
        self.extractor = Extractor(source.options, source.notes, class_names)
        self.count = 0

    def parts(self, splits: list[str], labels: list[Label] | None) -> Iterator[Part]:
        """These `labels` are one for each file, which all its samples get."""
        files = self.source.files
        total = sum(files.stamp(path)[0] for path in files.paths) or 1
        for number, (path, split) in enumerate(zip(files.paths, splits, strict=True)):
            steps = self._of_file(path, split, labels and labels[number])
            yield from self.extractor.parts(
                files.pick([number]), steps, files.stamp(path)[0] / total
            )
        if self.labels:
            raise self._miscounted(f"{len(self.labels):,} too many")

    def parts_of_bundle(self) -> Iterator[Part]:
        """The parts of files that are the arrays of one set."""
        files = self.source.files
        with ExitStack() as stack, naming_file(self.source.name):
            arrays: dict[str, Any] = {}
            for path in files.paths:
                name = _array_name(path)
                arrays[path if name in arrays else name] = self._load(stack, path)
            yield from self.extractor.parts(files, self._of_object(arrays, files.paths[0], ""), 1)

    def _load(self, stack: ExitStack, path: str) -> Any:
        tree = self.source.files.tree
        with naming_file(tree.show(path)):
            objects = load_objects(stack.enter_context(tree.open(path)), self.trust)
            loaded = next(objects)
            if next(objects, None) is not None:
                raise BadSample("expected one array in it, found several")
        return loaded

    def _of_file(self, path: str, split: str, label: Any) -> Iterator[Step]:
        files = self.source.files
        size, key, first = files.stamp(path)[0] or 1, files.key(path), 0
        are_pickles = PICKLE.match(files.head(path, 64)) is not None
        with files.tree.open(path) as file:
            found = until_fault(load_objects(file, self.trust))
            try:
                objects, many = arrange_dumps(found, file.tell, self.selection, self.notes)
            except BadSample as bad:
                if len(files) > 1 and "\n" not in bad.problem and type(bad) is BadSample:
                    yield split, bad.within(key), 1
                    return
                with naming_file(files.tree.show(path)):
                    raise
            with naming_file(files.tree.show(path)):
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
                    for own, item, done in self._of_object(thing, key, split, first, label):
                        yield own, item, share if first else done * share
                    first = self.count

    def _of_object(
        self, thing: Any, key: str, split: str, first: int = 0, label: Any = None
    ) -> Iterator[Step]:
        found = structure.find_samples(thing, self.selection, self.notes)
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
        return {WHOLE: sample, LABEL: self._take_labels(1, label)[0]}

    def _take_labels(self, count: int, label: Any) -> list[Any]:
        if self.labels is None:
            return [label] * count
        if len(self.labels) < count:
            raise self._miscounted(f"{len(self.labels):,} for {counted(count, 'sample')}")
        taken = self.labels[:count]
        del self.labels[:count]
        return taken

    def _miscounted(self, found: str) -> DataconvError:
        return DataconvError(
            f"{self.source.name}: expected the label file to have a label for each sample, "
            f"found {found}. Check that the two belong together."
        )
