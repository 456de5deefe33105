"""What `convert` returns."""

from __future__ import annotations

from dataclasses import dataclass, field

from dataconv.columns import Batch
from dataconv.manifest import Manifest
from dataconv.storage.locations import Location


@dataclass(frozen=True)
class Report:
    """The outcome of a conversion. It stands for its path: `dataconv.open(report)` works.

    `path`, `count`, `skipped`, `splits`, `guesses` and `notices` are public.
    """

    path: Location
    guesses: list[str]
    notices: list[str]
    manifests: dict[str, Manifest] = field(repr=False)
    written: int = field(default=0, repr=False)
    trial: Trial | None = field(default=None, repr=False)

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def count(self) -> int:
        return sum(manifest.count for manifest in self.manifests.values())

    @property
    def skipped(self) -> int:
        return sum(manifest.skipped for manifest in self.manifests.values())

    @property
    def splits(self) -> dict[str, Location]:
        """The folder of each split, if there are splits."""
        return {split: self.path / split for split in self.manifests if split}


@dataclass(frozen=True)
class Trial:
    """A dry run's first samples, and what they suggest for the whole source."""

    first: Batch
    count: int
    size: int
    is_estimate: bool
