"""How a Loader shares out `memory` among stored samples, reads and batches."""

from __future__ import annotations

from dataclasses import dataclass

from dataconv.loading.protocol import Description
from dataconv.storage import system

# Small batches are gathered many at a time, into about as much as the processor's cache holds.
GROUP_BYTES = 1 << 19
DEVICE_GROUP_BYTES = 1 << 23
# While one batch of images holds the GIL, the other keeps the processors busy.
_AT_ONCE = 2
_MOST_AHEAD = 6


@dataclass(frozen=True)
class Flight:
    """The batches that are under way at a time.

    A group is `count` batches. `ahead` groups wait or are being made, `at_once` of them side by
    side. With those that the loop holds, they take `size` bytes.
    """

    count: int
    ahead: int
    at_once: int
    size: int


def plan_flight(about: Description, batch_size: int, on_cpu: bool, room: int) -> Flight:
    """As many batches ahead as `room` bytes allow, and at least one."""
    batch_bytes = max(1, batch_size * about.sample_bytes)
    count = 1
    if about.is_plain:
        # With few bytes to spare, a smaller group is little slower.
        most = min(GROUP_BYTES if on_cpu else DEVICE_GROUP_BYTES, max(GROUP_BYTES, room // 8))
        count = max(1, most // batch_bytes)
    scratch = min(batch_size, system.usable_cpus()) * about.scratch_bytes
    for ahead in range(_MOST_AHEAD if about.is_parallel else _MOST_AHEAD // 2, 0, -1):
        at_once = min(ahead, _AT_ONCE) if about.is_parallel else 1
        # A loop holds its last batch until it has the next.
        size = count * ((ahead + 2) * batch_bytes + at_once * batch_size * about.working_bytes)
        if size + scratch <= room:
            break
    return Flight(count, ahead, at_once, size + scratch)
