"""Hive partitions: folders such as `label=0/year=2024/`, which add columns to their files."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from dataconv.errors import DataconvError
from dataconv.messages import LeftOut, some
from dataconv.readers.base import Source
from dataconv.readers.sampled_column import ColumnType, SampledColumn
from dataconv.readers.selection import LABEL_WORDS, asked_fields, plain
from dataconv.readers.splits import split_in
from dataconv.storage.files import Files

_NULL = "__HIVE_DEFAULT_PARTITION__"
_NUMBER = re.compile(r"-?\d{1,15}(\.\d+)?([eE][-+]?\d\d?)?")


@dataclass(frozen=True)
class Partitions:
    """The columns that folders add. `types` has the Arrow type of each, by its name.

    `fixed` are the columns of a dataset that the rows join. For those, folders above the source
    count too, as it may be one partition.
    """

    types: dict[str, str]
    sampled: list[SampledColumn]
    fixed: tuple[str, ...] = ()

    @classmethod
    def of(cls, source: Source, files: Files, splits: list[str], own: list[str]) -> Partitions:
        """`own` are the columns in the files, where some writers keep these too."""
        taken = set(map(plain, own))
        fixed, selection = source.fixed_columns, source.options.selection
        whats = [selection.drop or "", *(what for what, _ in asked_fields(selection).values())]
        asked = set(map(plain, ",".join(whats).split(",")))
        found = [_cells_of(files, path, fixed or ()) for path in files.paths]
        types, sampled = {}, []
        for name in dict.fromkeys(name for cells in found for name in cells):
            values = [cells.get(name) for cells in found]
            are_splits = all(split_in(v or "") == s for v, s in zip(values, splits, strict=True))
            if plain(name) in taken or are_splits:
                continue
            is_wanted = len(set(values) - {None}) > 1 if fixed is None else name in fixed
            if not (is_wanted or plain(name) in asked or plain(name) in LABEL_WORDS):
                reason = "with one value" if fixed is None else "that the dataset lacks"
                source.notes.leave_out(LeftOut("column", f"of folders, {reason}", [name]))
                continue
            # A test split may lack the label's folders, but a stray file may not.
            parted = {split for split, v in zip(splits, values, strict=True) if v is not None}
            rows = zip(files.paths, splits, values, strict=True)
            if stray := [path for path, split, v in rows if v is None and split in parted]:
                raise DataconvError(
                    f"{files.tree.show(stray[0])}: expected it in a folder {name}=... like the "
                    f"other tables, found {some(stray)} in none. Move it, or give --exclude."
                )
            present = list(filter(None, dict.fromkeys(values)))
            types[name] = _type_of(present)
            # Each value stands for many rows.
            sampled.append(
                SampledColumn.of_strings(name, present * 10)
                if types[name] == "string"
                else SampledColumn(name, ColumnType.NUMBER, list(map(float, present)) * 10)
            )
        return cls(types, sampled, tuple(name for name in fixed or () if name in types))

    def cells(self, files: Files, path: str) -> dict[str, str]:
        """What one file's folders add to its rows. A missing value is empty."""
        own = _cells_of(files, path, self.fixed)
        return {name: own[name] for name in self.types if name in own}

    def scalars(self, files: Files, path: str) -> dict[str, tuple[Any, str]]:
        """The same as values, each with its Arrow type."""
        kinds = {"string": str, "float64": float}
        return {
            name: (kinds.get(self.types[name], int)(cell) if cell else None, self.types[name])
            for name, cell in self.cells(files, path).items()
        }


def _cells_of(files: Files, path: str, fixed: Sequence[str]) -> dict[str, str]:
    location = files.tree.location(path) if fixed else None
    above = _cells_in((location or "").replace(os.sep, "/"))
    return {name: cell for name, cell in above.items() if name in fixed} | _cells_in(
        files.key(path)
    )


def _cells_in(path: str) -> dict[str, str]:
    folders = (folder.partition("=") for folder in path.split("/")[:-1])
    return {unquote(k): "" if v == _NULL else unquote(v) for k, mark, v in folders if k and mark}


def _type_of(values: list[str]) -> str:
    """Numbers, unless that would make one of two folders, such as 1 and 01."""
    if not all(map(_NUMBER.fullmatch, values)) or len(set(map(float, values))) < len(values):
        return "string"
    if not all(value.lstrip("-").isdigit() for value in values):
        return "float64"
    # The narrow type leaves float32 features as they are.
    return "int16" if all(abs(int(value)) < 2**15 for value in values) else "int64"
