"""Where a dataset is built, on a disk or in a bucket, and how it takes the output's place."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
import socket
import tempfile
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from dataconv.errors import DataconvError
from dataconv.manifest import MANIFEST, SKIPPED, Manifest, dataset_folders
from dataconv.messages import Notes, show_size, some
from dataconv.storage import system
from dataconv.storage.locations import Location, Url

LOCK = "dataconv.lock"
# How the name of a scratch folder begins while a task writes a shard in it, to upload or measure.
UNDER_WAY = "writing-"
# And that of a draft's file which has made way for a final shard.
ASIDE = "aside-"

_STAGED, _DATASET, _OLD = "staged", "dataset", "old"
# LOCK marks a folder on a disk as ours. This is filelock's own file, which it may delete.
_HELD = "held.lock"

_SYSTEM_FILES = {".DS_Store", "Thumbs.db", "desktop.ini"}
_TICKS = 10**7  # NTFS keeps times to 100 ns.

_HEARTBEAT_SECONDS = 15
_STALE_SECONDS = 120
_LOCK_BYTES = 512
_WAIT_SECONDS = 0.5
_PUBLISHING = "publishing"


def is_ours(name: str) -> bool:
    """Whether dataconv writes files of this name. After a kill, the manifest may not list one."""
    is_shard = re.fullmatch(r"shard-\d{5,}\.(safetensors|tar|index)", name) is not None
    return is_shard or name in (MANIFEST, SKIPPED)


class Busy(DataconvError):
    """Another conversion holds the output."""


class Workspace(ABC):
    """Workers stage parts in `staged`. `scratch` is a folder on this machine."""

    out: Location
    staged: Location
    scratch: Path

    @abstractmethod
    def locked(self) -> AbstractContextManager[None]:
        """Hold the output against other conversions. Raises Busy."""

    @abstractmethod
    def claimed(self, resume: bool) -> AbstractContextManager[None]:
        """Hold the output, and make ready to work on it."""

    @abstractmethod
    def discard_staged(self) -> None: ...

    def discard_drafts(self) -> None:  # noqa: B027
        """Free the space of the shards that an earlier run has left."""

    @abstractmethod
    def is_taken(self) -> bool:
        """Whether the output holds something already."""

    @abstractmethod
    def require_space(self, scratch: float, output: float) -> None:
        """Stop early if this many more bytes of each kind won't fit."""

    @abstractmethod
    def building(self, split: str) -> Location:
        """The folder for a split's new shards."""

    def first_number(self, split: str) -> int:
        """The number of the first shard of a new dataset."""
        return 0

    @abstractmethod
    def mark(self, digest: int) -> None:
        """Remember a digest of the source's times, outside the dataset's bytes."""

    @abstractmethod
    def is_marked(self, digest: int) -> bool:
        """Whether `mark` was last given this digest."""

    @abstractmethod
    def publish(
        self, manifests: dict[str, Manifest], skipped: dict[str, bytes], digest: int
    ) -> None:
        """Let the new dataset take the output's place."""

    @abstractmethod
    def extend(self, manifests: dict[str, Manifest], skipped: dict[str, bytes]) -> None:
        """Add the new shards to the output. Each split changes in one step, by its manifest."""

    @abstractmethod
    def _foreign(self) -> list[str]:
        """The files in the output that dataconv did not write."""

    def refuse_foreign_files(self) -> None:
        if foreign := self._foreign():
            raise DataconvError(
                f"{self.out} holds files that dataconv did not write ({some(foreign)}), so not "
                "even --overwrite replaces it. Move them away, or choose another output with -o."
            )

    def _busy(self, how_long: str = "") -> Busy:
        return Busy(
            f"Another conversion is writing {self.out}. "
            f"Wait for it to end{how_long}, or choose another output with -o."
        )

    def _require_space(self, folder: Path, size: float, advice: str) -> None:
        if size > (free := shutil.disk_usage(folder).free):
            raise DataconvError(
                f"{folder.parent}: expected about {show_size(size)} of free space, "
                f"found {show_size(free)}. Free some disk space and run the same command to "
                f"resume, or {advice}."
            )


