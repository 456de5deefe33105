"""--label-file: an array or list of labels in order, or a table that names the files."""

from __future__ import annotations

import os
import re
from collections.abc import Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import combinations, zip_longest
from typing import NamedTuple

from dataconv.codecs.text import CODE_PAGE, decode_text
from dataconv.columns import NAME_END
from dataconv.errors import BadSample, DataconvError, UsageError, naming_file
from dataconv.manifest import split_order
from dataconv.messages import LeftOut, counted, quoted, show_size, some
from dataconv.readers.base import Source
from dataconv.readers.delimited import blocks
from dataconv.readers.delimited.blocks import INNER_BREAK
from dataconv.readers.delimited.cells import (
    Label,
    Syntax,
    commonest,
    is_missing,
    is_number,
    parse_labels,
    trimmed,
)
from dataconv.readers.delimited.dialect import (
    Evidence,
    detect_decimal,
    detect_delimiter,
    weigh_header,
)
from dataconv.readers.delimited.other_text import refuse_other_formats
from dataconv.readers.delimited.spellings import point_out_spellings
from dataconv.readers.json_rows import NESTED, is_json, json_rows
from dataconv.readers.name_matching import (
    Match,
    ambiguity,
    best_match,
    best_matches,
    stem_if_file_name,
)
from dataconv.readers.objects.load import is_binary, load_labels
from dataconv.readers.selection import LABEL_NAMES, LABEL_WORDS, field_flag, plain, select, words_in
from dataconv.readers.splits import split_of
from dataconv.storage.compression import unpacked_within
from dataconv.storage.files import Bucket, Folder, Tree, spread, stem_of
from dataconv.storage.locations import Url, locate

_LARGEST = 2_000_000_000
_MOST_PARTNERS = 12
_ROWS_SEEN = 2000
_FLAGS = {"0", "1", "0.0", "1.0"}
# Not a title such as Roi.X1.
_FILE_NAME = re.compile(r"\.(?![A-Za-z]\d$)[^.]+$")
_CORNER = re.compile(r"x_?min|bbox", re.IGNORECASE)
_ROLE_WORD = re.compile(r"(?<![a-z])(x|y|data|features|inputs|labels?|targets?)(?![a-z])", re.I)


def locate_label_file(source: Source, given: str) -> tuple[Tree, str]:
    """The label file, which is a path of its own or one within the source."""
    if isinstance(url := locate(given), Url) and url.is_file():
        return Bucket(url.parent, {}), url.name
    if os.path.isfile(given):
        folder, name = os.path.split(given)
        return Folder(os.path.abspath(folder), folder), name
    ending = "/" + given.replace("\\", "/")
    inside = [path for path in source.others.paths if f"/{path}".endswith(ending)]
    if not inside:
        raise UsageError(f"--label-file: {given} does not exist, here or in {source.name}.")
    # Each split may have a table of this name. The others are found from the first.
    splits = {path: split_of(source, path) for path in inside}
    if len(inside) > 1 and (None in splits.values() or len(set(splits.values())) < len(inside)):
        raise UsageError(f"--label-file: {given} could be any of {some(inside)}. Name one.")
    return source.others.tree, min(inside, key=lambda path: split_order(splits[path] or ""))


@dataclass
class _Table:
    shown: str
    syntax: Syntax
    lines: list[int]
    rows: list[list[str]]
    is_json: bool = False


class TableLabels(NamedTuple):
    """A label for each file, None for one that the table lacks; and its columns' names, if any."""

    labels: list[Label]
    columns: list[str] | None = None


class Like(NamedTuple):
    """What the labels of the other splits are: these `columns` of a table, or these `classes`."""

    columns: list[str] | None
    classes: set[str | int] | None
    # Their labels that are text. Among those, None and NA are no missing values.
    names: set[str]


class NamedRows(NamedTuple):
    """A table's columns besides that of the file names, and each named file's rows of them."""

    shown: str
    syntax: Syntax
    names: list[str]
    # The place of the file names among `names`.
    key: int
    # By the file's number: each of its rows, with its line.
    rows: dict[int, list[tuple[int, list[str]]]]


