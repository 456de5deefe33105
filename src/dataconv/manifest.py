"""manifest.json: what a dataset holds. docs/format.md is the specification."""

from __future__ import annotations

import json
import math
import re
import sys
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from dataconv.columns import ENCODINGS, IMAGE, RAW, TEXT
from dataconv.dtypes import DTYPES, DType
from dataconv.errors import DataconvError
from dataconv.natural_order import natural_key
from dataconv.storage.locations import Location, locate

FORMAT_VERSION = 1
FORMAT_NAMES = ("shards", "memmap", "webdataset")
MANIFEST = "manifest.json"
SKIPPED = "skipped.jsonl"
RESTORE = "Restore it from a copy, or convert the source again with --overwrite."

_UNSIGNED = b'{\n "checksum": "00000000",'

_FIELD_NAME = re.compile(r"[a-z][a-z0-9_]{0,59}")
_FILE_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
T = TypeVar("T")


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


def dataset_folders(folder: Location) -> dict[str, Location]:
    """The datasets in an output, by split. One without splits has the name ''."""
    if (folder / MANIFEST).is_file():
        return {"": folder}
    found = {path.parent.name: path.parent for path in folder.glob(f"*/{MANIFEST}")}
    return {name: found[name] for name in sorted(found, key=split_order)}


def split_order(name: str) -> tuple[int, str]:
    return {"train": 0, "test": 2}.get(name, 1), natural_key(name)


def read_manifest(folder: Location) -> Manifest:
    path = folder / MANIFEST
    try:
        if not path.is_file():
            raise DataconvError(_explain_absence(folder))
        return parse_manifest(path.read_bytes(), str(path))
    except OSError as error:
        raise DataconvError(f"{path} can't be read: {error.strerror or error}.") from error


def parse_manifest(data: bytes, where: str) -> Manifest:
    try:
        entries = _typed(json.loads(data), dict, "the whole")
        version = _typed(entries["format_version"], int, "format_version")
        if version > FORMAT_VERSION:
            raise DataconvError(
                f"{where}: expected format_version {FORMAT_VERSION} or older, found {version}. "
                "A newer dataconv wrote this dataset: upgrade dataconv to read it."
            )
        _require(version >= 1, f"expected a format_version from 1, found {version}")
        manifest = _parse(entries)
        # A copy that was only reformatted, or given further entries, still says the same.
        is_right = (
            is_intact(data) or json.loads(manifest.to_bytes())["checksum"] == entries["checksum"]
        )
        _require(is_right, "its content does not match its checksum")
    except (KeyError, ValueError, RecursionError) as error:
        problem = f"the entry {error} is missing" if isinstance(error, KeyError) else error
        raise DataconvError(f"{where} is damaged: {problem}. {RESTORE}") from error
    return manifest


def _explain_absence(folder: Location) -> str:
    if splits := dataset_folders(folder):
        choices = ", ".join(repr(path.as_posix()) for path in splits.values())
        return f"{folder} holds the splits {', '.join(splits)}. Open one of them: {choices}."
    if locate(f"{folder}.partial").is_dir() or folder.name.endswith(".partial"):
        return f"The conversion into {folder} is unfinished. Run the same command to resume it."
    if not folder.exists():
        return f"{folder} does not exist (the current folder is {Path.cwd()}). Check the path."
    return (
        f"{folder}: expected a converted dataset, found no {MANIFEST} there. "
        f'If this is your source, convert it first: dataconv convert "{folder}"'
    )


