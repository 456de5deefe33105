"""Detecting the delimiter and the decimal mark from some lines."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import TypeVar

from dataconv.core.errors import BadSample
from dataconv.core.options import DIGITS, SPACES, Options
from dataconv.core.wording import quoted
from dataconv.readers.delimited.syntax import Syntax, is_number

_CANDIDATES = ("\t", ";", ",", "|", SPACES)
_CELLS_JUDGED = 50
_MARKED_JUDGED = 2000
_UNSPLIT = re.compile(r"[\t;,|]|^[-+.\deE]*\d +[-+.]?\d[-+.\deE ]*$")

H = TypeVar("H", bound=Hashable)


def commonest(items: Iterable[H]) -> H:
    return Counter(items).most_common(1)[0][0]


def sniff_delimiter(lines: Sequence[str], options: Options) -> Syntax:
    """The way of splitting that gives rows of one width and leaves no delimiter in a cell."""
    single = sum(len(re.findall(r"(?:^|[\s,;])'[^']*'(?=$|[\s,;])", line)) for line in lines)
    quote = "'" if single >= len(lines) > 0 and not any('"' in line for line in lines) else '"'
    if options.delimiter is not None:
        return Syntax(options.delimiter, quote=quote)
    candidates = [
        Syntax(delimiter, quote=quote)
        for delimiter in _CANDIDATES
        if delimiter != options.decimal
        and (delimiter == SPACES or any(delimiter in line for line in lines))
    ]
    # What stands within quotes says nothing of the delimiter.
    inside = re.compile(f"{quote}([^{quote}]*){quote}")
    lines = [inside.sub(lambda cell: "0" if is_number(cell[1]) else "q", line) for line in lines]
    scores = {syntax: score for syntax in candidates if (score := _score(syntax, lines))}
    words = [word for line in lines for word in line.split()[:_CELLS_JUDGED]]
    if 2 * sum(map(is_number, words)) < len(words):
        # Spaces in prose divide no cells where a delimiter does so evenly.
        even = {own: s for own, s in scores.items() if own.delimiter != SPACES and s[2] > 0.9}
        scores = even or scores
    # With one column, any delimiter that is not in the lines will do.
    return max(scores, key=scores.__getitem__, default=Syntax("\t", quote=quote))


def _score(syntax: Syntax, lines: Sequence[str]) -> tuple[bool, float, float] | None:
    rows = [syntax.split(line) for line in lines]
    counts = Counter(map(len, rows))
    width = max(counts, key=lambda width: (counts[width], width), default=0)
    if width < 2:
        return None
    cells = [cell for row in rows if len(row) == width for cell in row[:_CELLS_JUDGED] if cell]
    unsplit = sum(1 for cell in cells if _UNSPLIT.search(cell) and not is_number(cell))
    even = counts[width] / len(rows)
    if syntax.delimiter == SPACES:
        # Spaces also stand between words, and stand in for an empty cell where tabs don't.
        if 2 * sum(map(is_number, cells)) < len(cells) and even < 0.8:
            return None
        even -= 0.25
    return even >= 0.45, 1 - unsplit / max(1, len(cells)), even


def sniff_digits(lines: Sequence[str]) -> bool:
    """Whether lines of bare digits are rows of values, rather than one number each."""
    bare = [line.strip() for line in lines if re.fullmatch(r"\s*[0-9]+\s*", line)]
    if 2 * len(bare) <= len(lines):
        return False
    width = commonest(map(len, bare))
    rows = [row for row in bare if len(row) == width]
    if width < 2 or 2 * len(rows) <= len(bare):
        return False
    binary = width >= 4 and not "".join(rows).strip("01")
    if width > 19 or binary or any(row[0] == "0" for row in rows):
        return True
    if width >= 8:
        raise BadSample(
            f"{quoted(rows[0])} could be {width} values or one number. "
            "Give --delimiter none for a digit a value, or --delimiter space for one number"
        )
    return False


def sniff_decimal(syntax: Syntax, rows: Sequence[Sequence[str]], options: Options) -> Syntax:
    """Add the decimal mark. Where a mark could as well separate thousands, stop."""
    if options.decimal is not None or syntax.delimiter == DIGITS:
        return replace(syntax, decimal=options.decimal or ".", grouped=True)
    if syntax.delimiter == "," and options.delimiter is None:
        _refuse_one_column_of_decimals(rows)
    marked = {cell for row in rows for cell in row if "," in cell or "." in cell}
    if len(marked) > _MARKED_JUDGED:
        commas = sorted(cell for cell in marked if "," in cell)
        kinds = commas, sorted(marked.difference(commas))
        step = len(marked) // _MARKED_JUDGED
        marked = {cell for own in kinds for cell in (*own[::step], *own[-50:])}
    point, comma = (
        {cell for cell in marked if Syntax(decimal=mark, grouped=True).spelled(cell)}
        for mark in ".,"
    )
    only_point, only_comma = point - comma, comma - point
    if only_point or only_comma:
        decimal = "," if len(only_comma) > len(only_point) else "."
        # 1,234 among decimal points has a thousands mark only if 1,234.5 shows the habit.
        mark, proofs = (".", only_comma) if decimal == "," else (",", only_point)
        return replace(syntax, decimal=decimal, grouped=any(mark in cell for cell in proofs))
    with_comma = sorted(cell for cell in point if "," in cell)
    if with_comma and syntax.delimiter == ";":
        return replace(syntax, decimal=",")
    if with_comma:
        raise _unclear_mark(with_comma[0])
    if syntax.delimiter == ";":
        for column in zip_longest(*rows, fillvalue=""):
            if (dotted := point.intersection(column)) and any(map(str.isdigit, column)):
                raise _unclear_mark(min(dotted))
    return syntax


def _refuse_one_column_of_decimals(rows: Sequence[Sequence[str]]) -> None:
    if any(len(row) > 2 and all(map(is_number, row)) for row in rows):
        return
    numeric = [row for row in rows if row and all(map(is_number, row))]
    lines = [",".join(row) for row in numeric]
    if all(re.fullmatch(r"[-+]?\d+(,\d+([eE][-+]?\d+)?)?", line) for line in lines):
        for line in lines:
            if re.search(r",0\d|^-0,", line):
                raise BadSample(
                    f"{quoted(line)} could be one number or two. "
                    "Give --decimal , for one, or --delimiter , for two"
                )


def _unclear_mark(cell: str) -> BadSample:
    mark, other = (",", ".") if "," in cell else (".", ",")
    return BadSample(
        f"the {mark!r} in {cell} could be a decimal mark or separate thousands. "
        f"Give --decimal {mark} for the first, or --decimal {other} for the second"
    )
