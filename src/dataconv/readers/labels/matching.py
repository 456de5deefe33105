"""Matching the names in a label table to files: by path, else name, stem or trailing number."""

from __future__ import annotations

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

Key = tuple[str, ...]


@dataclass
class Match:
    """For each matched file, the rows that name it. `tie` is a row that fits two files."""

    way: str
    rows: dict[int, list[int]] = field(default_factory=dict)
    tie: tuple[int, int, int] | None = None


def _path(text: str) -> Key:
    plain = unicodedata.normalize("NFC", text).casefold().replace("\\", "/")
    return tuple(part for part in plain.split("/") if part not in ("", "."))


def _stem(text: str) -> Key:
    return _path(os.path.splitext(text)[0])


def _trailing_number(path: str) -> Key:
    found = re.search(r"([0-9]+)$", os.path.splitext(path)[0])
    return (found[1].lstrip("0"),) if found else ()


def _number(cell: str) -> Key:
    found = re.fullmatch(r"([0-9]+)(\.0+)?", cell)
    return (found[1].lstrip("0"),) if found else ()


def _other_extension(cell: str) -> Key:
    return _stem(cell) if re.search(r"\.[A-Za-z]\w{1,3}$", cell) else ()


_WAYS: list[tuple[str, Callable[[str], Key], Callable[[str], Key]]] = [
    ("name", _path, _path),
    ("name without extension", _stem, _path),
    ("name with another extension", _stem, _other_extension),
    ("trailing number", _trailing_number, _number),
]


def best_matches(paths: Sequence[str], columns: Sequence[Sequence[str]]) -> dict[int, Match]:
    """The columns that name the most files, in the most exact way that names many."""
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


def _match(way: str, files: list[Key], cells: list[Key]) -> Match:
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
