"""What a reader is. It knows nothing of processes, formats or progress."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeAlias

from dataconv.core.columns import Batch
from dataconv.core.errors import BadSample
from dataconv.core.files import Files
from dataconv.core.notes import Notes
from dataconv.core.options import Options

# A column that is not stored: the line at which each sample ends, for messages.
LINE = "_line"

PART_BYTES = 4 << 20


@dataclass
class Source:
    """The files that a reader claimed, and the `others` that lie beside them."""

    name: str
    files: Files
    others: Files
    options: Options
    notes: Notes
    used_others: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Part:
    """A unit of work that can be pickled. It is redone when one of its files changes.

    `detail` is the reader's own: a range of bytes, labels, or the data itself.
    `share` is how much of the source it is; by default, its share of the files.
    """

    files: Files
    split: str = ""
    detail: Any = None
    share: float | None = None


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

    @classmethod
    def claim(cls, files: Files, options: Options) -> Files:
        """The files that this reader recognises."""
        return files.where(lambda path: path.lower().endswith(cls.suffixes))

    @abstractmethod
    def parts(self, source: Source) -> Iterator[Part]:
        """The source's parts in order. Their boundaries depend on the source alone."""

    @abstractmethod
    def read(self, part: Part) -> Iterator[Found]:
        """A part's samples in order, as batches with the columns `x`, `key` and maybe others."""
