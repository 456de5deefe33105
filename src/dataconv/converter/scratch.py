"""Batches in scratch files. They are .npz, so a damaged one fails its own checksum."""

from __future__ import annotations

import zipfile
from pathlib import Path

import numpy as np

from dataconv.core.columns import Batch, Ragged

UNREADABLE = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)


def save_batch(path: Path, batch: Batch) -> None:
    arrays = {}
    for name, column in batch.items():
        if isinstance(column, Ragged):
            arrays[f"{name}/{column.encoding}"] = column.values
            arrays[f"offsets of {name}"] = column.offsets
            arrays[f"shapes of {name}"] = column.shapes
        else:
            arrays[f"{name}/"] = column
    np.savez(path, **arrays)  # type: ignore[arg-type]


def load_batch(path: Path) -> Batch:
    batch: Batch = {}
    with np.load(path, allow_pickle=False) as arrays:
        for entry in arrays.files:
            name, slash, encoding = entry.partition("/")
            if encoding:
                tables = arrays[f"offsets of {name}"], arrays[f"shapes of {name}"]
                batch[name] = Ragged(arrays[entry], *tables, encoding)
            elif slash:
                batch[name] = arrays[entry]
    return batch
