"""Step one, in a worker: a part becomes scratch files and their summaries."""

from __future__ import annotations

import hashlib
import io
import json
import pickle
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from dataconv.columns import Batch, length_of
from dataconv.converter.conform import conform
from dataconv.converter.scratch import UNREADABLE, Piece, Survey, load_batch, save_batch, summarise
from dataconv.errors import BadSample, Unreadable
from dataconv.readers.base import Found, Part, Reader, Tally
from dataconv.storage.files import Files
from dataconv.storage.locations import Location, write_whole


@dataclass(frozen=True)
class Stamp:
    """Files' total size, and a sum over their paths, sizes and times. Order doesn't matter."""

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
    """`context` is whatever else the result depends on, such as the libraries' versions."""

    reader: Reader
    part: Part
    number: int
    folder: Location
    context: str

    @property
    def record(self) -> Location:
        """Written last: the part is staged if and only if this exists."""
        return self.folder / f"{self.number}.json"

    def batch_path(self, number: int) -> Location:
        return self.folder / f"{self.number}-{number}.npz"


@dataclass
class StagedPart:
    stamp: Stamp = field(default_factory=Stamp)
    summaries: list[tuple[Piece, Survey]] = field(default_factory=list)
    bad: list[BadSample] = field(default_factory=list)
    tallies: Counter[str] = field(default_factory=Counter)
    reused: bool = False
    redone: bool = False


def stage(task: StageTask) -> StagedPart:
    """Bad samples are always recorded and never raised, so --skip-bad changes no staged part."""
    files = task.part.files
    staged = StagedPart(redone=task.record.is_file())
    # Many small files are stamped as they are read. A large one might change meanwhile.
    stamp_first = staged.redone or len(files) == 1
    if stamp_first:
        staged.stamp = Stamp.of(files, files.paths)
    if staged.redone:
        if (earlier := _reuse(task, staged.stamp)) is not None:
            return earlier
        task.record.unlink(missing_ok=True)
    for found in _read(task):
        if isinstance(found, BadSample):
            staged.bad.append(found)
        elif isinstance(found, Tally):
            staged.tallies[found.text] += found.count
        elif length_of(found):
            path = task.batch_path(len(staged.summaries))
            save_batch(path, found)
            staged.summaries.append(summarise(path, task.part.split, found))
    if not stamp_first:
        staged.stamp = Stamp.of(files, files.paths)
    order = {path: place for place, path in enumerate(files.paths)} if staged.bad else {}
    if len(files) > 1 or all(bad.line for bad in staged.bad):
        staged.bad.sort(key=lambda bad: (order.get(bad.file, 0), bad.line or 0))
    record = {
        "fingerprint": _fingerprint(task, staged.stamp),
        "batches": len(staged.summaries),
        "bad": [bad.args for bad in staged.bad],
        "tallies": staged.tallies,
    }
    if not any(isinstance(bad, Unreadable) for bad in staged.bad):
        write_whole(task.record, lambda file: file.write(json.dumps(record).encode()))
    return staged


def _read(task: StageTask) -> Iterator[Found]:
    part = task.part
    whole = part.files.key(part.files.paths[0]) if part.files else ""
    try:
        if isinstance(part.detail, BadSample):
            raise part.detail
        for found in part.loaded() if part.loaded else task.reader.read(part):
            if isinstance(found, dict) and length_of(found):
                yield from conform(found, task.reader)
            else:
                yield (
                    found.within(whole)
                    if isinstance(found, BadSample) and not found.file
                    else found
                )
    except BadSample as bad:
        yield bad.within(whole)


def _reuse(task: StageTask, stamp: Stamp) -> StagedPart | None:
    try:
        record = json.loads(task.record.read_bytes())
        if record["fingerprint"] != _fingerprint(task, stamp):
            return None
        staged = StagedPart(stamp, reused=True, tallies=Counter(record["tallies"]))
        staged.bad = [BadSample(*args) for args in record["bad"]]
        for path in map(task.batch_path, range(record["batches"])):
            batch: Batch = load_batch(path)
            staged.summaries.append(summarise(path, task.part.split, batch))
    except UNREADABLE:
        return None
    return staged


def _fingerprint(task: StageTask, stamp: Stamp) -> str:
    part = task.part
    buffer = io.BytesIO()
    pickler = pickle.Pickler(buffer, pickle.HIGHEST_PROTOCOL)
    # Without its memo, a pickle depends on values and not on which objects are shared.
    pickler.fast = True
    where = part.files.paths and part.files.tree.location(part.files.paths[0])
    pickler.dump(
        (task.context, task.reader, where, part.files.paths, part.split, part.detail, stamp)
    )
    return hashlib.blake2b(buffer.getbuffer(), digest_size=16).hexdigest()
