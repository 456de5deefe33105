"""Files whose samples a function takes out of their bytes: a plugin's, or one pickle or tensor."""

from __future__ import annotations

import inspect
import io
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, ClassVar

from dataconv.errors import BadSample, DataconvError, Unreadable, naming_file
from dataconv.fields import LABEL
from dataconv.readers.base import Found, Plan, Source
from dataconv.readers.objects.batches import batches_of
from dataconv.readers.objects.choose_roles import choose_roles, typical_first
from dataconv.readers.objects.records import keyed, members_of
from dataconv.readers.objects.roles import MemberRoles
from dataconv.readers.per_file import Loaded, PerFileReader, plan_files, splits_and_labels
from dataconv.storage.files import Files

_FILES_SEEN = 5
# The member that carries a label from outside the file. No real member has such a name.
_OUTSIDE = "\0label"


class FileReader(ABC):
    """A reader for a new kind of file. Set `suffixes`, and write `samples`.

    dataconv finds the files, the splits and the labels, and runs `samples` in its workers.

    Example:
        class BinReader(dataconv.FileReader):
            suffixes = (".bin",)

            def samples(self, file):
                yield numpy.frombuffer(file.read(), "float32")
    """

    suffixes: ClassVar[tuple[str, ...]] = ()

    def __init__(self, source: object = None) -> None:  # noqa: B027
        """A subclass with an `__init__` of its own takes this argument too, and may ignore it."""

    @abstractmethod
    def samples(self, file: IO[bytes]) -> Iterable[Any]:
        """Yield the file's one or more samples: each an array, an `(x, y)` pair or a dict.

        Any exception makes the file a bad sample.
        """


@dataclass(frozen=True)
class RecordParser:
    """`samples` yields a file's records. `name` is what messages call it."""

    samples: Callable[[IO[bytes]], Iterable[Any]]
    name: str

    def records(self, data: bytes) -> Iterator[Any]:
        """Yield a file's records, and a BadSample in place of any exception."""
        empty = True
        try:
            for record in self.samples(io.BytesIO(data)):
                empty = False
                yield record
        except BadSample as bad:
            yield Unreadable(*bad.args)
        except Exception as error:
            yield Unreadable(f"{self.name} raised {type(error).__name__}: {error}")
        else:
            if empty:
                yield BadSample("expected a sample, found none")


@dataclass(frozen=True)
class RecordLayout:
    parser: RecordParser
    roles: MemberRoles


class RecordFileReader(PerFileReader[RecordLayout | None]):
    understands = PerFileReader.understands | {"features", "drop", "field"}

    def plan_records(self, source: Source, parser: RecordParser) -> Plan[RecordLayout | None]:
        """Decide the members' roles from a few files."""
        files, options, labels = source.files, source.options, source.options.labels
        paths = files.spread(_FILES_SEEN)
        examples = [self._example(parser, files, path) for path in paths]
        if all(isinstance(example, BadSample) for example in examples):
            bad = examples[0].within(files.tree.show(paths[0]))
            raise DataconvError(f"{bad}. No other file that was tried can be read either.")
        # A lone array has no member for --label to name, so it means a label file's column.
        is_lone = all(len(members_of(e)) == 1 for e in examples if not isinstance(e, BadSample))
        is_outside = labels.label_file or labels.label_regex or (is_lone and labels.label)
        selection = options.selection
        if is_outside or labels.label_from not in (None, "header"):
            selection = selection.without_label()
        with naming_file(files.tree.show(paths[0])):
            records, options = typical_first(examples), replace(options, selection=selection)
            roles = choose_roles(
                records, options, source.notes, paths[0], has_only_own_labels=False
            )
            fields = roles.plans_with_store(records[:1], options, source.notes)
        splits, found = splits_and_labels(source, has_own_labels=roles.has_labels)
        return plan_files(files, RecordLayout(parser, roles), fields, splits, found)

    def _example(self, parser: RecordParser, files: Files, path: str) -> Any:
        try:
            return next(parser.records(self.load(files, path)))
        except BadSample as bad:
            return bad

    def read_files(
        self, layout: RecordLayout | None, files: Files, loaded: list[Loaded]
    ) -> Iterator[Found]:
        assert layout is not None
        roles, labelled = layout.roles, loaded[0][1] is not None
        if labelled:
            fields, members = roles.fields | {LABEL: (_OUTSIDE,)}, (*roles.members, _OUTSIDE)
            roles = MemberRoles(fields, members, forms=roles.forms, box_format=roles.box_format)

        def records() -> Iterator[tuple[str, Any]]:
            for path, label, data in loaded:
                own = layout.parser.records(data)
                if labelled:
                    own = (_with_label(record, label) for record in own)
                head, key = list(islice(own, 2)), files.key(path)
                yield from [(key, head[0])] if len(head) == 1 else keyed(chain(head, own), key, 0)

        return batches_of(records(), roles)


def _with_label(record: Any, label: object) -> Any:
    return record if isinstance(record, BadSample) else members_of(record) | {_OUTSIDE: label}


class PluginReader(RecordFileReader):
    """Runs a plugin. It is not the plugin's base class, so our names can't clash with its own."""

    def __init__(self, plugin: type[FileReader]) -> None:
        self.plugin, self.suffixes = plugin, plugin.suffixes
        with suppress(OSError, TypeError):  # It may have no file.
            self.revision = zlib.crc32(Path(inspect.getfile(plugin)).read_bytes())

    def inspect(self, source: Source) -> Plan[RecordLayout | None]:
        parser = RecordParser(self.plugin(source).samples, self.plugin.__name__)
        return self.plan_records(source, parser)
