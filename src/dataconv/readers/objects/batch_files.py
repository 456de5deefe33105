"""Reading files that hold many samples each, one after the other, in this process."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from dataconv.core.errors import BadSample, DataconvError, naming
from dataconv.core.wording import counted
from dataconv.readers.objects import dumps, loading, structure
from dataconv.readers.objects.extraction import Extractor, count_of, with_labels
from dataconv.readers.objects.parts import Step
from dataconv.readers.objects.records import WHOLE
from dataconv.readers.protocol import Source


class BatchFiles:
    def __init__(self, extractor: Extractor, source: Source, labels: list[Any] | None) -> None:
        self.extractor, self.source, self.labels = extractor, source, labels
        self.options, self.notes = extractor.reader.options, source.notes
        self.count = 0

    def load(self, stack: ExitStack, path: str) -> Any:
        tree = self.source.files.tree
        with naming(tree.show(path)):
            objects = loading.load_objects(stack.enter_context(tree.open(path)), self.options.trust)
            loaded = next(objects)
            if next(objects, None) is not None:
                raise BadSample("expected one array in it, found several")
        return loaded

    def of_file(self, path: str, split: str, label: Any) -> Iterator[Step]:
        files = self.source.files
        size, key, first = files.stamp(path)[0] or 1, files.key(path), 0
        are_pickles = loading.PICKLE.match(files.head(path, 64)) is not None
        with files.tree.open(path) as file:
            found = dumps.numbered_faults(loading.load_objects(file, self.options.trust))
            try:
                objects, many = dumps.arrange(found, file.tell, self.options, self.notes)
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