class LocalWorkspace(Workspace):
    """Builds in OUT.partial, and renames the finished dataset to OUT."""

    def __init__(self, out: Path) -> None:
        self.out = self._path = out.resolve()
        self._folder = self._path.with_name(f"{self._path.name}.partial")
        self.staged = self.scratch = self._folder / _STAGED
        # Its shards outlast a run that fails, as receipts refer to them.
        self._building = self.scratch / _DATASET
        self._dataset = self._folder / _DATASET
        self._old = self._folder / _OLD

    @contextmanager
    def claimed(self, resume: bool) -> Iterator[None]:
        with self.locked():
            try:
                if not resume:
                    self.discard_staged()
                self._recover()
                yield
            finally:
                self._tidy()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder's lock. Afterwards the folder goes, unless there is work in it."""
        import filelock

        self._folder.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            self._folder.mkdir()
        try:
            names = set(os.listdir(self._folder)) - _SYSTEM_FILES - {_HELD}
        except FileNotFoundError:  # A conversion that is ending has just removed it.
            raise self._busy() from None
        if names and (LOCK not in names or not names <= {LOCK, _STAGED, _DATASET, _OLD}):
            raise DataconvError(
                f"{self._folder}: expected unfinished work, found {some(sorted(names))}. "
                "Move that folder away, or choose another output with -o."
            )
        lock = filelock.FileLock(self._folder / _HELD, blocking=False)
        try:
            lock.acquire()
        except (filelock.Timeout, FileNotFoundError, FileExistsError):
            raise self._busy() from None
        except (OSError, NotImplementedError):
            pass  # Some network drives have no locks, and converting there must still work.
        try:
            (self._folder / LOCK).touch()
            yield
        finally:
            with suppress(OSError):
                if set(os.listdir(self._folder)) <= {LOCK, _HELD}:
                    (self._folder / LOCK).unlink()
                    if system.WINDOWS:  # It deletes no open file.
                        lock.release()
                    (self._folder / _HELD).unlink(missing_ok=True)
                    self._folder.rmdir()
            lock.release()

    def _recover(self) -> None:
        if self._old.exists() and not self._path.exists():
            self._old.rename(self._path)
        for leftover in (self._old, self._dataset):
            shutil.rmtree(leftover, ignore_errors=True)
        self.scratch.mkdir(exist_ok=True)
        self._remove_half_written()

    def _tidy(self) -> None:
        shutil.rmtree(self._dataset, ignore_errors=True)
        self._remove_half_written()
        if not any(self.scratch.glob("*.json")):
            self.discard_staged()

    def _remove_half_written(self) -> None:
        for folder in self.scratch.glob(f"{UNDER_WAY}*"):
            shutil.rmtree(folder, ignore_errors=True)
        for file in self.scratch.glob(f"{ASIDE}*"):
            file.unlink(missing_ok=True)

    def discard_drafts(self) -> None:
        shutil.rmtree(self._building, ignore_errors=True)

    def discard_staged(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)

    def is_taken(self) -> bool:
        return self._path.is_file() or (self._path.is_dir() and any(self._path.iterdir()))

    def _foreign(self) -> list[str]:
        found = _foreign_in(self._path) if self._path.exists() else ()
        return [os.path.relpath(path, self._path.parent) for path in found]

    def require_space(self, scratch: float, output: float) -> None:
        self._require_space(self._folder, scratch + output, "choose another drive with -o")

    def building(self, split: str) -> Path:
        (self._building / split).mkdir(parents=True, exist_ok=True)
        return self._building / split

    def mark(self, digest: int) -> None:
        _mark(self._path, digest)

    def is_marked(self, digest: int) -> bool:
        times = (
            os.stat(f"{own / MANIFEST}").st_mtime_ns for own in dataset_folders(self._path).values()
        )
        return all(time % 10**9 == digest % _TICKS * 100 for time in times)

    def publish(
        self, manifests: dict[str, Manifest], skipped: dict[str, bytes], digest: int
    ) -> None:
        self._complete(manifests, skipped)
        _mark(self._building, digest)
        self.refuse_foreign_files()
        # An exchange leaves the old dataset here, where no later run takes it for drafts.
        self._building.rename(self._dataset)
        try:
            self._take_the_outputs_place()
        except (DataconvError, OSError):
            with suppress(OSError):
                self._dataset.rename(self._building)
            raise
        self.discard_staged()

    def _take_the_outputs_place(self) -> None:
        out = self._path
        if not out.exists():
            self._dataset.rename(out)
        elif not system.try_exchange(self._dataset, out):
            try:
                out.rename(self._old)
            except PermissionError as error:
                raise DataconvError(
                    f"{out} can't be replaced ({error.strerror}). If a program or notebook "
                    "has it open, close that, and run the same command to resume."
                ) from error
            try:
                self._dataset.rename(out)
            finally:
                if not out.exists():
                    self._old.rename(out)
            shutil.rmtree(self._old, ignore_errors=True)

    def extend(self, manifests: dict[str, Manifest], skipped: dict[str, bytes]) -> None:
        self._complete(manifests, skipped)
        for split in manifests:
            new, target = self._building / split, self._path / split
            if not target.exists():
                new.rename(target)
                continue
            for file in sorted(new.iterdir(), key=lambda file: file.name == MANIFEST):
                os.replace(file, target / file.name)
        self.discard_staged()

    def _complete(self, manifests: dict[str, Manifest], skipped: dict[str, bytes]) -> None:
        """Write the records, flush all that they list, and remove what else the drafts left."""
        for split, manifest in manifests.items():
            for name, data in ((SKIPPED, skipped[split]), (MANIFEST, manifest.to_bytes())):
                if data:
                    (self.building(split) / name).write_bytes(data)
        wanted = {self._building / path for path in _paths_in(manifests, skipped)}
        for path in sorted(self._building.rglob("*"), reverse=True):
            if path in wanted:
                system.flush_to_disk(path)
            elif path.is_file():
                path.unlink()
            elif not any(path.iterdir()):
                path.rmdir()


