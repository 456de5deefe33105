"""Files of several appended objects, which may be samples, batches, or the fields of one set."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any

from dataconv.core.errors import BadSample
from dataconv.core.notes import Notes
from dataconv.core.options import Options
from dataconv.readers.objects.records import WHOLE, members_of
from dataconv.readers.objects.structure import holds_many, signature, unknown

_MOST_FIELDS = 12
_BYTES_SEEN = 64 << 20


def numbered_faults(dumps: Iterator[Any]) -> Iterator[Any]:
    """The objects, and then a BadSample if the file breaks off after at least one."""
    count = 0
    try:
        for dump in dumps:
            count += 1
            yield dump
    except BadSample as bad:
        if not count or type(bad) is not BadSample:
            raise
        yield BadSample(f"after {count:,} whole dumps, {bad.problem}")


def arrange(
    dumps: Iterator[Any], position: Callable[[], int], options: Options, notes: Notes
) -> tuple[Iterator[Any], bool]:
    """The objects to read, and whether each holds many samples. Few are in memory at a time."""
    head = list(islice(dumps, 2))
    if len(head) == 1 or isinstance(head[1], BadSample):
        many = len(head) == 1 or holds_many(head[0], options) is not False
        return _handed_on(head, dumps), many and options.each != "sample"
    ended = False
    while len(head) <= _MOST_FIELDS and not ended:
        if position() > _BYTES_SEEN and WHOLE not in members_of(head[0]):
            break
        if position() > _BYTES_SEEN and options.each and signature(head[0]) == signature(head[1]):
            break
        ended = not (more := list(islice(dumps, 1)))
        head += more
    whole = [dump for dump in head if not isinstance(dump, BadSample)]
    kinds = [signature(dump) for dump in whole]
    alike = 2 * kinds.count(max(kinds, key=kinds.count)) > len(kinds) + 1 or len(set(kinds)) == 1
    verdict = holds_many(head[0], options)
    bare = verdict is None and WHOLE in members_of(head[0])
    if ended and not options.each and (bare or not alike) and len(whole) == len(head):
        if not (len(head) > 6 and alike):
            notes.guess(f"the {len(head)} dumps are parts of one set of samples", "--each")
            return iter([tuple(head)]), True
    objects = _handed_on(head, dumps)
    if not alike and len(set(kinds[::2])) == len(set(kinds[1::2])) == 1:
        notes.guess("the dumps come in pairs", "--features, --label")
        verdict, objects = holds_many((head[0], head[1]), options), _pairs(objects)
    elif not alike:
        raise unknown(whole, "expected its dumps to be of one kind")
    if options.each is None:
        notes.guess(f"each dump is {'a batch of samples' if verdict else 'one sample'}", "--each")
    return objects, options.each == "batch" if options.each else bool(verdict)


def _handed_on(head: list[Any], rest: Iterator[Any]) -> Iterator[Any]:
    """As `chain`, but it lets go of what it has handed on."""
    return chain((head.pop(0) for _ in range(len(head))), rest)


def _pairs(dumps: Iterator[Any]) -> Iterator[Any]:
    for first in dumps:
        second = next(dumps, BadSample("it is cut off: the last dump has no partner"))
        faults = [dump for dump in (first, second) if isinstance(dump, BadSample)]
        yield faults[0] if faults else (first, second)
