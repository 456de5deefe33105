"""Running a `LargeFileReader`: its files are cut into parts here, and read in the workers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import IO, Any

from dataconv import columns
from dataconv.errors import BadSample, UsageError, naming_file
from dataconv.fields import INPUT, LABEL
from dataconv.messages import LeftOut
from dataconv.options import ReadOptions
from dataconv.readers.base import FieldPlan, Found, Part, Plan, Source
from dataconv.readers.delimited.cells import Label
from dataconv.readers.delimited.left_out import EMPTY, lines_left_out
from dataconv.readers.label_guess import ID_WORDS
from dataconv.readers.labels import find_labels
from dataconv.readers.objects.batches import batches_of
from dataconv.readers.objects.choose_roles import choose_roles, typical_first
from dataconv.readers.objects.records import member_names, named_like
from dataconv.readers.objects.roles import MemberRoles
from dataconv.readers.per_file import label_column
from dataconv.readers.plugin import (
    PluginReader,
    Portable,
    RecordLayout,
    RecordParser,
    as_bad_sample,
)
from dataconv.readers.record_tables import RecordTable, sampled_columns
from dataconv.readers.sampled_column import ColumnType, SampledColumn
from dataconv.readers.selection import LABEL_WORDS, plain, with_x_and_y, words_in
from dataconv.readers.splits import find_splits, named_as_collections
from dataconv.readers.table_columns import TABLE_OPTIONS, choose_columns
from dataconv.storage.files import Files

_ROWS_SEEN, _RECORDS_SEEN = 2000, 16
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
        if options.labels.label_regex or options.labels.label_from not in (None, "none"):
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
            is_wide = roles.needs_float64 or options.arrays.dtype
            fields = {INPUT: FieldPlan(columns=roles.feature_names)} | roles.plans({})
            return RecordTable(roles, "float64" if is_wide else "float32"), fields
        members = choose_roles(records[:_RECORDS_SEEN], options, notes, path)
        fields = members.plans_with_store(records[:1], options, notes)
        return self.with_dtype(members, records, options), fields

    def read(self, plan: Plan[Any], part: Part) -> Iterator[Found]:
        if isinstance(plan.layout, RecordLayout):
            yield from super().read(plan, part)
            return
        task, path = part.detail, part.files.paths[0]
        key, records, empty = part.files.key(path), [], []
        with part.files.tree.open(path) as file, as_bad_sample(plan.layout.name):
            for number, record in plan.layout.samples(file, task.part):
                if isinstance(record, BadSample):
                    yield record if record.line else record.within(f"{key}:{number}")
                elif isinstance(record, LeftOut):
                    yield record
                elif record is None:
                    empty.append(number)
                else:
                    records.append((number, record))
        yield lines_left_out(EMPTY, path, empty)
        if isinstance(task.roles, RecordTable):
            batches = task.roles.read(records, key)
        else:
            batches = batches_of(((f"{key}:{n}", record) for n, record in records), task.roles)
        for found in batches:
            if isinstance(found, dict) and task.label is not None and columns.length_of(found):
                found[LABEL] = label_column([task.label] * columns.length_of(found))
            yield found


def _all_samples(plugin: Portable, file: IO[bytes]) -> Iterator[Any]:
    for part in list(plugin.plugin.parts(file)):
        file.seek(0)
        yield from (record for _, record in plugin.samples(file, part) if record is not None)


def _first_records(plugin: Portable, files: Files, path: str, count: int) -> list[Any]:
    """Those of a file's first part. A BadSample stands for one that can't be read."""
    try:
        with as_bad_sample(plugin.name), files.tree.open(path) as file:
            for part in list(islice(plugin.plugin.parts(file), 1)):
                file.seek(0)
                found = (record for _, record in plugin.samples(file, part))
                return list(islice((r for r in found if not isinstance(r, LeftOut | None)), count))
    except BadSample as bad:
        return [bad]
    return []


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
        and (ID_WORDS | LABEL_WORDS).isdisjoint(words_in(own.name or ""))
    ]
    has_text = "text" in by_name or any(own.has_sentences for own in others)
    return len(numbers) > 1 or not (has_text or len(others) == 1)


def _label_names(roles: Roles) -> list[str]:
    return (
        roles.roles.label_names
        if isinstance(roles, RecordTable)
        else [*roles.fields.get(LABEL, ())]
    )


def _roles_in(plugin: Portable, one: Files, roles: Roles) -> Roles:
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
    plugin: Portable, files: Files, splits: list[str], roles: Roles, labels: list[Label] | None
) -> Iterator[Part]:
    total = sum(files.stamp(path)[0] for path in files.paths) or 1
    for number, (path, split) in enumerate(zip(files.paths, splits, strict=True)):
        one, label, done = files.pick([number]), labels[number] if labels else None, 0
        own = roles if split in ("", "train") else _roles_in(plugin, one, roles)
        try:
            if isinstance(label, BadSample):
                raise label
            with as_bad_sample(plugin.name), files.tree.open(path) as file:
                for part in plugin.plugin.parts(file):
                    # How far the plugin has read is all that shows the progress.
                    share, done = max(0, file.tell() - done) / total, max(done, file.tell())
                    yield Part(one, split, _Task(part, own, label), share)
        except BadSample as bad:
            yield Part(one, split, bad, 0)
