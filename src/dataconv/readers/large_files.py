"""Running a `LargeFileReader`: its files are cut into parts here, and read in the workers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import IO, Any

import numpy as np

from dataconv import columns
from dataconv.errors import BadSample, UsageError, naming_file
from dataconv.fields import INPUT, LABEL
from dataconv.messages import LeftOut, Notes, shell_word, some
from dataconv.options import FieldChoice, ReadOptions, Selection
from dataconv.readers.base import FieldPlan, Found, Part, Plan, Source
from dataconv.readers.class_folders import class_names_of
from dataconv.readers.delimited.cells import Label
from dataconv.readers.delimited.left_out import EMPTY, lines_left_out
from dataconv.readers.label_guess import is_named_as_classes, is_named_as_id
from dataconv.readers.labels import find_labels
from dataconv.readers.objects.batches import batches_of
from dataconv.readers.objects.choose_roles import choose_roles, typical_first
from dataconv.readers.objects.records import FEATURE_WORDS, member_names, members_of, named_like
from dataconv.readers.objects.roles import MemberRoles
from dataconv.readers.per_file import label_column
from dataconv.readers.plugin import (
    Plugin,
    PluginReader,
    RecordLayout,
    RecordParser,
    as_bad_sample,
)
from dataconv.readers.record_tables import RecordTable, sampled_columns
from dataconv.readers.sampled_column import ColumnType, SampledColumn, are_sentences
from dataconv.readers.selection import (
    LABEL_WORDS,
    kind_given,
    plain,
    select,
    with_x_and_y,
    words_in,
)
from dataconv.readers.splits import find_splits, named_as_collections
from dataconv.readers.table_columns import TABLE_OPTIONS, choose_columns
from dataconv.storage.files import Files

_ROWS_SEEN, _RECORDS_SEEN = 2000, 16
_WORD_LISTS = frozenset("tokens words messages conversation conversations dialog".split())
_REPLIES = frozenset("answer completion response output summary translation reply tgt".split())

Roles = MemberRoles | RecordTable


@dataclass(frozen=True)
class _Task:
    """`part` is the plugin's own. `label` is that of the whole file, if its name gives one."""

    part: Any
    roles: Roles
    label: Label


