"""Chunks: staged batches, and the surveys of them that the schema is decided from."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dataconv import columns
from dataconv.columns import NAME_END, RAW, UTF8, Batch, Column, Ragged
from dataconv.converter.scratch import StagedBatch
from dataconv.dtypes import EXACT_IN_FLOAT32, Array, DType, computable, is_whole
from dataconv.errors import BadSample
from dataconv.fields import KEY
from dataconv.readers.base import LINE, NAMES, file_column, rate_column

MOST_CLASSES = 1_000_000
_EXAMPLES = 1000
# Labels with so many characters in all, and in each, are sentences that would fill the memory.
_MOST_CHARACTERS, _LONGEST_NAME = 20_000_000, 100

Shape = tuple[int, ...]


def sums_column(name: str) -> str:
    """The hidden column with the `channel_sums` or `pixel_counts` of a field's files."""
    return f"_sums:{name}"


def dtype_column(name: str) -> str:
    """The hidden column without values whose dtype is that of a field's encoded masks."""
    return f"_dtype:{name}"


def is_hidden(name: str) -> bool:
    return name.startswith("_")


def without_hidden(batch: Batch) -> Batch:
    return {name: column for name, column in batch.items() if not is_hidden(name)}


def bad_samples(batch: Batch, problems: dict[int, str]) -> Iterator[BadSample]:
    """An error for each row that has a problem."""
    keys = columns.strings_of(batch[KEY])
    for row in sorted(problems):
        line = int(columns.values_of(batch[LINE])[row]) if LINE in batch else None
        yield BadSample(problems[row], line, keys[row])


def located(bad: BadSample, batch: Batch, name: str, row: int) -> BadSample:
    """The error, saying which of a sample's files or fields it is about."""
    place = columns.string_at(batch[own], row) if (own := file_column(name)) in batch else ""
    return BadSample(f"in {place or name}: {bad.problem}")


@dataclass
class ColumnSurvey:
    """What a column holds over many chunks. All after `largest` is noted only of labels."""

    dtypes: set[DType] = field(default_factory=set)
    encodings: set[str] = field(default_factory=set)
    shapes: Counter[Shape] = field(default_factory=Counter)
    # The number of samples in each split.
    counts: Counter[str] = field(default_factory=Counter)
    # What each chunk's shapes beside its input's say of the field's kind.
    guessed_kinds: set[str | None] = field(default_factory=set)
    # For audio, each sample rate and the key of its first clip.
    rates: dict[int, str] = field(default_factory=dict)
    # The size, key and shape of the sample that has the most values.
    largest: tuple[int, str, Shape] = (0, "", ())
    # The names or whole numbers, while they are few and each label is one value.
    distinct: set[Any] | None = field(default_factory=set)
    by_split: dict[str, set[Any]] = field(default_factory=dict)
    # The length of all those names.
    characters: int = 0
    # The first names, which stay when there are too many for `distinct`.
    examples: list[str] = field(default_factory=list)
    # Whether each label is one whole number.
    whole: bool = True
    # How many single numbers aren't whole, and the key and value of the first.
    fractions: int = 0
    first_fraction: tuple[str, float] | None = None
    low: float = math.inf
    high: float = -math.inf
    # The most that float32 would change a value by, and that value.
    rounding: tuple[float, float] = (0, 0)
    # Whether the numbers were written as text, so that their dtype is the parser's.
    is_parsed: bool = False

    @classmethod
    def of(
        cls, batch: Batch, name: str, split: str, is_label: bool, is_list: bool = False
    ) -> ColumnSurvey:
        column = batch[name]
        dtype = batch.get(dtype_column(name), column).dtype
        survey = cls({dtype}, {columns.encoding_of(column)}, _count_shapes(column))
        survey.counts[split], survey.whole, survey.distinct = len(column), False, None
        shape, row = max(survey.shapes, key=math.prod), 0
        if isinstance(column, Ragged) and shape:
            row = int((column.shapes == shape).all(axis=1).argmax())
        survey.largest = math.prod(shape), columns.string_at(batch[KEY], row), shape
        if rate_column(name) in batch:
            rates, rows = np.unique(columns.values_of(batch[rate_column(name)]), return_index=True)
            survey.rates = {
                int(rates[n]): columns.string_at(batch[KEY], rows[n]) for n in rows.argsort()
            }
        if is_label and UTF8 in survey.encodings:
            names = columns.strings_of(column)
            survey.distinct, survey.examples = set(names), names[:_EXAMPLES]
            if is_list and any(own.endswith(NAME_END) for own in names):
                lists = columns.name_lists_of(column)
                survey.distinct = {member + NAME_END for own in lists for member in own}
        elif is_list and RAW in survey.encodings:
            values = np.unique(computable(columns.values_of(column))).tolist()
            survey.distinct = {int(value) for value in values if float(value).is_integer()}
            survey.fractions = len(values) - len(survey.distinct)
        elif is_label and all(len(shape) <= 1 for shape in survey.shapes):
            values = computable(columns.values_of(column)).ravel()
            if survey.shapes.keys() <= {(), (1,)}:
                values = survey._note_numbers(values, batch)
            survey._note_range(values)
        if survey.distinct is not None:
            survey.by_split[split] = survey.distinct
        return survey

    def _note_numbers(self, values: Array, batch: Batch) -> Array:
        """It returns the different values."""
        different = numbers = np.unique(values)
        if values.dtype.kind != "u":
            with np.errstate(invalid="ignore"):
                numbers = different.astype(np.int64)
                if len(numbers := numbers[numbers == different]) < len(different):
                    strays = values.astype(np.int64) != values
                    self.fractions, row = int(np.count_nonzero(strays)), int(strays.argmax())
                    self.first_fraction = columns.string_at(batch[KEY], row), float(values[row])
        self.whole, self.distinct = not self.fractions, set(numbers.tolist())
        return different

    def _note_range(self, values: Array) -> None:
        if not values.size:
            return
        low, high = values.min().item(), values.max().item()
        if not (math.isfinite(low) and math.isfinite(high)):
            return self._note_range(values[np.isfinite(values)])
        self.low, self.high = low, high
        if values.dtype == np.float64 or (
            values.dtype.kind != "f" and max(high, -low) > EXACT_IN_FLOAT32
        ):
            with np.errstate(over="ignore"):
                errors = values - values.astype(np.float32)
            worst = np.abs(errors, out=errors).argmax()
            self.rounding = float(errors[worst]), values[worst].item()

    def add(self, other: ColumnSurvey) -> None:
        self.dtypes |= other.dtypes
        self.encodings |= other.encodings
        self.shapes += other.shapes
        self.counts += other.counts
        self.guessed_kinds |= other.guessed_kinds
        self.rates |= {rate: key for rate, key in other.rates.items() if rate not in self.rates}
        self.largest = max(self.largest, other.largest, key=lambda own: own[0])
        self.examples += other.examples[: _EXAMPLES - len(self.examples)]
        self.whole &= other.whole
        self.fractions += other.fractions
        self.first_fraction = self.first_fraction or other.first_fraction
        self.low, self.high = min(self.low, other.low), max(self.high, other.high)
        self.rounding = max(self.rounding, other.rounding)
        if self.distinct is not None and other.distinct is not None:
            if other.examples:
                self.characters += sum(map(len, other.distinct - self.distinct))
            self.distinct |= other.distinct
            for split, own in other.by_split.items():
                self.by_split.setdefault(split, set()).update(own)
        count = len(self.distinct or ())
        are_sentences = self.characters > max(_MOST_CHARACTERS, _LONGEST_NAME * count)
        if other.distinct is None or count > MOST_CLASSES or are_sentences:
            self.distinct, self.by_split = None, {}

    @property
    def has_floats(self) -> bool:
        """Whether the source itself holds the numbers as floats."""
        return not self.is_parsed and not all(map(is_whole, self.dtypes))

    @property
    def unlabelled_splits(self) -> list[str]:
        """The splits that have only the label -1, which none of the others has."""
        marked = {s: own for s, own in self.by_split.items() if -1 in own or "-1" in own}
        is_mark = len(marked) < len(self.by_split) and all(len(o) == 1 for o in marked.values())
        return list(marked) if is_mark and not self.fractions else []


