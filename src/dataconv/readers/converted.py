"""The dataconv reader: a dataset of any of our formats as the source."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from dataconv.columns import RAW
from dataconv.errors import DataconvError
from dataconv.fields import KEY, LABEL, Field, input_of, label_of
from dataconv.formats.open_dataset import OpenDataset, find_damage
from dataconv.manifest import MANIFEST, SKIPPED
from dataconv.messages import LeftOut, some
from dataconv.options import ReadOptions
from dataconv.readers.base import (
    PART_BYTES,
    Found,
    Part,
    Plan,
    Reader,
    Source,
    plans_of_stored,
)
from dataconv.readers.image_store import IMAGES_SEEN, choose_store
from dataconv.readers.selection import select
from dataconv.storage.files import Files, name_of
from dataconv.storage.locations import Location, locate
from dataconv.training_split import statistics_of_training_split


@dataclass(frozen=True)
class _Rows:
    """A part's fields and rows. Workers open the dataset themselves, once for all parts."""

    names: list[str]
    start: int
    stop: int
    dataset: OpenDataset | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Rows, (self.names, self.start, self.stop)


class ConvertedReader(Reader[None]):
    understands = frozenset({"drop"})

    def claim(self, files: Files, options: ReadOptions) -> Files:
        tops = tuple(path.removesuffix(MANIFEST) for path in _manifests(files))
        return files.where(lambda path: path.startswith(tops)) if tops else files.pick([])

    def inspect(self, source: Source) -> Plan[None]:
        files = source.files
        datasets = {path: OpenDataset(_folder(files, path)) for path in _manifests(files)}
        if not datasets:
            raise DataconvError(
                f"{source.name}: expected a converted dataset, found no {MANIFEST}."
            )
        stored = _common_fields(datasets.values())
        main, label, names = input_of(stored), label_of(stored) or LABEL, list(stored)
        places = select(source.options.selection.drop, names, "--drop", source.name)
        dropped = [names[place] for place in places if names[place] not in (main, KEY)]
        source.notes.leave_out(LeftOut("field", "named by --drop", dropped))
        stored = {name: field for name, field in stored.items() if name not in dropped}
        fields = plans_of_stored(stored, main)
        first = next(iter(datasets.values()))
        if figures := statistics_of_training_split(first.folder, first.manifest):
            as_in_training = replace(stored[main], statistics=figures)
            fields[main] = replace(fields[main], as_in_training=as_in_training)
        if stored[main].is_image:
            fields[main] = replace(fields[main], store=_choose_store(source, first, main))
        side_files = tuple(
            path.removesuffix(MANIFEST) + name
            for path, dataset in datasets.items()
            for name in (SKIPPED, *(entry.path for entry in dataset.manifest.files))
        )
        return Plan(None, _parts(files, datasets, list(fields)), fields, main, label, side_files)

    def read(self, plan: Plan[None], part: Part) -> Iterator[Found]:
        path, rows = part.files.paths[0], part.detail
        dataset = rows.dataset or _opened(_folder(part.files, path), part.files.stamp(path))
        yield dataset.read(rows.names, rows.start, rows.stop)


def _common_fields(datasets: Iterable[OpenDataset]) -> dict[str, Field]:
    """The fields of all datasets, which must give their numbers the same names."""
    fields: dict[str, Field] = {}
    for dataset in datasets:
        for name, field in dataset.manifest.fields.items():
            known = fields.setdefault(name, field)
            if field.classes and not known.classes:
                fields[name] = known = field
            if field.sample_rate != known.sample_rate:
                raise DataconvError(
                    f"{dataset.folder}: expected {name} at {known.sample_rate} Hz as in the other "
                    f"datasets, found {field.sample_rate} Hz. Convert them separately."
                )
            for member in ("categories", "columns", "classes"):
                if (one := getattr(known, member)) != (other := getattr(field, member)):
                    raise DataconvError(
                        f"{dataset.folder}: expected {name} to have the names {some(one or '')} as "
                        f"in the other datasets, found {some(other or '')}. "
                        "Convert it with --classes."
                    )
    return fields


def _choose_store(source: Source, dataset: OpenDataset, name: str) -> str:
    images, arrays = source.options.images, source.options.arrays
    if dataset.manifest.fields[name].encoding == RAW:
        return images.store_for_pixels
    if not (images.are_given or arrays.dtype or arrays.shape):
        return "original"
    files = dataset.views(name, np.arange(min(len(dataset), IMAGES_SEEN)))[0]
    return choose_store([file.tobytes() for file in files], images, arrays, source.notes)


def _parts(files: Files, datasets: dict[str, OpenDataset], names: list[str]) -> Iterator[Part]:
    total = sum(map(len, datasets.values()))
    for path, dataset in datasets.items():
        # New checksums would otherwise bless damaged values.
        if damage := find_damage(dataset.folder, dataset.manifest, lambda size: None):
            raise DataconvError(f"{damage[0]}. Restore it from a copy.")
        top = path.removesuffix(MANIFEST)
        one = files.pick([files.paths.index(path)])
        split = top.partition("/")[0] if files.named_splits else _split(top, len(datasets))
        own = [name for name in dataset.manifest.fields if name in names]
        step = max(1, 4 * PART_BYTES * len(dataset) // dataset.manifest.size)
        for start in range(0, len(dataset), step):
            stop = min(len(dataset), start + step)
            yield Part(one, split, _Rows(own, start, stop, dataset), (stop - start) / total)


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
    """A worker's open dataset. The user's process must not cache it, as it keeps files mapped."""
    return OpenDataset(folder)