def _parse(entries: dict[str, Any]) -> Manifest:
    fields = _typed(entries["fields"], dict, "fields")
    manifest = Manifest(
        _known(entries["format"], FORMAT_NAMES, "format"),
        _count(entries["count"], "count"),
        {name: _parse_field(name, _typed(entry, dict, name)) for name, entry in fields.items()},
        _optional(entries["classes"], list, "classes"),
        _optional(entries["class_counts"], dict, "class_counts"),
        [
            _parse_file(_typed(item, dict, "a file"))
            for item in _typed(entries["files"], list, "files")
        ],
        _count(entries["skipped"], "skipped"),
        _typed(entries["recipe"], str, "recipe"),
    )
    _require({"x", "key"} <= fields.keys(), "expected the fields x and key")
    _require(len({f.path for f in manifest.files}) == len(manifest.files), "it lists a file twice")
    _check_names(manifest.classes)
    for label, count in (manifest.class_counts or {}).items():
        _count(count, f"the count of the label {int(label)}")
    total = sum(files[0].count for files in manifest.shards())
    _require(total == manifest.count > 0, f"count is {manifest.count}, but the files hold {total}")
    return manifest


def _parse_field(name: str, entry: dict[str, Any]) -> Field:
    _require(bool(_FIELD_NAME.fullmatch(name)), f"{name!r} is no field name")
    shape = _typed(entry["shape"], list, f"the shape of {name}")
    _require(len(shape) < 32, f"{name} has {len(shape)} axes")
    field = Field(
        _known(entry["dtype"], (*DTYPES, "str"), "dtype"),
        tuple(length if length is None else _count(length, "a length") for length in shape),
        _known(entry["encoding"], ENCODINGS, "encoding"),
        _optional(entry["columns"], list, "columns"),
        _optional(entry["categories"], dict, "categories"),
        _optional(entry["statistics"], dict, "statistics"),
    )
    is_image = field.dtype == "uint8" and len(shape) == 3 and shape[0] in (1, 3)
    fitting = {
        RAW: field.dtype != "str",
        TEXT: field.dtype == "str" and not shape,
        IMAGE: is_image,
    }
    _require(fitting[field.encoding], f"the dtype or shape of {name} doesn't fit its encoding")
    _require(math.prod(length or 1 for length in shape) < 2**48, f"{name} is absurdly large")
    for names in (field.columns, *(field.categories or {}).values()):
        _check_names(names)
    if field.statistics is not None:
        channels = _typed(field.statistics.get("channels", []), list, "channels")
        _require(not field.is_image or len(shape) == 3, f"{name} has channels, but is no image")
        for figures in (field.statistics, *channels):
            _check_figures(_typed(figures, dict, "statistics"))
    return field


def _check_names(names: Any) -> None:
    for name in _optional(names, list, "names") or ():
        _typed(name, str, "a name")


def _check_figures(figures: dict[str, Any]) -> None:
    for name in ("count", "missing", "infinite"):
        _count(figures[name], name)
    for name in ("min", "max", "mean", "std", "m2"):
        value = figures[name]
        is_number = isinstance(value, int | float) and abs(value) <= sys.float_info.max
        _require(value is None or is_number, f"expected {name} to be a number")


def _parse_file(entry: dict[str, Any]) -> FileEntry:
    path = _typed(entry["path"], str, "a path")
    _require(bool(_FILE_NAME.fullmatch(path)), f"the path {path!r} is no file name in this folder")
    shard, count, size = (_count(entry[name], name) for name in ("shard", "count", "size"))
    return FileEntry(path, shard, count, size, _typed(entry["checksum"], str, "a checksum"))


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _typed(value: Any, kind: type[T], what: str) -> T:
    if not isinstance(value, kind):
        raise ValueError(f"expected {what} to be {kind.__name__}, found {value!r:.40}")
    return value


def _optional(value: Any, kind: type[T], what: str) -> T | None:
    return None if value is None else _typed(value, kind, what)


def _count(value: Any, what: str) -> int:
    _require(0 <= _typed(value, int, what) < 2**62, f"{what} is {value}")
    return int(value)


def _known(value: Any, known: tuple[str, ...], what: str) -> str:
    problem = f"expected the {what} to be one of {', '.join(known)}, found {value!r:.40}"
    _require(value in known, f"{problem} (if a newer dataconv wrote it, upgrade)")
    return str(value)
