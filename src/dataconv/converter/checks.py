"""Checks of the result, whatever the reader. They catch the layouts that no detector knows."""

from __future__ import annotations

import math
import re
import unicodedata
from collections.abc import Collection
from itertools import accumulate
from typing import Any

from dataconv.columns import UTF8
from dataconv.converter.chunks import ColumnSurvey, Survey
from dataconv.converter.classes import are_amounts
from dataconv.converter.lists import look_like_tags
from dataconv.converter.rules import Rules
from dataconv.converter.schema import FieldSchema, Schema, fits
from dataconv.converter.targets import announce_changes, point_out_fractions
from dataconv.dtypes import is_whole
from dataconv.fields import Field
from dataconv.messages import Notes, counted, quoted, show_shape, show_size, some
from dataconv.options import ClassOptions
from dataconv.readers.selection import field_flag

_FEWEST_SAMPLES = 10
_FEWEST_AMOUNTS = 100
_BATCH = 256
_LARGE_BATCH = 100_000_000
# How many times the median size makes a sample an outlier.
_OUTLIER = 20
# Between digits, a dot or a space is part of the name: 1.5 is not 15.
_FILLER = re.compile(r"(?<!\d)[.\s]+|[.\s]+(?!\d)")
_COORDINATES = re.compile(r"(^|_)(b?box(es)?|keypoints?|landmarks?|polygons?)(_|$)")


def check_result(
    survey: Survey, schema: Schema, rules: Rules, notes: Notes, is_complete: bool
) -> None:
    """`is_complete` says that all of the source was surveyed."""
    for name, own in schema.by_name.items():
        if name not in survey:
            continue
        _check_padding(name, survey[name], own.field, notes)
        if (
            name != rules.input
            and not own.field.is_spatial
            and (flags := rules.images.geometry_flags)
        ):
            _check_coordinates(name, own.field, flags, notes)
        if name == rules.label:
            _check_labels(survey, own, rules, notes, is_complete)


def _check_labels(
    survey: Survey, own: FieldSchema, rules: Rules, notes: Notes, is_complete: bool
) -> None:
    labels, field, options = survey[rules.label], own.field, rules.classes
    plan, is_appended = rules.plan_for(rules.label), bool(rules.existing)
    if own.separator is None:
        announce_changes(labels, field, options.label_dtype, is_appended, notes)
    # What a converted dataset holds was pointed out when it was made.
    if plan.stored and options == ClassOptions():
        return
    flags = (
        "--field"
        if field.is_spatial or field.in_target
        else "--label, --label-from or --label-file"
    )
    if lacking := [split for split in survey[rules.input].counts if split not in labels.counts]:
        notes.notice(
            f"There are no labels in {some(lacking)}, though there are in {some(labels.counts)}. "
            f"If it has some, say where with {flags}."
        )
    if own.separator or field.is_spatial:
        return _check_twins(field.classes or (), notes)
    if not options.label_dtype and not is_appended:
        point_out_fractions(labels, notes)
    if unlabelled := labels.unlabelled_splits:
        notes.notice(
            f"The split {some(unlabelled)} is unlabelled: all its labels are -1"
            + (", which is numbered as a class" if own.class_numbers else "")
            + ". Don't train or score on it, or leave it out with --exclude."
        )
    are_names = UTF8 in labels.encodings
    if field.encoding == UTF8 or not (are_names or (labels.whole and is_whole(field.stored_dtype))):
        return
    if are_names and field.classes:
        _check_twins(field.classes, notes)
        if plan.kind is None:
            _check_tags(field.classes, rules, notes)
    if is_appended or field.shape:
        return
    is_named = bool(options.classes or plan.classes)
    if not is_named and _has_a_class_each(labels, options, notes):
        return
    if is_complete and (field.classes or not are_amounts(labels)):
        _check_splits(labels, own.class_numbers, notes)
    if not (field.classes or options.label_dtype or unlabelled or labels.distinct is None):
        are_prices = len(labels.distinct) > _FEWEST_AMOUNTS and are_amounts(labels)
        if (labels.low, labels.high) != (0, len(labels.distinct) - 1) and not are_prices:
            notes.notice(
                f"The labels ({some(sorted(labels.distinct), 5)}) are kept as they are, but "
                f"CrossEntropyLoss wants 0..{len(labels.distinct) - 1}. If they are classes, give "
                "--reindex-labels."
            )


