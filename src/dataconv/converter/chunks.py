"""Chunks: batches in scratch files, and the surveys of them that the schema is decided from.

The files are .npz, so a damaged one fails its own checksum.
"""

from __future__ import annotations

import io
import zipfile
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dataconv import columns
from dataconv.columns import UTF8, Batch, Column, Ragged
from dataconv.dtypes import DType, computable
from dataconv.readers.base import NAMES
from dataconv.storage.locations import Location, Url, write_whole

UNREADABLE = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)

MOST_CLASSES = 1_000_000

Shape = tuple[int, ...]


def sums_column(name: str) -> str:
    """The hidden column with the `channel_sums` of a field's encoded images."""
    return f"_sums:{name}"


def is_hidden(name: str) -> bool:
    return name.startswith("_")


def save_batch(path: Location, batch: Batch) -> None:
    arrays: dict[str, Any] = {}
    for name, column in batch.items():
        if isinstance(column, Ragged):
            arrays[f"{name}/{column.encoding}"] = column.values
            arrays[f"offsets of {name}"] = column.offsets
            arrays[f"shapes of {name}"] = column.shapes
        else:
            arrays[f"{name}/"] = column
    write_whole(path, lambda file: np.savez(file, **arrays))


def load_batch(path: Location) -> Batch:
    batch: Batch = {}
    file = io.BytesIO(path.read_bytes()) if isinstance(path, Url) else path
    with np.load(file, allow_pickle=False) as arrays:
        for entry in arrays.files:
            name, slash, encoding = entry.partition("/")
            if encoding:
                tables = arrays[f"offsets of {name}"], arrays[f"shapes of {name}"]
                batch[name] = Ragged(arrays[entry], *tables, encoding)
            elif slash:
                batch[name] = arrays[entry]
    return batch


@dataclass
class ColumnSurvey:
    """What a column holds over many chunks.

    For a label, `distinct` has its values while they are few, and are names or `whole` numbers.
    """

    dtypes: set[DType] = field(default_factory=set)
    encodings: set[str] = field(default_factory=set)
    shapes: Counter[Shape] = field(default_factory=Counter)
    whole: bool = True
    distinct: set[Any] | None = field(default_factory=set)

    @classmethod
    def of(cls, column: Column, is_label: bool) -> ColumnSurvey:
        survey = cls({column.dtype}, {columns.encoding_of(column)}, _count_shapes(column))
        survey.whole, survey.distinct = False, None
        if is_label and UTF8 in survey.encodings:
            survey.distinct = set(columns.strings_of(column))
        elif is_label and all(shape in ((), (1,)) for shape in survey.shapes):
            values = np.unique(computable(columns.values_of(column)))
            with np.errstate(invalid="ignore"):
                numbers = values.astype(np.int64)
            if (numbers == values).all():
                survey.whole, survey.distinct = True, set(numbers.tolist())
        return survey

    def add(self, other: ColumnSurvey) -> None:
        self.dtypes |= other.dtypes
        self.encodings |= other.encodings
        self.shapes += other.shapes
        self.whole &= other.whole
        if self.distinct is not None and other.distinct is not None:
            self.distinct |= other.distinct
        if other.distinct is None or len(self.distinct or ()) > MOST_CLASSES:
            self.distinct = None


@dataclass(frozen=True)
class Chunk:
    """One batch in a scratch file. `shapes` has None for a column whose samples differ.

    `dropped` are the rows that are left out. A `finished` chunk has had the schema applied.
    """

    path: Location
    split: str
    count: int
    sizes: dict[str, int]
    shapes: dict[str, Shape | None]
    dropped: tuple[int, ...] = ()
    finished: bool = False

    @property
    def kept(self) -> int:
        return self.count - len(self.dropped)


Survey = dict[str, ColumnSurvey]


def survey_chunk(
    path: Location, split: str, batch: Batch, labels: Container[str] = ()
) -> tuple[Chunk, Survey]:
    """Describe a saved batch. Of `labels` and of columns of names, the values are noted too."""
    stored = {name: column for name, column in batch.items() if not is_hidden(name)}
    survey = {name: ColumnSurvey.of(column, name in labels) for name, column in stored.items()}
    shapes = {
        name: next(iter(s.shapes)) if len(s.shapes) == 1 else None for name, s in survey.items()
    }
    survey |= {n: ColumnSurvey.of(c, True) for n, c in batch.items() if n.startswith(NAMES)}
    sizes = {name: column.nbytes for name, column in stored.items()}
    return Chunk(path, split, columns.length_of(batch), sizes, shapes), survey


def _count_shapes(column: Column) -> Counter[Shape]:
    if not isinstance(column, Ragged):
        return Counter({column.shape[1:]: len(column)})
    if not column.shapes.shape[1]:
        return Counter({(): len(column)})
    return Counter(map(tuple, column.shapes.tolist()))
