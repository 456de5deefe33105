"""From a label's text to its value: a number, several numbers, or a name."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

from dataconv.core.dtypes import Array
from dataconv.core.errors import BadSample
from dataconv.core.options import Options
from dataconv.core.wording import quoted
from dataconv.readers.delimited.syntax import Syntax, is_missing, is_number

# None stands for no label, and a BadSample for one that should be there and isn't.
NO_LABEL = ("", "?", "nan")

Label: TypeAlias = "int | float | str | tuple[float, ...] | Array | BadSample | None"


def are_numbers(texts: Sequence[str], options: Options) -> bool:
    """Whether labels are numbers. A rare word among them is damage, not a class."""
    if options.label_dtype is not None:
        return options.label_dtype != "str"
    present = [text for text in texts if not is_missing(text)]
    words = [text for text in present if not is_number(text)]
    return len(words) <= len(present) // 10 and len(set(words)) == len(words)


def parse_label(cells: Sequence[str], numeric: bool, syntax: Syntax) -> Label:
    """Raises BadSample."""
    if len(cells) > 1:
        values = [syntax.number(cell) for cell in cells]
        if None in values:
            found = quoted(cells[values.index(None)])
            raise BadSample(f"expected numbers where a label has several values, found {found}")
        return tuple(float(value) for value in values if value is not None)
    text = cells[0] if cells else ""
    # Words such as None and NA are fair names for a class.
    if not numeric and text.lower() not in NO_LABEL:
        return text
    value = syntax.number(text)
    if value is None:
        raise BadSample(
            f"expected a number as the label, like the others, found {quoted(text)}. "
            "If labels are names, give --label-dtype str"
        )
    if not math.isfinite(value):
        raise BadSample(f"expected a label, found {quoted(text) if text else 'none'}")
    return value


def parse_labels(rows: Sequence[Sequence[str]], options: Options, syntax: Syntax) -> list[Label]:
    numeric = are_numbers([cell for row in rows for cell in row], options)
    known: dict[tuple[str, ...], Label] = {}
    for row in set(map(tuple, rows)):
        try:
            known[row] = parse_label(row, numeric, syntax)
        except BadSample as bad:
            known[row] = bad
    return [known[tuple(row)] for row in rows]
