"""Batches in scratch files. They are .npz, so a damaged one fails its own checksum."""

from __future__ import annotations

import io
import zipfile
from typing import Any

import numpy as np

from dataconv.core.columns import Batch, Ragged
from dataconv.core.locations import Location, write_whole
from dataconv.core.remote import Url

UNREADABLE = (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile)


def save_batch(path: Location, batch: Batch) -> None:
    arrays: dict[str, Any] = {}
    for name, column in batch.items():
        if isinstance(column, Ragged):
            arrays[f"{name}/{column.encoding}"] = column.values
            arrays[f"offsets of {name}"] = column.offsets
            arrays[f"shapes of {name}"] = column.shapes
        else:
            arrays[f"{name}/"] = column
    write_whole(path, lambda file: np.savez(file, **arrays))


def load_batch(path: Location) -> Batch:
    batch: Batch = {}
    file = io.BytesIO(path.read_bytes()) if isinstance(path, Url) else path
    with np.load(file, allow_pickle=False) as arrays:
        for entry in arrays.files:
            name, slash, encoding = entry.partition("/")
            if encoding:
                tables = arrays[f"offsets of {name}"], arrays[f"shapes of {name}"]
                batch[name] = Ragged(arrays[entry], *tables, encoding)
            elif slash:
                batch[name] = arrays[entry]
    return batch
