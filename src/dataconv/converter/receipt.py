"""Receipts: what a run knows of a part that is on the disk, so that the next run can reuse it."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import astuple, dataclass, field
from typing import Any

from dataconv.converter.scratch import Copy, Excerpt, StagedBatch
from dataconv.errors import BadSample, Unreadable
from dataconv.messages import LeftOut
from dataconv.storage.locations import Location, locate, write_whole


@dataclass(eq=False)
class Receipt:
    """It is written last, once all its batches are on the disk.

    `fingerprint` is a digest of all that they depend on.
    """

    path: Location
    fingerprint: str = ""
    batches: list[StagedBatch] = field(default_factory=list)
    bad: list[BadSample] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    tallies: Counter[str] = field(default_factory=Counter)

    def write_if_complete(self) -> None:
        """A file that couldn't be read may be readable the next time, so its part gets none."""
        is_lasting = not any(isinstance(bad, Unreadable) for bad in self.bad)
        if is_lasting and all(batch.is_on_disk for batch in self.batches):
            entries = (
                self.fingerprint,
                [_entry_of(batch) for batch in self.batches],
                [bad.args for bad in self.bad],
                [astuple(entry) for entry in self.left_out],
                self.tallies,
            )
            write_whole(self.path, lambda file: file.write(json.dumps(entries).encode()))

    @classmethod
    def read(cls, path: Location) -> Receipt:
        """Raises one of UNREADABLE."""
        fingerprint, batches, bad, left_out, tallies = json.loads(path.read_bytes())
        return cls(
            path,
            fingerprint,
            [_batch_of(path.parent, *entry) for entry in batches],
            [BadSample(*args) for args in bad],
            [LeftOut(*args) for args in left_out],
            Counter(tallies),
        )

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
        for batch in self.batches:
            batch.discard_file()


def _entry_of(batch: StagedBatch) -> tuple[Any, ...]:
    excerpts = [
        (
            own.start,
            own.stop,
            own.remainder.name,
            own.remainder_size,
            {name: (str(c.file), c.size, c.checksum, c.numbered) for name, c in own.copies.items()},
        )
        for own in batch.excerpts
    ]
    return batch.path.name, batch.count, batch.is_saved, excerpts


def _batch_of(folder: Location, name: str, count: int, is_saved: bool, entries: Any) -> StagedBatch:
    excerpts = [
        Excerpt(
            start,
            stop,
            folder / remainder,
            size,
            {n: Copy(locate(c[0]), c[1], c[2], tuple(c[3])) for n, c in copies.items()},
        )
        for start, stop, remainder, size, copies in entries
    ]
    return StagedBatch(folder / name, count, None, is_saved, excerpts)
