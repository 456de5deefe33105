"""Staging one part, in a worker: it is read, the flags are applied, and its chunks are surveyed."""

from __future__ import annotations

import hashlib
import io
import pickle
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from dataconv.columns import Batch, copy_of, count_axes, length_of, shapes_of, take_batch
from dataconv.converter.chunks import (
    Chunk,
    Survey,
    survey_chunk,
)
from dataconv.converter.conform import conform
from dataconv.converter.receipt import Receipt
from dataconv.converter.rules import Treatment
from dataconv.converter.scratch import UNREADABLE, StagedBatch, save_batch
from dataconv.errors import BadSample
from dataconv.fields import guessed_kind
from dataconv.messages import LeftOut, merged
from dataconv.readers.base import Found, Part, Plan, Reader, Tally
from dataconv.storage.files import Files
from dataconv.storage.locations import Location
from dataconv.tasks import Held


@dataclass(frozen=True)
class Stamp:
    """Shows a change in files: their total size, and a digest of their paths, sizes and times."""

    size: int = 0
    digest: int = 0

    @classmethod
    def of(cls, files: Files, paths: Iterable[str]) -> Stamp:
        size = digest = 0
        for path in paths:
            stamp = files.stamp(path)
            size += stamp[0]
            digest += hash((zlib.crc32(path.encode(errors="replace")), stamp)) ** 2
        return cls(size, digest)

    def __add__(self, other: Stamp) -> Stamp:
        return Stamp(self.size + other.size, self.digest + other.digest)


@dataclass(frozen=True)
class StageTask:
    """`context` is whatever else the result depends on, such as the libraries' versions.

    Its first `most_held` bytes stay in memory, to go straight into shards. Any more are saved.
    """

    reader: Reader[Any]
    plan: Plan[Any]
    treatments: dict[str, Treatment]
    part: Part
    number: int
    folder: Location
    context: str
    most_held: int = 0

    @property
    def receipt(self) -> Location:
        return self.folder / f"{self.number}.json"

    def survey(self, staged: StagedBatch, batch: Batch) -> tuple[Chunk, Survey]:
        labels = [name for name, treatment in self.treatments.items() if treatment.is_label]
        lists = [name for name, treatment in self.treatments.items() if treatment.is_list]
        chunk, survey = survey_chunk(staged, self.part.split, batch, labels, lists)
        if (main := batch.get(self.plan.input)) is not None and count_axes(main) == 3:
            for name in (
                n for n in chunk.sizes if n != self.plan.input and count_axes(batch[n]) > 1
            ):
                shapes, sizes = shapes_of(batch[name]), shapes_of(main)[:, 1:]
                survey[name].guessed_kinds = {guessed_kind(shapes, batch[name].dtype, sizes)}
        return chunk, survey


@dataclass
class StagedPart:
    """What a worker reports. `redone` says that an earlier run's result was out of date."""

    receipt: Receipt
    stamp: Stamp
    summaries: list[tuple[Chunk, Survey]] = field(default_factory=list)
    reused: bool = False
    redone: bool = False

    def add(self, task: StageTask, batch: Batch, is_saved: bool = False) -> None:
        batch = take_batch(batch, slice(None))  # Its ragged columns then begin at 0.
        path = task.folder / f"{task.number}-{len(self.summaries)}.npz"
        self.receipt.batches.append(staged := StagedBatch(path, length_of(batch)))
        self.summaries.append(task.survey(staged, batch))
        size = sum(sum(chunk.sizes.values()) for chunk, _ in self.summaries)
        if size <= task.most_held and not is_saved:
            # A reader may fill its arrays again, and a view would keep all of its file in memory.
            staged.held = Held({name: copy_of(column) for name, column in batch.items()})
            return
        if not is_saved:
            save_batch(path, batch)
        staged.is_saved = True


def stage(task: StageTask) -> StagedPart:
    """Stage one part, or reuse what an earlier run left of it.

    Bad samples are always recorded and never raised, so --skip-bad changes no staged part.
    """
    files, receipt, earlier = task.part.files, Receipt(task.receipt), _earlier_receipt(task)
    # Many small files are stamped as they are read. A large one might change meanwhile.
    stamp_first = earlier is not None or len(files) == 1
    staged = StagedPart(receipt, Stamp.of(files, files.paths) if stamp_first else Stamp())
    if earlier is not None:
        staged.redone = earlier.fingerprint != _fingerprint(task, staged.stamp)
        with suppress(*UNREADABLE):
            if not staged.redone:
                return _reused(task, earlier, staged.stamp)
        earlier.discard()
    for found in _read(task):
        if isinstance(found, BadSample):
            receipt.bad.append(found)
        elif isinstance(found, LeftOut):
            receipt.left_out.append(found)
        elif isinstance(found, Tally):
            receipt.tallies[found.text] += found.count
        elif length_of(found):
            staged.add(task, found)
    if not stamp_first:
        staged.stamp = Stamp.of(files, files.paths)
    order = {path: place for place, path in enumerate(files.paths)} if receipt.bad else {}
    if len(files) > 1 or all(bad.line for bad in receipt.bad):
        receipt.bad.sort(key=lambda bad: (order.get(bad.file, 0), bad.line or 0))
    receipt.left_out = merged(receipt.left_out)
    receipt.fingerprint = _fingerprint(task, staged.stamp)
    receipt.write_if_complete()
    return staged


def _read(task: StageTask) -> Iterator[Found]:
    part = task.part
    whole = part.files.key(part.files.paths[0]) if part.files else ""
    try:
        if isinstance(part.detail, BadSample):
            raise part.detail
        for found in part.loaded() if part.loaded else task.reader.read(task.plan, part):
            if isinstance(found, dict) and length_of(found):
                yield from conform(found, task.plan.input, task.treatments)
            else:
                yield (
                    found.within(whole)
                    if isinstance(found, BadSample) and not found.file
                    else found
                )
    except BadSample as bad:
        yield bad.within(whole)


def _earlier_receipt(task: StageTask) -> Receipt | None:
    try:
        return Receipt.read(task.receipt)
    except (*UNREADABLE, TypeError, IndexError):
        return None


def _reused(task: StageTask, earlier: Receipt, stamp: Stamp) -> StagedPart:
    """The batches are taken out of their shards, which this run may write in another way."""
    staged = StagedPart(replace(earlier, batches=[]), stamp, reused=True)
    for batch in earlier.batches:
        staged.add(task, batch.load(), batch.is_saved)
    if not all(batch.is_saved for batch in earlier.batches):
        staged.receipt.write_if_complete()
    return staged


def _fingerprint(task: StageTask, stamp: Stamp) -> str:
    """A digest of all that a staged part depends on."""
    part = task.part
    buffer = io.BytesIO()
    pickler = pickle.Pickler(buffer, pickle.HIGHEST_PROTOCOL)
    # Without its memo, a pickle depends on values and not on which objects are shared.
    pickler.fast = True
    where = part.files.paths and part.files.tree.location(part.files.paths[0])
    how = task.context, task.reader, task.plan.layout, task.treatments
    pickler.dump((how, where, part.files.paths, part.split, part.detail, stamp))
    return hashlib.blake2b(buffer.getbuffer(), digest_size=16).hexdigest()
