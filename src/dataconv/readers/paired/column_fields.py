"""Fields from the columns of tables that name the files, Hugging Face's metadata among them."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dataconv.columns import NAME_END, join_names
from dataconv.errors import BadSample, DataconvError, UsageError
from dataconv.fields import BOX_LABELS, BOXES, INPUT, KEY, LABEL
from dataconv.manifest import split_order
from dataconv.messages import LeftOut, counted, quoted, some
from dataconv.options import FieldChoice
from dataconv.readers.base import FieldPlan, Source
from dataconv.readers.delimited.cells import Syntax, is_missing, is_number, parse_labels
from dataconv.readers.delimited.dialect import detect_decimal
from dataconv.readers.delimited.spellings import point_out_spellings
from dataconv.readers.json_rows import NESTED
from dataconv.readers.label_table import (
    NamedRows,
    locate_label_file,
    plain_label,
    read_named_rows,
    repeated_rows,
)
from dataconv.readers.labels import are_tags, has_labels_for, table_for
from dataconv.readers.paired.contents import exact_numbers
from dataconv.readers.paired.field_values import FieldValues, completed, joined_texts
from dataconv.readers.paired.patterns import numbers_below
from dataconv.readers.selection import field_flags, plain, select
from dataconv.readers.side_files import tables_beside
from dataconv.readers.splits import split_of
from dataconv.storage.files import Files, Tree

_METADATA = re.compile(r"(^|/)metadata\.(csv|jsonl)$", re.IGNORECASE)
_PROSE = re.compile(r"(text|caption|prompt|sentence|description|transcription)s?", re.IGNORECASE)
_TAKEN_NAMES = (INPUT, LABEL, KEY, BOXES, BOX_LABELS)


def metadata_files(files: Files) -> list[str]:
    """The tables of a Hugging Face image folder."""
    paths = filter(_METADATA.search, files.paths) if files.mention("metadata.") else ()
    return [p for p in paths if b"file_name" in files.head(p, 1 << 16).replace(b"\0", b"").lower()]


@dataclass
class Tables:
    """The tables that name the files. Each has its rows by the file's number in the source."""

    source: Source
    splits: Sequence[str | None]
    tables: list[NamedRows]
    files: tuple[str, ...]
    # The titles of the label's columns, once `fields` has made it.
    label_titles: list[str] | None = None

    @classmethod
    def find(cls, source: Source, splits: Sequence[str | None]) -> Tables:
        tables, files = [], []
        found = _tables_and_their_files(source, [own or "" for own in splits])
        # The first table says what there is, and a test table may lack the label's column.
        found.sort(key=lambda own: split_order(splits[own[2][0]] or ""))
        for tree, path, numbers in found:
            table = read_named_rows(replace(source, files=source.files.pick(numbers)), tree, path)
            tables.append(table._replace(rows={numbers[n]: own for n, own in table.rows.items()}))
            files += [path] * (tree is source.others.tree)
        return cls(source, splits, tables, tuple(files))

    def fields(
        self,
        choices: Sequence[FieldChoice],
        wants_label: bool,
        takes_all: bool,
        taken: Collection[str],
    ) -> dict[str, FieldValues]:
        """The chosen fields; a label if one is plain; and with `takes_all`, every other column."""
        picked = {choice: self._places(choice) for choice in choices}
        table = self.tables[0]
        used = {table.key, *(place for own in picked.values() for place in own[0])}
        rest = [place for place in range(len(table.names)) if place not in used]
        guessed = _guess_columns(
            table, rest, wants_label, takes_all, {*taken, *(own.name for own in choices)}
        )
        if (fixed := self.source.fixed_fields) is not None:
            guessed = [own for own in guessed if own.name in (LABEL, *fixed)]
        if guessed:
            self.source.notes.guess(f"fields are columns of {table.shown}", field_flags(guessed))
        if wants_label and not any(own.name == LABEL for own in guessed):
            if rest and not (choices or guessed):
                listed = some((f"{n} {table.names[n]}".strip() for n in rest), 20)
                raise DataconvError(
                    f"{table.shown}: expected one column of numbers, names or texts as the label, "
                    f"found {listed}. Name it with --label. Objects within JSON aren't read: save "
                    "boxes as COCO's JSON. To convert the images alone, give --label-from none."
                )
            self.source.notes.guess("the samples have no labels", "--label")
        picked |= {choice: self._places(choice) for choice in guessed}
        for number, table in enumerate(self.tables):
            used = {table.key, *(place for own in picked.values() for place in own[number])}
            left = [name or str(n) for n, name in enumerate(table.names) if n not in used]
            advice = "--field NAME=COLUMN keeps one, and --label makes it the label."
            self.source.notes.leave_out(LeftOut("column", f"of {table.shown}", left, advice))
            if not any(choice.kind == "text" for choice in picked):
                again = (row for own in table.rows.values() for row in own[1:])
                rows = ((line, cells[table.key]) for line, cells in again)
                self.source.notes.leave_out(repeated_rows(table.shown, rows))
        return {
            choice.name: self._field(choice, places, choice.name == LABEL or choice in choices)
            for choice, places in picked.items()
        }

    def _places(self, choice: FieldChoice) -> list[list[int]]:
        """The field's columns in each table. They are matched by name, where they have names."""
        errors = []
        for table in self.tables:
            try:
                places = select(choice.what, table.names, f"--field {choice.name}", table.shown)
            except UsageError as error:
                errors.append(error)
                continue
            titles = [plain(table.names[place]) for place in places]
            return [
                places if other is table or not all(titles) else _named(other, titles)
                for other in self.tables
            ]
        raise errors[0]

    def _field(self, choice: FieldChoice, places: list[list[int]], is_needed: bool) -> FieldValues:
        """A sample that lacks a field that `is_needed` is a bad one. Any other gets a blank."""
        cells: list[list[list[str]] | None] = [None] * len(self.splits)
        for table, own in zip(self.tables, places, strict=True):
            for number, rows in table.rows.items() if own else ():
                cells[number] = picked = [[row[place] for place in own] for _, row in rows]
                if NESTED in picked[0] or (
                    choice.kind != "text" and picked.count(picked[0]) < len(rows)
                ):
                    if not is_needed:
                        cells[number] = [["\n".join(row[0] for row in picked)]]
                        continue
                    found = (
                        "lists within a list, or an object" if NESTED in picked[0] else "several"
                    )
                    raise DataconvError(
                        f"{table.shown}, line {rows[-1][0]}: expected one value of {choice.what} "
                        f"for {self.source.files.paths[number]}, found {found}. Keep one, or "
                        "choose another column."
                    )
        table, own = next(pair for pair in zip(self.tables, places, strict=True) if pair[1])
        titles = [table.names[place] or str(place) for place in own]
        if choice.name == LABEL and table.names[own[0]]:
            self.label_titles = titles
        if not is_needed:
            cells = [rows or [[""] * len(own)] for rows in cells]
        plan, values = self._values(choice, titles, table.syntax, cells)
        expected = f"a value of {some(titles)} for it in {table.shown}"
        return FieldValues(plan, completed(values, self.splits, expected))

    def _values(
        self,
        choice: FieldChoice,
        titles: list[str],
        syntax: Syntax,
        cells: list[list[list[str]] | None],
    ) -> tuple[FieldPlan, list[Any]]:
        name, kind, notes = choice.name, choice.kind, self.source.notes
        if kind in ("image", "mask", BOXES):
            raise UsageError(
                f"--field {choice}: expected a folder or a pattern of files, found a column."
            )
        if kind == "text":
            texts = [None if own is None else _items(own) for own in cells]
            if name == LABEL and (blank := texts.count([])):
                notes.notice(f"The text {name} is empty for {counted(blank, 'sample')}.")
            return FieldPlan(kind=kind), joined_texts(self.source, name, texts)
        rows = [own[0] for own in cells if own]
        syntax = detect_decimal(syntax, rows[:1000], self.source.options.text.decimal, False)
        if any(NAME_END in cell for row in rows for cell in row):
            plan, parsed = _from_lists(kind, rows, syntax)
        elif len(titles) > 1:
            parsed = parse_labels(rows, None, syntax)
            is_open = name == LABEL and not (kind or self.source.options.labels.label_dtype)
            plan = FieldPlan(kind="tags" if is_open and are_tags(parsed) else kind, columns=titles)
        else:
            plan, parsed = self._from_column(choice, [row[0] for row in rows], syntax)
        values = iter(parsed)
        return plan, [next(values) if own else None for own in cells]

    def _from_column(
        self, choice: FieldChoice, cells: list[str], syntax: Syntax
    ) -> tuple[FieldPlan, Sequence[Any]]:
        plan, options, notes = FieldPlan(kind=choice.kind), self.source.options, self.source.notes
        if choice.kind == "tags":
            return plan, cells
        if choice.kind == "category":
            return plan, [cell or None for cell in cells]
        if choice.name == LABEL:
            labels = parse_labels([[cell] for cell in cells], options.labels.label_dtype, syntax)
            point_out_spellings(cells, labels, options.labels, notes)
            pairs = zip(labels, cells, strict=True)
            return plan, [
                None if isinstance(y, BadSample) and is_missing(c) else y for y, c in pairs
            ]
        words = [cell for cell in cells if not (is_number(cell) or is_missing(cell))]
        # As numbers, these would lose their first zero or their last digits.
        codes = [cell for cell in cells if re.match(r"0[0-9]|[0-9]{16}", cell)]
        if not (words or codes):
            return plan, list(exact_numbers(cells, syntax.number))
        if choice.kind == "array":
            raise UsageError(
                f"--field {choice}: expected numbers, found {quoted((words or codes)[0])}."
            )
        if 0 < 2 * len(words) < sum(map(bool, cells)):
            notes.notice(
                f"{choice.name} is stored as text, as it has {quoted(words[0])} among its numbers."
            )
        return FieldPlan(kind="text"), cells


