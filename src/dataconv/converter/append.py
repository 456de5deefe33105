"""--append: fitting new samples to a dataset that is there."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from dataconv import columns
from dataconv.columns import RAW, UTF8, Batch
from dataconv.converter.classes import Labelling
from dataconv.converter.pack import finished_batch
from dataconv.converter.schema import Schema, count_channels, decide_categories
from dataconv.converter.scratch import ColumnSurvey, Piece, Survey
from dataconv.dtypes import dtype_name, holds_exactly
from dataconv.errors import DataconvError, UsageError
from dataconv.fields import Field
from dataconv.formats import FORMATS
from dataconv.formats.base import bytes_of
from dataconv.formats.open_dataset import OpenDataset
from dataconv.manifest import Manifest, dataset_folders, read_manifest
from dataconv.messages import Notes, counted, some
from dataconv.natural_order import natural_key
from dataconv.options import Options
from dataconv.readers.base import Reader
from dataconv.readers.selection import plain
from dataconv.readers.splits import split_in
from dataconv.storage.locations import Location

_KEYS_AT_ONCE = 200_000
_BYTES_AT_ONCE = 32_000_000


@dataclass(frozen=True)
class Base:
    """The dataset to append to. `fields` and `classes` are those of all its splits together."""

    out: Location
    manifests: dict[str, Manifest]
    fields: dict[str, Field]
    classes: list[str] | None

    @classmethod
    def of(cls, out: Location, options: Options) -> Base | None:
        manifests = {
            split: OpenDataset(folder).manifest for split, folder in dataset_folders(out).items()
        }
        if not manifests:
            return None
        first = next(iter(manifests.values()))
        if not FORMATS[first.format].sharded:
            raise UsageError(
                f"{out} is a memmap, which can't grow. Convert it once, and append to that: "
                f'dataconv convert "{out}" --to shards'
            )
        if options.to not in (Options.to, first.format):
            raise UsageError(f"--to {options.to}: {out} is in the format {first.format}.")
        # A name that one split has taken a number for must get the same in the others.
        family = [*manifests.values(), *(_siblings(out, first) if "" in manifests else ())]
        fields = {name: field for own in manifests.values() for name, field in own.fields.items()}
        known = [own.fields["x"].categories or {} for own in family]
        categories = {name: max((c.get(name, []) for c in known), key=len) for name in known[0]}
        fields["x"] = replace(fields["x"], categories=categories or None)
        return cls(
            out, manifests, fields, max((own.classes or [] for own in family), key=len) or None
        )

    @property
    def format(self) -> str:
        return next(iter(self.manifests.values())).format

    def prepare(self, reader: Reader) -> None:
        """Have images stored as those before them."""
        if (x := self.fields["x"]).is_image and (reader.store or reader.options.changes_images):
            encoded = reader.store if reader.store not in (None, "raw") else "original"
            reader.store = "raw" if x.encoding == RAW else encoded

    def check_splits(self, splits: set[str]) -> None:
        if ("" in splits) != ("" in self.manifests):
            raise DataconvError(
                f"{self.out}: expected the source to have splits if and only if the dataset has. "
                "Append one split at a time, as with -o OUT/train."
            )

    def schema(self, survey: Survey, reader: Reader, options: Options, notes: Notes) -> Schema:
        fields = {name: replace(field, statistics=None) for name, field in self.fields.items()}
        for name, column in survey.items():
            if not name.startswith("_"):
                self._check(name, column, options)
        x, labelling = self.fields["x"], Labelling(None, self.classes)
        if "y" in survey:
            labelling = self._labelling(survey["y"], reader.classes, notes)
        channels = count_channels(survey["x"], options, Notes(quiet=True)) if x.is_image else 0
        if channels and channels > x.fixed_shape[0]:
            raise self._misfit("gray images", "colour", "Give --mode gray")
        categories = decide_categories(survey, x.columns, x.categories or {})
        names = dict(categories.values()) or (reader.fields and reader.fields["x"].categories) or {}
        self._check_columns(reader.column_names, names)
        fields["x"] = replace(fields["x"], categories=names or None)
        return Schema(fields, labelling.classes, labelling.numbers, categories, x.is_image)

    def _check_columns(self, columns: list[str] | None, names: dict[str, list[str]]) -> None:
        ours, old = self.fields["x"].columns, self.fields["x"].categories or {}
        if ours and columns and list(map(plain, ours)) != list(map(plain, columns)):
            raise self._misfit(f"the columns {some(ours, 8)}", some(columns, 8), "Give --features")
        if names.keys() != old.keys() or any(names[n][: len(old[n])] != old[n] for n in old):
            raise self._misfit(f"the same names in the columns ({some(old)})", f"({some(names)})")

    def _check(self, name: str, column: ColumnSurvey, options: Options) -> None:
        if (field := self.fields.get(name)) is None:
            raise self._misfit(f"the fields {', '.join(self.fields)}", f"also {name}")
        if name == "y" and (UTF8 in column.encodings or field.dtype == "float32" or column.whole):
            return
        if column.encodings != {field.encoding}:
            raise self._misfit(f"{name} to be {field.encoding}", some(column.encodings))
        for dtype in column.dtypes:
            if field.encoding == RAW and not holds_exactly(field.stored_dtype, dtype):
                advice = f"Give {'--label-dtype' if name == 'y' else '--dtype'} {field.dtype}"
                raise self._misfit(f"{name} to be {field.dtype}", dtype_name(dtype), advice)

    def _labelling(self, survey: ColumnSurvey, known: list[str] | None, notes: Notes) -> Labelling:
        are_names, values = UTF8 in survey.encodings, survey.distinct or set()
        if not self.classes:
            if are_names:
                raise self._misfit("numbers as labels", "names", "Give --label-dtype int64")
            return Labelling(None)
        if survey.distinct is None:
            raise self._misfit(f"classes such as {some(self.classes)}", "other numbers")
        if known and not are_names and 0 <= min(values) <= max(values) < len(known):
            names = {value: known[value] for value in values}
        elif are_names or all(name.lstrip("-").isdigit() for name in self.classes):
            names = {value: str(value) for value in values}
        elif 0 <= min(values) <= max(values) < len(self.classes):
            return Labelling(None, self.classes)
        else:
            raise self._misfit(
                f"classes such as {some(self.classes)}", f"the labels {some(values)}"
            )
        if new := sorted(set(names.values()) - set(self.classes), key=natural_key):
            notes.notice(f"New classes take the numbers from {len(self.classes)}: {some(new)}")
        places = {name: place for place, name in enumerate([*self.classes, *new])}
        return Labelling(None, list(places), {key: places[name] for key, name in names.items()})

    def _misfit(self, expected: str, found: str, advice: str = "") -> DataconvError:
        advice = f"{advice}, or convert" if advice else "Convert"
        return DataconvError(
            f"{self.out}: expected the new samples to have {expected} like the old, found {found}. "
            f"{advice} all sources again together, with --overwrite."
        )


def _siblings(folder: Location, manifest: Manifest) -> list[Manifest]:
    """The other splits of the conversion that made this one."""
    found = []
    for other in dataset_folders(folder.parent).values() if split_in(folder.name) else ():
        with suppress(DataconvError, OSError):
            if (own := read_manifest(other)).recipe == manifest.recipe:
                found.append(own)
    return found


def without_duplicates(
    pieces: list[Piece], opened: OpenDataset, schema: Schema, notes: Notes
) -> list[Piece]:
    """A file is in the dataset if all its samples are. Of one that has grown, the rest is new."""
    names = list(opened.manifest.fields)

    def samples(piece: Piece) -> Iterator[tuple[str, bytes]]:
        return _digests(finished_batch(piece, 0, piece.kept, schema), names)

    new_keys = {hash(key) for piece in pieces for key, _ in samples(piece)}
    old_keys, old = set(), set()
    for key, digest in _stored(opened, new_keys):
        old_keys.add(hash(key))
        old.add(digest)
    if not old:
        return pieces

    matches: list[list[str | None]] = []
    changed: dict[str, None] = {}
    for piece in pieces:
        matches.append([])
        for key, digest in samples(piece):
            file = "" if key.isdigit() else key.rpartition(":")[0] or key
            matches[-1].append(file if digest in old else None)
            if digest not in old and hash(key) in old_keys:
                changed[file] = None
    kept, left_out = [], Counter[str]()
    for piece, files in zip(pieces, matches, strict=True):
        rows = np.delete(np.arange(piece.count), piece.dropped).tolist()
        same = {
            row: file
            for row, file in zip(rows, files, strict=True)
            if file is not None and file not in changed
        }
        left_out.update(same.values())
        kept.append(replace(piece, dropped=tuple(sorted([*piece.dropped, *same]))))
    if left_out:
        notes.notice(
            f"Left out {counted(left_out.total(), 'sample')} that the dataset has already."
        )
    if shown := some(filter(None, changed)):
        notes.notice(
            f"Added {counted(len(changed), 'file')} with the name of an earlier one, but other "
            f"values or labels: {shown}. The earlier samples stay."
        )
    return [piece for piece in kept if piece.kept]


def _stored(opened: OpenDataset, keys: set[int]) -> Iterator[tuple[str, bytes]]:
    names = list(opened.manifest.fields)
    step = max(1, int(_BYTES_AT_ONCE // opened.bytes_on_disk(names)))
    for start in range(0, len(opened), _KEYS_AT_ONCE):
        own = opened.read(["key"], start, min(len(opened), start + _KEYS_AT_ONCE))["key"]
        rows = start + np.flatnonzero([hash(key) in keys for key in columns.strings_of(own)])
        for run in np.split(rows, np.flatnonzero(np.diff(rows // step)) + 1) if len(rows) else ():
            batch = opened.read(names, int(run[0]), int(run[-1]) + 1)
            yield from _digests(columns.take_batch(batch, run - run[0]), names)


def _digests(batch: Batch, names: list[str]) -> Iterator[tuple[str, bytes]]:
    """Each sample's key, and a digest of all its fields."""
    ragged = [columns.to_ragged(batch[name]) for name in names]
    shapes = np.hstack([column.shapes for column in ragged])
    pieces = zip(shapes, *(column.flat_samples() for column in ragged), strict=True)
    for key, own in zip(columns.strings_of(batch["key"]), pieces, strict=True):
        yield key, hashlib.blake2b(b"".join(map(bytes_of, own)), digest_size=16).digest()