class _Unlike(Exception):
    """A table has no column like the other splits' labels."""


def read_label_file(source: Source, tree: Tree, path: str) -> TableLabels:
    with naming_file(shown := tree.show(path)):
        if not is_binary(tree, path):
            table = _parse(source, tree, path)
            if max(len(trimmed(row)) for row in table.rows) > 1:
                return _by_name(source, table, None)
    return TableLabels(_in_order(source, shown, labels_in_order(source, tree, path)))


def read_label_file_like(source: Source, tree: Tree, path: str, like: Like) -> list[Label] | None:
    """One split's labels, if the table has such labels as the other splits have."""
    with suppress(_Unlike), naming_file(tree.show(path)):
        return _by_name(source, _parse(source, tree, path), like).labels
    return None


def read_named_rows(source: Source, tree: Tree, path: str) -> NamedRows:
    """The rows of a table that has a column of file names, whatever its other columns are."""
    paths = source.files.paths
    with naming_file(tree.show(path)):
        table = _parse(source, tree, path)
        columns, matches, first_row, header, names = _find_names(paths, table)
        _refuse_second_files(paths, table, columns, names)
        key = _name_column(matches, header)
        _check_rows(paths, table, matches[key], columns[key], len(names))
    _account(source, table, matches[key], columns[key], first_row if header else 0)
    rows = {
        number: [(table.lines[row], [cells[row] for cells in columns]) for row in own]
        for number, own in matches[key].rows.items()
    }
    return NamedRows(table.shown, table.syntax, names, key, rows)


def labels_in_order(source: Source, tree: Tree, path: str) -> list[Label]:
    """The labels in an array, or in text with a line for each."""
    with naming_file(tree.show(path)):
        if is_binary(tree, path):
            values = load_labels(tree, path, source.options.trust)
            return list(values) if values.ndim > 1 else values.tolist()
        if (table := _parse(source, tree, path)).is_json:
            raise BadSample(
                "expected a label on each line, or file names with their labels, found JSON with "
                "neither. Save the labels as a CSV or a .npy array for --label-file"
            )
        rows = [trimmed(row) for row in table.rows]
        names = [""] * len(rows[-1])
        below = [row for row in spread(table.rows[1:], _ROWS_SEEN) if len(row) >= len(rows[0])]
        if weigh_header(rows[0], below) in (Evidence.CERTAIN, Evidence.HEADING):
            names = rows.pop(0)
        places = [n for n, name in enumerate(names) if name or not any(names)]
        if source.options.labels.label:
            places = select(source.options.labels.label, names, "--label", table.shown)
        elif named := [n for n in places if names[n].casefold() in LABEL_NAMES]:
            places = named
        elif len(places) > 1:
            source.notes.guess(f"each line of {table.shown} has {len(places)} targets", "--label")
        rest = [name or str(n) for n, name in enumerate(names) if n not in places]
        source.notes.leave_out(LeftOut("column", f"of {table.shown}", rest))
        return _values(source, table, [[(row + names)[n] for n in places] for row in rows])


def partner_files(source: Source) -> dict[str, str]:
    """The file of labels for each file of features, as y_train.txt is for X_train.txt."""
    paths = source.files.paths
    if (
        len(paths) > _MOST_PARTNERS
        or source.options.labels.label_file
        or source.options.labels.label_from
    ):
        return {}
    plain = {path: _ROLE_WORD.sub("", path) for path in paths}
    labels = {plain[p]: p for p in paths if LABEL_WORDS.intersection(words_in(stem_of(p)))}
    pairs = {p: labels[plain[p]] for p in paths if labels.get(plain[p], p) != p}
    for path, partner in pairs.items():
        source.notes.guess(f"{partner} has the labels of {path}", "--label-file")
    return pairs


