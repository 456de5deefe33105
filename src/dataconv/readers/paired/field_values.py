"""One field's value for each input file, as a layout finds them before any sample is read."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from dataconv.errors import BadSample
from dataconv.messages import counted
from dataconv.readers.base import FieldPlan, Source
from dataconv.readers.paired.contents import FileParser


@dataclass
class FieldValues:
    """A value is None in a split that lacks the field, and a BadSample where it can't be had.

    With a `parser` the values are the paths of files that hold them.
    """

    plan: FieldPlan
    values: list[Any]
    parser: FileParser | None = None
    # For each value that is no path: the file that it is from.
    origins: list[str] | None = None
    # The fields that come with it, such as the labels of boxes.
    companions: dict[str, FieldPlan] = field(default_factory=dict)


def labelled_splits(values: Sequence[Any], splits: Sequence[str | None]) -> set[str | None]:
    return {split for split, value in zip(splits, values, strict=True) if value is not None}


def completed(values: list[Any], splits: Sequence[str | None], expected: str) -> list[Any]:
    """Make a bad sample of each file that has no value in a split that has some."""
    labelled, absent = (
        labelled_splits(values, splits),
        BadSample(f"expected {expected}, found none"),
    )
    pairs = zip(splits, values, strict=True)
    return [absent if value is None and split in labelled else value for split, value in pairs]


def joined_texts(source: Source, name: str, texts: list[list[str] | None]) -> list[str | None]:
    """One text for each sample, with a line for each of its captions."""
    if several := sum(len(own or ()) > 1 for own in texts):
        source.notes.notice(
            f"There are several texts for {counted(several, 'sample')}, so {name} has one on each "
            f"line. {name}.splitlines() gives them back."
        )
    return [
        None if own is None else "\n".join(" ".join(t.split()) if several else t for t in own)
        for own in texts
    ]
