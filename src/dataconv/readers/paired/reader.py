"""The reader for samples of several files. A tuple of --field choices says all about a layout."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from dataconv import columns
from dataconv.columns import Batch, Column
from dataconv.errors import BadSample, UsageError
from dataconv.fields import BOXES, INPUT, KEY
from dataconv.messages import LeftOut, some
from dataconv.options import FieldChoice
from dataconv.readers.base import (
    PART_BYTES,
    Found,
    Part,
    Plan,
    Reader,
    Source,
    file_column,
)
from dataconv.readers.paired.boxes import Boxes, box_columns
from dataconv.readers.paired.contents import NOUNS, Family, FileParser
from dataconv.readers.paired.field_values import FieldValues
from dataconv.readers.paired.file_fields import ALL_OTHERS, FileFields, Group, groups_of, json_files
from dataconv.readers.paired.partners import Partners
from dataconv.readers.paired.patterns import keys_of, plain_pattern
from dataconv.readers.paired.split_lists import splits_from_name_lists
from dataconv.readers.paired.target import labels_and_columns, without_label_file
from dataconv.readers.per_file import (
    PerFileReader,
    label_column,
    runs_of,
)
from dataconv.readers.splits import any_split, find_splits
from dataconv.readers.unpaired import ask_for_fields
from dataconv.storage.files import Files
from dataconv.tasks import run_in_order

_OF_VOC = re.compile(r"(^|/)(Annotations|ImageSets|Segmentation(Class|Object))/", re.IGNORECASE)
# For each field, how its files are read; None if its values are known already.
_Layout = dict[str, FileParser | None]


class _Sample(NamedTuple):
    """`values` has paths until the files are read. `origins` are the files that they come from."""

    path: str
    values: dict[str, Any]
    origins: dict[str, str]


@dataclass(frozen=True)
class PairedReader(Reader[_Layout]):
    choices: tuple[FieldChoice, ...]
    # The --label-file is among the choices, as COCO's JSON is.
    has_label_file: bool = False

    understands = PerFileReader.understands | {"field", "encoding"}

    def inspect(self, source: Source) -> Plan[_Layout]:
        files, groups = source.files, groups_of(source.files, self.choices)
        source = replace(source, files=files.where(groups[INPUT].keys.__contains__))
        if self.has_label_file:
            source = without_label_file(source)
        planner = FileFields(source, files, self.choices)
        named = [choice for choice in self.choices if choice.name not in groups]
        documents = {own: found for own in named if (found := json_files(source, own))}
        in_tables = [choice for choice in named if choice not in documents]

        partners = [group for name, group in groups.items() if name != INPUT]
        for group in partners if groups[INPUT].choice is ALL_OTHERS else ():
            _refuse_other_splits(source, group)
        by_folder = find_splits(source)
        annotated = dict(
            planner.annotations(own, *found, by_folder) for own, found in documents.items()
        )
        splits: Sequence[str | None] = by_folder
        if not any(splits) and (annotated or partners):
            named_by = next(iter(annotated.values())).splits if annotated else []
            splits, lists = _listed_splits(source, named_by, partners) or (splits, ())
            planner.side_files += lists

        fields = {INPUT: planner.plan(groups[INPUT])}
        fields[INPUT].values = source.files.paths
        strays = []
        for group in partners:
            name = group.choice.name
            paired = Partners(source, files, groups[INPUT], group)
            is_yolo = name == BOXES and group.family is Family.TEXT
            fields[name] = planner.plan(group)
            noun = NOUNS.get(fields[name].plan.kind or "", "partner")
            fields[name].values = paired.values(splits, noun, is_yolo)
            strays += paired.strays(splits)
        for choice, entries in annotated.items():
            fields[choice.name] = planner.from_annotations(choice, entries, splits)
        described, splits, labels = labels_and_columns(source, splits, in_tables, fields)
        fields |= described

        side_files = (*planner.side_files, *labels.files)
        _account_for_annotations(source, set(side_files))
        plans = {name: own.plan for name, own in fields.items()}
        for own_field in fields.values():
            if taken := own_field.companions.keys() & fields.keys():
                raise UsageError(
                    f"--field: boxes come with a field {some(taken)}. Choose another name."
                )
            plans |= own_field.companions
        return Plan(
            {name: own.parser for name, own in fields.items()},
            _parts(files, source.files, splits, fields, strays),
            plans,
            side_files=side_files,
            label_name=",".join(labels.columns or ()) or None,
            has_file_per_sample=True,
        )

    def read(self, plan: Plan[_Layout], part: Part) -> Iterator[Found]:
        files, loaded, size = part.files, [], 0

        def load(sample: _Sample | BadSample) -> tuple[_Sample | BadSample, list[Found]]:
            remarks: list[Found] = []
            if isinstance(sample, BadSample):
                return sample, remarks
            values = dict(sample.values)
            for name, value in sample.values.items():
                if isinstance(value, BadSample):
                    return value.within(sample.path), []
                if isinstance(value, str) and (parser := plan.layout[name]):
                    try:
                        values[name] = parser.read(files, value, remarks)
                    except BadSample as bad:
                        return bad.within(value), []
                remarks += values[name].remarks if isinstance(values[name], Boxes) else []
            return sample._replace(values=values), remarks

        readers = files.tree.readers
        with ThreadPoolExecutor(readers) if readers > 1 else nullcontext() as threads:
            for sample, remarks in run_in_order(threads, load, part.detail, 2 * readers):
                yield from remarks
                if isinstance(sample, BadSample):
                    yield sample
                    continue
                loaded.append(sample)
                size += sum(map(_size_of, sample.values.values()))
                if size >= 4 * PART_BYTES:
                    yield from _batches(files, loaded, plan.layout)
                    loaded, size = [], 0
        yield from _batches(files, loaded, plan.layout)


def _refuse_other_splits(source: Source, group: Group) -> None:
    """With y=train_masks and no pattern for x, the files of val_masks would be inputs."""
    what = plain_pattern(source.files, group.choice.what)
    if (wider := any_split(what)) not in (what, "*"):
        if alike := keys_of(source.files.paths, wider):
            problem = f"{some(alike, 1)} would be an input, though it is named like {what}"
            raise ask_for_fields(source, problem, [[group.choice._replace(what=wider)]])


def _account_for_annotations(source: Source, used: Collection[str]) -> None:
    """VOC has files for several tasks, which belong to the samples though no field takes them."""
    paths = [p for p in source.others.paths if p not in used and _OF_VOC.search(p)]
    source.notes.leave_out(LeftOut("file", "of annotations or lists that no field uses", paths))


def _listed_splits(
    source: Source, by_json: list[str | None], partners: list[Group]
) -> tuple[list[str | None], tuple[str, ...]] | None:
    """The splits of files in one folder: by the JSON that has each, or by lists of names."""
    if len(named := list(dict.fromkeys(filter(None, by_json)))) < 2 or not source.may_have_splits:
        has_masks = any(group.family is Family.IMAGE for group in partners)
        return splits_from_name_lists(source, has_masks)
    source.notes.guess(f"the JSON files have the splits {', '.join(named)}", "--field")
    unlisted = [path for path, split in zip(source.files.paths, by_json, strict=True) if not split]
    source.notes.leave_out(LeftOut("file", "in none of the splits' JSON files", unlisted))
    return by_json, ()


def _parts(
    files: Files,
    inputs: Files,
    splits: Sequence[str | None],
    fields: dict[str, FieldValues],
    strays: list[tuple[str, BadSample]],
) -> Iterator[Part]:
    """Each part has all its samples' files, so that it is read again if any of them changes."""
    places = {path: number for number, path in enumerate(files.paths)}
    # These come first, so that the run stops at once.
    for split in dict.fromkeys(split for split, _ in strays):
        bad = [own for its, own in strays if its == split]
        yield Part(files.pick([places[own.file] for own in bad]), split, bad)
    for split, numbers in runs_of(inputs, splits):
        samples, paths = [], []
        for number in numbers:
            sample = _Sample(inputs.paths[number], {}, {})
            for name, own in fields.items():
                if (value := own.values[number]) is None:
                    continue
                sample.values[name] = value
                if own.parser and isinstance(value, str):
                    paths.append(value)
                    sample.origins[name] = value
                elif own.parser or own.origins:
                    sample.origins[name] = own.origins[number] if own.origins else ""
            samples.append(sample)
        yield Part(files.pick([places[path] for path in dict.fromkeys(paths)]), split, samples)


def _size_of(value: object) -> int:
    return len(value) if isinstance(value, bytes | str) else getattr(value, "nbytes", 0)


def _batches(files: Files, samples: list[_Sample], layout: _Layout) -> Iterator[Batch]:
    def signature(sample: _Sample) -> list[object]:
        """A column's arrays share their dtype and their number of axes."""
        return [(v.dtype, v.ndim) for v in sample.values.values() if isinstance(v, np.ndarray)]

    for _, group in groupby(samples, signature):
        run = list(group)
        batch: Batch = {}
        for name in run[0].values:
            values, parser = [sample.values[name] for sample in run], layout[name]
            if isinstance(values[0], Boxes):
                batch |= box_columns(values, bool(parser and parser.family is Family.XML))
            else:
                batch[name] = _column(values)
            if name == INPUT:
                batch[KEY] = columns.from_strings([files.key(sample.path) for sample in run])
            elif name in run[0].origins:
                paths = [files.key(sample.origins[name]) for sample in run]
                batch[file_column(name)] = columns.from_strings(paths)
        yield batch


def _column(values: list[Any]) -> Column:
    if isinstance(values[0], bytes):
        return columns.from_files(values)
    return label_column(values)
