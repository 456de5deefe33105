"""Each input's partner file, and the bad samples where either of the two is missing."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from dataconv.errors import BadSample, DataconvError
from dataconv.messages import LeftOut, counted, some
from dataconv.readers.base import Source
from dataconv.readers.paired.boxes import FRACTIONS, Boxes
from dataconv.readers.paired.field_values import labelled_splits
from dataconv.readers.paired.file_fields import ALL_OTHERS, Group
from dataconv.readers.paired.patterns import pair, shared_start
from dataconv.readers.selection import field_flags
from dataconv.readers.splits import split_of
from dataconv.storage.files import Files, stem_of


class Partners:
    """One field's files, paired with the inputs, which `source` has. `files` has both."""

    def __init__(self, source: Source, files: Files, x: Group, group: Group) -> None:
        name, inputs, keys = group.choice.name, x.keys, group.keys
        self.source, self.keys, self.show = source, keys, files.tree.show
        self.noun = x.family.name.lower()
        self.found = pair(inputs, keys)
        if not self.found:
            raise DataconvError(
                f"{source.name}: expected files of the same names for x and {name}, found "
                f"{some(inputs, 2)} and {some(keys, 2)}. Write * for the part of the names that "
                f"they share, as in {field_flags(['x=*_photo.jpg', f'{name}=*_mask.png'])}."
            )
        self.owners = defaultdict[str, list[str]](list)
        for path, own in self.found.items():
            for partner in own:
                self.owners[partner].append(path)
        # One pair shows where any other file's partner would be.
        self.input, (self.partner, *_) = next(iter(self.found.items()))
        for path, (partner, *_) in self.found.items():
            own, other = inputs[path].split("/"), keys[partner].split("/")
            # Without a pattern for x, its own folder is in its keys.
            if own != other and not (x.choice is ALL_OTHERS and set(other) < set(own)):
                source.notes.guess(
                    f"files pair as {path} and {partner} do, though their paths differ",
                    "--field with * for what they share",
                )
                break

    def values(self, splits: Sequence[str | None], noun: str, is_yolo: bool) -> list[Any]:
        paths, notes = self.source.files.paths, self.source.notes
        labelled = labelled_splits([self.found.get(path) for path in paths], splits)
        values: list[Any] = []
        bare, unlisted = [], []
        for path, split in zip(paths, splits, strict=True):
            own = self.found.get(path, [])
            if split is None or split not in labelled:
                unlisted += own
                values.append(None)
            elif own:
                values.append(self._only(own))
            elif is_yolo:
                bare.append(path)
                values.append(Boxes(frame=FRACTIONS))
            else:
                values.append(self._lacking(noun, _like(self.partner, self.input, path)))
        if bare:
            notes.notice(
                f"Without a file of boxes, {counted(len(bare), 'image')} got none: {some(bare)}"
            )
        notes.leave_out(LeftOut("file", "whose images are in none of the lists", unlisted))
        return values

    def strays(self, splits: Sequence[str | None]) -> list[tuple[str, BadSample]]:
        """The files that have no input, each with the split that it counts for."""
        known = dict.fromkeys(split for split in splits if split is not None)
        found = []
        for path in (path for path in self.keys if path not in self.owners):
            split = split_of(self.source, path) or ""
            bad = self._lacking(self.noun, _like(self.input, self.partner, path)).within(path)
            found.append((split if split in known else next(iter(known)), bad))
        return found

    def _only(self, own: list[str]) -> str | BadSample:
        if len(rivals := own if len(own) > 1 else self.owners[own[0]]) == 1:
            return own[0]
        return BadSample(f"expected one file for each field, found {some(map(self.show, rivals))}")

    def _lacking(self, name: str, path: str) -> BadSample:
        return BadSample(f"expected its {name} in {self.show(path)}, found no such file")


def _like(wanted: str, beside: str, path: str) -> str:
    """The path that is to `path` as `wanted` is to `beside`."""
    own, other, theirs = (p.split("/")[:-1] for p in (path, beside, wanted))
    if len(own) == len(other):
        renamed = dict(zip(other, own, strict=True))
        theirs = [renamed.get(name, name) for name in theirs]
    one, two = stem_of(beside), stem_of(wanted)
    start = len(shared_start([one, two]))
    end = len(shared_start([one[::-1], two[::-1]]))
    if start >= end:
        stem = stem_of(path).removesuffix(one[start:]) + two[start:]
    else:
        stem = two[:-end] + stem_of(path).removeprefix(one[:-end])
    return "/".join([*theirs, stem + os.path.splitext(wanted)[1]])