class LargeFilePluginReader(PluginReader):
    """Many files of one sample each are read as any other plugin's are."""

    understands = PluginReader.understands | TABLE_OPTIONS

    def inspect(self, source: Source) -> Plan[Any]:
        plugin, files, options = self.made_for(source), source.files, source.options
        if len(files) > 1 and not (named_as_collections(files) or options.selection.group_by):
            if all(len(_first_records(plugin, files, path, 2)) < 2 for path in files.spread(5)):
                parser = RecordParser(partial(_all_samples, plugin), plugin.name)
                return self.plan_records(source, parser)
        if options.labels.label_file:
            raise UsageError(
                "The label of a file's many records is a member. Name it with --label."
            )
        splits, labels = find_splits(source, many_in_a_file=True), None
        is_by_name = options.labels.label_regex or options.labels.label_from not in (None, "none")
        if is_by_name or _lie_in_class_folders(plugin, source):
            labels = find_labels(source, splits).labels
            options = replace(options, selection=options.selection.without_label())
        paths = [path for path, split in zip(files.paths, splits, strict=True) if split == "train"]
        found = (
            (own, _first_records(plugin, files, own, _ROWS_SEEN)) for own in paths or files.paths
        )
        path, records = first = next(found)
        while all(isinstance(own, BadSample) for own in records):
            if (following := next(found, None)) is None:
                path, records = first
                break
            path, records = following
        with naming_file(files.tree.show(path)):
            roles, fields = self._roles(replace(source, options=options), path, records)
        parts = _parts(plugin, files, splits, roles, labels)
        return Plan(plugin, parts, fields, label_name=",".join(_label_names(roles)) or None)

    def _roles(
        self, source: Source, path: str, records: list[Any]
    ) -> tuple[Roles, dict[str, FieldPlan]]:
        options, notes, records = source.options, source.notes, typical_first(records)
        selection, names = with_x_and_y(options.selection), member_names(records[0])
        if not (selection.label or selection.unlabelled or named_like(names, LABEL_WORDS)):
            replies = [n for n in names if plain(n) in _REPLIES and n != selection.features]
            if len(replies) == 1 < len(names):
                notes.guess(f"the label is {replies[0]}", "--label, --label-from none")
                selection = replace(selection, label=replies[0])
                options = replace(options, selection=selection)
        if (seen := sampled_columns(records)) and _are_a_table(seen, options):
            roles = choose_columns(seen, selection, notes, source.files.tree.show(path))
            fields = {INPUT: FieldPlan(columns=roles.feature_names)} | roles.plans({})
            return RecordTable(roles, None if options.arrays.dtype else roles.float_dtype), fields
        options = replace(options, selection=_with_text_as_input(selection, records, notes))
        members = choose_roles(records[:_RECORDS_SEEN], options, notes, path)
        fields = members.plans_with_store(records[:1], options, notes)
        return self.with_text_dtype(members, records, options), fields

    def read(self, plan: Plan[Any], part: Part) -> Iterator[Found]:
        if isinstance(plan.layout, RecordLayout):
            yield from super().read(plan, part)
            return
        task, path = part.detail, part.files.paths[0]
        key, records, empty = part.files.key(path), [], []
        with part.files.tree.open(path) as file, as_bad_sample(plan.layout.name):
            for number, record in plan.layout.samples(file, task.part):
                if not isinstance(number, int | np.integer):
                    raise UsageError(
                        f"{plan.layout.name}.samples: expected each sample after its line or "
                        "place, as enumerate gives them; found no whole number there."
                    )
                if isinstance(record, BadSample):
                    yield record if record.line else record.within(f"{key}:{number}")
                elif isinstance(record, LeftOut):
                    yield record
                elif record is None:
                    empty.append(int(number))
                else:
                    records.append((int(number), record))
        yield lines_left_out(EMPTY, path, empty)
        if isinstance(task.roles, RecordTable):
            batches = task.roles.read(records, key)
        else:
            batches = batches_of(((f"{key}:{n}", record) for n, record in records), task.roles)
        for found in batches:
            if isinstance(found, dict) and task.label is not None and columns.length_of(found):
                found[LABEL] = label_column([task.label] * columns.length_of(found))
            yield found


def _all_samples(plugin: Plugin, file: IO[bytes]) -> Iterator[Any]:
    for part in list(plugin.parts(file)):
        file.seek(0)
        yield from (record for _, record in plugin.samples(file, part) if record is not None)


def _first_records(plugin: Plugin, files: Files, path: str, count: int) -> list[Any]:
    """Those of a file's first part. A BadSample stands for one that can't be read."""
    try:
        with as_bad_sample(plugin.name), files.tree.open(path) as file:
            for part in list(islice(plugin.parts(file), 1)):
                file.seek(0)
                found = (record for _, record in plugin.samples(file, part))
                return list(islice((r for r in found if not isinstance(r, LeftOut | None)), count))
    except BadSample as bad:
        return [bad]
    return []


def _lie_in_class_folders(plugin: Plugin, source: Source) -> bool:
    """Whether the files' folders are all that could be their labels."""
    selection, files = with_x_and_y(source.options.selection), source.files
    if (
        selection.label
        or selection.unlabelled
        or named_as_collections(files)
        or not class_names_of(source)
    ):
        return False
    names = [
        n for own in _first_records(plugin, files, files.paths[0], 1) for n in member_names(own)
    ]
    return not (named_like(names, LABEL_WORDS | _REPLIES) or any(map(is_named_as_classes, names)))


def _are_a_table(seen: list[SampledColumn], options: ReadOptions) -> bool:
    """Whether x is made of several members, rather than being one text."""
    selection = with_x_and_y(options.selection)
    by_name = {plain(column.name or ""): column for column in seen}
    if selection.group_by or selection.features:
        named = by_name.get(plain(selection.features or ""))
        return named is None or named.type is ColumnType.NUMBER or named.has_lists
    others = [own for name, own in by_name.items() if name != plain(selection.label or "")]
    numbers = [
        own
        for own in others
        if own.type is ColumnType.NUMBER
        and LABEL_WORDS.isdisjoint(words_in(own.name or ""))
        and not is_named_as_id(own.name or "")
    ]
    has_text = "text" in by_name or any(own.has_sentences for own in others)
    return len(numbers) > 1 or not (has_text or len(others) == 1)


