"""What Hugging Face keeps in a table's metadata: class names, and that -1 is no label."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dataconv import columns
from dataconv.errors import BadSample
from dataconv.fields import KEY, LABEL
from dataconv.messages import Notes
from dataconv.readers.base import FieldPlan, Found
from dataconv.readers.class_numbers import made_distinct
from dataconv.readers.selection import field_flag

_NO_LABEL = -1


def class_names(schema: Any) -> dict[str, list[str]]:
    """The names of each ClassLabel, also within lists and dicts, by the name of its member."""
    try:
        return dict(_names_in(json.loads(schema.metadata[b"huggingface"])["info"]["features"], ""))
    except (TypeError, KeyError, ValueError, RecursionError):
        return {}


def _names_in(feature: Any, member: str) -> Iterator[tuple[str, list[str]]]:
    if isinstance(feature, list) and feature:
        yield from _names_in(feature[0], member)
    elif not isinstance(feature, dict):
        return
    elif not isinstance(feature.get("_type"), str):
        for key, inner in feature.items():
            yield from _names_in(inner, f"{member}.{key}" if member else key)
    elif feature["_type"] != "ClassLabel":
        yield from _names_in(feature.get("feature"), member)
    elif isinstance(names := feature.get("names"), list) and names:
        yield member, made_distinct(dict(enumerate(map(str, names))))


def class_column(
    labels: Sequence[str], classes: Mapping[str, list[str]], plan: FieldPlan
) -> str | None:
    """The label's column, if it is a ClassLabel that is read as one class a sample."""
    is_class = plan.classes and plan.kind in (None, "category")
    is_column = len(labels) == 1 and labels[0] in classes and "." not in labels[0]
    return labels[0] if is_class and is_column else None


def has_no_labels(pieces: Iterable[Any], column: str, split: str, notes: Notes) -> bool:
    """Whether the pieces of a split's ClassLabel column hold nothing but -1, which is then said."""
    if any(piece.unique().to_pylist() not in ([], [_NO_LABEL]) for piece in pieces):
        return False
    said = f"{split or 'the table'} has no labels, as its {column} is always -1"
    notes.guess(said, field_flag(LABEL, "array", column))
    return True


def checked(found: Found, column: str | None, is_unlabelled: bool) -> Iterator[Found]:
    """A batch without its labels if its split has none; else without the samples that lack one."""
    if not column or not isinstance(found, dict) or LABEL not in found:
        yield found
    elif is_unlabelled:
        yield {name: own for name, own in found.items() if name != LABEL}
    else:
        labels = found[LABEL]
        if isinstance(labels, columns.Ragged):  # as with --label-dtype str
            missing = np.array([name == str(_NO_LABEL) for name in labels.strings()], bool)
        else:
            missing = labels == _NO_LABEL
        problem = (
            f"expected a class in {column}, found -1, which is Hugging Face's mark for no label. "
            f"To store the plain numbers, give {field_flag(LABEL, 'array', column)}"
        )
        for key in columns.strings_of(columns.take(found[KEY], np.flatnonzero(missing))):
            yield BadSample(problem, None, key)
        yield columns.take_batch(found, np.flatnonzero(~missing)) if missing.any() else found