@dataclass(frozen=True)
class Chunk:
    """One staged batch. `shapes` has None for a column whose samples differ.

    `dropped` are the rows that are left out. A `finished` chunk has had the schema applied.
    """

    batch: StagedBatch
    split: str
    sizes: dict[str, int]
    shapes: dict[str, Shape | None]
    dropped: tuple[int, ...] = ()
    finished: bool = False

    @property
    def count(self) -> int:
        return self.batch.count

    @property
    def kept(self) -> int:
        return self.count - len(self.dropped)

    def load(self, start: int = 0, stop: int | None = None) -> Batch:
        """Some of the kept samples."""
        if not self.dropped:
            return self.batch.load(start, stop)
        rows = np.delete(np.arange(self.count), self.dropped)
        return columns.take_batch(self.batch.load(), rows[start:stop])


Survey = dict[str, ColumnSurvey]


def survey_chunk(
    staged: StagedBatch,
    split: str,
    batch: Batch,
    labels: Container[str] = (),
    lists: Container[str] = (),
) -> tuple[Chunk, Survey]:
    """Describe a batch. The values of `labels`, `lists` and names are noted too."""
    stored = without_hidden(batch)
    survey = {n: ColumnSurvey.of(batch, n, split, n in labels, n in lists) for n in stored}
    shapes = {
        name: next(iter(s.shapes)) if len(s.shapes) == 1 else None for name, s in survey.items()
    }
    survey |= {n: ColumnSurvey.of(batch, n, split, True) for n in batch if n.startswith(NAMES)}
    sizes = {name: column.nbytes for name, column in stored.items()}
    return Chunk(staged, split, sizes, shapes), survey


def _count_shapes(column: Column) -> Counter[Shape]:
    if not isinstance(column, Ragged):
        return Counter({column.shape[1:]: len(column)})
    if not column.shapes.shape[1]:
        return Counter({(): len(column)})
    return Counter(map(tuple, column.shapes.tolist()))
