"""manifest.json: writing it, finding it, and checking it. docs/format.md is the specification."""

from __future__ import annotations

import json
import math
import re
import sys
import zlib
from collections.abc import Collection
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

import msgspec

from dataconv.columns import IMAGE_FILE, RAW, UTF8
from dataconv.dtypes import DTYPES
from dataconv.errors import DataconvError
from dataconv.fields import (
    BOXES,
    FIELD_NAME,
    INPUT,
    KEY,
    KINDS,
    LABEL,
    Field,
    TagsKind,
    input_of,
    kind_of,
    label_of,
    with_kind,
)
from dataconv.messages import shell_word
from dataconv.natural_order import natural_key
from dataconv.storage.locations import Location, locate

FORMAT_VERSION = 2
FORMAT_NAMES = ("shards", "memmap", "webdataset")
MANIFEST = "manifest.json"
SKIPPED = "skipped.jsonl"
RESTORE = "Restore it from a copy, or convert the source again with --overwrite."
_UNSIGNED = b'{\n "checksum": "00000000",'
# The label has these at the top of the manifest; any other field has them in its own entry.
_LABEL_ENTRIES = ("classes", "class_counts")

_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**62)]
_Figure = Annotated[float, msgspec.Meta(ge=-sys.float_info.max, le=sys.float_info.max)] | None
_FieldName = Annotated[str, msgspec.Meta(pattern=rf"^{FIELD_NAME}\Z")]
# A name in the dataset's own folder, so that no manifest can point outside it.
_FILE_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


@dataclass(frozen=True)
class FileEntry:
    """One data file. `count` is the number of samples in its shard."""

    path: str
    shard: _Count
    count: _Count
    size: _Count
    checksum: str


@dataclass(frozen=True)
class Provenance:
    """How a dataset was made, so that --append and --overwrite can keep to it.

    Splits that one conversion wrote share a `family`. `label` names the source's column or key.
    A split that isn't for training has a copy of the `training_statistics` of the input.
    """

    family: str = ""
    reader: str = ""
    label: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    training_statistics: dict[str, Any] | None = None


@dataclass(frozen=True)
class Manifest:
    format: str
    count: _Count
    fields: dict[_FieldName, Field]
    files: list[FileEntry]
    skipped: _Count = 0
    recipe: str = field(default="", compare=False)
    provenance: Provenance | None = field(default=None, compare=False)

    @property
    def input(self) -> str:
        return input_of(self.fields)

    @property
    def label(self) -> str | None:
        return label_of(self.fields)

    @property
    def classes(self) -> list[str] | None:
        return self.fields[self.label].classes if self.label else None

    @property
    def class_counts(self) -> dict[str, int] | None:
        return self.fields[self.label].class_counts if self.label else None

    @property
    def format_version(self) -> int:
        """The oldest whose readers get all of this dataset right."""
        main = self.fields[self.input]
        others = [field for field in self.fields.values() if field is not main]
        is_new = any(f.is_spatial or f.in_target or f.kind == TagsKind.name for f in others)
        has_bands = main.is_image and main.shape[0] not in (1, 3)
        has_audio = any(field.is_audio for field in self.fields.values())
        return 2 if is_new or has_bands or has_audio or main.is_mask else 1

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.files)

    def shards(self) -> list[list[FileEntry]]:
        """The files of each shard, in the order of the samples."""
        shards: dict[int, list[FileEntry]] = {}
        for entry in self.files:
            shards.setdefault(entry.shard, []).append(entry)
        return [shards[number] for number in sorted(shards)]

    def to_json(self) -> dict[str, Any]:
        entries = asdict(self)
        if self.provenance is None:
            del entries["provenance"]
        elif self.provenance.training_statistics is None:
            del entries["provenance"]["training_statistics"]
        label = {name: entries["fields"].get(LABEL, {}).pop(name, None) for name in _LABEL_ENTRIES}
        for entry in entries["fields"].values():
            for name in (
                "kind",
                *_LABEL_ENTRIES,
                "per_box",
                "in_target",
                "sample_rate",
                "never_label",
            ):
                if not entry.get(name):
                    entry.pop(name, None)
        # The checksum of a reformatted copy depends on this order.
        first = {name: entries.pop(name) for name in ("format", "count", "fields")}
        return {"format_version": self.format_version, **first, **label, **entries}

    def to_bytes(self) -> bytes:
        body = json.dumps(self.to_json(), indent=1, allow_nan=False).encode()[1:] + b"\n"
        return _UNSIGNED.replace(b"00000000", _checksum(body).encode()) + body


class _Header(msgspec.Struct):
    """What every version of the format begins with."""

    format_version: Annotated[int, msgspec.Meta(ge=1)]
    checksum: str = ""


class _Labels(msgspec.Struct):
    classes: list[str] | None
    class_counts: dict[str, int] | None


