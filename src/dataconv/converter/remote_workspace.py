"""Building a dataset in a bucket, where nothing can be renamed.

Shards go straight to their place, under numbers that no old shard has. The manifest comes last,
and only then are the old shards removed.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import socket
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from dataconv.converter.workspace import LOCK, Workspace, is_ours
from dataconv.core.locations import Location
from dataconv.core.manifest import MANIFEST, SKIPPED, Manifest
from dataconv.core.remote import Url

_HEARTBEAT_SECONDS = 15
_STALE_SECONDS = 120
_PUBLISHING = "publishing"


class RemoteWorkspace(Workspace):
    """Parts are staged on this machine, unless they must be `shared` with a cluster."""

    def __init__(self, out: Url, shared: bool) -> None:
        self.out = self._url = out
        self._partial = (
            out.with_name(f"{out.name}.partial") if "/" in out.path else out / ".partial"
        )
        digest = hashlib.blake2b(str(out).encode(), digest_size=8).hexdigest()
        self.scratch = Path(tempfile.gettempdir(), f"dataconv-{digest}")
        self.staged = self._partial / "staged" if shared else self.scratch

    @contextmanager
    def claimed(self, resume: bool) -> Iterator[None]:
        lock, stop = self._partial / LOCK, threading.Event()
        self._take(lock)

        def keep_alive() -> None:
            while not stop.wait(_HEARTBEAT_SECONDS):
                with suppress(OSError):
                    lock.write_bytes(_holder())

        (heart := threading.Thread(target=keep_alive, daemon=True)).start()
        try:
            if not resume:
                self.discard_staged()
            self.scratch.mkdir(0o700, exist_ok=True)
            yield
        finally:
            stop.set()
            heart.join()
            with suppress(OSError):
                lock.unlink()
                self.scratch.rmdir()

    def _take(self, lock: Url) -> None:
        if lock.is_file():
            with suppress(ValueError, KeyError, FileNotFoundError):
                holder = json.loads(lock.read_bytes())
                is_dead = holder["host"] == socket.gethostname() and not _is_alive(
                    holder["process"]
                )
                if not is_dead and time.time() - holder["time"] < _STALE_SECONDS:
                    raise self._busy(f" (if it has died, for {_STALE_SECONDS} seconds)")
            lock.unlink()
        try:
            lock.write_bytes(mine := _holder(), "create")
        except FileExistsError:
            # A request that was tried again finds its own first try.
            if lock.read_bytes() != mine:
                raise self._busy() from None

    def discard_staged(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        self._partial.remove([name for name in self._partial.listing() if name != LOCK])

    def is_taken(self) -> bool:
        # A run that died among its splits' manifests left no dataset that anybody could want.
        found = any(path.endswith(MANIFEST) for path in self._url.listing())
        return found and not (self._partial / _PUBLISHING).is_file()

    def _foreign(self) -> list[str]:
        paths = self._url.listing()
        return [
            p
            for p in paths
            if not p.startswith(".partial/")
            and (p.count("/") > 1 or not is_ours(p.rpartition("/")[2]))
        ]

    def require_space(self, scratch: float, output: float) -> None:
        if self.staged == self.scratch:
            self._require_space(self.scratch, scratch, "set TMPDIR to another drive")

    def building(self, split: str) -> Location:
        return self._url / split

    def first_number(self, split: str) -> int:
        # Read loosely, so that a dataset with a damaged manifest can still be replaced.
        with suppress(OSError, ValueError, LookupError, TypeError):
            files = json.loads((self._url / split / MANIFEST).read_bytes())["files"]
            return int(max(file["shard"] for file in files)) + 1
        return 0

    def mark(self, digest: int) -> None:
        pass

    def is_marked(self, digest: int) -> bool:
        return False

    def publish(
        self, manifests: dict[str, Manifest], skipped: dict[str, bytes], digest: int
    ) -> None:
        (self._partial / _PUBLISHING).write_bytes(b"")
        self._commit(manifests, skipped)
        wanted = {
            f"{split}/{name}".lstrip("/")
            for split, manifest in manifests.items()
            for name in (
                MANIFEST,
                *[SKIPPED] * bool(skipped[split]),
                *(f.path for f in manifest.files),
            )
        }
        old = [p for p in self._url.listing() if p not in wanted and is_ours(p.rpartition("/")[2])]
        self._url.remove([path for path in old if path.endswith(MANIFEST)])
        self._url.remove([path for path in old if not path.endswith(MANIFEST)])
        self.discard_staged()

    def extend(self, manifests: dict[str, Manifest], skipped: dict[str, bytes]) -> None:
        self._commit(manifests, skipped)
        self.discard_staged()

    def _commit(self, manifests: dict[str, Manifest], skipped: dict[str, bytes]) -> None:
        for split, manifest in manifests.items():
            if skipped[split]:
                (self._url / split / SKIPPED).write_bytes(skipped[split])
            (self._url / split / MANIFEST).write_bytes(manifest.to_bytes())


def _holder() -> bytes:
    holder = {"host": socket.gethostname(), "process": os.getpid(), "time": time.time()}
    return json.dumps(holder).encode()


def _is_alive(process: int) -> bool:
    try:
        return bool(psutil.Process(process).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
