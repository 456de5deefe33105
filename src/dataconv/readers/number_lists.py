"""Many numbers in one cell, as in "0 12 255" and "[0.5, 1.0]"."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from dataconv.dtypes import DTYPES, Array, cast
from dataconv.errors import BadSample
from dataconv.messages import quoted
from dataconv.readers.delimited.blocks import INNER_BREAK

_NUMBER = r"(?:[-+]?[.\d][.,\d]*+(?:e[-+]?\d+)?|nan|-?inf|\.\.\.)"
_BRACKETED = re.compile(rf"[\[(][\[(\s]*+(?:{_NUMBER}[,;\s\x01\[\]()]++)*+[\])]?", re.IGNORECASE)
_BARE = re.compile(rf"{_NUMBER}(?:[;|\s\x01]++{_NUMBER})++|(?:[-+.\de]++,){{2,}}+[-+.\de]++", re.I)
# NumPy prints rows without commas.
_NO_COMMA = re.compile(r"(?<=[^\s\[,])\s+(?=[^\s\],])")
_JUDGED = 50


def are_number_lists(cells: Sequence[object], in_brackets: bool = False) -> bool:
    seen = [str(cell).strip() for cell in cells[:_JUDGED]]
    found = sum(
        bool(_BRACKETED.fullmatch(c) or (not in_brackets and _BARE.fullmatch(c))) for c in seen
    )
    return 2 * found > len(seen)


@dataclass(frozen=True)
class NumberLists:
    """Numbers become `dtype`. With `are_whole` they are int64 unless a cell has a fraction."""

    dtype: str
    are_whole: bool
    decimal: str

    @classmethod
    def like(cls, cells: Sequence[object], dtype: str | None, decimal: str | None) -> NumberLists:
        are_whole = not any(re.search(r"[.eEn]", str(cell)) for cell in cells)
        return cls("float64" if dtype else "float32", are_whole, decimal or ".")

    def read(self, cell: str) -> Array:
        """Raises BadSample."""
        text = cell.replace(INNER_BREAK, " ").strip()
        with suppress(ValueError, TypeError, RecursionError):
            if text and "_" not in text:
                items = self._items(text)
                with suppress(ValueError, OverflowError):
                    if self.are_whole:
                        return np.array(items, np.int64)
                values, damaged = cast(np.array(items, np.float64), DTYPES[self.dtype])
                if damaged is None:
                    return values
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
