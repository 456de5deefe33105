"""Rearranging scattered samples in a scratch file, so that each window is found together.

Otherwise every window of an unsorted Subset would take a pass over the dataset.
"""

from __future__ import annotations

import os
import pickle
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from dataconv.dtypes import Array
from dataconv.errors import DataconvError
from dataconv.loading.buffer import Buffer, by_owner


def has_room_for(size: int) -> bool:
    return 2 * size <= shutil.disk_usage(tempfile.gettempdir()).free


class ScratchCopy:
    """The samples at each of the `wanted` arrays of sorted rows, from one pass over them all.

    The pass holds about `most_bytes` at a time. The file has no name, so it ends with the process.
    """

    def __init__(
        self,
        wanted: Sequence[Array],
        read: Callable[[Array], Buffer],
        sizes_of: Callable[[Array], Array | int],
        most_bytes: int,
    ) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        # Closing the buffered file would try a failed write again.
        weakref.finalize(self, self._file.raw.close)
        self._lock, self._process = threading.Lock(), os.getpid()
        self._offsets: list[list[int]] = [[] for _ in wanted]
        rows = np.concatenate(wanted)
        order = rows.argsort(kind="stable")
        rows, owners = rows[order], np.arange(len(wanted)).repeat(list(map(len, wanted)))[order]
        ends = np.broadcast_to(sizes_of(rows), len(rows)).cumsum()
        cuts = 1 + np.flatnonzero(np.diff(ends // max(1, most_bytes)))
        for start, stop in pairwise([0, *cuts.tolist(), len(rows)]):
            self._write(read(rows[start:stop]), owners[start:stop])

    def _write(self, buffer: Buffer, owners: Array) -> None:
        try:
            for owner, places in by_owner(owners):
                self._offsets[owner].append(self._file.tell())
                pickle.dump(buffer.taken(places), self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        except OSError as error:
            raise DataconvError(
                f"{tempfile.gettempdir()} can't take the scratch copy of an unsorted Subset: "
                f"{error.strerror}. Sort the Subset's indices, or set TMPDIR to another folder."
            ) from error

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork, which would share the file's position."""
        return os.getpid() != self._process

    def read(self, number: int) -> Buffer:
        pieces = []
        with self._lock:
            for offset in self._offsets[number]:
                self._file.seek(offset)
                pieces.append(pickle.load(self._file))
        return Buffer.joined(pieces)
