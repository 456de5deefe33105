"""Reading many runs of bytes from a dataset's files in few large reads."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise

import numpy as np

from dataconv import columns
from dataconv.dtypes import DTYPES, Array
from dataconv.formats.access import Access
from dataconv.tasks import Gate, Stopped, run_in_order


def read_runs(
    access: Access, addresses: Array, sizes: Array, largest: int, gap: int, gate: Gate
) -> Array:
    """The runs, joined. A read takes about `largest` bytes, and goes through a `gap`."""
    counts = -(-sizes // largest)
    skipped = columns.positions_within(counts) * largest
    addresses, sizes = (
        addresses.repeat(counts) + skipped,
        np.minimum(sizes.repeat(counts) - skipped, largest),
    )
    ends = columns.offsets_of(sizes)
    result = columns.allocate((int(ends[-1]),), DTYPES["uint8"])
    if not len(sizes):
        return result
    names = sorted(access.addresses, key=access.addresses.__getitem__)
    bases = np.array([access.addresses[name] for name in names])
    files = bases.searchsorted(addresses, "right") - 1
    between = addresses[1:] - (addresses + sizes)[:-1]
    is_apart = (between < 0) | (between > gap) | (np.diff(files) != 0)
    is_apart |= np.diff((addresses - bases[files]) // largest) != 0

    def extent(first: int, last: int) -> tuple[str, int, int]:
        size = addresses[last - 1] + sizes[last - 1] - addresses[first]
        return names[files[first]], int(addresses[first] - bases[files[first]]), int(size)

    def read(runs: tuple[int, int]) -> None:
        first, last = runs
        data = access.read(*extent(first, last))
        if len(data) != ends[last] - ends[first]:
            data = columns.join_spans(
                data, addresses[first:last] - addresses[first], sizes[first:last]
            )
        result[ends[first] : ends[last]] = data

    def reads() -> Iterator[tuple[int, int]]:
        for first, last in pairwise([0, *(1 + np.flatnonzero(is_apart)).tolist(), len(sizes)]):
            if gate.holds_back(int(ends[last])):
                gate.wait()
            if gate.stop.is_set():
                raise Stopped
            access.announce(*extent(first, last))
            yield first, last

    with (
        ThreadPoolExecutor(access.readers, "dataconv-read") as threads,
        closing(run_in_order(threads, read, reads(), access.readers + 2)) as done,
    ):
        for _ in done:
            pass
    return result
