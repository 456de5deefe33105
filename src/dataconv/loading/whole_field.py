"""Reading one field, or one column of a table, for all samples."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from dataconv.errors import UsageError
from dataconv.fields import KEY, Decoding, kind_of
from dataconv.formats.open_dataset import OpenDataset
from dataconv.loading.buffer import Buffer
from dataconv.loading.collate import to_tensors
from dataconv.loading.decoder import LENGTH, length_axis
from dataconv.messages import some
from dataconv.storage import system
from dataconv.tasks import Gate

_SPARE_BYTES = 1 << 25


def read_field(opened: OpenDataset, name: str) -> torch.Tensor | list[Any]:
    fields = opened.manifest.fields
    if name in fields:
        return _decoded(opened, name, 0, len(opened))  # type: ignore[no-any-return]
    if (origin := str(name).removesuffix(LENGTH)) in fields and fields[origin].shape:
        lengths = opened.shapes(origin)[:, length_axis(fields[origin])]
        return torch.from_numpy(np.resize(lengths, len(opened)))
    made = opened.manifest.provenance
    if made and made.options.get("group_by") == name:
        return read_field(opened, KEY)
    tables = {own: f.columns for own, f in fields.items() if f.columns and len(f.shape) == 1}
    for table, columns in tables.items():
        if name in columns:
            step = max(1, _SPARE_BYTES // fields[table].sample_bytes)
            parts = (_decoded(opened, table, n, n + step) for n in range(0, len(opened), step))
            return torch.cat([part[:, columns.index(name)].clone() for part in parts])
    named = some((column for columns in tables.values() for column in columns), 8)
    raise UsageError(
        f"{opened.folder}: expected a field ({', '.join(fields)})"
        f"{named and f' or a column ({named})'}; found {name!r}."
    )


def _decoded(opened: OpenDataset, name: str, start: int, stop: int) -> Any:
    rows, kind = np.arange(start, min(stop, len(opened))), kind_of(opened.manifest.fields[name])
    stored = opened.read_rows([name], rows, _SPARE_BYTES, Gate())
    if isinstance(column := stored[name], np.ndarray):
        return to_tensors(column, None)
    values = kind.decode(Buffer(stored), name, rows - start, Decoding(cpus=system.usable_cpus()))
    return to_tensors(values, None)
