"""What a reader is. It knows nothing of processes, formats or progress."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

from dataconv.columns import Batch
from dataconv.errors import BadSample
from dataconv.fields import Field
from dataconv.messages import Notes
from dataconv.options import Options
from dataconv.storage.compression import without_compression
from dataconv.storage.files import Files, suffix_of

# A column that is not stored: the line at which each sample ends, for messages.
LINE = "_line"

# Followed by a number: the names that become that column of `x` once all names are known.
CATEGORY = "_category"

PART_BYTES = 4 << 20
_FEW_FILES = 32
_HEAD = 1 << 14


@dataclass
class Source:
    """The files that a reader claimed, and the `others` that lie beside them.

    A Python object as the source is `thing`, and has no files. `scratch` is a folder to work in.
    `wants_labels` says that the samples join labelled ones, so that one folder may be a class.
    """

    name: str
    files: Files
    others: Files
    options: Options
    notes: Notes
    scratch: Path
    thing: Any = None
    wants_labels: bool = False
    used_others: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Part:
    """A unit of work that can be pickled. It is redone when one of its files changes.

    `detail` is the reader's own: a range of bytes, labels, or the data itself. A BadSample
    there stands for the whole part. `share` is how much of the source the part is; by default,
    its share of the files. `loaded` gives samples that are in this process's memory already,
    in place of `Reader.read`; such a part is not sent to a worker.
    """

    files: Files
    split: str = ""
    detail: Any = None
    share: float | None = None
    loaded: Callable[[], Iterator[Found]] | None = None


@dataclass(frozen=True)
class Tally:
    """A notice with a count that is summed over all parts. `{}` in the text stands for it."""

    text: str
    count: int = 1


Found: TypeAlias = Batch | BadSample | Tally


class Reader(ABC):
    """Decides how to read a source when it is made, and is then pickled to the workers."""

    suffixes: ClassVar[tuple[str, ...]] = ()
    # The options that this reader understands, beyond those that the converter applies.
    understands: ClassVar[frozenset[str]] = frozenset()

    def __init__(self, source: Source) -> None:
        self.options = source.options.for_reading()
        self.column_names: list[str] | None = None
        self.classes: list[str] | None = None
        # What the source itself says of its fields, which then is not guessed.
        self.fields: dict[str, Field] = {}
        # Where `x` is an image: how it is stored.
        self.store: str | None = None

    @classmethod
    def claim(cls, files: Files, options: Options) -> Files:
        """The files that this reader recognises."""
        named = files.ending_in(cls.suffixes)
        if len(named) == len(files):
            return named
        # Opening every one of many files would take as long as converting them.
        others = files.without(named)
        if len(others) > _FEW_FILES:
            if all(suffix_of("_" + ending) for ending in others.endings):
                return named
            others = others.where(lambda path: not suffix_of(without_compression(path)))
        tried = others.spread(_FEW_FILES)
        found = [path for path in tried if cls.recognises(others.head(path, _HEAD))]
        if len(others) > _FEW_FILES:
            found = others.paths if 2 * len(found) > len(tried) else []
        return files.where({*named.paths, *found}.__contains__) if found else named

    @classmethod
    def recognises(cls, head: bytes) -> bool:
        """Whether a file that begins so is of this kind, whatever its name."""
        return False

    @abstractmethod
    def parts(self, source: Source) -> Iterator[Part]:
        """The source's parts in order. Their boundaries depend on the source alone."""

    @abstractmethod
    def read(self, part: Part) -> Iterator[Found]:
        """A part's samples in order, as batches with the columns `x`, `key` and maybe others."""
