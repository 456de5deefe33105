"""What `convert` returns."""

from __future__ import annotations

from dataclasses import dataclass, field

from dataconv.core.columns import Batch
from dataconv.core.locations import Location
from dataconv.core.manifest import Manifest
from dataconv.core.notes import Notes
from dataconv.core.wording import counted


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


def report_missing(manifest: Manifest, split: str, notes: Notes) -> None:
    for name, stored in manifest.fields.items():
        where = f"{name} of {split}" if split else name
        if stored.statistics and (count := stored.statistics["missing"]):
            notes.notice(
                f"{where} has {counted(count, 'missing value')}, stored as NaN. They make a loss "
                "NaN unless you fill them, as with torch.nan_to_num."
            )
        if stored.statistics and (count := stored.statistics["infinite"]):
            notes.notice(f"{where} has {counted(count, 'infinite value')}.")
