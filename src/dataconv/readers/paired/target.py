"""Where a paired sample's label comes from if its files give no target, and its tables' fields."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

from dataconv.errors import BadSample, DataconvError, UsageError
from dataconv.fields import BOXES, LABEL
from dataconv.messages import Notes, some
from dataconv.options import FieldChoice
from dataconv.readers.base import FieldPlan, Source
from dataconv.readers.class_folders import SUBJECT, class_names_of
from dataconv.readers.json_rows import is_json
from dataconv.readers.labels import FoundLabels
from dataconv.readers.paired.column_fields import Tables, metadata_files
from dataconv.readers.paired.field_values import FieldValues
from dataconv.readers.paired.file_fields import nothing_named
from dataconv.readers.per_file import label_plan, splits_and_labels
from dataconv.readers.side_files import named_tables
from dataconv.readers.splits import split_of

# What file names begin with that is no class: a year, a date, or a camera's prefix.
_NO_CLASS = re.compile(r"\d{4,}|im(g|age)|dsc\w?|dji|pxl|frame|photo|pic|screenshot", re.IGNORECASE)


def labels_and_columns(
    source: Source, splits: Sequence[str | None], choices: list[FieldChoice], taken: Collection[str]
) -> tuple[dict[str, FieldValues], Sequence[str | None], FoundLabels]:
    """The further fields, the splits, and what is known of the labels' files.

    `choices` are those that name no files, and `taken` the fields that files give.
    """
    options = source.options.labels
    by_path = options.label_regex or options.label_from not in (None, "none")
    target = min({LABEL, BOXES} & {*taken, *(choice.name for choice in choices)}, default=None)
    if target and (by_path or options.label or (options.label_file and not choices)):
        raise UsageError(
            f"Expected one source for the labels, found the field {target} and a --label flag. "
            "Leave one out, or give the field another name, as in --field mask:mask=masks."
        )
    if target in taken and 0 < len(folders := class_names_of(source)) < len(source.files):
        source.notes.notice(
            f"The folders {some(folders)} give no labels, as the target is {target}. Each "
            "sample's key is its path."
        )
    is_open = not (options.label_file or options.label_from or options.label_regex)
    metadata = metadata_files(source.others) if is_open else []
    if metadata and options.label and not choices and _is_labelled_without(source, metadata):
        metadata = []  # --label names a column of that other table.
    has_tables = bool(choices or metadata or is_json(options.label_file))
    if has_tables and options.label and not by_path:
        choices, target = [*choices, FieldChoice(LABEL, None, options.label)], LABEL
    is_elsewhere = not target and bool(
        not has_tables
        or options.label_from
        or options.label_regex
        or (is_open and _has_other_labels(source, metadata))
    )
    fields: dict[str, FieldValues] = {}
    found = FoundLabels(None)
    if has_tables and (tables := _tables(source, splits, bool(choices) or not is_elsewhere)):
        takes_all = bool(metadata) and not choices
        fields = tables.fields(choices, not (target or is_elsewhere), takes_all, taken)
        found = FoundLabels(None, tables.files, tables.label_titles)
        others = source.others.where(lambda path: path not in tables.files)
        source = replace(without_label_file(source), others=others)
    elif choices:
        raise nothing_named(source, choices[0])
    if is_elsewhere:
        own, labels = splits_and_labels(source, has_own_labels=False)
        splits, found = (
            own if any(own) else splits,
            labels._replace(files=(*found.files, *labels.files)),
        )
    if found.labels:
        fields[LABEL] = FieldValues(label_plan(found) or FieldPlan(), found.labels)
    return fields, splits, found


def try_labels(source: Source) -> FoundLabels | None:
    """The labels that the inputs alone would get from tables or their names. It says nothing."""
    try:
        found = splits_and_labels(replace(source, notes=Notes(quiet=True)), False)[1]
    except DataconvError:
        return None
    labels = [label for label in found.labels or () if not isinstance(label, BadSample | None)]
    names = set(map(str, labels))
    if found.files:
        # A table of one class is more likely one of boxes.
        return found if len(names) > 1 else None
    lacking = sum(isinstance(label, BadSample) for label in found.labels or ())
    are_classes = not all(_NO_CLASS.fullmatch(name) or SUBJECT.fullmatch(name) for name in names)
    return found if are_classes and not found.are_folders and 10 * lacking < len(labels) else None


def _has_other_labels(source: Source, metadata: list[str]) -> bool:
    """Class folders come before any table, and all other labels before metadata."""
    if class_names_of(source):
        return True
    # A table that is named as one of labels counts even if it raises a question.
    has_table = any(not split_of(source, path) for path in named_tables(source))
    return bool(metadata) and (has_table or _is_labelled_without(source, metadata))


def _is_labelled_without(source: Source, metadata: list[str]) -> bool:
    found = try_labels(source)
    return found is not None and set(metadata).isdisjoint(found.files)


def _tables(source: Source, splits: Sequence[str | None], are_needed: bool) -> Tables | None:
    try:
        found = Tables.find(source, splits)
    except DataconvError as error:
        if are_needed or isinstance(error, UsageError):
            raise
        source.notes.notice(f"The metadata is left out, as it can't be read. {error}")
        return None
    return found if found.tables else None


def without_label_file(source: Source) -> Source:
    labels = replace(source.options.labels, label_file=None)
    return replace(source, options=replace(source.options, labels=labels))
