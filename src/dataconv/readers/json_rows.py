"""JSON and JSON lines that tell of files, as the rows of a table."""

from __future__ import annotations

import json
import re
from functools import cache
from typing import Any

from dataconv.columns import join_names
from dataconv.errors import BadSample
from dataconv.messages import quoted

# The cell of a value that is neither one number or text, nor a flat list of them.
NESTED = "\0nested"

_SPACE = re.compile(r"\s*")
_START = re.compile(r'\s*(\{\s*"|\[\s*[\[{"])')


def is_json(path: str | None, text: str = "") -> bool:
    return bool(re.search(r"(?i)\.(nd)?jsonl?(\.\w+)?$", path or "") or _START.match(text))


@cache
def _decoder(keeps_spelling: bool) -> json.JSONDecoder:
    spell = str if keeps_spelling else None
    return json.JSONDecoder(
        object_pairs_hook=without_rivals, parse_int=spell, parse_float=spell, parse_constant=spell
    )


def json_values(text: str, keeps_spelling: bool = True) -> list[tuple[int, Any]]:
    """Each value at the top of a text, with its line. Raises BadSample.

    By default numbers stay as they are written, like the cells of any other table.
    """
    decoder = _decoder(keeps_spelling)
    values, line, start, end = [], 1, 0, 0
    while (following := _SPACE.match(text, end).end()) < len(text):  # type: ignore[union-attr]
        line, start = line + text.count("\n", start, following), following
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise malformed(text, error.pos, error.msg) from None
        except BadSample as bad:
            raise BadSample(bad.problem, line) from None
        except ValueError:
            raise BadSample("expected a number, found thousands of digits", line) from None
        except RecursionError:
            raise BadSample("expected JSON of a few levels, found hundreds", line) from None
        values.append((line, value))
    return values


def without_rivals(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    """A dict, unless a key has two values, of which parsers keep the last. Raises BadSample."""
    whole = dict(pairs)
    for key, value in pairs if len(whole) < len(pairs) else ():
        if whole[key] != value:
            raise BadSample(f"expected one value for {quoted(str(key))}, found two. Keep one")
    return whole


def malformed(text: str, place: int, cause: str) -> BadSample:
    rest = text[place : place + 40]
    column = place - text.rfind("\n", 0, place)
    return BadSample(
        f"expected JSON, found {quoted(rest) if rest.strip() else 'the end of the file'} at "
        f"column {column:,} ({cause.removesuffix(' at')}). Mend the file, or export it again",
        text.count("\n", 0, place) + 1,
    )


def json_rows(text: str) -> tuple[list[int], list[list[str]]]:
    """The lines and rows, below a header. In a list's cell, NAME_END follows each item."""
    values = json_values(text)
    if len(values) == 1:
        values = [(values[0][0], entry) for entry in _entries_of(values[0][1])]
    if not any(value for _, value in values):
        raise BadSample("expected file names with their labels, found no entries, or empty ones")
    records = []
    for line, value in values:
        if not isinstance(value, dict | list):
            raise BadSample(
                'expected an entry such as {"file_name": "1.jpg", "label": "cat"} for each file, '
                f"found {quoted(str(value))}. Save the file names with the labels",
                line,
            )
        records.append(value if isinstance(value, dict) else dict(enumerate(value)))
    names = list(dict.fromkeys(name for record in records for name in record))
    if len(names) > 1000 and len(names) > max(map(len, records)) * 10:
        raise BadSample(f"expected entries with the same keys, found {len(names):,} different ones")
    rows = [[_cell(record.get(name)) for name in names] for record in records]
    return [1, *(line for line, _ in values)], [list(map(str, names)), *rows]


def _entries_of(whole: Any) -> list[Any]:
    """The entries of a list, of an object with one list, or of one with a key for each file."""
    if not isinstance(whole, dict):
        return whole if isinstance(whole, list) else [whole]
    if "file_name" in whole:
        return [whole]
    if len(whole) == 1 and isinstance(only := next(iter(whole.values())), list):
        return only
    return [
        {"file": name, **(value if isinstance(value, dict) else {"label": value})}
        for name, value in whole.items()
    ]


def _cell(value: Any) -> str:
    if isinstance(value, list) and not any(isinstance(item, list | dict) for item in value):
        return join_names(map(_cell, value))
    if isinstance(value, list | dict):
        return NESTED
    return "" if value is None else str(int(value) if isinstance(value, bool) else value)
