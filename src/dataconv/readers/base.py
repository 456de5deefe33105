"""What a reader is: `inspect` gives a frozen plan, and `read` gives a part's samples by it.

A reader has no state, and knows nothing of processes, formats or progress.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeAlias, TypeVar

from dataconv.columns import RAW, Batch
from dataconv.errors import BadSample
from dataconv.fields import INPUT, LABEL, Field, TagsKind
from dataconv.messages import LeftOut, Notes
from dataconv.options import ReadOptions
from dataconv.storage.compression import without_compression
from dataconv.storage.files import Files, suffix_of

L = TypeVar("L")

PART_BYTES = 4 << 20
_FEW_FILES = 32
_HEAD = 1 << 14

# Columns whose names begin with an underscore travel with a batch, but are not stored.
# This one has the line at which each sample ends, for messages.
LINE = "_line"
NAMES = "_names"
RATES = "_rate"
# The height and width of the picture that a sample's boxes were drawn on, or 0 and 0 if unknown.
# With 1 and 1 the boxes are fractions of the upright image.
BOX_FRAME = "_box_frame"


def file_column(field: str) -> str:
    """The hidden column with the file that each sample's field came from, for messages."""
    return f"_file:{field}"


def rate_column(field: str) -> str:
    """The hidden column with the sample rate of each of a field's clips."""
    return f"{RATES}:{field}"


def names_column(field: str, place: int) -> str:
    """The hidden column with the names for one column of a field, until they are numbered."""
    return f"{NAMES}:{field}:{place}"


@dataclass(frozen=True)
class Source:
    """The files that a reader claimed, and the `others` that lie beside them.

    A Python object as the source is `thing`, and has no files. `scratch` is a folder to work in.
    With `wants_labels` the samples join labelled ones, so that even a lone folder is a class.
    """

    name: str
    files: Files
    others: Files
    options: ReadOptions
    notes: Notes
    scratch: Path
    thing: Any = None
    wants_labels: bool = False
    reader_name: str = ""
    # The columns of the dataset that the samples join, where those are fixed.
    fixed_columns: Sequence[str] | None = None
    # The names of its fields. A guess adds none to them.
    fixed_fields: Collection[str] | None = None
    # False where the samples join a dataset that has no splits.
    may_have_splits: bool = True
    # What the user typed for each file and folder, by its path. A folder's ends in a slash.
    named: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class FieldPlan:
    """What a source says of a field, beyond its values."""

    # For images: "raw", "jpeg" or "original".
    store: str | None = None
    # The names along its last axis.
    columns: list[str] | None = None
    # The names of its numbers.
    classes: list[str] | None = None
    # Whether its values are classes or targets. The plan's `label` always is.
    is_label: bool = False
    # Whether its names are classes whatever they look like, as those of folders are.
    are_classes: bool = False
    # The whole field, where the source is a dataset, so that nothing has to be guessed.
    stored: Field | None = None
    # The same with the statistics of its training split, if that is another dataset.
    as_in_training: Field | None = None
    # One of `KINDS`, where the source says it. That of a --field counts before it.
    kind: str | None = None
    # Whether it has an entry for each box, which goes when the box does.
    per_box: bool = False
    # Whether it is a member of the target dict, as the boxes and their labels always are.
    in_target: bool = False


def plans_of_stored(fields: Mapping[str, Field], input: str) -> dict[str, FieldPlan]:
    """The plans for samples that have been through a conversion, so that nothing is guessed."""
    return {
        name: FieldPlan(
            store=("raw" if own.encoding == RAW else "original") if own.is_image else None,
            columns=own.columns,
            classes=own.classes,
            is_label=bool(own.classes),
            stored=own,
            kind=own.kind
            if own.is_audio or (name != input and (own.is_spatial or own.kind == TagsKind.name))
            else None,
            per_box=own.per_box,
            in_target=own.in_target,
        )
        for name, own in fields.items()
    }


@dataclass(frozen=True)
class Part:
    """A unit of work. Its bounds depend on the source alone, so that a run can resume."""

    # It is read again if one of these changes.
    files: Files
    split: str = ""
    # The reader's own, such as a range of bytes. A BadSample here stands for the whole part.
    detail: Any = None
    # How much of the source it is; by default, its share of the files.
    share: float | None = None
    # Gives samples that are in this process already, in place of `Reader.read` in a worker.
    loaded: Callable[[], Iterator[Found]] | None = None
    # A stream can't be inspected without using it up, so its parts say what it has shown so far.
    fields: Mapping[str, FieldPlan] | None = None


@dataclass(frozen=True)
class Plan(Generic[L]):
    """All that was decided about a source."""

    # The reader's own decisions, such as a dialect. Workers get them, so they must pickle.
    layout: L
    # In order, and possibly made only as they are asked for. Workers don't get them.
    parts: Iterable[Part]
    # The fields that there is something to say about. Batches may have more.
    fields: Mapping[str, FieldPlan] = field(default_factory=dict)
    # The fields that the flags for the input and for the label apply to.
    input: str = INPUT
    label: str = LABEL
    # The files that are used though no part has them, such as a table of labels.
    side_files: tuple[str, ...] = ()
    # The source's name for the column or key that is the label.
    label_name: str | None = None
    has_file_per_sample: bool = False


@dataclass(frozen=True)
class Tally:
    """A notice with a count that is summed over all parts. `{}` in the text stands for it."""

    text: str
    count: int = 1


Found: TypeAlias = Batch | BadSample | LeftOut | Tally


class Reader(ABC, Generic[L]):
    suffixes: tuple[str, ...] = ()
    # Which of the options that only some readers have are this one's.
    understands: frozenset[str] = frozenset()
    # A digest of its code, where that can change while dataconv's version doesn't.
    revision: int = 0

    def claim(self, files: Files, options: ReadOptions) -> Files:
        """The files that this reader recognises."""
        named = files.ending_in(self.suffixes)
        if len(named) == len(files):
            return named
        # Opening every one of many files would take as long as converting them.
        others = files.without(named)
        if len(others) > _FEW_FILES:
            if all(suffix_of("_" + ending) for ending in others.endings):
                return named
            others = others.where(lambda path: not suffix_of(without_compression(path)))
        tried = others.spread(_FEW_FILES)
        found = [path for path in tried if self.recognises(others.head(path, _HEAD))]
        if len(others) > _FEW_FILES:
            found = others.paths if 2 * len(found) > len(tried) else []
        return files.where({*named.paths, *found}.__contains__) if found else named

    def recognises(self, head: bytes) -> bool:
        """Whether a file that begins so is of this kind, whatever its name."""
        return False

    @abstractmethod
    def inspect(self, source: Source) -> Plan[L]:
        """Decide how to read the source, telling its notes of each guess."""

    @abstractmethod
    def read(self, plan: Plan[L], part: Part) -> Iterator[Found]:
        """Yield a part's samples in order, as batches that have a column of keys.

        Whatever else the part holds is yielded as a LeftOut.
        """