def read_text(source: Source, tree: Tree, path: str, most: int = _LARGEST) -> str:
    """The text of a file that tells of the samples. Raises BadSample."""
    shown, data = tree.show(path), tree.read(path, most)
    if data is None or (data := unpacked_within(data, most)) is None:
        raise BadSample(f"expected a label file of at most {show_size(most)}, found a larger one")
    text, is_legacy = decode_text(data, source.options.text.encoding)
    if is_legacy:
        source.notes.guess(f"{shown} is in the Windows code page {CODE_PAGE}", "--encoding")
    return text


def _parse(source: Source, tree: Tree, path: str) -> _Table:
    shown, text = tree.show(path), read_text(source, tree, path)
    # Lines such as [3] are JSON too, but serve as names of classes.
    if "," in text or ":" in text:
        if is_json(path, text):
            return _Table(shown, Syntax(), *json_rows(text), is_json=True)
        refuse_other_formats(text, "Save the file names and labels as a CSV for --label-file")
    if not (lines := blocks.rows_of(text, Syntax(""))):
        raise BadSample("expected labels, found an empty file")
    syntax = detect_delimiter([row for _, row in lines[-50:]])
    lines = blocks.rows_of(text, syntax)
    rows = [syntax.split(row) for _, row in lines]
    if any(INNER_BREAK in row for _, row in lines):
        rows = [[cell.replace(INNER_BREAK, "\n") for cell in row] for row in rows]
    return _Table(shown, syntax, [n for n, _ in lines], rows)


def _values(source: Source, table: _Table, rows: list[list[str]]) -> list[Label]:
    options = source.options
    syntax = detect_decimal(table.syntax, rows[:1000], options.text.decimal, False)
    labels = parse_labels(rows, options.labels.label_dtype, syntax)
    point_out_spellings([row[0] for row in rows], labels, options.labels, source.notes)
    return labels


def _in_order(source: Source, shown: str, labels: list[Label]) -> list[Label]:
    paths = source.files.paths
    if len(labels) != len(paths):
        raise DataconvError(
            f"{shown}: expected a label for each of {counted(len(paths), 'file')}, found "
            f"{len(labels):,}. A table with a column of file names needn't have them all."
        )
    source.notes.guess(
        f"{shown} has the labels in the files' natural order: {some(paths)}",
        "a column of file names in it",
    )
    if (by_letter := sorted(paths)) != paths:
        first = next(n for n, path in enumerate(paths) if path != by_letter[n])
        source.notes.notice(
            f"Python's sorted() puts the files in another order ({by_letter[first]} before "
            f"{paths[first]}). If {shown} was made in that order, the labels are now wrong: save "
            "a table of file names and labels, and give that as --label-file."
        )
    return labels


def _find_names(
    paths: Sequence[str], table: _Table
) -> tuple[list[tuple[str, ...]], dict[int, Match], int, list[str] | None, list[str]]:
    """The columns; those that name the files; the first row that does; the header; the titles."""
    columns = list(zip_longest(*table.rows, fillvalue=""))
    matches = best_matches(paths, columns)
    if not matches:
        raise BadSample(
            f"expected a column that names files such as {paths[0]}, "
            f"found rows such as {quoted(', '.join(table.rows[-1]), 80)}"
        )
    first_row = min(row for match in matches.values() for r in match.rows.values() for row in r)
    if table.is_json:
        return columns, matches, 1, table.rows[0], table.rows[0]
    width = commonest(len(trimmed(row)) for row in table.rows[first_row:])
    header = _header(table, first_row, width)
    return columns, matches, first_row, header, header or [""] * width


def _refuse_second_files(
    paths: Sequence[str], table: _Table, columns: list[tuple[str, ...]], names: list[str]
) -> None:
    """Stop if one column names some of the samples, and another names others, such as masks."""
    places = [n for n in range(len(names)) if any(map(stem_if_file_name, spread(columns[n], 9)))]
    if len(places) < 2:
        return
    named = {n: best_match(paths, columns[n]).rows.keys() for n in places}
    for one, two in combinations(filter(named.get, places), 2):
        if named[one].isdisjoint(named[two]):
            raise UsageError(
                f"{table.shown}: expected one column that names files, found "
                f"{some(names[n] or n for n in (one, two))}. Files pair only by their names: name "
                "each like its image, as in images/7.jpg and masks/7.png, and remove the column. "
                "If each file is a sample of its own, give --label-from folder or none."
            )


