"""How many batches a Loader has under way, by its `memory` and the processors."""

from __future__ import annotations

from dataclasses import dataclass

from dataconv.columns import IMAGE_FILE
from dataconv.loading.protocol import Description
from dataconv.storage import system

# Small batches are gathered many at a time, into about as much as the processor's cache holds.
GROUP_BYTES = 1 << 19
# Cutting windows costs more for each group than gathering rows does.
_CUT_GROUP_BYTES = 1 << 21
DEVICE_GROUP_BYTES = 1 << 23
# While one batch of images holds the GIL, the other keeps the processors busy.
_FEWEST_AT_ONCE = 2
# With more, they and the training loop mostly wait for the GIL, unless the images are large.
_USUAL_THREADS = 4
_PIXELS_A_THREAD = 50_000
_PLAIN_AHEAD = 3
# A shorter epoch gains less than forking a large process costs.
_LEAST_FORKED_SAMPLES = 1000
# torchvision's steps on a smaller image are so short that threads only get in each other's way.
LEAST_THREADED_PIXELS = 160 * 160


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


def most_threads(pixels: float, resizes: bool) -> int:
    """How many threads of one process gain from decoding images of this size."""
    # Resizing a photo doubles the work that is done without the GIL.
    usual = _USUAL_THREADS * (2 if resizes and pixels >= _PIXELS_A_THREAD else 1)
    return max(usual, int(pixels // _PIXELS_A_THREAD))


def needs_workers(about: Description, workers: int) -> bool:
    """Whether processes make the batches faster than threads, which share the GIL."""
    decodes = any(field.encoding == IMAGE_FILE for field in about.stored.values())
    has_many_cores = min(workers, system.usable_cpus()) > _USUAL_THREADS
    is_python = about.has_users_code or about.runs_on_samples
    return workers > 0 and (is_python or (decodes and has_many_cores))


def unasked_workers(
    about: Description, samples: int, batch_size: int, stored_bytes: int, room: int
) -> int:
    """How many forks torchvision's own steps should get, as they hold the GIL most of the time."""
    if about.has_users_code or not about.runs_on_samples or samples < _LEAST_FORKED_SAMPLES:
        return 0
    for count in range(min(system.usable_cpus(), 2 * _USUAL_THREADS), 1, -1):
        if plan_workers(about, batch_size, stored_bytes, room, count, 1).size <= room:
            return count
    return 0


def plan_workers(
    about: Description, batch_size: int, stored_bytes: int, room: int, workers: int, each: int
) -> Flight:
    """Up to `each` batches ahead for a worker, as `room` bytes allow, and at least one."""
    batch_bytes = max(1, batch_size * about.bytes.in_batch)
    scratch = min(batch_size * about.bytes.scratch, about.bytes.most_scratch)
    # A worker's stored samples and its batch are in both processes.
    working = batch_size * (2 * stored_bytes + about.bytes.working) + batch_bytes + scratch
    fixed = workers * working + 3 * batch_bytes
    ahead = max(workers, min(workers * each, (room - fixed) // batch_bytes))
    return Flight(1, ahead, workers, fixed + ahead * batch_bytes)


def plan_flight(about: Description, batch_size: int, on_cpu: bool, room: int) -> Flight:
    """As many batches ahead as `room` bytes allow, and at least one."""
    batch_bytes = max(1, batch_size * about.bytes.in_batch)
    count = 1
    if about.is_plain:
        # With few bytes to spare, a smaller group is little slower.
        usual = _CUT_GROUP_BYTES if about.shares_rows else GROUP_BYTES
        most = min(usual if on_cpu else DEVICE_GROUP_BYTES, max(GROUP_BYTES, room // 8))
        count = max(1, most // batch_bytes)
    cpus = system.usable_cpus()
    # A batch for each thread, as threads that share one get short jobs, which hold the GIL more.
    wanted = min(max(_FEWEST_AT_ONCE, cpus), about.threads, 2 * _USUAL_THREADS)
    for ahead in range(2 * wanted + 2 if about.threads else _PLAIN_AHEAD, 0, -1):
        at_once = min(ahead // 2 + 1, wanted) if about.threads else 1
        images, threads = at_once * batch_size, max(at_once, min(cpus, about.threads or cpus))
        scratch = min(images * about.bytes.scratch, threads * about.bytes.most_scratch)
        # A loop holds its last batch until it has the next.
        size = count * ((ahead + 2) * batch_bytes + at_once * batch_size * about.bytes.working)
        # Further threads mustn't take the room in which the next window is read.
        if size + scratch <= (room if at_once <= _FEWEST_AT_ONCE else room // 2):
            break
    return Flight(count, ahead, at_once, size + scratch)
