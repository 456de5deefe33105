"""Files whose samples a function takes out of their bytes: a plugin's, or one pickle or tensor."""

from __future__ import annotations

import inspect
import io
import os
import pickle
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, ClassVar

import numpy as np

from dataconv.errors import BadSample, DataconvError, Unreadable, UsageError, naming_file
from dataconv.fields import LABEL
from dataconv.messages import LeftOut
from dataconv.options import ReadOptions
from dataconv.readers.base import Found, Plan, Source, Tally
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


class LargeFileReader(ABC):
    """A reader for files of many samples, which the workers read in parts.

    Example:
        class VectorReader(dataconv.LargeFileReader):
            suffixes = (".vectors",)

            def parts(self, file):
                return range(0, file.seek(0, 2) // 512, 8192)

            def samples(self, file, first):
                file.seek(512 * first)
                rows = numpy.frombuffer(file.read(512 * 8192), "float32").reshape(-1, 128)
                return enumerate(rows, first)
    """

    suffixes: ClassVar[tuple[str, ...]] = ()

    def __init__(self, source: object = None) -> None:  # noqa: B027
        """A subclass with an `__init__` of its own takes this argument too, and may ignore it."""

    @abstractmethod
    def parts(self, file: IO[bytes]) -> Iterable[Any]:
        """Yield something that pickles for each part of some megabytes, such as where it starts."""

    @abstractmethod
    def samples(self, file: IO[bytes], part: Any) -> Iterable[tuple[int, Any]]:
        """Yield the part's samples, each after its line or place in the file, which is its key.

        A BadSample may stand for one sample, and None for an empty line.
        """


class Plugin:
    """A user's reader. It pickles for the workers even if its class is from a notebook."""

    def __init__(self, plugin: Any) -> None:
        self.plugin, self.name = plugin, type(plugin).__name__

    @cached_property
    def _pickled(self) -> bytes:
        import cloudpickle

        try:
            return cloudpickle.dumps(self.plugin)  # type: ignore[no-any-return]
        except Exception as error:
            raise UsageError(
                f"The reader {self.name} can't go to the workers ({error}). Make what doesn't "
                "pickle within its methods."
            ) from error

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._pickled,)

    def parts(self, file: IO[bytes]) -> Iterable[Any]:
        return self.plugin.parts(file)  # type: ignore[no-any-return]

    def samples(self, file: IO[bytes], *part: Any) -> Iterator[Any]:
        found: Iterable[Any] = self.plugin.samples(file, *part)
        # Our own readers make each sample anew, and a copy would slow the parsing of JSON.
        is_ours = type(self.plugin).__module__.startswith("dataconv.")
        return iter(found) if is_ours else map(_with_own_arrays, found)


def _with_own_arrays(sample: Any) -> Any:
    """A reader may fill the same array or dict again for its next sample."""
    if type(sample) is tuple:
        return tuple(map(_with_own_arrays, sample))
    if type(sample) is dict:
        return {name: _with_own_arrays(value) for name, value in sample.items()}
    return sample.copy() if type(sample) in (np.ndarray, list) else sample


def _unpickled(data: bytes) -> Plugin:
    return Plugin(pickle.loads(data))


@contextmanager
def as_bad_sample(name: str) -> Iterator[None]:
    """Whatever a reader's own code raises is a fault of the file."""
    try:
        yield
    except BadSample as bad:
        raise Unreadable(*bad.args) from None
    except UsageError:
        raise
    except Exception as error:
        raise Unreadable(f"{name} raised {type(error).__name__}: {error}") from None


@dataclass(frozen=True)
class RecordParser:
    """`samples` yields a file's records. `name` is what messages call it."""

    samples: Callable[[IO[bytes]], Iterable[Any]]
    name: str

    def records(self, data: bytes, remarks: list[Found] | None = None) -> Iterator[Any]:
        """Yield a file's records, and a BadSample in place of any exception.

        What our own readers say of the file goes to `remarks`.
        """
        empty = True
        try:
            with as_bad_sample(self.name):
                for record in self.samples(io.BytesIO(data)):
                    if not isinstance(record, Tally | LeftOut):
                        empty = False
                        yield record
                    elif remarks is not None:
                        remarks.append(record)
        except BadSample as bad:
            yield bad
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
            roles = self.with_text_dtype(roles, records, options)
        splits, found = splits_and_labels(source, has_own_labels=roles.has_labels)
        return plan_files(files, RecordLayout(parser, roles), fields, splits, found)

    def with_text_dtype(
        self, roles: MemberRoles, records: list[Any], options: ReadOptions
    ) -> MemberRoles:
        """The roles with a `text_dtype`, if the files' numbers are text."""
        return roles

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
            roles = MemberRoles(
                fields,
                members,
                forms=roles.forms,
                box_format=roles.box_format,
                text_dtype=roles.text_dtype,
            )

        remarks: list[Found] = []

        def records() -> Iterator[tuple[str, Any]]:
            for path, label, data in loaded:
                own = layout.parser.records(data, remarks)
                if labelled:
                    own = (_with_label(record, label) for record in own)
                head, key = list(islice(own, 2)), files.key(path)
                yield from [(key, head[0])] if len(head) == 1 else keyed(chain(head, own), key, 0)

        yield from batches_of(records(), roles)
        yield from remarks


def _with_label(record: Any, label: object) -> Any:
    return record if isinstance(record, BadSample) else members_of(record) | {_OUTSIDE: label}


class PluginReader(RecordFileReader):
    """Runs a plugin. It is not the plugin's base class, so our names can't clash with its own."""

    def __init__(self, plugin: Any) -> None:
        """`plugin` is a class, or an object of one."""
        self.plugin, self.suffixes = plugin, tuple(map(str.lower, plugin.suffixes))
        own = plugin if isinstance(plugin, type) else type(plugin)
        # Nothing else shows that a notebook's class or an object's settings have changed.
        self.revision = zlib.crc32(os.urandom(8))
        with suppress(OSError, TypeError):
            if own is plugin:
                self.revision = zlib.crc32(Path(inspect.getfile(own)).read_bytes())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"plugin": None}  # The plan has what the workers need.

    def made_for(self, source: Source) -> Plugin:
        if not isinstance(self.plugin, type):
            return Plugin(self.plugin)
        return Plugin(
            self.plugin(source) if inspect.signature(self.plugin).parameters else self.plugin()
        )

    def inspect(self, source: Source) -> Plan[Any]:
        plugin = self.made_for(source)
        return self.plan_records(source, RecordParser(plugin.samples, plugin.name))
