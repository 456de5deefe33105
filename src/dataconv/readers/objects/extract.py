"""From the samples that were found in an object to batches and parts, in this process."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from dataconv import columns
from dataconv.columns import Batch
from dataconv.errors import BadSample, UsageError
from dataconv.fields import INPUT, KEY, LABEL
from dataconv.messages import LeftOut, Notes
from dataconv.options import ReadOptions
from dataconv.readers import hugging_face
from dataconv.readers.arrow_records import cells_of
from dataconv.readers.arrow_tables import is_flat, read_frame, survey_frame
from dataconv.readers.base import PART_BYTES, FieldPlan, Found, Part
from dataconv.readers.objects import structure
from dataconv.readers.objects.batches import batches_of
from dataconv.readers.objects.choose_roles import (
    ACCOUNTED,
    choose_roles,
    may_be_label,
    typical_first,
)
from dataconv.readers.objects.detection import until_boxes
from dataconv.readers.objects.records import WHOLE, is_single, keyed, member_names, members_of
from dataconv.readers.objects.roles import MemberRoles, stacked
from dataconv.readers.objects.structure import Samples
from dataconv.readers.objects.values import as_text, is_array, is_instance, to_value
from dataconv.readers.selection import asked_fields, select
from dataconv.readers.table_columns import ColumnRoles, choose_columns
from dataconv.storage.files import Files

_MOST_ROWS = 65_536
_EXAMPLES = 8

_MOST_HELD = 65_536

# A split, something found in it, and the share of the whole that is done.
Step = tuple[str, Found, float]


@dataclass
class Extractor:
    """Makes batches of one source's objects, and decides the roles when it first meets a structure.

    `names` are lists of class names by member. `fields` is what the objects have shown so far; it
    is replaced and never changed, so that parts can keep it.
    """

    options: ReadOptions
    notes: Notes
    names: dict[str, list[str]] = field(default_factory=dict)
    fields: Mapping[str, FieldPlan] = field(default_factory=dict)
    # Whether --each batch would take the source's items apart.
    may_get_batches: bool = False
    # The names of members' numbers, where the source declares them.
    classes: Mapping[str, list[str]] = field(default_factory=dict)
    _roles: dict[tuple[str, ...], MemberRoles] = field(default_factory=dict)
    _columns: dict[tuple[str, ...], ColumnRoles] = field(default_factory=dict)

    def _known(self, name: str) -> FieldPlan:
        return self.fields.get(name, FieldPlan())

    def _learn(self, name: str, **facts: Any) -> None:
        self.fields = {**self.fields, name: replace(self._known(name), **facts)}

    def _learn_plans(self, plans: Mapping[str, FieldPlan]) -> None:
        for name, plan in plans.items():
            # A Dataset's `classes` are those of its pictures, whatever its masks number.
            known = None if plan.kind in ("mask", "image") else self._known(name).classes
            self.fields = {**self.fields, name: replace(plan, classes=plan.classes or known)}

    def roles(self, examples: list[Any], where: str, whole: Any = None) -> MemberRoles:
        """The roles in the typical record among a few."""
        record = (records := typical_first(examples))[0]
        # Members that are None count too, as each is to be accounted for.
        if (members := (*member_names(record), "", *members_of(record))) not in self._roles:
            roles = choose_roles(
                records, self.options, self.notes, where, whole, classes=self.classes
            )
            self._roles[members] = roles
            self._learn_plans(roles.plans)
            if not self._known(INPUT).store:
                self._learn(INPUT, store=roles.store([record], self.options, self.notes))
            if roles.target:  # The flags for the label then apply to the boxes' classes.
                self.fields = {name: own for name, own in self.fields.items() if name != LABEL}
            elif not self._known(LABEL).classes:
                label = roles.fields.get(LABEL, ())
                self._learn(LABEL, classes=structure.classes_for(self.names, label))
        unused = [n for n, names in self.names.items() if names != self._known(LABEL).classes]
        self.notes.leave_out(LeftOut("list", "of class names that the label doesn't use", unused))
        return self._roles[members]

    def roles_of_records(self, records: list[Any], where: str, whole: Any = None) -> MemberRoles:
        """Like `roles`, with a notice if the records look like batches."""
        roles = self.roles(records, where, whole)
        if self.may_get_batches and (size := _batch_size(records, roles)):
            self.notes.notice(
                f"Each item looks like a batch of {size:,} samples, and is stored as one sample. "
                'Give each="batch" (--each batch) to store its samples, or each="sample" if it is '
                "one."
            )
        return roles

    def of_samples(
        self, samples: Samples, key: str, first: int = 0
    ) -> Iterator[tuple[Found, float]]:
        """Yield what is found, with the share that is done. Keys count from `first`."""
        self.names |= samples.names
        if samples.frame is not None:
            yield from self._of_frame(samples.frame, key, first)
        elif samples.rows is None:
            yield from self._of_columns(samples, key, first)
        else:
            total, done = count_of(samples), 0
            for found in self.of_records(records_of(samples.rows), key, first, samples.whole):
                done += columns.length_of(found) if isinstance(found, dict) else 0
                yield found, done / total if total else 0

    def of_records(
        self, records: Iterator[Any], key: str, first: int = 0, whole: Any = None
    ) -> Iterator[Found]:
        # Later records are not looked at, as a generator may change its earlier ones.
        head = list(islice(records, _EXAMPLES if isinstance(whole, list | tuple) else 1))
        while head and isinstance(head[-1], BadSample) and len(head) < 100:
            if not (more := list(islice(records, 1))):
                break
            head += more
        head = until_boxes(head, records)
        shown = whole if isinstance(whole, list) else None
        roles = self.roles_of_records(head, key or "a sample", shown)
        yield from batches_of(keyed(chain(head, records), key, first), roles)

    def _of_columns(self, samples: Samples, key: str, first: int) -> Iterator[tuple[Found, float]]:
        lists = {name: column for name, column in samples.columns.items() if column is not None}
        total, options = count_of(samples), self.options.selection
        if not total:
            raise structure.unknown_structure(samples.whole, "expected samples")
        cuts_columns = options.drop or asked_fields(options) or options.fields
        if list(lists) == [WHOLE] and getattr(lists[WHOLE], "ndim", 0) == 2 and cuts_columns:
            fields, sample_size = None, 8 * lists[WHOLE].shape[1]
        else:
            examples = _examples_in(samples.columns, total)
            roles = self.roles(examples, key or "the source", samples.whole)
            fields, first_members = roles.fields, roles.members_in(examples[0])
            sample_size = sum(_size(first_members.get(n)) for own in fields.values() for n in own)
        step = max(1, min(_MOST_ROWS, 2 * PART_BYTES // max(1, sample_size)))
        for start in range(0, total, step):
            stop = min(total, start + step)
            sliced = {name: column[start:stop] for name, column in lists.items()}
            if fields is None:
                batch: Batch | None = self._cut(sliced[WHOLE], key)
            else:
                batch = _as_batch(sliced, fields) if roles.are_plain else None
            if batch is not None:
                keys = columns.row_keys(key, first + np.arange(start, stop))
                yield batch | {KEY: batch.get(KEY, keys)}, stop / total
                continue
            rows = (
                dict(zip(sliced, row, strict=True)) for row in zip(*sliced.values(), strict=True)
            )
            for found in batches_of(keyed(rows, key, first + start), roles):
                yield found, stop / total

    def _cut(self, rows: Any, key: str) -> Batch:
        """The features and labels among the columns of a matrix."""
        values, options = np.asarray(to_value(rows)), self.options.selection
        names = [""] * values.shape[1]
        picks = {
            n: select(what, names, flag, key) for n, (what, flag) in asked_fields(options).items()
        }
        features, dropped = (
            picks.pop(INPUT, range(len(names))),
            select(options.drop, names, "--drop", key),
        )
        taken = {place for own in picks.values() for place in own}
        kept = [n for n in features if n not in taken and n not in dropped]
        rest = map(str, sorted(set(range(len(names))) - {*kept, *taken}))
        self.notes.leave_out(LeftOut("column", "by --features or --drop", list(rest)))
        # As in a table, one column is a vector.
        batch: Batch = {INPUT: values[:, kept]}
        batch |= {n: values[:, own[0] if len(own) == 1 else own] for n, own in picks.items()}
        if KEY in picks:
            batch[KEY] = columns.from_strings(
                ["/".join(map(str, row)) for row in values[:, picks[KEY]].tolist()]
            )
        return batch

    def _of_frame(self, frame: Any, key: str, first: int) -> Iterator[tuple[Found, float]]:
        table = _as_arrow(frame, self.notes)
        self.classes = {} if table is None else hugging_face.class_names(table.schema)
        steps = self._of_table(frame, table, key, first)
        # The roles are known once something has been found.
        head = list(islice(steps, 1))
        labels = [n for roles in self._roles.values() for n in roles.fields.get(LABEL, ())]
        labels += [name for roles in self._columns.values() for name in roles.label_names]
        labels = [n for n in dict.fromkeys(labels) if self.classes and n in table.column_names]
        column = hugging_face.class_column(labels, self.classes, self._known(LABEL))
        is_unlabelled = column is not None and hugging_face.has_no_labels(
            [table.column(column)], column, key, self.notes
        )
        for found, share in chain(head, steps):
            yield from ((own, share) for own in hugging_face.checked(found, column, is_unlabelled))

    def _of_table(
        self, frame: Any, table: Any, key: str, first: int
    ) -> Iterator[tuple[Found, float]]:
        if table is None or not is_flat(table.schema):
            names = table.column_names if table is not None else list(frame.columns)
            lists = {as_text(name): np.asarray(frame[name]) for name in names}
            if table is frame:  # NumPy would flatten its tensors.
                for own, column in zip(table.schema, table.columns, strict=True):
                    if "tensor" in str(own.type):
                        lists[own.name] = cells_of(own, column.combine_chunks())
            yield from self._of_columns(Samples(lists, columns=lists), key, first)
            return
        if not len(table):
            raise BadSample("expected rows, found an empty table")
        roles = self._column_roles(table, key)
        step = max(1, min(_MOST_ROWS, PART_BYTES // table.num_columns))
        for start in range(0, len(table), step):
            rows = table.slice(start, step)
            for found in read_frame(rows, roles, key, first + start + np.arange(len(rows))):
                yield found, (start + len(rows)) / len(table)

    def _column_roles(self, table: Any, key: str) -> ColumnRoles:
        """Every table must have the first one's features, but may lack its label."""
        if (names := tuple(table.column_names)) not in self._columns:
            labels = {name for own in self._columns.values() for name in own.label_names}
            lacks_label = bool(self._columns) and labels.isdisjoint(names)
            selection = (
                self.options.selection.without_label() if lacks_label else self.options.selection
            )
            seen, where = survey_frame(table), key or "the table"
            roles = choose_columns(seen, selection, self.notes, where, numbered=self.classes)
            expected, found = self._known(INPUT).columns, roles.feature_names
            if self._columns and found != expected:
                raise BadSample(f"expected the columns {expected}, not {found}")
            self._columns[names] = roles
            self._learn_plans(roles.plans(self.classes))
            self._learn(INPUT, columns=found)
        return self._columns[names]

    def parts(self, files: Files, steps: Iterator[Step], weight: float) -> Iterator[Part]:
        """Group what is found into parts of some megabytes, together `weight` of the source."""
        held: list[Found] = []
        size, number, split, done, reported = 0, 0, "", 0.0, 0.0

        def part() -> Part:
            share = weight * (done - reported)
            return Part(files, split, number, share, partial(_joined, held), self.fields)

        for own_split, found, share in steps:
            if held and (own_split != split or size >= PART_BYTES or len(held) >= _MOST_HELD):
                yield part()
                held, size, number, reported = [], 0, number + 1, done
            held.append(found)
            size += sum(c.nbytes for c in found.values()) if isinstance(found, dict) else 0
            split, done = own_split, max(done, share)
        if held:
            yield part()


