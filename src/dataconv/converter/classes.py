"""Deciding what labels become: class numbers, whole numbers as they are, targets or text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dataconv import columns
from dataconv.codecs.text import decode_text
from dataconv.columns import UTF8, Column
from dataconv.converter.chunks import MOST_CLASSES, ColumnSurvey
from dataconv.dtypes import DTYPES, Array, computable, is_whole
from dataconv.errors import BadSample, DataconvError, UsageError
from dataconv.fields import CategoryKind
from dataconv.manifest import dataset_folders, read_manifest
from dataconv.messages import LeftOut, Notes, counted, quoted, some
from dataconv.natural_order import natural_key
from dataconv.options import ClassOptions
from dataconv.readers.base import FieldPlan
from dataconv.readers.sampled_column import are_sentences
from dataconv.storage.locations import locate

_FEWEST_SENTENCES = 4
_FEW_CLASSES = 20
_LARGEST_CLASS_NUMBER = 1000


@dataclass(frozen=True)
class Labelling:
    """What labels become. `numbers` maps each to its class number, unless they stay as they are.

    With `keeps_shape`, a label of shape (1,) doesn't become a single number. Labels that are lists
    have a `separator`.
    """

    dtype: str | None
    classes: list[str] | None = None
    numbers: dict[Any, int] | None = None
    keeps_shape: bool = False
    separator: str | None = None


def decide_labels(
    survey: ColumnSurvey,
    shape: tuple[int | None, ...],
    plan: FieldPlan,
    options: ClassOptions,
    notes: Notes,
) -> Labelling:
    known_classes = plan.classes
    given = read_classes(options.classes) if options.classes else None
    asked = None if options.label_dtype == "str" else options.label_dtype
    if UTF8 in survey.encodings:
        if (
            options == ClassOptions()
            and not (known_classes or plan.are_classes)
            and _are_sentences(survey)
        ):
            notes.notice(
                f"The labels are nearly all different sentences, such as "
                f"{quoted(survey.examples[0])}, and are stored as text. To number them as "
                "classes, give --reindex-labels."
            )
            return Labelling("str")
        if survey.distinct is None:
            raise DataconvError(
                f"Expected at most {MOST_CLASSES:,} different names as labels, found more. "
                "Choose another --label."
            )
        names = merged_names(survey, given or known_classes or (), notes)
        classes = given or known_classes or sorted(set(names.values()), key=natural_key)
        return numbered(asked, classes, names, options)
    integers = "uint64" if survey.high >= 2**63 else "int64"
    if not survey.whole or survey.distinct is None:
        if options.reindex_labels or given:
            raise UsageError(
                "--reindex-labels and --classes expect one name or whole number as each label, "
                "and found other numbers. Leave the flag out."
            )
        # Masks and sequences are data like x, and keep their dtype.
        if len(shape) > 1 or None in shape:
            return Labelling(asked)
        are_integers = not survey.is_parsed and all(d.kind in "iu" for d in survey.dtypes)
        stay_whole = are_integers or (survey.whole and not (shape and survey.has_floats))
        return Labelling(asked or (integers if stay_whole else "float32"), keeps_shape=True)

    values = sorted(survey.distinct)
    if known_classes and not 0 <= values[0] <= values[-1] < len(known_classes):
        reason = f"as the labels ({some(values, 5)}) are not all places in their list"
        notes.leave_out(LeftOut("class name", reason, known_classes))
        known_classes = None
    names = {value: known_classes[value] if known_classes else str(value) for value in values}
    names_numbers = given and not known_classes and not set(names.values()) <= set(given)
    if names_numbers and 0 <= values[0] <= values[-1] < len(given or ()):
        return Labelling(asked or "int64", given)
    needs_names = plan.kind == CategoryKind.name and not known_classes
    if given or options.reindex_labels or options.label_dtype == "str" or needs_names:
        return numbered(asked, given or list(names.values()), names, options)
    if shape == (1,) and asked and not is_whole(DTYPES[asked]):
        return Labelling(asked, keeps_shape=True)
    if shape == (1,) and not known_classes and are_amounts(survey):
        return Labelling(asked or ("float32" if survey.has_floats else integers), keeps_shape=True)
    return Labelling(asked or integers, known_classes)


def are_amounts(survey: ColumnSurvey) -> bool:
    """Whether whole numbers are clearly no class numbers. Of floats, less proof is needed."""
    if survey.distinct is None:
        return True
    different, low, high = len(survey.distinct), survey.low, survey.high
    is_few, is_repeated = different <= _FEW_CLASSES, 2 * different <= survey.counts.total()
    is_far = low < -1 or high > _LARGEST_CLASS_NUMBER
    if not survey.has_floats:
        return is_far and high - low > 4 * different and not (is_few and is_repeated)
    if -1 <= low <= 1 and high <= 2 * different + 1:
        return not (is_few or is_repeated)
    return is_far or not (is_few and is_repeated)


def _are_sentences(survey: ColumnSurvey) -> bool:
    count, examples = survey.counts.total(), survey.examples
    different = count if survey.distinct is None else len(survey.distinct)
    is_varied = different >= 0.8 * count and len(set(examples)) >= _FEWEST_SENTENCES
    return is_varied and are_sentences(examples)


def merged_names(survey: ColumnSurvey, listed: Sequence[str], notes: Notes) -> dict[Any, str]:
    """The class of each name: itself, unless it is from a split that ends all names in a dot.

    `listed` are classes that are fixed already. Where they have both spellings, both stay.
    """
    names = {name: name for name in survey.distinct or ()}
    groups = [own for own in (*survey.by_split.values(), listed) if own]
    dotted, plain = set[str](), set[str]()
    for group in groups:
        (dotted if all(name.endswith(".") for name in group) else plain).update(group)
    if dotted.isdisjoint(plain) and not plain.isdisjoint(name[:-1] for name in dotted):
        pairs = {name: name[:-1] for name in sorted(dotted)}
        if not dotted.isdisjoint(listed):
            pairs = {short: name for name, short in pairs.items()}
        if pairs := {name: other for name, other in pairs.items() if name in names}:
            names |= pairs
            shown = some(f"{quoted(name)} as {quoted(other)}" for name, other in pairs.items())
            notes.notice(
                f"The splits' labels differ only by a last dot, and are merged: {shown}. To keep "
                "them apart, list both spellings in a file for --classes."
            )
    return names


def numbered(
    dtype: str | None, classes: list[str], names: dict[Any, str], options: ClassOptions
) -> Labelling:
    places = {name: place for place, name in enumerate(classes)}
    if unknown := sorted(set(names.values()) - places.keys(), key=natural_key):
        raise DataconvError(
            f"{options.classes or 'The source'}: expected its classes ({some(classes)}) to include "
            f"every label, found {counted(len(unknown), 'other')}: {some(unknown)}. Add them."
        )
    return Labelling(dtype or "int64", classes, {key: places[n] for key, n in names.items()})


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
