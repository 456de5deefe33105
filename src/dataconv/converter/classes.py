"""Deciding what labels become: class numbers, whole numbers as they are, or float targets."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np

from dataconv import columns
from dataconv.codecs.text import decode_text
from dataconv.columns import UTF8, Column
from dataconv.converter.chunks import MOST_CLASSES, ColumnSurvey
from dataconv.dtypes import Array, computable
from dataconv.errors import BadSample, DataconvError, UsageError
from dataconv.manifest import dataset_folders, read_manifest
from dataconv.messages import Notes, counted, some
from dataconv.natural_order import natural_key
from dataconv.options import ClassOptions
from dataconv.storage.locations import locate


@dataclass(frozen=True)
class Labelling:
    """What labels become. `numbers` maps each to its class number, unless they stay as they are."""

    dtype: str | None
    classes: list[str] | None = None
    numbers: dict[Any, int] | None = None


def decide_labels(
    survey: ColumnSurvey,
    shape: tuple[int | None, ...],
    known_classes: list[str] | None,
    options: ClassOptions,
    notes: Notes,
) -> Labelling:
    """`known_classes` are the names that the source gives to its numbers, if any."""
    given = read_classes(options.classes) if options.classes else None
    asked = None if options.label_dtype == "str" else options.label_dtype
    if UTF8 in survey.encodings:
        if survey.distinct is None:
            raise DataconvError(
                f"Expected at most {MOST_CLASSES:,} different names as labels, found more. "
                "Choose another --label."
            )
        classes = given or known_classes or sorted(survey.distinct, key=natural_key)
        _point_out_twins(classes, notes)
        return _numbered(asked, classes, {name: name for name in survey.distinct}, options)
    if not survey.whole or survey.distinct is None:
        if options.reindex_labels or given:
            raise UsageError(
                "--reindex-labels and --classes expect one name or whole number as each label, "
                "and found other numbers. Leave the flag out."
            )
        # Masks and sequences are data like x, and keep their dtype.
        targets = len(shape) <= 1 and None not in shape
        return Labelling(asked or ("int64" if survey.whole else "float32" if targets else None))

    values = sorted(survey.distinct)
    if known_classes and not 0 <= values[0] <= values[-1] < len(known_classes):
        known_classes = None
    names = {value: known_classes[value] if known_classes else str(value) for value in values}
    names_numbers = given and not known_classes and not set(names.values()) <= set(given)
    if names_numbers and 0 <= values[0] <= values[-1] < len(given or ()):
        return Labelling(asked or "int64", given)
    if given or options.reindex_labels or options.label_dtype == "str":
        return _numbered(asked, given or list(names.values()), names, options)
    if values != list(range(len(values))) and not known_classes and not asked:
        notes.notice(
            f"The labels ({some(values, 5)}) are kept as they are, but CrossEntropyLoss wants "
            f"0..{len(values) - 1}. If they are classes, give --reindex-labels."
        )
    return Labelling(asked or "int64", known_classes)


def _numbered(
    dtype: str | None, classes: list[str], names: dict[Any, str], options: ClassOptions
) -> Labelling:
    places = {name: place for place, name in enumerate(classes)}
    if unknown := sorted(set(names.values()) - places.keys(), key=natural_key):
        raise DataconvError(
            f"{options.classes or 'The source'}: expected its classes ({some(classes)}) to include "
            f"every label, found {counted(len(unknown), 'other')}: {some(unknown)}. Add them."
        )
    return Labelling(dtype or "int64", classes, {key: places[n] for key, n in names.items()})


def _point_out_twins(classes: list[str], notes: Notes) -> None:
    seen: dict[str, str] = {}
    for name in classes:
        plain = unicodedata.normalize("NFKC", name).casefold()
        if (twin := seen.setdefault(plain, name)) != name and len(name) > 1:
            notes.notice(
                f"{twin!r} and {name!r} are two classes. If they are one, spell them alike."
            )
            return


def renumber(column: Column, numbers: dict[Any, int]) -> Array:
    if columns.encoding_of(column) == UTF8:
        return np.array([numbers[name] for name in columns.strings_of(column)], np.int64)
    values, places = np.unique(computable(columns.values_of(column)).ravel(), return_inverse=True)
    return np.array([numbers[value] for value in values.tolist()], np.int64)[places]


def read_classes(given: str) -> list[str]:
    """Class names in order, from a text file with a name a line or from another dataset."""
    path = locate(given)
    if folders := dataset_folders(path):
        manifests = map(read_manifest, folders.values())
        if classes := next(filter(None, (manifest.classes for manifest in manifests)), None):
            return classes
        raise UsageError(f"--classes: the dataset {path} has no class names.")
    if not path.is_file():
        raise UsageError(f"--classes: expected a text file or a dataset, found none at {path}.")
    try:
        lines = decode_text(path.read_bytes(), None)[0].split("\n")
    except BadSample as bad:
        raise DataconvError(f"{bad.within(given)}.") from None
    classes = [line.strip() for line in lines if line.strip()]
    if not classes or len(set(classes)) < len(classes):
        raise DataconvError(
            f"{path}: expected a different name on each line, found {some(classes)}."
        )
    return classes
