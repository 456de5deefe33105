"""The base class of a plugin's reader, and of ours for files of one pickle or tensor each."""

from __future__ import annotations

import io
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import IO, Any

from dataconv.errors import BadSample, DataconvError, naming
from dataconv.readers.base import Found, Source
from dataconv.readers.objects.extract import Extractor, keyed
from dataconv.readers.objects.records import Roles, batches_of, members_of
from dataconv.readers.per_file import Loaded, PerFileReader
from dataconv.storage.files import Files

_FILES_SEEN = 5
_OUTSIDE = "\0label"


class FileReader(PerFileReader):
    """A reader for a new kind of file. Set `suffixes`, and write `samples`.

    dataconv finds the files, the splits and the labels, and runs `samples` in its workers.
    """

    understands = PerFileReader.understands | {"features", "drop"}

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.examine(source)

    @abstractmethod
    def samples(self, file: IO[bytes]) -> Iterable[Any]:
        """Yield the file's one or more samples: each an array, an `(x, y)` pair or a dict.

        Any exception makes the file a bad sample.
        """

    def examine(self, source: Source) -> None:
        """Decide from a few files which members are x and y."""
        files, options = source.files, self.options
        paths = files.spread(_FILES_SEEN)
        examples = [self._example(files, path) for path in paths]
        if all(isinstance(example, BadSample) for example in examples):
            bad = examples[0].within(files.tree.show(paths[0]))
            raise DataconvError(f"{bad}. No other file that was tried can be read either.")
        # A lone array has no member for --label to name, so it means a label file's column.
        is_lone = all(len(members_of(e)) == 1 for e in examples if not isinstance(e, BadSample))
        is_outside = options.label_file or options.label_regex or (is_lone and options.label)
        if is_outside or options.label_from not in (None, "header"):
            self.options = replace(options, label=None, label_from="none")
        with naming(files.tree.show(paths[0])):
            self.roles = Extractor(self, source.notes).roles(examples, paths[0])
        self.options = options
        self.has_own_labels = "y" in self.roles.fields

    def _example(self, files: Files, path: str) -> Any:
        try:
            return next(self._records(self.load(files, path)))
        except BadSample as bad:
            return bad

    def _records(self, data: bytes) -> Iterator[Any]:
        empty = True
        try:
            for record in self.samples(io.BytesIO(data)):
                empty = False
                yield record
        except BadSample as bad:
            yield bad
        except Exception as error:
            yield BadSample(f"{type(self).__name__} raised {type(error).__name__}: {error}")
        else:
            if empty:
                yield BadSample("expected a sample, found none")

    def read_files(self, files: Files, loaded: list[Loaded]) -> Iterator[Found]:
        roles, labelled = self.roles, loaded[0][1] is not None
        if labelled:
            roles = Roles(roles.fields | {"y": (_OUTSIDE,)}, (*roles.members, _OUTSIDE))

        def records() -> Iterator[tuple[str, Any]]:
            for path, label, data in loaded:
                own = self._records(data)
                if labelled:
                    own = (_with_label(record, label) for record in own)
                head, key = list(islice(own, 2)), files.key(path)
                yield from [(key, head[0])] if len(head) == 1 else keyed(chain(head, own), key, 0)

        return batches_of(records(), roles)


def _with_label(record: Any, label: object) -> Any:
    return record if isinstance(record, BadSample) else members_of(record) | {_OUTSIDE: label}
