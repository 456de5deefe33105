"""manifest.json: what a dataset holds. docs/format.md is the specification."""

from __future__ import annotations

import json
import math
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from dataconv.core.columns import RAW
from dataconv.core.dtypes import DTYPES, DType
from dataconv.core.locations import Location

FORMAT_VERSION = 1
FORMAT_NAMES = ("shards", "memmap", "webdataset")
MANIFEST = "manifest.json"
SKIPPED = "skipped.jsonl"
RESTORE = "Restore it from a copy, or convert the source again with --overwrite."

_UNSIGNED = b'{\n "checksum": "00000000",'


@dataclass(frozen=True)
class Field:
    """One named part of every sample. `dtype` and `shape` describe it once decoded."""

    dtype: str
    shape: tuple[int | None, ...]
    encoding: str = RAW
    columns: list[str] | None = None
    categories: dict[str, list[str]] | None = None
    statistics: dict[str, Any] | None = None

    @property
    def dense(self) -> bool:
        return self.encoding == RAW and None not in self.shape

    @property
    def is_image(self) -> bool:
        return "channels" in (self.statistics or ())

    @property
    def stored_dtype(self) -> DType:
        return DTYPES[self.dtype if self.encoding == RAW else "uint8"]

    @property
    def fixed_shape(self) -> tuple[int, ...]:
        return tuple(length or 0 for length in self.shape)

    @property
    def sample_bytes(self) -> int:
        """The size of one sample of a dense field."""
        return math.prod(self.fixed_shape) * self.stored_dtype.itemsize


@dataclass(frozen=True)
class FileEntry:
    path: str
    shard: int
    count: int
    size: int
    checksum: str


@dataclass(frozen=True)
class Manifest:
    format: str
    count: int
    fields: dict[str, Field]
    classes: list[str] | None
    class_counts: dict[str, int] | None
    files: list[FileEntry]
    skipped: int = 0
    recipe: str = field(default="", compare=False)

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.files)

    def shards(self) -> list[list[FileEntry]]:
        shards: dict[int, list[FileEntry]] = {}
        for entry in self.files:
            shards.setdefault(entry.shard, []).append(entry)
        return [shards[number] for number in sorted(shards)]

    def to_json(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self)}

    def to_bytes(self) -> bytes:
        body = json.dumps(self.to_json(), indent=1, allow_nan=False).encode()[1:] + b"\n"
        return _UNSIGNED.replace(b"00000000", _checksum(body).encode()) + body


def _checksum(data: bytes) -> str:
    return f"{zlib.crc32(data):08x}"


def file_checksum(path: Location) -> str:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20 if isinstance(path, Path) else 1 << 24):
            crc = zlib.crc32(block, crc)
    return f"{crc:08x}"


def is_intact(data: bytes) -> bool:
    """Whether a manifest's bytes are exactly those that were written."""
    signature = _UNSIGNED.replace(b"00000000", _checksum(data[len(_UNSIGNED) :]).encode())
    return data.startswith(signature)
