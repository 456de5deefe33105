"""Gathering what was read in this process into parts."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from dataconv.core import columns
from dataconv.core.columns import Batch
from dataconv.core.files import Files
from dataconv.readers.protocol import PART_BYTES, Found, Part

_MOST_HELD = 65_536

# A split, something found in it, and the share of the whole that is done.
Step = tuple[str, Found, float]


def parts_of(files: Files, steps: Iterator[Step], weight: float) -> Iterator[Part]:
    """Parts of a few megabytes, whatever the batches' size. They are `weight` of the source."""
    held: list[Found] = []
    size, number, split, done, reported = 0, 0, "", 0.0, 0.0

    def part() -> Part:
        return Part(files, split, number, weight * (done - reported), partial(_joined, held))

    for own_split, found, share in steps:
        if held and (own_split != split or size >= PART_BYTES or len(held) >= _MOST_HELD):
            yield part()
            held, size, number, reported = [], 0, number + 1, done
        held.append(found)
        size += sum(c.nbytes for c in found.values()) if isinstance(found, dict) else 0
        split, done = own_split, max(done, share)
    if held:
        yield part()


def _joined(held: list[Found]) -> Iterator[Found]:
    run: list[Batch] = []
    for found in [*held, None]:
        if run and (found is None or (isinstance(found, dict) and _kind(found) != _kind(run[0]))):
            yield {name: columns.concatenate([batch[name] for batch in run]) for name in run[0]}
            run = []
        if isinstance(found, dict):
            run.append(found)
        elif found is not None:
            yield found


def _kind(batch: Batch) -> list[object]:
    return [
        (
            name,
            c.dtype,
            (c.encoding, c.shapes.shape[1]) if isinstance(c, columns.Ragged) else c.shape[1:],
        )
        for name, c in batch.items()
    ]
