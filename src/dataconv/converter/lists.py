"""Labels that are lists: a sample's tags, and the classes of its boxes.

They come as numbers, as `from_name_lists`, or as a cell's text with a separator between the tags.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from dataconv import columns
from dataconv.columns import NAME_END, UTF8, Column, split_names
from dataconv.converter.chunks import MOST_CLASSES, ColumnSurvey
from dataconv.converter.classes import Labelling, numbered, read_classes
from dataconv.dtypes import computable
from dataconv.errors import DataconvError
from dataconv.fields import Field, TagsKind
from dataconv.messages import Notes, counted, quoted, some
from dataconv.natural_order import natural_key
from dataconv.options import ClassOptions
from dataconv.readers.base import FieldPlan

_SEPARATORS = "|;,"
_MOST_TAGS = 100_000
_NAMES_SEEN = 20_000
_PLURALS = ("tags", "labels", "genres", "classes", "categories", "attributes")


def split_cell(text: str, separator: str) -> list[str]:
    """The tags in a cell, which may be written as a Python list. A space stands for any gap."""
    if separator == NAME_END:
        return split_names(text)
    if re.fullmatch(r"(?s)\[.*\]|\(.*\)|\{.*\}", text := text.strip()):
        text = text[1:-1]
    parts = text.split(None if separator == " " else separator)
    return list(filter(None, (part.strip().strip("'\"") for part in parts)))


def separator_of(cells: Collection[str]) -> str:
    if any(cell.endswith(NAME_END) for cell in cells):
        return NAME_END
    counts = {own: sum(own in cell for cell in cells) for own in _SEPARATORS}
    return max(counts, key=counts.__getitem__) if any(counts.values()) else " "


class Evidence(NamedTuple):
    """A label that looks like a list of tags, and whether there is no doubt left."""

    example: str
    is_strong: bool


def look_like_tags(labels: Collection[str], column: str | None) -> Evidence | None:
    """Lists are made of other labels, or of fewer words than there are lists."""
    names = sorted(labels, key=natural_key)[:: 1 + len(labels) // _NAMES_SEEN]
    chosen, column = separator_of(names), (column or "").lower()
    for separator in dict.fromkeys([chosen, "+", " "]):
        tags = {name: set(split_cell(name, separator)) for name in names}
        single = {tag for own in tags.values() if len(own) == 1 for tag in own}
        lists = [name for name, own in tags.items() if len(own) > 1]
        words, counts = set().union(*tags.values()), list(map(len, tags.values()))
        is_varied = len(set(counts)) > 1
        are_numbers = is_varied and all(map(str.isdigit, words))
        # Names such as 'very good' and 'very bad' share words too.
        are_few = len(words) * (2 if separator == " " else 1) < len(names)
        are_shared = is_varied and (are_few or (column == "tags" and len(words) < sum(counts)))
        combined = [name for name in lists if tags[name] <= single]
        # Among many names, an 'orange juice' beside 'orange' and 'juice' is chance.
        if lists and (are_numbers or are_shared or 4 * len(combined) >= len(lists)):
            # 'north east' is a class, and so is the grade 3,5.
            is_listed = column in _PLURALS or separator in "|;" or lists[0].startswith("[")
            is_strong = is_listed or (are_numbers and not all(n.endswith(",5") for n in lists))
            return Evidence((combined or lists)[0], is_strong and separator == chosen)
    return None


def decide_lists(
    name: str,
    survey: ColumnSurvey,
    plan: FieldPlan,
    options: ClassOptions,
    notes: Notes,
    old: Field | None = None,
) -> Labelling:
    """Number the members of lists. Appended ones keep to the `old` field's classes."""
    are_tags = plan.kind == TagsKind.name
    given = old.classes if old else options.classes and read_classes(options.classes)
    dtype = old.dtype if old else options.label_dtype if options.label_dtype != "str" else None
    dtype = dtype or ("float32" if are_tags else "int64")
    if survey.distinct is None or survey.fractions:
        found = "other values" if survey.fractions else f"over {MOST_CLASSES:,} different ones"
        raise DataconvError(
            f"Expected lists of names or whole numbers for {name}, found {found}. Give it another "
            f"source or kind, as with --field {name}:array=..."
        )
    if are_tags and (count := _count_of_columns(name, survey, plan)):
        classes = plan.columns or plan.classes or given or list(map(str, range(count)))
        if len(classes) != count or (old and given != classes):
            raise DataconvError(
                f"Expected a 0 or a 1 in {name} for each of {len(given or classes):,} tags "
                f"({some(given or classes)}), found {count:,} ({some(classes)}). Name the "
                f"columns in that order, with --field {name}:tags=A,B."
            )
        if survey.distinct == {-1, 1}:
            notes.notice(f"The columns of {name} have -1 and 1. The -1 is stored as 0.")
            return Labelling(dtype, classes, {-1: 0, 1: 1})
        return Labelling(dtype, classes)
    members, separator = survey.distinct, NAME_END
    if UTF8 in survey.encodings:
        separator = separator_of(members)
        members = {tag for cell in members for tag in split_cell(cell, separator)}
    labelling = _numbered_members(members, given or None, plan, options, old)
    classes = labelling.classes or []
    if are_tags and not 0 < len(classes) <= _MOST_TAGS:
        raise DataconvError(
            f"Expected from 1 to {_MOST_TAGS:,} different tags in {name}, found {len(classes):,}. "
            f"Give it another source or kind, as with --field {name}:text=..."
        )
    if are_tags:
        between = {NAME_END: "", " ": " between spaces"}.get(separator, f" between {separator!r}")
        notes.guess(
            f"{name} has a 0 or a 1 for each of {counted(len(classes), 'tag')}{between}: "
            f"{some(classes, 5)}",
            "--classes" if plan.is_label else "--reindex-labels makes a class of each whole label",
        )
    elif old and plan.classes and classes[: len(plan.classes)] != plan.classes:
        notes.notice(f"The source's classes take the dataset's numbers: {some(classes, 8)}")
    elif old and len(classes) > len(given or ()):
        new = classes[len(given or ()) :]
        notes.notice(f"New classes take the numbers from {len(given or ())}: {some(new)}")
    return replace(labelling, dtype=dtype, separator=separator)