def _check_rows(
    paths: Sequence[str], table: _Table, match: Match, cells: Sequence[str], width: int
) -> None:
    if match.tie is not None:
        raise BadSample(ambiguity(paths, cells, match.tie), table.lines[match.tie[0]])
    for row in (row for rows in match.rows.values() for row in rows):
        if (count := len(trimmed(table.rows[row]))) > width:
            raise BadSample(f"expected {width} cells, found {count}", table.lines[row])


def _by_name(source: Source, table: _Table, like: Like | None) -> TableLabels:
    """Labels from a table that has a column of file names."""
    paths = source.files.paths
    columns, matches, first_row, header, names = _find_names(paths, table)
    if like and like.classes is not None:
        asked = _column_of_classes(columns, first_row, like.classes, matches)
    elif like and like.columns and header:
        if not set(map(plain, like.columns)) <= set(own := list(map(plain, names))):
            raise _Unlike
        asked = [own.index(plain(name)) for name in like.columns]
    else:
        asked = select(source.options.labels.label, names, "--label", table.shown)
    key = _name_column({p: m for p, m in matches.items() if p not in asked}, header)
    match = matches[key]
    chosen = asked or _label_columns(columns, first_row, key, names)
    _check_rows(paths, table, match, columns[key], len(names))
    corners = [name for n, name in enumerate(names) if n not in chosen and _CORNER.match(name)]
    if corners:
        source.notes.notice(
            f"{table.shown} has boxes ({some(corners)}), but those in a table aren't read. To "
            "train a detector, save them as COCO's JSON, VOC's XML or YOLO's text files."
        )
    found: dict[int, list[str]] = {}
    for number, rows in match.rows.items():
        found[number] = [columns[place][rows[0]] for place in chosen]
        for row in rows:
            if table.is_json and any(c == NESTED or NAME_END in c for c in found[number]):
                problem = "expected a number or a name as the label, found a list or an object"
                raise BadSample(f"{problem}. Choose another key with --label", table.lines[row])
            if [columns[place][row] for place in chosen] != found[number]:
                problem = f"{paths[number]} has another label in line {table.lines[rows[0]]}"
                problem += ". Keep one of the two"
                if source.reader_name == "images" and len(chosen) == 1:
                    flag = field_flag("y", "text", names[chosen[0]] or str(chosen[0]))
                    problem += f", or if they are captions, give {flag}"
                raise BadSample(problem, table.lines[row])

    _account(source, table, match, columns[key], first_row if header else 0)
    again = (
        (table.lines[row], columns[key][row]) for rows in match.rows.values() for row in rows[1:]
    )
    repeated = repeated_rows(table.shown, again)
    source.notes.leave_out(
        replace(repeated, noun="further row", advice="") if corners else repeated
    )
    rest = [names[n] or str(n) for n in range(len(names)) if n != key and n not in chosen]
    advice = "--label chooses one." + " --field NAME=COLUMN keeps one." * (
        source.reader_name == "images"
    )
    source.notes.leave_out(LeftOut("column", f"of {table.shown}", rest, advice))
    shown = ", ".join(names[place] or str(place) for place in chosen)
    source.notes.guess(
        f"labels are column {shown} of {table.shown}, matched to files by {match.way}", "--label"
    )
    if like and like.names and len(chosen) == 1:
        values: list[Label] = [
            cell if cell in like.names or not is_missing(cell) else None
            for cell, *_ in found.values()
        ]
    else:
        values = _values(source, table, list(found.values()))
    labels = dict(zip(found, values, strict=True))
    titles = [names[place] for place in chosen] if header else None
    return TableLabels([labels.get(number) for number in range(len(paths))], titles)