class RemoteWorkspace(Workspace):
    """Builds in a bucket, where nothing can be renamed.

    Shards go straight to their place, under numbers that no old shard has. The manifest comes last,
    and only then are the old shards removed. Parts are staged on this machine, unless they must be
    `shared` with a cluster.
    """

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
        with self.locked():
            try:
                if not resume:
                    self.discard_staged()
                self.scratch.mkdir(0o700, exist_ok=True)
                yield
            finally:
                with suppress(OSError):
                    self.scratch.rmdir()

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock, stop = self._partial / LOCK, threading.Event()
        self._take(lock)

        def keep_alive() -> None:
            while not stop.wait(_HEARTBEAT_SECONDS):
                with suppress(OSError):
                    lock.write_bytes(_holder())

        (heart := threading.Thread(target=keep_alive, daemon=True)).start()
        try:
            yield
        finally:
            stop.set()
            heart.join()
            with suppress(OSError):
                lock.unlink()

    def _take(self, lock: Url) -> None:
        if (found := _content(lock)) is None:
            try:
                lock.write_bytes(mine := _holder(), "create")
            except FileExistsError:
                # A request that was tried again finds its own first try.
                if _content(lock) != mine:
                    raise self._busy() from None
            return
        if not _is_stale(found):
            raise self._busy(f" (if it has died, for {_STALE_SECONDS} seconds)")
        # Only creating is exclusive, so the right to replace this very lock is a lock too.
        digest = hashlib.blake2b(lock.name.encode() + found, digest_size=8).hexdigest()
        self._take(right := lock.with_name(f"{LOCK}.{digest}"))
        try:
            if _content(lock) != found:
                raise self._busy()
            lock.write_bytes(_holder())
        finally:
            with suppress(OSError):
                right.unlink()

    def discard_staged(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        self._partial.remove([name for name in self._partial.listing() if name != LOCK])

    def is_taken(self) -> bool:
        # A run that died among its splits' manifests left no dataset that anybody could want.
        found = any(path.endswith(MANIFEST) for path in self._url.listing())
        return found and not (self._partial / _PUBLISHING).is_file()

    def _foreign(self) -> list[str]:
        paths = self._url.listing()
        inner = [path for path in paths if path.endswith(f"/{MANIFEST}")]
        if inner and MANIFEST in paths and self.is_taken():
            return inner  # Datasets inside a dataset are not its splits.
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
        wanted = _paths_in(manifests, skipped)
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


def _paths_in(manifests: dict[str, Manifest], skipped: dict[str, bytes]) -> set[str]:
    """Those of all files of an output."""
    return {
        f"{split}/{name}".lstrip("/")
        for split, manifest in manifests.items()
        for name in (MANIFEST, *[SKIPPED] * bool(skipped[split]), *(f.path for f in manifest.files))
    }


def workspace_for(out: Location, is_cluster: bool) -> Workspace:
    return LocalWorkspace(out) if isinstance(out, Path) else RemoteWorkspace(out, is_cluster)


@contextmanager
def holding_parent(out: Location, notes: Notes) -> Iterator[None]:
    """Hold the folder of splits that `out` is one of, after any conversion that holds it now."""
    with ExitStack() as stack:
        while out.resolve().parent.name:
            try:
                stack.enter_context(workspace_for(out.resolve().parent, False).locked())
                break
            except Busy:
                notes.notice(f"Waiting for another conversion that is writing in {out.parent}.")
                time.sleep(_WAIT_SECONDS)
            except PermissionError:
                break  # Then no conversion can take that folder as its output either.
        yield


def _mark(folder: Path, digest: int) -> None:
    """The digest goes into each manifest's modification time, below the second."""
    for dataset in dataset_folders(folder).values():
        seconds = int(os.stat(manifest := str(dataset / MANIFEST)).st_mtime) - 1
        time = seconds * 10**9 + digest % _TICKS * 100
        os.utime(manifest, ns=(time, time))


def _foreign_in(folder: Path, top: bool = True) -> Iterator[Path]:
    if not folder.is_dir():
        yield folder
        return
    # Read loosely, so that a dataset with a damaged manifest can still be replaced.
    text = (folder / MANIFEST).read_text("latin-1") if (folder / MANIFEST).is_file() else ""
    is_dataset = '"format_version"' in text and '"checksum"' in text
    listed = set(re.findall(r'"path":\s*"([^"]+)"', text))
    for path in sorted(folder.iterdir()):
        is_own = is_dataset and (path.name in listed or is_ours(path.name))
        if path.is_dir() and top and not text and (path / MANIFEST).is_file():
            yield from _foreign_in(path, top=False)
        elif path.is_dir() or not (is_own or path.name in _SYSTEM_FILES):
            yield path


def _holder() -> bytes:
    holder = {"host": socket.gethostname(), "process": os.getpid(), "time": time.time()}
    # A read takes the size first, and the lock may be replaced before it takes the bytes.
    return json.dumps(holder).encode().ljust(_LOCK_BYTES)


def _content(lock: Url) -> bytes | None:
    with suppress(FileNotFoundError):
        return lock.read_bytes()
    return None


def _is_stale(lock: bytes) -> bool:
    with suppress(ValueError, KeyError):
        holder = json.loads(lock)
        is_dead = holder["host"] == socket.gethostname() and not _is_alive(holder["process"])
        return bool(is_dead or time.time() - holder["time"] >= _STALE_SECONDS)
    return True


def _is_alive(process: int) -> bool:
    import psutil

    try:
        return bool(psutil.Process(process).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
