"""Where a paired sample's label comes from if its files give no target, and its tables' fields."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from dataconv.errors import DataconvError, UsageError
from dataconv.fields import BOXES, LABEL
from dataconv.messages import Notes, some
from dataconv.options import FieldChoice
from dataconv.readers.base import FieldPlan, Source
from dataconv.readers.class_folders import class_names_of
from dataconv.readers.json_rows import is_json
from dataconv.readers.labels import FoundLabels, splits_from_lists
from dataconv.readers.paired.column_fields import Tables, metadata_files
from dataconv.readers.paired.field_values import FieldValues
from dataconv.readers.paired.file_fields import nothing_named
from dataconv.readers.per_file import label_plan, splits_and_labels
from dataconv.readers.side_files import named_tables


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
    has_metadata = is_open and bool(metadata_files(source.others))
    has_tables = bool(choices or has_metadata or is_json(options.label_file))
    if has_tables and options.label and not by_path:
        choices, target = [*choices, FieldChoice(LABEL, None, options.label)], LABEL
    is_elsewhere = not target and bool(
        not has_tables
        or options.label_from
        or options.label_regex
        or (is_open and _has_other_labels(source, has_metadata))
    )
    fields: dict[str, FieldValues] = {}
    found = FoundLabels(None)
    if has_tables and (tables := _tables(source, splits, bool(choices) or not is_elsewhere)):
        takes_all = has_metadata and not choices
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


def _has_other_labels(source: Source, has_metadata: bool) -> bool:
    """Class folders come before any table, and tables and lists of labels before metadata."""
    trial = replace(source, notes=Notes(quiet=True))
    return bool(
        class_names_of(source)
        or (has_metadata and (named_tables(source) or splits_from_lists(trial)))
    )


def _tables(source: Source, splits: Sequence[str | None], are_needed: bool) -> Tables | None:
    try:
        found = Tables.find(source, splits)
    except DataconvError as error:
        if are_needed:
            raise
        source.notes.notice(f"The metadata is left out, as it can't be read. {error}")
        return None
    return found if found.tables else None


def without_label_file(source: Source) -> Source:
    labels = replace(source.options.labels, label_file=None)
    return replace(source, options=replace(source.options, labels=labels))