def _from_lists(
    kind: str | None, rows: list[list[str]], syntax: Syntax
) -> tuple[FieldPlan, Sequence[Any]]:
    """JSON's lists are vectors if they hold numbers, and else tags."""
    lists, items = [_items([row]) for row in rows], _items(rows)
    if kind == "tags" or not all(is_number(cell) or is_missing(cell) for cell in items):
        return FieldPlan(kind="tags"), [join_names(own) for own in lists]
    # A null keeps its place.
    lists = [
        [n for c in row if c for n in c.removesuffix(NAME_END).split(NAME_END)] for row in rows
    ]
    flat = exact_numbers([cell for own in lists for cell in own], syntax.number)
    return FieldPlan(kind=kind), np.split(flat, np.cumsum(list(map(len, lists)))[:-1])


def _named(table: NamedRows, titles: list[str]) -> list[int]:
    names = list(map(plain, table.names))
    return list(map(names.index, titles)) if set(titles) <= set(names) else []


def _guess_columns(
    table: NamedRows, places: list[int], wants_label: bool, takes_all: bool, taken: set[str]
) -> list[FieldChoice]:
    names = table.names
    columns = list(zip(*(rows[0][1] for rows in table.rows.values()), strict=True))
    places = [place for place in places if NESTED not in columns[place]]
    # Under such a title, a few words that recur are still the names of classes.
    prose = [
        place
        for place in places
        if _PROSE.fullmatch(names[place])
        and not 1 < len(set(columns[place])) <= len(table.rows) / 2
    ]
    guessed, label = [], []
    if wants_label:
        label = plain_label(names, places, columns) or (prose if len(prose) == 1 else [])
    if label:
        what = ",".join(names[n] if names[n] and "," not in names[n] else str(n) for n in label)
        guessed.append(FieldChoice(LABEL, "text" if label == prose else None, what))
    for place in (place for place in places if takes_all and place not in label):
        name = re.sub(r"^[^a-z]+|_+$", "", re.sub(r"[^a-z0-9]+", "_", names[place].lower()))[:60]
        if name and name not in (*taken, *_TAKEN_NAMES, *(own.name for own in guessed)):
            guessed.append(FieldChoice(name, "text" if place in prose else None, names[place]))
    return guessed