def _has_a_class_each(labels: ColumnSurvey, options: ClassOptions, notes: Notes) -> bool:
    """Whether nearly every sample has a label of its own. If so, it gives a notice."""
    count = labels.counts.total()
    different = count if labels.distinct is None else len(labels.distinct)
    if count < _FEWEST_SAMPLES or different < 0.8 * count or options.label_dtype:
        return False
    if labels.examples:
        shown, amounts = some(map(quoted, labels.examples)), ""
    else:
        shown = f"{labels.low:.0f} to {labels.high:.0f}"
        amounts = " If they are amounts to predict, give --label-dtype float32."
    notes.notice(
        f"Nearly every sample has a class of its own, as if the labels ({shown}) were ids. Choose "
        f"others with --label, --label-from or --label-regex, or give --label-from none.{amounts}"
    )
    return True


def _check_splits(labels: ColumnSurvey, numbers: dict[Any, int] | None, notes: Notes) -> None:
    unlabelled = labels.unlabelled_splits
    names = {split: own for split, own in labels.by_split.items() if split not in unlabelled}
    classes = {s: {numbers[n] for n in own} if numbers else own for s, own in names.items()}
    main = "train" if "train" in classes else next(iter(classes), "")
    for split, own in classes.items():
        if split != main and own.isdisjoint(classes[main]):
            notes.notice(
                f"The splits {main} and {split} share no class: {main} has "
                f"{some(sorted(names[main]))}, and {split} has {some(sorted(names[split]))}. If "
                "the labels come from the wrong place, give --label, --label-from or --label-file."
            )


def _check_twins(classes: Collection[str], notes: Notes) -> None:
    seen: dict[str, str] = {}
    twins = []
    for name in classes:
        plain = _FILLER.sub("", unicodedata.normalize("NFKC", name)).casefold()
        # Letters are classes in both cases, where handwriting is read.
        if (twin := seen.setdefault(plain, name)) != name and len(twin + name) > 2:
            twins.append((twin, name))
    if twins:
        more = f", as are {counted(len(twins) - 1, 'more such pair')}" if twins[1:] else ""
        notes.notice(
            f"{twins[0][0]!r} and {twins[0][1]!r} are two classes{more}. If they are one, spell "
            "them alike."
        )


def _check_tags(classes: list[str], rules: Rules, notes: Notes) -> None:
    if found := look_like_tags(classes, None):
        flag = field_flag(str(rules.label), "tags", rules.label_name or "COLUMN")
        notes.notice(
            f"Labels such as {quoted(found.example)} look like lists of tags, and each different "
            f"list is stored as one class. For several tags a sample, give {flag}."
        )


def _check_padding(name: str, column: ColumnSurvey, field: Field, notes: Notes) -> None:
    size, key, shape = column.largest
    # Images of several sizes have a notice of their own.
    if None not in field.shape or field.is_spatial or field.per_box or not fits(shape, field.shape):
        return
    count = column.shapes.total()
    batch = min(_BATCH, count)
    if (padded := batch * size * field.stored_dtype.itemsize) < _LARGE_BATCH:
        return
    shapes = sorted(column.shapes, key=math.prod)
    below = accumulate(column.shapes[own] for own in shapes)
    median = next(own for own, seen in zip(shapes, below, strict=True) if 2 * seen >= count)
    if size >= _OUTLIER * math.prod(median):
        notes.notice(
            f"Sample {key} has {name} of shape {show_shape(shape)}, where {show_shape(median)} is "
            f"usual. A batch of {batch} with it is padded to {show_size(padded)}. Cut it in the "
            "source, or leave it out (--exclude, if it is a file)."
        )


def _check_coordinates(name: str, field: Field, flags: str, notes: Notes) -> None:
    if field.shape and (_COORDINATES.search(name) or field.shape[1:] in ((2,), (4,))):
        notes.notice(
            f"{flags} can change the images, and not {name}. If it has places in pixels, such as "
            "boxes, they no longer match: keep the images' size."
        )