def _with_text_as_input(selection: Selection, records: list[Any], notes: Notes) -> Selection:
    """With the one text as x, and not a number beside it. Words or messages are stored as JSON."""
    rows = [members_of(record) for record in records[:_RECORDS_SEEN] if isinstance(record, dict)]
    whole, taken = rows[0] if rows else {}, {own.what for own in selection.fields}
    for what in (selection.label, selection.drop):
        with suppress(UsageError):  # Choosing the roles says what is wrong with it.
            taken |= {list(whole)[place] for place in select(what, list(whole), "", "")}
    first = {name: own for name, own in whole.items() if name not in taken}
    lists = [
        n
        for n, own in first.items()
        if isinstance(own, list) and own and isinstance(own[0], str | dict)
    ]
    name = selection.features
    if name is None:
        free = first.keys() - named_like(first, LABEL_WORDS)
        texts = [
            n
            for n in first
            if n in free and are_sentences([row[n] for row in rows if isinstance(row.get(n), str)])
        ]
        arrays = [n for n in free if isinstance(first[n], list) and n not in lists]
        numbers = [n for n in free if isinstance(first[n], int | float) and not is_named_as_id(n)]
        found = [
            n for n in lists if plain(n) in _WORD_LISTS and not named_like(arrays, FEATURE_WORDS)
        ]
        if not (found or arrays):
            found = [n for n in first if plain(n) == "text"] or (texts if len(numbers) < 2 else [])
        if len(found) > 1:
            flags = "".join(f"\n  --features {shell_word(own)}" for own in found[:5])
            raise BadSample(f"x could be any of {some(found, 5)}. Choose one:{flags}")
        name = next(iter(found), None)
        if name:
            notes.guess(f"x is {name}", "--features")
    if name not in lists or kind_given(selection, INPUT):
        return replace(selection, features=name)
    notes.notice(f"Each list in {name} is stored as JSON text, which json.loads gives back.")
    others = (own for own in selection.fields if own.name != INPUT)
    return replace(selection, features=None, fields=(FieldChoice(INPUT, "text", name), *others))


def _label_names(roles: Roles) -> list[str]:
    return (
        roles.roles.label_names
        if isinstance(roles, RecordTable)
        else [*roles.fields.get(LABEL, ())]
    )


def _roles_in(plugin: Plugin, one: Files, roles: Roles) -> Roles:
    """The file of a test split may lack the label."""
    records = _first_records(plugin, one, one.paths[0], _RECORDS_SEEN)
    names = {
        name for own in records if not isinstance(own, BadSample) for name in member_names(own)
    }
    if not names or not names.isdisjoint(_label_names(roles)):
        return roles
    if isinstance(roles, RecordTable):
        return roles.without_label()
    fields = {name: own for name, own in roles.fields.items() if name != LABEL}
    return replace(roles, fields=fields, uses_all=False, unset=tuple(_label_names(roles)))


def _parts(
    plugin: Plugin, files: Files, splits: list[str], roles: Roles, labels: list[Label] | None
) -> Iterator[Part]:
    total = sum(files.stamp(path)[0] for path in files.paths) or 1
    for number, (path, split) in enumerate(zip(files.paths, splits, strict=True)):
        one, label, done = files.pick([number]), labels[number] if labels else None, 0
        own = roles if split in ("", "train") else _roles_in(plugin, one, roles)
        try:
            if isinstance(label, BadSample):
                raise label
            with as_bad_sample(plugin.name), files.tree.open(path) as file:
                for part in plugin.parts(file):
                    # How far the plugin has read is all that shows the progress.
                    share, done = max(0, file.tell() - done) / total, max(done, file.tell())
                    yield Part(one, split, _Task(part, own, label), share)
        except BadSample as bad:
            yield Part(one, split, bad, 0)