def _items(rows: list[list[str]]) -> list[str]:
    return [item for row in rows for cell in row for item in cell.split(NAME_END) if item]


def _tables_and_their_files(source: Source, splits: list[str]) -> list[tuple[Tree, str, list[int]]]:
    paths, others = source.files.paths, source.others
    given = source.options.labels.label_file
    own = {split: table_for(source, splits, split) for split in dict.fromkeys(splits) if split}
    if not given and (metadata := metadata_files(others)):
        below = numbers_below(paths)
        tables = {path: below.get(path.rpartition("/")[0], []) for path in metadata}
        # A split without metadata may have a table of another name.
        covered = {splits[number] for numbers in tables.values() for number in numbers}
        for name in (name for name in own if name not in covered):
            tables[own[name] or ""] = [n for n, its in enumerate(splits) if its == name]
        return [(others.tree, path, found) for path, found in tables.items() if path and found]
    tree, shared = others.tree, None
    if given:
        tree, shared = locate_label_file(source, given)
    else:
        beside = tables_beside(source)
        rivals = beside.where(
            lambda p: p not in own.values() and has_labels_for(beside, p, source.files)
        )
        if len(rivals) > 1:
            raise UsageError(
                f"--field: the columns could be those of {some(rivals.paths)}. Name one with "
                "--label-file."
            )
        shared = next(iter(rivals.paths), None)
    found = []
    if shared:
        split = split_of(source, shared)
        if split not in own:
            return [(tree, shared, list(range(len(paths))))]
        found.append((tree, shared, split))
        del own[split]
    found += [(others.tree, path, split) for split, path in own.items() if path]
    return [(t, p, [n for n, its in enumerate(splits) if its == split]) for t, p, split in found]
