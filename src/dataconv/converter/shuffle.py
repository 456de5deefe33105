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
from dataconv.converter.pack import finished_batch
from dataconv.converter.schema import Schema
from dataconv.converter.scratch import Piece, save_batch, summarise
from dataconv.storage.locations import Location

PILE_BYTES = 96_000_000
# With more piles, a hard disk's seeks between their small files cost more than a second round.
_MOST_PILES = 192
_PILES_IN_SEVERAL_ROUNDS = 64
_PIECE_BYTES = 8_000_000

Seed = tuple[int, ...]


@dataclass(frozen=True)
class Deal:
    """Pieces to shuffle and cut: into `piles` at random, or with none, into pieces in order."""

    pieces: list[Piece]
    piles: int
    seed: Seed
    folder: Location
    schema: Schema


def shuffled(
    pieces: list[Piece],
    seed: Seed,
    folder: Location,
    schema: Schema,
    run: Callable[[list[Deal]], Iterable[list[Piece | None]]],
) -> list[Piece]:
    """`run` applies `deal` to each task, in order."""
    if len(groups := list(_groups(pieces))) > 1:
        needed = math.ceil(1.25 * sum(map(_size, pieces)) / PILE_BYTES)
        count = needed if needed <= _MOST_PILES else _PILES_IN_SEVERAL_ROUNDS
        deals = [Deal(own, count, (*seed, 1, n), folder, schema) for n, own in enumerate(groups)]
        piles = [list(filter(None, pile)) for pile in zip(*run(deals), strict=True)]
        _remove(pieces)
    else:
        piles = [pieces]
    # A pile of a few huge samples could be dealt out for ever.
    fits = [len(list(_groups(pile))) == 1 or sum(p.kept for p in pile) <= 2 for pile in piles]
    last = [n for n, pile in enumerate(piles) if pile and fits[n]]
    deals = [Deal(piles[n], 0, (*seed, 2, n), folder, schema) for n in last]
    done = dict(zip(last, run(deals), strict=True)) if deals else {}
    result: list[Piece] = []
    for number, pile in enumerate(piles):
        if number in done:
            result += filter(None, done[number])
            _remove(pile)
        elif pile:
            result += shuffled(pile, (*seed, 3, number), folder, schema, run)
    return result


def deal(task: Deal) -> list[Piece | None]:
    batches = [finished_batch(piece, 0, piece.kept, task.schema) for piece in task.pieces]
    batch = {
        name: columns.concatenate([own.pop(name) for own in batches]) for name in [*batches[0]]
    }
    count, random = columns.length_of(batch), np.random.default_rng(task.seed)
    order = random.permutation(count)
    if task.piles:
        bounds = columns.offsets_of(random.multinomial(count, [1 / task.piles] * task.piles))
    else:
        cuts = sum(map(_size, task.pieces)) // _PIECE_BYTES + 1
        bounds = np.linspace(0, count, int(cuts) + 1).astype(np.int64)
    pieces: list[Piece | None] = []
    for number, (start, stop) in enumerate(pairwise(bounds.tolist())):
        pieces.append(None)
        if start < stop:
            path = task.folder / f"pile-{'-'.join(map(str, task.seed))}-{number}.npz"
            save_batch(path, own := columns.take_batch(batch, order[start:stop]))
            pieces[-1] = replace(summarise(path, task.pieces[0].split, own)[0], finished=True)
    return pieces


def _size(piece: Piece) -> float:
    return sum(piece.sizes.values()) * piece.kept / piece.count


def _groups(pieces: list[Piece]) -> Iterator[list[Piece]]:
    group: list[Piece] = []
    size = 0.0
    for piece in pieces:
        if group and size + _size(piece) > PILE_BYTES:
            yield group
            group, size = [], 0
        group.append(piece)
        size += _size(piece)
    yield group


def _remove(pieces: list[Piece]) -> None:
    """The staged parts stay, for a run that resumes."""
    for piece in pieces:
        if piece.finished:
            piece.path.unlink(missing_ok=True)