def count_of(samples: Samples) -> int:
    """The number of samples, or 0 if that is not known."""
    lists = [samples.rows, samples.frame, *samples.columns.values()]
    try:
        return len(next(items for items in lists if items is not None))
    except TypeError:
        return 0


def with_labels(samples: Samples, labels: Any) -> Samples:
    lists = [column for column in (samples.rows, *samples.columns.values()) if column is not None]
    if len(lists) != 1 or WHOLE not in members_of(_first(lists[0])):
        raise UsageError("The samples have members of their own. Name the label with --label.")
    return Samples(samples.whole, columns={WHOLE: lists[0], LABEL: labels})


def is_indexed(rows: Any) -> bool:
    streams = is_instance(rows, "torch.utils.data", "IterableDataset")
    return hasattr(rows, "__getitem__") and hasattr(rows, "__len__") and not streams


def records_of(rows: Any, numbers: range | None = None) -> Iterator[Any]:
    """A Dataset's samples, with a BadSample for each at which it fails."""
    if not is_indexed(rows):
        yield from rows
        return
    for number in range(len(rows)) if numbers is None else numbers:
        try:
            yield rows[number]
        except Exception as error:
            yield BadSample(f"the Dataset raised {type(error).__name__}: {error}")


def _batch_size(records: list[Any], roles: MemberRoles) -> int:
    """How many samples each record holds, if it has a row of its input for each of its labels.

    Sequences with a label for each step look the same, but seldom have one length.
    """
    sizes = []
    for record in records if LABEL in roles.fields else ():
        x, y = (members_of(record).get(roles.fields[name][0]) for name in (INPUT, LABEL))
        rows, labels = (_outer_shape(own) for own in (x, y))
        is_image = len(rows) == 3 and rows[0] in (1, 3)
        if len(rows) < 2 or labels not in (rows[:1], (rows[0], 1)) or is_image:
            return 0
        sizes.append(rows[0])
    return sizes[0] if sizes and sizes[0] > 1 and len(set(sizes[:-1])) <= 1 else 0


