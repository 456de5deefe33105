"""Whether each of a table's columns is a feature, the label, or left out."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from dataconv import columns
from dataconv.columns import Batch
from dataconv.dtypes import Array, cast, computable, dtype_name
from dataconv.errors import BadSample, UsageError
from dataconv.fields import INPUT, KEY, LABEL
from dataconv.messages import LeftOut, Notes
from dataconv.options import Selection
from dataconv.readers.base import FieldPlan, names_column
from dataconv.readers.dates import Dates, are_periods, times_in
from dataconv.readers.label_guess import (
    ID_WORDS,
    guess_label,
    is_named_as_classes,
    is_named_as_id,
    show_columns,
)
from dataconv.readers.sampled_column import ColumnType, SampledColumn, as_argument, example, listed
from dataconv.readers.selection import asked_fields, field_flag, kind_given, select, words_in
from dataconv.readers.table_fields import CellParser, ColumnField, column_field, parsed, parser_for

TABLE_OPTIONS = frozenset({"features", "drop", "field", "group_by", "date_order"})
_INDEX_NAME = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__")


_STRINGS = (ColumnType.TEXT, ColumnType.LISTS)
_KEEP_LISTS = "To make one such column x, give it alone as --features. Give others as --field."
_NUMERIC = (ColumnType.NUMBER, ColumnType.INDEX, ColumnType.EMPTY)


@dataclass(frozen=True)
class ColumnRoles:
    """The features and labels, by their places. `texts` are those of them that aren't numbers.

    With `input_is_text`, x is one cell: a string, or the numbers in it. A label of tags or of text
    is among the further `fields`, as any cell will do for it. `parsers` make numbers of the dates
    among the features, or of the one feature's lists, by their places in `features`.
    """

    names: tuple[str, ...]
    features: tuple[int, ...]
    labels: tuple[int, ...]
    texts: tuple[int, ...]
    input_is_text: bool = False
    fields: tuple[ColumnField, ...] = ()
    label_kind: str | None = None
    parsers: Mapping[int, CellParser] = field(default_factory=dict)
    # It is float64 where x has times that float32 would round.
    float_dtype: str = "float32"

    @property
    def has_names(self) -> bool:
        """Whether any feature is numbered."""
        others = (place for n, place in enumerate(self.features) if n not in self.parsers)
        return not self.input_is_text and any(place in self.texts for place in others)

    @property
    def field_places(self) -> list[int]:
        return list(dict.fromkeys(place for own in self.fields for place in own.places))

    @property
    def label_places(self) -> tuple[int, ...]:
        return next((own.places for own in self.fields if own.name == LABEL), self.labels)

    @property
    def label_names(self) -> list[str]:
        return [self.names[place] for place in self.label_places]

    def plans(self, classes: Mapping[str, list[str]]) -> dict[str, FieldPlan]:
        """What is known of the label and the further fields. `classes` are by column."""
        plans = {}
        if len(self.labels) == 1 and self.label_kind != "array":
            if self.labels[0] not in self.texts and (names := classes.get(self.label_names[0])):
                plans[LABEL] = FieldPlan(classes=names)
        for own in (own for own in self.fields if own.name != KEY):
            titles = [self.names[place] for place in own.places]
            plans[own.name] = FieldPlan(kind=own.kind, columns=titles if titles[1:] else None)
            if own.kind in (None, "category") and len(titles) == 1 and titles[0] in classes:
                plans[own.name] = FieldPlan(
                    classes=classes[titles[0]], is_label=True, kind=own.kind
                )
        return plans

    @property
    def numeric_features(self) -> list[int]:
        return [place for place in self.features if place not in self.texts]

    @property
    def feature_names(self) -> list[str] | None:
        return None if self.input_is_text else [self.names[place] for place in self.features]

    def moved(self, names: tuple[str, ...], places: dict[int, int]) -> ColumnRoles:
        """The same in a table that has the columns at other `places`, and may lack the label."""
        labels = self.labels if places.keys() >= set(self.labels) else ()
        return replace(
            self,
            names=names,
            features=tuple(places[n] for n in self.features),
            labels=tuple(places[n] for n in labels),
            texts=tuple(places[n] for n in self.texts if n in self.features or n in labels),
            fields=tuple(
                replace(own, places=tuple(places[n] for n in own.places))
                for own in self.fields
                if places.keys() >= set(own.places)
            ),
        )

    def batch(
        self, numbers: Array, texts: dict[int, list[str]], y: Array | None
    ) -> tuple[Batch, dict[int, str]]:
        """Assemble a batch from the numeric features, the text columns and the numeric labels.

        It comes with the problem of each row that has one.
        """
        batch: Batch = {INPUT: numbers}
        problems: dict[int, str] = {}
        if self.input_is_text and self.parsers:
            place = self.features[0]
            batch[INPUT], problems = parsed(self.parsers[0], texts[place], self.names[place])
        elif self.input_is_text:
            batch[INPUT] = columns.from_strings(texts[self.features[0]])
        elif numbers.shape[1] < len(self.features):
            batch[INPUT] = x = np.zeros((len(numbers), len(self.features)), numbers.dtype)
            x[:, [place not in self.texts for place in self.features]] = numbers
            for number, place in enumerate(self.features):
                if number in self.parsers:
                    times, bad = parsed(self.parsers[number], texts[place], self.names[place])
                    problems |= bad | _put_times(columns.values_of(times), x[:, number])
                elif place in self.texts:
                    batch[names_column(INPUT, number)] = columns.from_strings(texts[place])
        if y is not None:
            batch[LABEL] = y[:, 0] if y.shape[1] == 1 else y
        elif self.labels:
            batch[LABEL] = columns.from_strings(texts[self.labels[0]])
        return batch, problems


def _put_times(times: Array, target: Array) -> dict[int, str]:
    """Fill a column of x, and return the rows whose times its dtype would change."""
    target[:] = cast(times, target.dtype)[0]
    changed = np.flatnonzero((computable(target) != times) & ~np.isnan(times))
    lost = np.flatnonzero(np.isnan(times) & ~np.isnan(computable(target)))
    problem = f"expected a time that {dtype_name(target.dtype)} holds exactly. Give --dtype float64"
    return dict.fromkeys([*changed.tolist(), *lost.tolist()], problem)


def choose_columns(
    seen: list[SampledColumn],
    options: Selection,
    notes: Notes,
    where: str,
    label_first: bool = False,
    added: int = 0,
    numbered: Container[str] = (),
) -> ColumnRoles:
    """Decide the columns' roles. Raises BadSample.

    `label_first` is a hint from the file's name, for where the columns leave it open. The last
    `added` columns come from folders: they have no numbers, and only their names make them labels.
    `numbered` are the columns whose numbers have names in the file.
    """
    seen = [_as_index(c) if n < 3 and c.name is not None else c for n, c in enumerate(seen)]
    given = [column.name or "" for column in seen]
    names = tuple(name or str(place) for place, name in enumerate(given))
    own = len(seen) - added
    while seen[own - 1].type is ColumnType.EMPTY and own > 1:
        own -= 1
    padding = range(own, len(seen) - added)
    if not added:
        del seen[own:], given[own:]

    picks = {
        name: select(what, given, flag, where, own)
        for name, (what, flag) in asked_fields(options).items()
    }
    dropped = select(options.drop, given, "--drop", where, own)
    asked, labels = picks.pop(INPUT, []), picks.pop(LABEL, [])
    if options.unlabelled:
        labels = []
    elif not labels:
        rivals = seen if any(map(is_named_as_classes, given[own:])) else seen[:own]
        apart = {*dropped, *asked, *(place for places in picks.values() for place in places)}
        free = [n for n in range(len(rivals)) if n not in apart]
        labels = guess_label(rivals, names, free, label_first, bool(asked), notes)
    if both := set(labels) & set(asked):
        raise UsageError(
            f"The column {names[min(both)]} can't be in both --features and --label. To forecast "
            "it from its own past, give --label-from none: a window's y then has every column."
        )
    for name, places in picks.items():
        if name != KEY and (both := set(places) & {*labels, *asked}):
            other = INPUT if min(both) in asked else LABEL
            raise UsageError(f"The column {names[min(both)]} can't be in both {other} and {name}.")
    for place in {*asked, *(place for places in picks.values() for place in places)}:
        if seen[place].type in (ColumnType.CATEGORY, ColumnType.TEXT) and are_periods(
            seen[place].values
        ):
            seen[place] = replace(seen[place], type=ColumnType.DATE)
    label_kind = kind_given(options, LABEL)
    # A few dates that repeat are classes.
    repeats = bool(labels) and 2 * len(set(seen[labels[0]].values)) <= len(seen[labels[0]].values)
    is_parsed = len(labels) == 1 and (
        (
            seen[labels[0]].type is ColumnType.DATE
            and not (label_kind or options.labels_are_names or repeats)
        )
        or (seen[labels[0]].has_lists and label_kind == "array")
    )
    if labels and (is_parsed or label_kind not in (None, "array", "category")):
        picks, labels = {LABEL: labels} | picks, []
    fields = tuple(
        column_field(name, options, places, seen, names, numbered, notes)
        for name, places in picks.items()
    )
    kept = {*labels, *(place for places in picks.values() for place in places)}
    taken = {*kept, *dropped, *padding} - {n for n in picks.get(KEY, ()) if n in asked}
    features = [n for n in asked or range(len(seen)) if n not in taken]
    notes.leave_out(
        LeftOut("column", "that --drop names", [names[n] for n in dropped if n not in kept])
    )
    unasked = set(range(len(seen))) - taken - set(features)
    notes.leave_out(LeftOut("column", "outside --features", [names[n] for n in sorted(unasked)]))
    if (is_asked_as_text := kind_given(options, INPUT) == "text") and len(features) != 1:
        raise UsageError(
            f"--field x: expected one column of text, found {len(features)}. Name one."
        )
    if not asked and len(features) > 1:
        features = _lone_input(seen, names, features, notes) or _usable(
            seen, names, features, notes
        )
        is_lone = len(features) == 1 and seen[features[0]].type in _STRINGS
    else:
        only = seen[features[0]] if len(features) == 1 else None
        is_lone = only is not None and (only.type in _STRINGS or only.has_lists)
        features = features if asked or is_lone else _usable(seen, names, features, notes)
    input_is_text = is_asked_as_text or is_lone
    if not is_lone and (lists := [n for n in features if seen[n].type is ColumnType.LISTS]):
        raise UsageError(
            f"--features: expected one number in each cell, but column {names[lists[0]]} has "
            f"cells such as {example(seen[lists[0]].values[0])}. {_KEEP_LISTS}"
        )
    if not features:
        raise BadSample(
            f"expected columns of numbers or names, found only these:{listed(seen, names)}\n  "
            "To store one column of text as strings, name it with --features."
        )
    if not asked and (of_folders := [n for n in features if n >= own]):
        notes.guess(f"the folders add the column {show_columns(names, of_folders)} to x", "--drop")
    texts = [n for n in features if seen[n].type not in _NUMERIC or input_is_text]
    parsers = {
        number: parser
        for number, n in enumerate(features)
        if not is_asked_as_text and (is_lone or seen[n].type is ColumnType.DATE)
        if (parser := parser_for(seen[n], names[n], INPUT, options, notes))
    }
    named = [n for number, n in enumerate(features) if n in texts and number not in parsers]
    if named and not input_is_text:
        notes.guess(f"the names in column {show_columns(names, named)} are numbered", "--drop")
    if wordy := [n for n in named if seen[n].has_sentences and not input_is_text]:
        notes.notice(
            f"The texts in column {show_columns(names, wordy)} become numbers that say nothing of "
            f"their words. To keep them, give {field_flag('NAME', 'text', names[wordy[0]])} "
            "instead."
        )
    needs_float64 = any(
        isinstance(own, Dates) and _outgrow_float32(own, seen[features[number]])
        for number, own in parsers.items()
    )
    if needs_float64 and not options.dtype:
        notes.guess(
            "x is float64, as float32 would round its times", "--field NAME=COLUMN for them"
        )
    for place in texts:
        if seen[place].type is ColumnType.CATEGORY and (twins := seen[place].twins):
            notes.notice(
                f"{twins[0]!r} and {twins[1]!r} in column {names[place]} get two numbers. "
                "If they are one name, spell them alike."
            )
    if labels and (options.labels_are_names or any(seen[n].type not in _NUMERIC for n in labels)):
        if len(labels) > 1:
            raise UsageError("--label: several columns must all hold numbers. Name one.")
        texts += labels
    return ColumnRoles(
        names,
        tuple(features),
        tuple(labels),
        tuple(texts),
        input_is_text,
        fields,
        label_kind,
        parsers,
        "float64" if needs_float64 else "float32",
    )


def _is_id(column: SampledColumn) -> bool:
    is_name = column.is_whole or column.type is ColumnType.CATEGORY
    return is_name and is_named_as_id(column.name or "")


def _outgrow_float32(dates: Dates, column: SampledColumn) -> bool:
    times = np.array(list(times_in(dates, map(str, column.values)).values()))
    return bool((np.nan_to_num(times).astype(np.float32) != np.nan_to_num(times)).any())


def _lone_input(
    seen: list[SampledColumn], names: tuple[str, ...], places: list[int], notes: Notes
) -> list[int]:
    """The one column of lists or sentences, where nothing beside it could be meant as x."""
    lists = [n for n in places if seen[n].type is ColumnType.LISTS]
    texts = [n for n in places if seen[n].type is ColumnType.TEXT]
    found = lists or [n for n in texts if seen[n].has_sentences or seen[n].has_lists]
    # Beside a column of pixels, a few names only say which split a row is for.
    rivals = (ColumnType.NUMBER,) if lists else (ColumnType.NUMBER, ColumnType.CATEGORY)
    others = [n for n in places if n not in found[:1]]
    if not found or any(seen[n].type in rivals and not _is_id(seen[n]) for n in others):
        return []
    if len(found) > 1:
        flags = "".join(f"\n  --features {as_argument(names, n)}" for n in found[:5])
        raise BadSample(
            f"x could be any of the columns {show_columns(names, found)}. Choose one:{flags}"
        )
    notes.guess(f"x is the column {names[found[0]]}", "--features")
    advice = "To keep a column, give --field NAME=COLUMN."
    notes.leave_out(
        LeftOut("column", f"beside {names[found[0]]}", [names[n] for n in others], advice)
    )
    return found


def _as_index(column: SampledColumn) -> SampledColumn:
    is_name = column.is_whole or column.type is ColumnType.CATEGORY
    is_counter = is_name and len(set(column.values)) > len(column.values) // 2
    if column.values and _INDEX_NAME.fullmatch(column.name or "") and is_counter:
        return SampledColumn(column.name, ColumnType.INDEX, column.values)
    return column


def _usable(
    seen: list[SampledColumn], names: tuple[str, ...], places: list[int], notes: Notes
) -> list[int]:
    for unusable in (ColumnType.DATE, ColumnType.TEXT, ColumnType.LISTS, ColumnType.INDEX):
        if left := [n for n in places if seen[n].type is unusable]:
            what = "ids or free text" if unusable is ColumnType.TEXT else unusable.value
            such = "".join(f" such as {example(value)}" for value in seen[left[0]].values[:1])
            advice = "To keep a column, list it in --features."
            advice = _KEEP_LISTS if unusable is ColumnType.LISTS else advice
            if unusable is ColumnType.DATE:
                advice += " To forecast, open the rows with dataconv.SlidingWindows."
            if seen[left[0]].has_sentences:
                advice = "To keep one as text, give it alone as --features, or --field NAME=COLUMN."
            notes.leave_out(
                LeftOut("column", f"with {what}{such}", [names[n] for n in left], advice)
            )
    first = next((n for n, column in enumerate(seen) if column.type is not ColumnType.EMPTY), 0)
    notes.leave_out(
        LeftOut("column", "with no name or value", [names[n] for n in places if n < first])
    )
    usable = [
        n
        for n in places
        if seen[n].type in (ColumnType.NUMBER, ColumnType.CATEGORY)
        or (seen[n].type is ColumnType.EMPTY and n > first)
    ]
    for n in usable:
        values = seen[n].values
        named = not ID_WORDS.isdisjoint(words_in(names[n]))
        unique = len(values) >= 10 and len(set(values)) > 0.9 * len(values)
        if (named and len(set(values)) > len(values) // 2) or (
            n == usable[0] and unique and seen[n].is_whole
        ):
            notes.notice(
                f"Column {names[n]} looks like an id, and is kept as a feature. "
                f"To leave it out, give --drop {as_argument(names, n)}. To have it as each "
                f"sample's key, as a submission needs, give {field_flag(KEY, None, names[n])}."
            )
    return usable
