"""--label-file: an array or list of labels in order, or a table that names the files."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from dataconv.codecs.text import CODE_PAGE, decode_text
from dataconv.errors import BadSample, DataconvError, UsageError, naming_file
from dataconv.messages import counted, quoted, some
from dataconv.readers.base import Source
from dataconv.readers.delimited import blocks
from dataconv.readers.delimited.blocks import INNER_BREAK
from dataconv.readers.delimited.cells import (
    Label,
    Syntax,
    commonest,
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
from dataconv.readers.objects.load import is_binary, load_labels
from dataconv.readers.selection import LABEL_NAMES, LABEL_WORDS, select, words_in
from dataconv.storage.compression import unpacked
from dataconv.storage.files import Bucket, Folder, Tree, spread, stem_of
from dataconv.storage.locations import Url, locate

_LARGEST = 2_000_000_000
_MOST_PARTNERS = 12
_ROWS_SEEN = 2000
_ROLE_WORD = re.compile(r"(?<![a-z])(x|y|data|features|inputs|labels?|targets?)(?![a-z])", re.I)

_Key = tuple[str, ...]


def locate_label_file(source: Source, given: str) -> tuple[Tree, str]:
    """The label file, which is a path of its own or one within the source."""
    if isinstance(url := locate(given), Url) and url.is_file():
        return Bucket(url.parent, {}), url.name
    if os.path.isfile(given):
        folder, name = os.path.split(given)
        return Folder(os.path.abspath(folder), folder), name
    ending = "/" + given.replace("\\", "/")
    inside = [path for path in source.others.paths if f"/{path}".endswith(ending)]
    if len(inside) != 1:
        raise UsageError(f"--label-file: {given} does not exist, here or in {source.name}.")
    return source.others.tree, inside[0]


@dataclass
class _Match:
    """`rows` has the rows that name each matched file. `tie` is (row, file, other file)."""

    way: str
    rows: dict[int, list[int]] = field(default_factory=dict)
    tie: tuple[int, int, int] | None = None


@dataclass
class _Table:
    shown: str
    syntax: Syntax
    lines: list[int]
    rows: list[list[str]]


def read_label_file(source: Source, tree: Tree, path: str) -> list[Label]:
    """A label for each of the source's files, None for one that the table lacks."""
    with naming_file(shown := tree.show(path)):
        if not is_binary(tree, path):
            table = _parse(source, tree, path)
            if max(len(trimmed(row)) for row in table.rows) > 1:
                return _by_name(source, table)
    return _in_order(source, shown, labels_in_order(source, tree, path))


def labels_in_order(source: Source, tree: Tree, path: str) -> list[Label]:
    """The labels in an array, or in text with a line for each."""
    with naming_file(tree.show(path)):
        if is_binary(tree, path):
            values = load_labels(tree, path, source.options.trust)
            return list(values) if values.ndim > 1 else values.tolist()
        table = _parse(source, tree, path)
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


def _parse(source: Source, tree: Tree, path: str) -> _Table:
    with tree.open(path) as file:
        shown, data = tree.show(path), unpacked(file).read(_LARGEST)
    text, is_legacy = decode_text(data, source.options.text.encoding)
    if is_legacy:
        source.notes.guess(f"{shown} is in the Windows code page {CODE_PAGE}", "--encoding")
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
    return parse_labels(rows, options.labels.label_dtype, syntax)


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
    return labels


def _by_name(source: Source, table: _Table) -> list[Label]:
    """Labels from a table that has a column of file names."""
    paths = source.files.paths
    columns = list(zip_longest(*table.rows, fillvalue=""))
    matches = _best_matches(paths, columns)
    if not matches:
        raise BadSample(
            f"expected a column that names files such as {paths[0]}, "
            f"found rows such as {quoted(', '.join(table.rows[-1]), 80)}"
        )
    first_row = min(row for match in matches.values() for r in match.rows.values() for row in r)
    width = commonest(len(trimmed(row)) for row in table.rows[first_row:])
    header = _header(table, first_row, width)
    names = header or [""] * width
    asked = source.options.labels.label and select(
        source.options.labels.label, names, "--label", table.shown
    )
    key = _name_column(table, {p: m for p, m in matches.items() if p not in (asked or ())}, header)
    match = matches[key]
    chosen = asked or _label_columns(columns, first_row, key, names)
    if match.tie is not None:
        row, one, other = match.tie
        raise BadSample(
            f"{columns[key][row]!r} fits both {paths[one]} and {paths[other]}. "
            "Write paths in the table, or convert one folder at a time",
            table.lines[row],
        )
    found: dict[int, list[str]] = {}
    for number, rows in match.rows.items():
        found[number] = [columns[place][rows[0]] for place in chosen]
        for row in rows:
            if len(trimmed(table.rows[row])) > len(names):
                problem = f"expected {len(names)} cells, found {len(trimmed(table.rows[row]))}"
                raise BadSample(problem, table.lines[row])
            if [columns[place][row] for place in chosen] != found[number]:
                problem = f"{paths[number]} has another label in line {table.lines[rows[0]]}"
                raise BadSample(f"{problem}. Keep one of the two", table.lines[row])

    used = {row for rows in match.rows.values() for row in rows}
    start = first_row if header else 0
    if absent := [
        cell for row, cell in enumerate(columns[key]) if row >= start and row not in used
    ]:
        count = counted(len(absent), "file")
        source.notes.notice(f"{table.shown} lists {count} missing from the source: {some(absent)}")
    shown = ", ".join(names[place] or str(place) for place in chosen)
    source.notes.guess(
        f"labels are column {shown} of {table.shown}, matched to files by {match.way}", "--label"
    )
    labels = dict(zip(found, _values(source, table, list(found.values())), strict=True))
    return [labels.get(number) for number in range(len(paths))]


