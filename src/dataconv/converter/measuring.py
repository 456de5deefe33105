"""The statistics and class counts of what is written."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from dataconv.converter.imaging import SUMS
from dataconv.converter.labelling import MOST_COUNTED
from dataconv.converter.schema import Schema
from dataconv.core import columns
from dataconv.core.columns import IMAGE, RAW, Batch, Ragged
from dataconv.core.dtypes import is_whole
from dataconv.core.manifest import Field, FileEntry, Manifest
from dataconv.core.statistics import Moments


@dataclass
class Packed:
    """What was written, for one shard or for several. `channels` are those of images."""

    files: list[FileEntry] = field(default_factory=list)
    moments: dict[str, Moments] = field(default_factory=dict)
    channels: list[Moments] = field(default_factory=list)
    label_counts: Counter[int] = field(default_factory=Counter)

    @classmethod
    def of_manifest(cls, manifest: Manifest) -> Packed:
        figures = {name: f.statistics for name, f in manifest.fields.items() if f.statistics}
        return cls(
            list(manifest.files),
            {name: Moments.from_json(entries) for name, entries in figures.items()},
            list(map(Moments.from_json, figures.get("x", {}).get("channels", []))),
            Counter({int(label): n for label, n in (manifest.class_counts or {}).items()}),
        )

    def add(self, other: Packed) -> None:
        self.files += other.files
        for name, moments in other.moments.items():
            self.moments[name] = self.moments.get(name, Moments()) + moments
        mine = self.channels or [Moments()] * len(other.channels)
        self.channels = [a + b for a, b in zip(mine, other.channels, strict=False)]
        if len(self.label_counts) <= MOST_COUNTED:
            self.label_counts += other.label_counts

    def manifest(
        self, format: str, fields: dict[str, Field], classes: list[str] | None
    ) -> Manifest:
        figures = {name: moments.to_json() for name, moments in self.moments.items()}
        if self.channels:
            figures["x"]["channels"] = [moments.to_json() for moments in self.channels]
        measured = {name: replace(fields[name], statistics=own) for name, own in figures.items()}
        count = sum({file.shard: file.count for file in self.files}.values())
        counts = None
        if len(self.label_counts) <= MOST_COUNTED and self.label_counts.total() == count:
            counts = {str(label): self.label_counts[label] for label in sorted(self.label_counts)}
        return Manifest(format, count, fields | measured, classes, counts, self.files)


def measure(batch: Batch, schema: Schema) -> Packed:
    measured = Packed(channels=_channels(batch, schema) if schema.has_images else [])
    for name, column in batch.items():
        if name == "x" and schema.has_images:
            measured.moments[name] = sum(measured.channels, Moments())
        elif name in schema.fields and columns.encoding_of(column) == RAW:
            measured.moments[name] = Moments.of(columns.values_of(column))
    y = batch.get("y")
    if isinstance(y, np.ndarray) and y.ndim == 1 and is_whole(y.dtype):
        labels, counts = np.unique(y, return_counts=True)
        measured.label_counts = Counter(dict(zip(map(int, labels), counts.tolist(), strict=True)))
    return measured


def _channels(batch: Batch, schema: Schema) -> list[Moments]:
    x, channels = batch["x"], range(schema.fields["x"].fixed_shape[0])
    if not isinstance(x, Ragged):
        return [Moments.of(x[:, channel]) for channel in channels]
    if x.encoding == IMAGE:
        return [Moments.of_sums(columns.values_of(batch[SUMS])[:, n]) for n in channels]
    images = x.arrays()
    return [Moments.of(np.concatenate([image[n].ravel() for image in images])) for n in channels]