class _Columns(msgspec.Struct):
    count: list[_Count]
    mean: list[_Figure]
    std: list[_Figure]
    m2: list[_Figure]

    def __post_init__(self) -> None:
        lengths = {len(self.count), len(self.mean), len(self.std), len(self.m2)}
        _require(len(lengths) == 1, "its columns' statistics differ in length")


class _Statistics(msgspec.Struct):
    count: _Count
    missing: _Count
    infinite: _Count
    min: _Figure
    max: _Figure
    mean: _Figure
    std: _Figure
    m2: _Figure
    channels: list[_Statistics] = []
    columns: _Columns | None = None
    pixels: dict[Annotated[str, msgspec.Meta(pattern=r"^-?\d+\Z")], _Count] = {}


class _Bounds(msgspec.Struct):
    shape: Annotated[list[_Count | None], msgspec.Meta(max_length=31)]
    statistics: _Statistics | None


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
        f"If this is your source, convert it first: dataconv convert {shell_word(folder)}"
    )


def parse_manifest(data: bytes, where: str) -> Manifest:
    """Check every entry, as a manifest may come from anybody, and give old fields their kinds."""
    try:
        # msgspec's own parser refuses the lone surrogates of names that aren't valid Unicode.
        entries = json.loads(data)
        header = msgspec.convert(entries, _Header)
        if header.format_version > FORMAT_VERSION:
            raise DataconvError(
                f"{where}: expected format_version {FORMAT_VERSION} or older, found "
                f"{header.format_version}. A newer dataconv wrote this dataset: upgrade dataconv "
                "to read it."
            )
        for name, entry in msgspec.convert(entries.get("fields"), dict[str, Any]).items():
            _check_types(name, entry)
        as_written = _with_labels(msgspec.convert(entries, Manifest), entries)
        fields = {name: _upgraded(field) for name, field in as_written.fields.items()}
        _check(manifest := replace(as_written, fields=fields))
        # A copy that was only reformatted, or given further entries, still says the same.
        is_right = (
            is_intact(data) or json.loads(as_written.to_bytes())["checksum"] == header.checksum
        )
        _require(is_right, "its content does not match its checksum")
    except (msgspec.ValidationError, ValueError, RecursionError) as error:
        raise DataconvError(f"{where} is damaged: {error}. {RESTORE}") from error
    return manifest


def _check_types(name: str, entry: Any) -> None:
    """A field on its own, since msgspec's messages leave out the keys of a dict."""
    try:
        msgspec.convert(entry, Field)
        msgspec.convert(entry, _Bounds)
    except msgspec.ValidationError as error:
        raise ValueError(f"in the field {name!r:.70}: {error}") from None


def _with_labels(manifest: Manifest, entries: object) -> Manifest:
    labels = msgspec.convert(entries, _Labels)
    if LABEL not in manifest.fields:
        return manifest
    label = replace(
        manifest.fields[LABEL], classes=labels.classes, class_counts=labels.class_counts
    )
    return replace(manifest, fields=manifest.fields | {LABEL: label})


def _upgraded(field: Field) -> Field:
    """The first release wrote no kinds. It measured the channels of images, and of nothing else."""
    return field if field.kind else with_kind(field, "channels" in (field.statistics or ()))


def _check(manifest: Manifest) -> None:
    """What the types alone don't say."""
    _require_known(manifest.format, FORMAT_NAMES, "format")
    names, files = manifest.fields.keys(), manifest.files
    has_input = KEY in names and len(names) > 1 and manifest.input != manifest.label
    _require(has_input, f"expected the fields {INPUT} and {KEY}")
    _require(len({file.path for file in files}) == len(files), "it lists a file twice")
    for path in (file.path for file in files):
        _require(
            bool(_FILE_NAME.fullmatch(path)), f"the path {path!r} is no file name in this folder"
        )
    total = sum(shard[0].count for shard in manifest.shards())
    _require(total == manifest.count > 0, f"count is {manifest.count}, but the files hold {total}")
    if manifest.provenance:
        msgspec.convert(manifest.provenance.training_statistics, _Statistics | None)
    for name, own in manifest.fields.items():
        _require_known(own.kind, KINDS, "kind")
        _require_known(own.encoding, (RAW, UTF8, IMAGE_FILE), "encoding")
        _require_known(own.dtype, (*DTYPES, "str"), "dtype")
        _require(kind_of(own).is_valid, f"{name} has no dtype, shape or encoding of its kind")
        _require(
            math.prod(length or 1 for length in own.shape) < 2**48, f"{name} is absurdly large"
        )
        if own.per_box or own.kind == BOXES:
            has_boxes = BOXES in names and manifest.fields[BOXES].kind == BOXES
            _require(has_boxes and own.shape[:1] == (None,), f"{name} doesn't go with {BOXES}")
        msgspec.convert(own.class_counts, dict[int, _Count] | None, str_keys=True)


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


def _require_known(value: str, known: Collection[str], what: str) -> None:
    problem = f"expected the {what} to be one of {', '.join(known)}, found {value!r:.40}"
    _require(value in known, f"{problem} (if a newer dataconv wrote it, upgrade)")
