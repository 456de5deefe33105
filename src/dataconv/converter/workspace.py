"""What a conversion needs of the place where it builds a dataset: a disk or a bucket."""

from __future__ import annotations

import re
import shutil
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from pathlib import Path

from dataconv.core.errors import DataconvError
from dataconv.core.locations import Location
from dataconv.core.manifest import MANIFEST, SKIPPED, Manifest
from dataconv.core.wording import show_size, some

LOCK = "dataconv.lock"
# How the name of a scratch folder begins while a task writes a shard in it.
UNDER_WAY = "writing-"


def is_ours(name: str) -> bool:
    """Whether dataconv may have written a file, though a kill kept it out of the manifest."""
    is_shard = re.fullmatch(r"shard-\d{5,}\.(safetensors|tar|index)", name) is not None
    return is_shard or name in (MANIFEST, SKIPPED)


class Workspace(ABC):
    """Workers stage parts in `staged`. `scratch` is a folder on this machine."""

    out: Location
    staged: Location
    scratch: Path

    @abstractmethod
    def claimed(self, resume: bool) -> AbstractContextManager[None]:
        """Hold the output against other conversions."""

    @abstractmethod
    def discard_staged(self) -> None: ...

    @abstractmethod
    def is_taken(self) -> bool: ...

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
    def is_marked(self, digest: int) -> bool: ...

    @abstractmethod
    def publish(
        self, manifests: dict[str, Manifest], skipped: dict[str, bytes], digest: int
    ) -> None:
        """Let the new dataset take the output's place."""

    @abstractmethod
    def extend(self, manifests: dict[str, Manifest], skipped: dict[str, bytes]) -> None:
        """Add the new shards to the output. Each split changes in one step, by its manifest."""

    @abstractmethod
    def _foreign(self) -> list[str]: ...

    def refuse_foreign_files(self) -> None:
        if foreign := self._foreign():
            raise DataconvError(
                f"{self.out} holds files that dataconv did not write ({some(foreign)}), so not "
                "even --overwrite replaces it. Move them away, or choose another output with -o."
            )

    def _busy(self, how_long: str = "") -> DataconvError:
        return DataconvError(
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
