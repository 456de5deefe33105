"""Checking a dataset's files against their checksums."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from dataconv.errors import DataconvError
from dataconv.formats.access import size_problem
from dataconv.formats.open_dataset import OpenDataset
from dataconv.manifest import MANIFEST, Manifest, file_checksum, is_intact
from dataconv.storage.locations import Location, Url


def find_damage(
    folder: Location, manifest: Manifest, advance: Callable[[int], object]
) -> list[str]:
    """A line for each damaged file. `advance` is told the bytes checked."""
    damage = list(_damaged_files(folder, manifest, advance))
    if not damage:
        try:
            OpenDataset(folder)
        except DataconvError as error:
            damage.append(str(error))
    return damage


def _damaged_files(
    folder: Location, manifest: Manifest, advance: Callable[[int], object]
) -> Iterator[str]:
    if not is_intact((folder / MANIFEST).read_bytes()):
        yield f"{folder / MANIFEST} was changed: its bytes don't match its checksum"
    for file in manifest.files:
        path = folder / file.path
        try:
            if problem := size_problem(folder, file, _size_of(path)):
                yield problem
            elif (found := file_checksum(path)) != file.checksum:
                yield f"{path} is damaged: expected the checksum {file.checksum}, found {found}"
        except OSError as error:
            yield f"{path} can't be read: {error.strerror}"
        advance(file.size)


def _size_of(path: Location) -> int | None:
    if isinstance(path, Url):
        return stamp[0] if (stamp := path.stamp()) else None
    return path.stat().st_size if path.exists() else None
