"""The public base class of plugins, and the reader that runs one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import IO, Any, ClassVar

from dataconv.readers.base import Plan, Source
from dataconv.readers.record_files import RecordFileReader, RecordLayout, RecordParser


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


class PluginReader(RecordFileReader):
    """It wraps the plugin, so that no name of ours can clash with a name of the plugin's."""

    def __init__(self, plugin: type[FileReader]) -> None:
        self.plugin, self.suffixes = plugin, plugin.suffixes

    def inspect(self, source: Source) -> Plan[RecordLayout | None]:
        parser = RecordParser(self.plugin(source).samples, self.plugin.__name__)
        return self.plan_records(source, parser)
