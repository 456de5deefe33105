"""The dataconv reader: a dataset of any of our formats as the source."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import lru_cache

import numpy as np

from dataconv import columns
from dataconv.columns import IMAGE_FILE
from dataconv.errors import DataconvError
from dataconv.formats.open_dataset import OpenDataset
from dataconv.formats.verify import find_damage
from dataconv.manifest import MANIFEST, Manifest, read_manifest
from dataconv.messages import some
from dataconv.options import Options
from dataconv.readers.base import PART_BYTES, Found, Part, Reader, Source
from dataconv.readers.image_store import IMAGES_SEEN, choose_store
from dataconv.readers.selection import select
from dataconv.storage.files import Files, name_of
from dataconv.storage.locations import Location, locate


class ConvertedReader(Reader):
    understands = frozenset({"drop"})

    @classmethod
    def claim(cls, files: Files, options: Options) -> Files:
        tops = tuple(path.removesuffix(MANIFEST) for path in _manifests(files))
        return files.where(lambda path: path.startswith(tops)) if tops else files.pick([])

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        files = source.files
        self.folders = {path: _folder(files, path) for path in _manifests(files)}
        if not self.folders:
            raise DataconvError(
                f"{source.name}: expected a converted dataset, found no {MANIFEST}."
            )
        manifests = [read_manifest(folder) for folder in self.folders.values()]
        for folder, manifest in zip(self.folders.values(), manifests, strict=True):
            self._adopt(folder, manifest)
        names, options = list(self.fields), self.options
        for place in select(options.drop, names, "--drop", source.name):
            if names[place] not in ("x", "key"):
                del self.fields[names[place]]
        self._datasets: dict[str, OpenDataset] = {}
        x = self.fields["x"]
        self.column_names = x.columns
        if x.encoding == IMAGE_FILE:
            dataset = OpenDataset(next(iter(self.folders.values())))
            images = dataset.gather("x", np.arange(min(len(dataset), IMAGES_SEEN)))
            files_seen = [piece.tobytes() for piece in columns.to_ragged(images).flat_samples()]
            asked = options.changes_images or options.dtype or options.shape
            self.store = choose_store(files_seen, options, source.notes) if asked else "original"
        elif x.is_image:
            self.store = options.store_for_arrays

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_datasets": {}}

    def _adopt(self, folder: Location, manifest: Manifest) -> None:
        for name, field in manifest.fields.items():
            known = self.fields.setdefault(name, field)
            pairs: list[tuple[Collection[str] | None, Collection[str] | None]]
            pairs = [(known.categories, field.categories), (known.columns, field.columns)]
            if name == "y":
                self.classes = self.classes or manifest.classes
                pairs = [(self.classes, manifest.classes)]
            for one, other in pairs:
                if one != other:
                    raise DataconvError(
                        f"{folder}: expected {name} to have the names {some(one or '')} as in the "
                        f"other datasets, found {some(other or '')}. Convert it with --classes."
                    )

    def parts(self, source: Source) -> Iterator[Part]:
        files = source.files
        self._datasets = datasets = {
            path: OpenDataset(folder) for path, folder in self.folders.items()
        }
        total = sum(map(len, datasets.values()))
        for path, dataset in datasets.items():
            # New checksums would otherwise bless damaged values.
            if damage := find_damage(dataset.folder, dataset.manifest, lambda size: None):
                raise DataconvError(f"{damage[0]}. Restore it from a copy.")
            top = path.removesuffix(MANIFEST)
            own = files.pick([files.paths.index(path)])
            split = top.partition("/")[0] if files.named_splits else _split(top, len(datasets))
            step = max(1, 4 * PART_BYTES * len(dataset) // dataset.manifest.size)
            for start in range(0, len(dataset), step):
                rows = range(start, min(len(dataset), start + step))
                yield Part(own, split, rows, len(rows) / total)

    def read(self, part: Part) -> Iterator[Found]:
        path = part.files.paths[0]
        dataset = self._datasets.get(path) or _opened(self.folders[path], part.files.stamp(path))
        names = [name for name in dataset.manifest.fields if name in self.fields]
        yield dataset.read(names, part.detail.start, part.detail.stop)


def _split(top: str, datasets: int) -> str:
    name = name_of(top.rstrip("/"))
    return name if datasets > 1 and "." not in name else ""


def _manifests(files: Files) -> list[str]:
    found = [p for p in files.ending_in((MANIFEST,)).paths if name_of(p) == MANIFEST]
    return [path for path in found if b'"format_version"' in files.head(path, 200)]


def _folder(files: Files, path: str) -> Location:
    if (local := files.tree.location(path)) is None:
        raise DataconvError(f"{files.tree.show(path)}: a dataset can't be read packed. Unpack it.")
    return locate(local).parent


@lru_cache(maxsize=1)
def _opened(folder: Location, stamp: tuple[int, int]) -> OpenDataset:
    """For workers alone: in the user's process it would keep the files mapped for good."""
    return OpenDataset(folder)
