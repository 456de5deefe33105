"""Many numbers in one cell, as in "0 12 255" and "[0.5, 1.0]"."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from dataconv.dtypes import EXACT_IN_FLOAT32, Array
from dataconv.errors import BadSample
from dataconv.messages import quoted
from dataconv.readers.delimited.blocks import INNER_BREAK
from dataconv.readers.delimited.cells import NUMBER_LIST

_NUMBER = r"(?:[-+]?[.\d][.,\d]*+(?:e[-+]?\d+)?|nan|-?inf|\.\.\.)"
_BRACKETED = re.compile(rf"[\[(][\[(\s]*+(?:{_NUMBER}[,;\s\x01\[\]()]++)*+[\])]?", re.IGNORECASE)
_BARE = re.compile(rf"{_NUMBER}(?:[;|\s\x01]++{_NUMBER})++|(?:[-+.\de]++,){{2,}}+[-+.\de]++", re.I)
# NumPy prints rows without commas.
_NO_COMMA = re.compile(r"(?<=[^\s\[,])\s+(?=[^\s\],])")
_JUDGED = 50


def are_number_lists(cells: Sequence[object], may_be_pairs: bool) -> bool:
    """Two numbers without brackets are as likely a name."""
    seen = [str(cell).strip() for cell in cells[:_JUDGED]]
    bare = [cell for cell in seen if may_be_pairs or NUMBER_LIST.fullmatch(cell)]
    found = max(
        sum(map(bool, map(_BRACKETED.fullmatch, seen))), sum(map(bool, map(_BARE.fullmatch, bare)))
    )
    return 2 * found > len(seen)


def has_leading_zeros(cells: Sequence[object]) -> bool:
    """As phone numbers and codes have."""
    return any(re.search(r"(?<![\d.,eE+-])0\d", str(cell)) for cell in cells[:_JUDGED])


@dataclass(frozen=True)
class NumberLists:
    """With `are_whole`, numbers are int64 unless a cell has a fraction. Others are float64."""

    are_whole: bool
    decimal: str
    # Whether a later cast needs all their digits.
    stay_exact: bool

    def finished(self, values: Array) -> Array:
        """A batch's floats as float32, unless that would round whole numbers."""
        if self.stay_exact or values.dtype.kind != "f":
            return values
        is_large = (np.abs(values[np.isfinite(values)]) > EXACT_IN_FLOAT32).any()
        return values if is_large else values.astype(np.float32)

    def read(self, cell: str) -> Array:
        """Raises BadSample."""
        text = cell.replace(INNER_BREAK, " ").strip()
        with suppress(ValueError, TypeError, RecursionError):
            if text and "_" not in text:
                items = self._items(text)
                with suppress(ValueError, OverflowError):
                    if self.are_whole:
                        return np.array(items, np.int64)
                return np.array(items, np.float64)
        why = ""
        if "..." in text:
            why = ", in which ... stands for numbers that were not saved"
        elif self.decimal == "." and re.search(r"\d,\d.*[\s;]\d", text):
            why = ". If the commas are decimal marks, give --decimal ,"
        raise BadSample(
            f"expected a list of numbers, found {quoted(text) if text else 'none'}{why}"
        )

    def _items(self, text: str) -> list[object]:
        if text[0] + text[-1] in ("[]", "()"):
            text = text[1:-1].strip()
        if text[:1] in ("[", "("):
            nested = _NO_COMMA.sub(",", text.replace("(", "[").replace(")", "]"))
            rows: list[object] = json.loads("[" + re.sub(r"[^\s\[\],]+", r'"\g<0>"', nested) + "]")
            return rows
        if self.decimal == ",":
            text = text.replace(", ", " ").replace(",", ".")
        mark = next((own for own in ";|," if own in text), None)
        return list(text.removesuffix(mark or "").split(mark))
