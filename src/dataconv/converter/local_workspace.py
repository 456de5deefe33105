"""OUT.partial: where a dataset is built on a disk, and how it takes the place of OUT."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dataconv.converter.workspace import LOCK, UNDER_WAY, Workspace, is_ours
from dataconv.core import system
from dataconv.core.errors import DataconvError
from dataconv.core.manifest import MANIFEST, SKIPPED, Manifest
from dataconv.core.manifest_reading import dataset_folders
from dataconv.core.wording import some

_STAGED, _DATASET, _OLD = "staged", "dataset", "old"
_SYSTEM_FILES = {".DS_Store", "Thumbs.db", "desktop.ini"}
_TICKS = 10**7  # NTFS keeps times to 100 ns.


class LocalWorkspace(Workspace):
    def __init__(self, out: Path) -> None:
        self.out = self._path = out.resolve()
        self._folder = self._path.with_name(f"{self._path.name}.partial")
        self.staged = self.scratch = self._folder / _STAGED
        self._dataset = self._folder / _DATASET
        self._old = self._folder / _OLD

    @contextmanager
    def claimed(self, resume: bool) -> Iterator[None]:
        """The folder stays only while it has work in it."""
        self._folder.mkdir(parents=True, exist_ok=True)
        names = set(os.listdir(self._folder)) - _SYSTEM_FILES
        if names and (LOCK not in names or not names <= {LOCK, _STAGED, _DATASET, _OLD}):
            raise DataconvError(
                f"{self._folder}: expected unfinished work, found {some(sorted(names))}. "
                "Move that folder away, or choose another output with -o."
            )
        lock_path = self._folder / LOCK
        with lock_path.open("ab") as lock:
            if not system.try_lock(lock) or not os.fstat(lock.fileno()).st_nlink:
                raise self._busy()
            try:
                if not resume:
                    self.discard_staged()
                self._recover()
                yield
            finally:
                self._tidy()
                if os.listdir(self._folder) == [LOCK]:
                    with suppress(OSError):  # Windows deletes no open file.
                        lock_path.unlink()
                    lock.close()
                    with suppress(OSError):
                        if system.WINDOWS:
                            lock_path.unlink()
                        self._folder.rmdir()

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
        (self._dataset / split).mkdir(parents=True, exist_ok=True)
        return self._dataset / split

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
        self._write_records(manifests, skipped)
        _mark(self._dataset, digest)
        self.refuse_foreign_files()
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
        self.discard_staged()

    def extend(self, manifests: dict[str, Manifest], skipped: dict[str, bytes]) -> None:
        self._write_records(manifests, skipped)
        for split in manifests:
            new, target = self._dataset / split, self._path / split
            if not target.exists():
                new.rename(target)
                continue
            for file in sorted(new.iterdir(), key=lambda file: file.name == MANIFEST):
                os.replace(file, target / file.name)
        self.discard_staged()

    def _write_records(self, manifests: dict[str, Manifest], skipped: dict[str, bytes]) -> None:
        for split, manifest in manifests.items():
            for name, data in ((SKIPPED, skipped[split]), (MANIFEST, manifest.to_bytes())):
                if data:
                    (self.building(split) / name).write_bytes(data)
                    system.flush_to_disk(self.building(split) / name)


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
