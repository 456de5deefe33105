"""Which files the names in a table, a list or a JSON file stand for."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from dataconv.errors import BadSample

_Key = tuple[str, ...]


@dataclass
class Match:
    """`rows` has the rows that name each matched file. `tie` is (row, file, other file)."""

    way: str
    rows: dict[int, list[int]] = field(default_factory=dict)
    tie: tuple[int, int, int] | None = None


def match_names(paths: Sequence[str], names: Sequence[str]) -> dict[int, list[int]]:
    """For each file that is named, by its number, the places of its name. Raises BadSample."""
    match = best_match(paths, names)
    if match.tie is not None:
        raise BadSample(ambiguity(paths, names, match.tie))
    return match.rows


def best_match(paths: Sequence[str], names: Sequence[str]) -> Match:
    matches = best_matches(paths, [names]) if paths and names else {}
    return matches.get(0, Match(""))


def ambiguity(paths: Sequence[str], cells: Sequence[str], tie: tuple[int, int, int]) -> str:
    row, one, other = tie
    return (
        f"{cells[row]!r} fits both {paths[one]} and {paths[other]}. "
        "Write paths in the table, or convert one folder at a time"
    )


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


def stem_if_file_name(cell: str) -> _Key:
    # Flickr8k counts an image's captions as 7.jpg#0.
    return _stem(cell) if re.search(r"\.[A-Za-z]\w{1,3}(#\d+)?$", cell) else ()


_WAYS: list[tuple[str, Callable[[str], _Key], Callable[[str], _Key]]] = [
    ("name", _path, _path),
    ("name without extension", _stem, _path),
    ("name with another extension", _stem, stem_if_file_name),
    ("trailing number", _trailing_number, _number),
]


def best_matches(paths: Sequence[str], columns: Sequence[Sequence[str]]) -> dict[int, Match]:
    """Match by path, name, stem or trailing number: the most exact way that names many files.

    It returns the columns that name the most.
    """
    best: dict[int, Match] = {}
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


def _match(way: str, files: list[_Key], cells: list[_Key]) -> Match:
    """Pair files and rows by the longest run of folders in which their paths end alike."""
    match = Match(way)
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