def _outer_shape(thing: Any) -> tuple[int, ...]:
    if isinstance(thing, list | tuple) and thing:
        return (len(thing), *getattr(thing[0], "shape", () if is_single(thing[0]) else (0,)))
    return tuple(thing.shape) if is_array(thing) else ()


def _examples_in(lists: Mapping[str, Any], total: int) -> list[Any]:
    """The first records that some columns make."""
    first = {name: _example(name, column) for name, column in lists.items()}
    # Arrays are alike in every row, and those in files are costly to read.
    varying = {name: column for name, column in lists.items() if _holds_objects(column)}
    rows = range(1, total if varying else 0)
    others = (first | {name: column[row] for name, column in varying.items()} for row in rows)
    examples = until_boxes([first, *islice(others, _EXAMPLES - 1)], others)
    return [own for own in examples if all(own[n] is not None or first[n] is None for n in own)]


def _example(name: str, column: Any) -> Any:
    """A column's first item. Of labels it is the first that isn't None, so that they are found."""
    if column is None:
        return ACCOUNTED
    if (first := _first(column)) is None and may_be_label(name):
        return next((item for item in column[:] if item is not None), None)
    return first


def _holds_objects(column: Any) -> bool:
    return isinstance(column, list | tuple) or getattr(column, "dtype", None) == np.dtype(object)


