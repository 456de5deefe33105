"""--shuffle: a uniform shuffle in bounded memory.

Each sample goes to a random pile, and a pile that is still too large is dealt out again. One that
fits in memory is shuffled there. All files are read and written whole.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from dataconv import columns
from dataconv.converter.chunks import Chunk, survey_chunk
from dataconv.converter.schema import Schema
from dataconv.converter.scratch import StagedBatch, save_batch
from dataconv.storage.locations import Location

PILE_BYTES = 96_000_000
# With more piles, a hard disk's seeks between their small files cost more than a second round.
_MOST_PILES = 192
_PILES_IN_SEVERAL_ROUNDS = 64
_CHUNK_BYTES = 8_000_000

Seed = tuple[int, ...]


@dataclass(frozen=True)
class Deal:
    """One task: shuffle some chunks, and cut them into random `piles` or, if 0, into chunks.

    It deletes their files before it writes its own, unless it `may_run_twice`.
    """

    chunks: list[Chunk]
    piles: int
    seed: Seed
    folder: Location
    schema: Schema
    may_run_twice: bool = False


def shuffled(
    chunks: list[Chunk],
    seed: Seed,
    folder: Location,
    schema: Schema,
    run: Callable[[list[Deal]], Iterable[list[Chunk | None]]],
) -> list[Chunk]:
    """The same samples in new chunks, in random order. `run` maps `deal` over some tasks."""
    if len(groups := list(_groups(chunks))) > 1:
        needed = math.ceil(1.25 * sum(map(_size, chunks)) / PILE_BYTES)
        count = needed if needed <= _MOST_PILES else _PILES_IN_SEVERAL_ROUNDS
        deals = [Deal(own, count, (*seed, 1, n), folder, schema) for n, own in enumerate(groups)]
        piles = [list(filter(None, pile)) for pile in zip(*run(deals), strict=True)]
    else:
        piles = [chunks]
    # A pile of a few huge samples could be dealt out for ever.
    fits = [len(list(_groups(pile))) == 1 or sum(p.kept for p in pile) <= 2 for pile in piles]
    last = [n for n, pile in enumerate(piles) if pile and fits[n]]
    deals = [Deal(piles[n], 0, (*seed, 2, n), folder, schema) for n in last]
    done = dict(zip(last, run(deals), strict=True)) if deals else {}
    result: list[Chunk] = []
    for number, pile in enumerate(piles):
        if number in done:
            result += filter(None, done[number])
        elif pile:
            result += shuffled(pile, (*seed, 3, number), folder, schema, run)
    return result


def deal(task: Deal) -> list[Chunk | None]:
    batches = [task.schema.load(chunk) for chunk in task.chunks]
    for chunk in () if task.may_run_twice else task.chunks:
        chunk.batch.discard_file()
    batch = {
        name: columns.concatenate([own.pop(name) for own in batches]) for name in [*batches[0]]
    }
    count, random = columns.length_of(batch), np.random.default_rng(task.seed)
    order = random.permutation(count)
    if task.piles:
        bounds = columns.offsets_of(random.multinomial(count, [1 / task.piles] * task.piles))
    else:
        cuts = sum(map(_size, task.chunks)) // _CHUNK_BYTES + 1
        bounds = np.linspace(0, count, int(cuts) + 1).astype(np.int64)
    chunks: list[Chunk | None] = []
    for number, (start, stop) in enumerate(pairwise(bounds.tolist())):
        chunks.append(None)
        if start < stop:
            path = task.folder / f"pile-{'-'.join(map(str, task.seed))}-{number}.npz"
            save_batch(path, own := columns.take_batch(batch, order[start:stop]))
            staged = StagedBatch(path, stop - start, is_saved=True)
            chunks[-1] = replace(survey_chunk(staged, task.chunks[0].split, own)[0], finished=True)
    return chunks


def _size(chunk: Chunk) -> float:
    return sum(chunk.sizes.values()) * chunk.kept / chunk.count


def _groups(chunks: list[Chunk]) -> Iterator[list[Chunk]]:
    group: list[Chunk] = []
    size = 0.0
    for chunk in chunks:
        if group and size + _size(chunk) > PILE_BYTES:
            yield group
            group, size = [], 0
        group.append(chunk)
        size += _size(chunk)
    yield group
