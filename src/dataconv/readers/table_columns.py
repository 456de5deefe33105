"""What each of a table's columns holds, and whether it is a feature, the label, or left out."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum

import numpy as np

from dataconv import columns
from dataconv.columns import Batch
from dataconv.dtypes import Array
from dataconv.errors import BadSample, UsageError
from dataconv.fields import INPUT, LABEL
from dataconv.messages import Notes, quoted, some
from dataconv.options import Selection
from dataconv.readers.base import names_column
from dataconv.readers.delimited.cells import Syntax, is_missing
from dataconv.readers.selection import LABEL_NAMES, plain, select, words_in

_DATE = re.compile(
    r"\d{4}-\d\d(-\d\d?)?([T ].*)?|\d{1,4}([-/.])\d\d?\3 ?\d{1,4}([T ,].*)?|\d\d?:\d\d(:\d\d\S*)?"
    r"( ?[AP]M)?|\d\d?\.?[- ][^\W\d]{3,9}\.?[- ,]+\d{2,4}( .*)?|[^\W\d]{3,9}\.? \d\d?,? \d{4}( .*)?"
)
_DECORATED = re.compile(r"[-+(<>~$€£ ]*\d+([.,]\d+){0,1}(,\d{3})*(\.\d+)?[-)%$€£ ]*")
_MOST_CLASSES_GUESSED = 100

_INDEX_NAME = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__")


class ColumnType(Enum):
    NUMBER = "numbers"
    CATEGORY = "names"
    DATE = "dates"
    TEXT = "free text"
    INDEX = "row names"
    EMPTY = "nothing"


_NUMERIC = (ColumnType.NUMBER, ColumnType.INDEX, ColumnType.EMPTY)


@dataclass(frozen=True)
class SampledColumn:
    """Some of a column's values, less the missing ones. `name` is None without a header."""

    name: str | None
    type: ColumnType
    values: Sequence[str] | Sequence[float]

    @classmethod
    def of_cells(cls, name: str | None, cells: Sequence[str], syntax: Syntax) -> SampledColumn:
        present = Counter(cell for cell in cells if not is_missing(cell))
        if not present:
            return cls(name, ColumnType.NUMBER if name or any(cells) else ColumnType.EMPTY, [])
        spelled = {cell: syntax.spelled(cell) for cell in present}
        words = {cell: count for cell, count in present.items() if spelled[cell] is None}
        share = sum(words.values()) / present.total()
        # A rare word among numbers is damage. A frequent one among few (2, 3, more) is a name.
        is_rare = share <= 0.1 and max(words.values(), default=0) <= 1
        is_lone = sum(words.values()) == 1 and present.total() > 3
        # (0.5), 12% and <0.01 must not turn a column of numbers into text without a stop.
        decorated = sum(_DECORATED.fullmatch(word) is not None for word in words)
        is_amount = len(present) > 8 and 2 * decorated > len(words)
        if (
            is_rare
            or is_lone
            or is_amount
            or (share < 0.3 and len(present) > 20 and len(words) <= 3)
        ):
            return cls(name, ColumnType.NUMBER, [float(s) for c in cells if (s := spelled.get(c))])
        return cls.of_strings(name, list(present.elements()))

    @classmethod
    def of_strings(cls, name: str | None, strings: Sequence[str]) -> SampledColumn:
        distinct = set(strings)
        if 2 * sum(_DATE.fullmatch(text) is not None for text in distinct) > len(distinct):
            return cls(name, ColumnType.DATE, strings)
        wordy = sum(text.count(" ") for text in distinct) >= 3 * len(distinct)
        varied = len(distinct) > (0.2 if wordy else 0.7) * len(strings)
        is_text = (varied and (wordy or len(distinct) > 8)) or len(distinct) == len(strings) > 5
        return cls(name, ColumnType.TEXT if is_text else ColumnType.CATEGORY, strings)

    @property
    def is_whole(self) -> bool:
        return self.type is ColumnType.NUMBER and all(float(v).is_integer() for v in self.values)

    @property
    def could_be_classes(self) -> bool:
        count = len(set(self.values))
        few = 2 <= count <= min(_MOST_CLASSES_GUESSED, max(3, len(self.values) // 2))
        return count >= 2 if self.type is ColumnType.CATEGORY else few and self.is_whole


@dataclass(frozen=True)
class ColumnRoles:
    """The features and labels, by their places. `texts` are those of them that aren't numbers.

    With `input_is_text`, the one feature is stored as a string.
    """

    names: tuple[str, ...]
    features: tuple[int, ...]
    labels: tuple[int, ...]
    texts: tuple[int, ...]
    input_is_text: bool = False

    @property
    def numeric_features(self) -> list[int]:
        return [place for place in self.features if place not in self.texts]

    @property
    def feature_names(self) -> list[str] | None:
        return None if self.input_is_text else [self.names[place] for place in self.features]

    def batch(self, numbers: Array, texts: dict[int, list[str]], y: Array | None) -> Batch:
        """Assemble a batch from the numeric features, the text columns and the numeric labels."""
        batch: Batch = {INPUT: numbers}
        if self.input_is_text:
            batch[INPUT] = columns.from_strings(texts[self.features[0]])
        elif numbers.shape[1] < len(self.features):
            batch[INPUT] = x = np.zeros((len(numbers), len(self.features)), numbers.dtype)
            x[:, [place not in self.texts for place in self.features]] = numbers
            for number, place in enumerate(self.features):
                if place in self.texts:
                    batch[names_column(INPUT, number)] = columns.from_strings(texts[place])
        if y is not None:
            batch[LABEL] = y[:, 0] if y.shape[1] == 1 else y
        elif self.labels:
            batch[LABEL] = columns.from_strings(texts[self.labels[0]])
        return batch


def choose_columns(
    seen: list[SampledColumn],
    options: Selection,
    notes: Notes,
    where: str,
    label_first: bool = False,
) -> ColumnRoles:
    """Decide the columns' roles. Raises BadSample.

    `label_first` is a hint from the file's name, for where the columns leave it open.
    """
    seen = [_as_index(c) if n < 3 and c.name is not None else c for n, c in enumerate(seen)]
    given = [column.name or "" for column in seen]
    names = tuple(name or str(place) for place, name in enumerate(given))
    while seen[-1].type is ColumnType.EMPTY and len(seen) > 1:
        del seen[-1], given[-1]

    asked, dropped = (
        select(options.features, given, "--features", where),
        select(options.drop, given, "--drop", where),
    )
    labels = select(options.label, given, "--label", where)
    if options.unlabelled:
        labels = []
    elif options.label is None:
        free = [n for n in range(len(seen)) if n not in dropped and n not in asked]
        labels = _find_label(seen, names, free, label_first, bool(asked), notes)
    if both := set(labels) & set(asked):
        raise UsageError(f"The column {names[min(both)]} can't be in both --features and --label.")
    taken = {*labels, *dropped}
    features = [n for n in asked or range(len(seen)) if n not in taken]
    input_is_text = len(features) == 1 and seen[features[0]].type is ColumnType.TEXT
    if not asked and not input_is_text:
        features = _usable(seen, names, features, notes)
    if not features:
        raise BadSample(
            f"expected columns of numbers or names, found only these:{_listed(seen, names)}\n"
            "To store one column of text as strings, name it with --features."
        )
    texts = [n for n in features if seen[n].type not in _NUMERIC]
    if texts and not input_is_text:
        notes.guess(f"the names in column {_shown(names, texts)} are numbered", "--drop")
    if labels and (options.labels_are_names or any(seen[n].type not in _NUMERIC for n in labels)):
        if len(labels) > 1:
            raise UsageError("--label: several columns must all hold numbers. Name one.")
        texts += labels
    return ColumnRoles(names, tuple(features), tuple(labels), tuple(texts), input_is_text)


def _as_index(column: SampledColumn) -> SampledColumn:
    is_name = column.is_whole or column.type is ColumnType.CATEGORY
    is_counter = is_name and len(set(column.values)) > len(column.values) // 2
    if column.values and _INDEX_NAME.fullmatch(column.name or "") and is_counter:
        return SampledColumn(column.name, ColumnType.INDEX, column.values)
    return column


def _find_label(
    seen: list[SampledColumn],
    names: tuple[str, ...],
    free: list[int],
    label_first: bool,
    features_given: bool,
    notes: Notes,
) -> list[int]:
    override = "--label, --label-from none"
    for wanted in (LABEL_NAMES[:3], (*LABEL_NAMES, "labels", "targets")):
        named = [n for n in free if plain(seen[n].name or "") in wanted]
        if len(named) > 1:
            raise _unclear(seen, names, f"the label could be any of {_shown(names, named)}")
        if named:
            notes.guess(f"the label is the column {names[named[0]]}", override)
            return named
    usable = [n for n in free if seen[n].type in (ColumnType.NUMBER, ColumnType.CATEGORY)]
    if features_given and not usable:
        notes.guess("the samples have no labels", "--label")
        return []
    candidates = [n for n in usable if seen[n].could_be_classes]
    headed = any(column.name for column in seen)
    if label_first and not headed and not (usable and _shows_label_last(seen, usable)):
        found = usable[:1]
    elif features_given and len(usable) == 1:
        found = usable
    elif not (found := [n for n in usable if set(words_in(names[n])) & set(LABEL_NAMES[:3])]):
        filled = [
            n
            for n, column in enumerate(seen)
            if column.type in (ColumnType.NUMBER, ColumnType.CATEGORY)
        ]
        found = [n for n in candidates if n in (filled[0], filled[-1])]
        found = found or [n for n in candidates if n in (usable[0], usable[-1])]
        # With a header, a label may as well stand in the middle.
        if headed and len(candidates) > 1:
            found = candidates
    if len(found) != 1 or (len(usable) == 1 and not features_given and len(free) == 1):
        problem = f"the label could be any of the columns {_shown(names, found)}"
        raise _unclear(seen, names, problem if len(found) > 1 else "no column looks like the label")
    examples = some((_example(value) for value in dict.fromkeys(seen[found[0]].values)), 4)
    notes.guess(f"the label is column {names[found[0]]}: {examples}", override)
    return found


def _shows_label_last(seen: list[SampledColumn], usable: list[int]) -> bool:
    """Whether only the last column has classes: names, or numbers where the first has fractions."""
    first, last = seen[usable[0]], seen[usable[-1]]
    is_doubtful = not first.is_whole or last.type is ColumnType.CATEGORY
    return last.could_be_classes and not first.could_be_classes and is_doubtful


def _usable(
    seen: list[SampledColumn], names: tuple[str, ...], places: list[int], notes: Notes
) -> list[int]:
    for unusable in (ColumnType.DATE, ColumnType.TEXT, ColumnType.INDEX):
        if left := [n for n in places if seen[n].type is unusable]:
            what = "ids or free text" if unusable is ColumnType.TEXT else unusable.value
            notes.notice(
                f"Left out column {_shown(names, left)}, with {what} such as "
                f"{_example(seen[left[0]].values[0]) if seen[left[0]].values else 'none'}. "
                "To keep a column, list it in --features."
            )
    first = next((n for n, column in enumerate(seen) if column.type is not ColumnType.EMPTY), 0)
    usable = [
        n
        for n in places
        if seen[n].type in (ColumnType.NUMBER, ColumnType.CATEGORY)
        or (seen[n].type is ColumnType.EMPTY and n > first)
    ]
    for n in usable:
        values = seen[n].values
        named = not {"id", "index", "idx", "uid"}.isdisjoint(words_in(names[n]))
        unique = len(values) >= 10 and len(set(values)) > 0.9 * len(values)
        if (named and len(set(values)) > len(values) // 2) or (
            n == usable[0] and unique and seen[n].is_whole
        ):
            notes.notice(
                f"Column {names[n]} looks like an id, and is kept as a feature. "
                f"To leave it out, give --drop {names[n]}."
            )
    return usable


def _shown(names: tuple[str, ...], places: list[int]) -> str:
    return some((names[place] for place in places), 8)


def _example(value: object) -> str:
    return quoted(value, 20) if isinstance(value, str) else f"{value:.10g}"


def _listed(seen: list[SampledColumn], names: tuple[str, ...]) -> str:
    lines = [
        f"\n  {n:>3}  {column.name or '':{min(24, max(map(len, names)))}}  {column.type.value}: "
        + some(map(_example, dict.fromkeys(column.values)), 4)
        for n, column in enumerate(seen)
        if n < 20 or n >= len(seen) - 4
    ]
    return "".join(lines if len(seen) <= 24 else [*lines[:20], "\n  ...", *lines[20:]])


def _unclear(seen: list[SampledColumn], names: tuple[str, ...], problem: str) -> BadSample:
    return BadSample(
        f"{problem}. The columns are:{_listed(seen, names)}\n"
        "Name the label with --label (a name, or a number: 0 the first, -1 the last), "
        "or give --label-from none."
    )