def _first(column: Any) -> Any:
    first = column[0]
    return np.asarray(first) if isinstance(first, np.void) else first


def _size(thing: Any) -> int:
    return 8 * math.prod(thing.shape) if is_array(thing) else 1024 if isinstance(thing, list) else 8


def _as_batch(sliced: dict[str, Any], fields: dict[str, tuple[str, ...]]) -> Batch | None:
    """The batch, if its columns can be converted whole; else None."""
    batch: Batch = {}
    for name, own in fields.items():
        found: list[Any] = [_as_column(sliced[n]) if n in sliced else None for n in own]
        if any(column is None for column in found):
            return None
        batch[name] = found[0] if len(found) == 1 else stacked(found, name)
    return batch


def _as_column(items: Any) -> Any:
    if is_array(items) and getattr(items.dtype, "kind", "f") not in "OSU":
        return to_value(items)
    kinds = set(map(type, items))
    if all(issubclass(kind, str) for kind in kinds):
        return columns.from_strings(list(items))
    if kinds <= {int, float, bool} and (values := np.array(list(items))).dtype.kind != "O":
        # Whole numbers on both sides of int64's end come out as floats.
        return None if values.dtype.kind == "f" and float not in kinds else values
    return None


def _as_arrow(frame: Any, notes: Notes) -> Any:
    import pyarrow as pa

    if not is_instance(frame, "pandas", "DataFrame"):
        return frame if isinstance(frame, pa.Table) else frame.to_arrow()
    if any(frame.index.names) or frame.index.dtype.kind not in "iu":
        names = [as_text(name or "index") for name in frame.index.names]
        advice = "To keep it, call reset_index() first."
        notes.leave_out(LeftOut("column", "of the DataFrame's index", names, advice))
    arrays = []
    for _, column in frame.items():
        try:
            arrays.append(pa.array(column, from_pandas=True))
        except pa.ArrowException:
            if not all(map(is_single, column)):
                return None
            arrays.append(pa.array([None if v is None or v != v else str(v) for v in column]))
    return pa.Table.from_arrays(arrays, names=list(map(as_text, frame.columns)))


def _joined(held: list[Found]) -> Iterator[Found]:
    """Join neighbouring batches that have the same columns."""
    run: list[Batch] = []
    for found in [*held, None]:
        if run and (
            found is None or (isinstance(found, dict) and _layout(found) != _layout(run[0]))
        ):
            yield {name: columns.concatenate([batch[name] for batch in run]) for name in run[0]}
            run = []
        if isinstance(found, dict):
            run.append(found)
        elif found is not None:
            yield found


def _layout(batch: Batch) -> list[object]:
    return [
        (
            name,
            c.dtype,
            (c.encoding, c.shapes.shape[1]) if isinstance(c, columns.Ragged) else c.shape[1:],
        )
        for name, c in batch.items()
    ]
