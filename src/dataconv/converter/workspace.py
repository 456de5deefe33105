"""OUT.partial: where a dataset is built, and how it takes the place of OUT."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dataconv.core import system
from dataconv.core.errors import DataconvError
from dataconv.core.manifest import MANIFEST, SKIPPED
from dataconv.core.wording import show_size, some

_LOCK, _STAGED, _DATASET, _OLD = "dataconv.lock", "staged", "dataset", "old"
_SYSTEM_FILES = {".DS_Store", "Thumbs.db", "desktop.ini"}


class Workspace:
    def __init__(self, out: Path) -> None:
        self.out = out.resolve()
        self.folder = self.out.with_name(f"{self.out.name}.partial")
        self.staged = self.folder / _STAGED
        self.dataset = self.folder / _DATASET
        self._old = self.folder / _OLD

    @contextmanager
    def claimed(self, resume: bool) -> Iterator[None]:
        """Hold the folder against other conversions. It stays only while it has work in it."""
        self.folder.mkdir(parents=True, exist_ok=True)
        names = set(os.listdir(self.folder)) - _SYSTEM_FILES
        if names and (_LOCK not in names or not names <= {_LOCK, _STAGED, _DATASET, _OLD}):
            raise DataconvError(
                f"{self.folder}: expected unfinished work, found {some(sorted(names))}. "
                "Move that folder away, or choose another output with -o."
            )
        lock_path = self.folder / _LOCK
        with lock_path.open("ab") as lock:
            if not system.try_lock(lock) or not os.fstat(lock.fileno()).st_nlink:
                raise DataconvError(
                    f"Another conversion is writing {self.out}. "
                    "Wait for it to end, or choose another output with -o."
                )
            try:
                if not resume:
                    self.discard_staged()
                self._recover()
                yield
            finally:
                self._tidy()
                if os.listdir(self.folder) == [_LOCK]:
                    with suppress(OSError):  # Windows deletes no open file.
                        lock_path.unlink()
                    lock.close()
                    with suppress(OSError):
                        if system.WINDOWS:
                            lock_path.unlink()
                        self.folder.rmdir()

    def _recover(self) -> None:
        if self._old.exists() and not self.out.exists():
            self._old.rename(self.out)
        for leftover in (self._old, self.dataset):
            shutil.rmtree(leftover, ignore_errors=True)
        self.staged.mkdir(exist_ok=True)

    def _tidy(self) -> None:
        shutil.rmtree(self.dataset, ignore_errors=True)
        if not any(self.staged.glob("*.json")):
            self.discard_staged()

    def discard_staged(self) -> None:
        shutil.rmtree(self.staged, ignore_errors=True)

    def is_taken(self) -> bool:
        return self.out.is_file() or (self.out.is_dir() and any(self.out.iterdir()))

    def refuse_foreign_files(self) -> None:
        if foreign := list(_foreign(self.out)) if self.out.exists() else []:
            names = some(os.path.relpath(path, self.out.parent) for path in foreign)
            raise DataconvError(
                f"{self.out} holds files that dataconv did not write ({names}), so not even "
                "--overwrite replaces it. Move them away, or choose another output with -o."
            )

    def require_space(self, size: float, purpose: str) -> None:
        if size > (free := shutil.disk_usage(self.folder).free):
            raise DataconvError(
                f"{self.out.parent}: expected about {show_size(size)} of free space for {purpose}, "
                f"found {show_size(free)}. Free some disk space and run the same command to "
                "resume, or choose another drive with -o."
            )

    def publish(self) -> None:
        self.refuse_foreign_files()
        if not self.out.exists():
            self.dataset.rename(self.out)
        elif not system.try_exchange(self.dataset, self.out):
            try:
                self.out.rename(self._old)
            except PermissionError as error:
                raise DataconvError(
                    f"{self.out} can't be replaced ({error.strerror}). If a program or notebook "
                    "has it open, close that, and run the same command to resume."
                ) from error
            try:
                self.dataset.rename(self.out)
            finally:
                if not self.out.exists():
                    self._old.rename(self.out)
            shutil.rmtree(self._old, ignore_errors=True)
        self.discard_staged()


def _foreign(folder: Path, top: bool = True) -> Iterator[Path]:
    if not folder.is_dir():
        yield folder
        return
    own = set(_SYSTEM_FILES)
    # Read loosely, so that a dataset with a damaged manifest can still be replaced.
    text = (folder / MANIFEST).read_text("latin-1") if (folder / MANIFEST).is_file() else ""
    if '"format_version"' in text and '"checksum"' in text:
        own |= {MANIFEST, SKIPPED, *re.findall(r'"path":\s*"([^"]+)"', text)}
    for path in sorted(folder.iterdir()):
        if path.is_dir() and top and not text and (path / MANIFEST).is_file():
            yield from _foreign(path, top=False)
        elif path.is_dir() or path.name not in own:
            yield path