def _count_of_columns(name: str, survey: ColumnSurvey, plan: FieldPlan) -> int:
    """How many tags there are, if each has a column of its own; else 0."""
    assert survey.distinct is not None
    if UTF8 in survey.encodings or len(survey.shapes) > 1:
        return 0
    count, others = survey.largest[0], survey.distinct - {0, 1}
    if plan.columns and survey.distinct == {-1, 1}:
        return count
    if others and plan.columns:
        raise DataconvError(
            f"Expected only 0 and 1 in the columns of {name} ({some(plan.columns)}), found "
            f"{some(sorted(others))}. To keep such values, give --field {name}:array=..."
        )
    return count if not others and (plan.columns or plan.stored or count > 1) else 0


def _numbered_members(
    members: set[Any],
    given: list[str] | None,
    plan: FieldPlan,
    options: ClassOptions,
    old: Field | None,
) -> Labelling:
    known, are_tags = plan.classes, plan.kind == TagsKind.name
    are_numbers = all(
        not isinstance(own, str) or re.fullmatch("[0-9]{1,9}", own) for own in members
    )
    numbers = {own: int(own) for own in members} if are_numbers else {}
    names = {own: str(own) for own in members}
    if known:
        names |= {own: known[n] for own, n in numbers.items() if 0 <= n < len(known)}
    is_by_name = given and (known or set(names.values()) <= set(given) or given[0].isdigit())
    is_renumbered = options.reindex_labels and not old
    if are_numbers and not (is_by_name or is_renumbered):
        low, high = min(numbers.values(), default=0), max(numbers.values(), default=-1)
        classes = given or known
        if are_tags and not classes and high < _MOST_TAGS:
            classes = list(map(str, range(high + 1)))
        if classes and not 0 <= low <= high + 1 <= len(classes):
            raise DataconvError(
                f"Expected labels from 0 to {len(classes) - 1}, for the classes {some(classes)}; "
                f"found {low if low < 0 else high}. List all classes in a file for --classes."
            )
        if classes or not are_tags:
            return Labelling(None, classes, numbers)
    found = sorted(set(names.values()), key=natural_key)
    if old and not (old.classes or old.dtype == "float32"):
        raise DataconvError(
            f"Expected numbers as labels, like the dataset's; found names such as "
            f"{quoted(found[0])}. Convert all sources again together, with --overwrite."
        )
    if old and are_tags and (new := [name for name in found if name not in (given or ())]):
        raise DataconvError(
            f"Expected the dataset's tags ({some(given or ())}), found also {some(new)}. Its "
            "vectors can't grow: convert all sources again together, with --overwrite."
        )
    if old and not are_tags:
        given = list(dict.fromkeys([*(given or ()), *found]))
    classes = given or (found if is_renumbered else known) or found
    return numbered(None, classes, names, options)


def numbered_lists(column: Column, numbers: dict[Any, int], separator: str, field: Field) -> Column:
    """Each sample's class numbers or, for tags, its 0 or 1 for each class."""
    if columns.encoding_of(column) == UTF8:
        lists = [split_cell(cell, separator) for cell in columns.strings_of(column)]
        sizes = np.array([len(own) for own in lists], np.int64)
        members = [member for own in lists for member in own]
    else:
        sizes, members = (
            columns.sizes_of(column),
            computable(columns.values_of(column)).ravel().tolist(),
        )
    values = np.array([numbers[member] for member in members], np.int64)
    if field.kind != TagsKind.name:
        return columns.from_shapes(values, sizes[:, None])
    tags = np.zeros((len(sizes), *field.fixed_shape), np.uint8)
    tags[np.arange(len(sizes)).repeat(sizes), values] = 1
    return tags