def _header(table: _Table, first_row: int, width: int) -> list[str] | None:
    """The header above the first row that names a file. Rows of missing files may lie between."""
    rows = [row for row in table.rows[first_row:] if len(row) >= width]
    below = {cell for row in rows for cell in row}
    for row in table.rows[: min(first_row, 20)][::-1]:
        cells = trimmed(row)
        may_be_row = any(os.path.splitext(c)[1] or c in below or is_number(c) for c in cells if c)
        if len(cells) >= width and not may_be_row:
            if weigh_header(cells, spread(rows, _ROWS_SEEN)) is not Evidence.NONE:
                return [cell.lstrip("# ") for cell in cells]
    return None


def _name_column(table: _Table, matches: dict[int, _Match], header: list[str] | None) -> int:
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
    exact = [place for place in places if names[place].casefold() in LABEL_NAMES]
    close = [p for p in places if not set(words_in(names[p])).isdisjoint(LABEL_NAMES)]
    for candidates in (places, exact, close):
        if len(candidates) == 1:
            return candidates
    shown = some((f"{p} {names[p]}".strip() + f" ({columns[p][first_row]})" for p in places), 20)
    raise BadSample(f"the label could be in any of the columns {shown}. Name it with --label")


def _path(text: str) -> _Key:
    plain = unicodedata.normalize("NFC", text).casefold().replace("\\", "/")
    return tuple(part for part in plain.split("/") if part not in ("", "."))


def _stem(text: str) -> _Key:
    return _path(os.path.splitext(text)[0])


def _trailing_number(path: str) -> _Key:
    found = re.search(r"([0-9]+)$", os.path.splitext(path)[0])
    return (found[1].lstrip("0"),) if found else ()


def _number(cell: str) -> _Key:
    found = re.fullmatch(r"([0-9]+)(\.0+)?", cell)
    return (found[1].lstrip("0"),) if found else ()


def _other_extension(cell: str) -> _Key:
    return _stem(cell) if re.search(r"\.[A-Za-z]\w{1,3}$", cell) else ()


_WAYS: list[tuple[str, Callable[[str], _Key], Callable[[str], _Key]]] = [
    ("name", _path, _path),
    ("name without extension", _stem, _path),
    ("name with another extension", _stem, _other_extension),
    ("trailing number", _trailing_number, _number),
]


def _best_matches(paths: Sequence[str], columns: Sequence[Sequence[str]]) -> dict[int, _Match]:
    """Match by path, name, stem or trailing number: the most exact way that names many files.

    It returns the columns that name the most.
    """
    best: dict[int, _Match] = {}
    most = 0
    for way, file_key, cell_key in _WAYS:
        files = [file_key(path) for path in paths]
        matches = [_match(way, files, [cell_key(cell) for cell in cells]) for cells in columns]
        counts = [len(match.rows) for match in matches]
        # A row counter matches numbered files too, so it must do far better than names do.
        if max(counts) > 2 * most:
            most = max(counts)
            best = {place: m for place, m in enumerate(matches) if counts[place] == most}
        if 2 * most >= min(len(paths), len(columns[0])):
            break
    return best


def _match(way: str, files: list[_Key], cells: list[_Key]) -> _Match:
    """Pair files and rows by the longest run of folders in which their paths end alike."""
    match = _Match(way)
    used: set[int] = set()
    for depth in range(min(max(map(len, files)), max(map(len, cells))), 0, -1):
        folders_matter = bool(used)
        rows_by_end = defaultdict(list)
        for row, cell in enumerate(cells):
            if len(cell) >= depth and row not in used:
                rows_by_end[cell[-depth:]].append(row)
        owners: dict[int, int] = {}
        for number, file in enumerate(files):
            if number in match.rows or len(file) < depth:
                continue
            rows = rows_by_end.get(file[-depth:], [])
            if folders_matter and len(file) > depth:
                rows = [row for row in rows if len(cells[row]) == depth]
            if rows:
                match.rows[number] = rows
                if owners.setdefault(rows[0], number) != number:
                    match.tie = rows[0], owners[rows[0]], number
                else:
                    used.update(rows)
    return match
