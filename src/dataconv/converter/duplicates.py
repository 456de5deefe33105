"""--append: leaving out the source files that the dataset has already.

The samples themselves are compared, so this holds after --shuffle or a change of format too.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from dataconv.converter.packing import finished_batch
from dataconv.converter.schema import Schema
from dataconv.converter.survey import Piece
from dataconv.core import columns
from dataconv.core.columns import Batch
from dataconv.core.notes import Notes
from dataconv.core.wording import counted, some
from dataconv.formats.flat import bytes_of
from dataconv.formats.opening import OpenDataset

_KEYS_AT_ONCE = 200_000
_BYTES_AT_ONCE = 32_000_000


def without_duplicates(
    pieces: list[Piece], opened: OpenDataset, schema: Schema, notes: Notes
) -> list[Piece]:
    """A file is in the dataset if all its samples are. Of one that has grown, the rest is new."""
    names = list(opened.manifest.fields)

    def samples(piece: Piece) -> Iterator[tuple[str, bytes]]:
        return _digests(finished_batch(piece, 0, piece.kept, schema), names)

    new_keys = {hash(key) for piece in pieces for key, _ in samples(piece)}
    old_keys, old = set(), set()
    for key, digest in _stored(opened, new_keys):
        old_keys.add(hash(key))
        old.add(digest)
    if not old:
        return pieces

    matches: list[list[str | None]] = []
    changed: dict[str, None] = {}
    for piece in pieces:
        matches.append([])
        for key, digest in samples(piece):
            file = "" if key.isdigit() else key.rpartition(":")[0] or key
            matches[-1].append(file if digest in old else None)
            if digest not in old and hash(key) in old_keys:
                changed[file] = None
    kept, left_out = [], Counter[str]()
    for piece, files in zip(pieces, matches, strict=True):
        rows = np.delete(np.arange(piece.count), piece.dropped).tolist()
        same = {
            row: file
            for row, file in zip(rows, files, strict=True)
            if file is not None and file not in changed
        }
        left_out.update(same.values())
        kept.append(replace(piece, dropped=tuple(sorted([*piece.dropped, *same]))))
    if left_out:
        notes.notice(
            f"Left out {counted(left_out.total(), 'sample')} that the dataset has already."
        )
    if shown := some(filter(None, changed)):
        notes.notice(
            f"Added {counted(len(changed), 'file')} with the name of an earlier one, but other "
            f"values or labels: {shown}. The earlier samples stay."
        )
    return [piece for piece in kept if piece.kept]


def _stored(opened: OpenDataset, keys: set[int]) -> Iterator[tuple[str, bytes]]:
    names = list(opened.manifest.fields)
    step = max(1, int(_BYTES_AT_ONCE // opened.bytes_on_disk(names)))
    for start in range(0, len(opened), _KEYS_AT_ONCE):
        own = opened.read(["key"], start, min(len(opened), start + _KEYS_AT_ONCE))["key"]
        rows = start + np.flatnonzero([hash(key) in keys for key in columns.strings_of(own)])
        for run in np.split(rows, np.flatnonzero(np.diff(rows // step)) + 1) if len(rows) else ():
            batch = opened.read(names, int(run[0]), int(run[-1]) + 1)
            yield from _digests(columns.take_batch(batch, run - run[0]), names)


def _digests(batch: Batch, names: list[str]) -> Iterator[tuple[str, bytes]]:
    """Each sample's key, and a digest of all its fields."""
    ragged = [columns.to_ragged(batch[name]) for name in names]
    shapes = np.hstack([column.shapes for column in ragged])
    pieces = zip(shapes, *(column.pieces() for column in ragged), strict=True)
    for key, own in zip(columns.strings_of(batch["key"]), pieces, strict=True):
        yield key, hashlib.blake2b(b"".join(map(bytes_of, own)), digest_size=16).digest()