def _account(source: Source, table: _Table, match: Match, cells: Sequence[str], start: int) -> None:
    """Name the rows from `start` on that have no file. `cells` are their file names."""
    used = {row for rows in match.rows.values() for row in rows}
    absent = [cell for row, cell in enumerate(cells) if row >= start and row not in used]
    advice = f"{table.shown} has rows for them."
    source.notes.leave_out(LeftOut("file", "missing from the source", absent, advice))


def repeated_rows(shown: str, rows: Iterable[tuple[int, str]]) -> LeftOut:
    """`rows` are the line and the file name of each row that names a file once more."""
    names = [f"{name} (line {line})" for line, name in sorted(rows)]
    advice = "Each file is one sample. To draw some more often, weight them in training."
    return LeftOut("repeated row", f"of {shown}", names, advice)


def _column_of_classes(
    columns: list[tuple[str, ...]], first_row: int, classes: set[str | int], keys: Container[int]
) -> list[int]:
    """The one column whose cells are the given classes. A subset of a data set has only some."""
    names = set(map(str, classes))
    shared = {
        place: len(found) / min(len(names), len(set(cells[first_row:])))
        for place, cells in enumerate(columns)
        if place not in keys and (found := names.intersection(cells[first_row:]))
    }
    exact = [place for place in shared if names.issuperset(columns[place][first_row:])]
    # Numbers match by chance, so they must match in every row.
    close = [] if any(map(is_number, names)) else [p for p, share in shared.items() if share > 0.5]
    if len(places := exact or close) != 1:
        raise _Unlike
    return places


def _header(table: _Table, first_row: int, width: int) -> list[str] | None:
    """The header above the first row that names a file. Rows of missing files may lie between."""
    rows = [row for row in table.rows[first_row:] if len(row) >= width]
    below = {cell for row in rows for cell in row}
    for row in table.rows[: min(first_row, 20)][::-1]:
        cells = trimmed(row)
        may_be_row = any(_FILE_NAME.search(c) or c in below or is_number(c) for c in cells if c)
        if len(cells) >= width and not may_be_row:
            if weigh_header(cells, spread(rows, _ROWS_SEEN)) is not Evidence.NONE:
                return [cell.lstrip("# ") for cell in cells]
    return None


def _name_column(matches: dict[int, Match], header: list[str] | None) -> int:
    # pandas' unnamed row counter matches numbered files by accident.
    places = [p for p in matches if not (header and p == 0 and not header[0])] or list(matches)
    if header and len(places) > 1:
        places = [p for p in places if set(words_in(header[p])).isdisjoint(LABEL_NAMES)] or places
    if not places:
        raise BadSample("--label names the column that holds the file names")
    if any(matches[place].rows != matches[places[0]].rows for place in places):
        raise BadSample(
            f"the columns {some(places)} all fit the file names, in different ways. "
            "Name the label's column with --label, or write whole file names in the table"
        )
    return places[0]


def _label_columns(
    columns: list[tuple[str, ...]], first_row: int, key: int, names: list[str]
) -> list[int]:
    places = [place for place in range(len(names)) if place != key]
    if len(places) > 1 and places[0] == 0 and not names[0]:
        numbers = columns[0][first_row:]
        if all(map(str.isdigit, numbers)) and len(set(numbers)) == len(numbers):
            del places[0]
    if chosen := plain_label(names, places, [cells[first_row:] for cells in columns]):
        return chosen
    shown = some((f"{p} {names[p]}".strip() + f" ({columns[p][first_row]})" for p in places), 20)
    raise BadSample(f"the label could be in any of the columns {shown}. Name it with --label")


def plain_label(names: list[str], places: list[int], columns: Sequence[Sequence[str]]) -> list[int]:
    """Of these places: the only one, the one named as a label, or all if each is a 0 or a 1."""
    exact = [place for place in places if names[place].casefold() in LABEL_NAMES]
    close = [p for p in places if not set(words_in(names[p])).isdisjoint(LABEL_NAMES)]
    for candidates in (places, exact, close):
        if len(candidates) == 1:
            return candidates
    are_flags = all(names[place] and set(columns[place]) <= _FLAGS for place in places)
    return places if are_flags else []
