"""--append: fitting new samples to a dataset that is there, and leaving out those that it has."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from dataconv import columns
from dataconv.columns import RAW, UTF8, Batch
from dataconv.converter.chunks import Chunk, ColumnSurvey, Survey, is_hidden
from dataconv.converter.classes import Labelling, merged_names
from dataconv.converter.family import (
    are_one_family,
    renumbered,
    siblings,
    strangers_in,
    with_all_names,
)
from dataconv.converter.lists import decide_lists
from dataconv.converter.rules import Rules
from dataconv.converter.schema import (
    FieldSchema,
    Schema,
    categories_of,
    count_channels,
    named_columns,
)
from dataconv.dtypes import dtype_name, holds_exactly
from dataconv.errors import DataconvError, UsageError
from dataconv.fields import KEY, AudioKind, Field, TagsKind, label_of
from dataconv.formats import FORMATS
from dataconv.formats.base import bytes_of
from dataconv.formats.open_dataset import OpenDataset
from dataconv.manifest import Manifest, Provenance, dataset_folders
from dataconv.messages import LeftOut, Notes, counted, shell_word, some
from dataconv.natural_order import natural_key
from dataconv.options import Options
from dataconv.readers.selection import plain
from dataconv.readers.splits import split_in
from dataconv.storage.locations import Location

_KEYS_AT_ONCE = 200_000
_BYTES_AT_ONCE = 32_000_000


@dataclass(frozen=True)
class Existing:
    """The dataset to append to. `fields` are those of all its splits together."""

    out: Location
    manifests: dict[str, Manifest]
    fields: dict[str, Field]

    @classmethod
    def of(cls, out: Location, to: str, classes: list[str] | None) -> Existing | None:
        """None if there is no dataset yet. `to` and `classes` are what was asked for."""
        manifests = {
            split: OpenDataset(folder).manifest for split, folder in dataset_folders(out).items()
        }
        if not manifests:
            return None
        first, names = next(iter(manifests.values())), list(manifests)
        if "" not in names and not are_one_family(manifests) and not all(map(split_in, names)):
            raise strangers_in(out, names, "nothing can be appended to them all")
        if not FORMATS[first.format].sharded:
            raise UsageError(
                f"{out} is a memmap, which can't grow. Convert it once, and append to that: "
                f"dataconv convert {shell_word(out)} --to shards"
            )
        if to not in (Options.to, first.format):
            raise UsageError(f"--to {to}: {out} is in the format {first.format}.")
        family = [*manifests.values(), *(siblings(out) if "" in manifests else ())]
        fields = {name: field for own in manifests.values() for name, field in own.fields.items()}
        fields = {name: with_all_names(name, field, family) for name, field in fields.items()}
        if (label := label_of(fields)) and (ours := fields[label].classes):
            for split, manifest in manifests.items():
                if renumbered(manifest.classes, ours):
                    raise DataconvError(
                        f"{out / split} numbers its classes ({some(manifest.classes or ())}) "
                        f"unlike another split ({some(ours)}). Convert all sources again "
                        "together, with --overwrite."
                    )
            if odd := renumbered(classes, ours):
                raise UsageError(
                    f"--classes: expected the order that {out} has ({some(ours, 8)}), found "
                    f"{odd!r} in another place. Leave the flag out: class numbers never move."
                )
            if fields[label].kind != TagsKind.name:
                fields[label] = replace(fields[label], classes=max(ours, classes or [], key=len))
        return cls(out, manifests, fields)

    @property
    def provenance(self) -> Provenance | None:
        return next(iter(self.manifests.values())).provenance

    @property
    def format(self) -> str:
        return next(iter(self.manifests.values())).format

    def check_splits(self, splits: set[str]) -> None:
        if "" in splits and "" not in self.manifests:
            first = shell_word(self.out / next(iter(self.manifests)))
            raise DataconvError(
                f"{self.out}: expected a source with the splits {some(self.manifests)}, found one "
                f"without. Append one split at a time, as with -o {first}, or name it: train=PATH."
            )
        if "" not in splits and "" in self.manifests:
            raise DataconvError(
                f"{self.out} has no splits, and the source has {some(sorted(splits))}. Give one "
                "split's files as the source, or convert all sources again with --overwrite."
            )

    def schema(self, survey: Survey, rules: Rules, notes: Notes) -> Schema:
        """The dataset's own fields, with any new names added. It refuses samples that don't fit."""
        for name, column in survey.items():
            if not is_hidden(name):
                self._check_type(name, column, rules)
        return Schema(
            {name: self._field_schema(name, survey, rules, notes) for name in self.fields}
        )

    def _field_schema(self, name: str, survey: Survey, rules: Rules, notes: Notes) -> FieldSchema:
        old, plan, is_label = self.fields[name], rules.plan_for(name), rules.is_label(name)
        if name not in survey:
            return FieldSchema(old, rules.dtype_flag(name), is_label)
        labelling = Labelling(None, old.classes)
        if old.is_image:
            mode = rules.treatment(name).images.mode
            bands = old.fixed_shape[0], count_channels(survey[name], mode, Notes(quiet=True))
            if bands == (1, 3):
                raise self._misfit("gray images", "colour", "Give --mode gray")
            if bands[0] != bands[1] and bands != (3, 1):
                raise self._misfit(counted(bands[0], "band"), str(bands[1]))
        elif old.is_audio:
            if channels := {shape[0] for shape in survey[name].shapes} - {1, old.shape[0]}:
                raise self._misfit(counted(old.fixed_shape[0], "channel"), some(channels))
        elif old.is_mask:
            if odd := renumbered(plan.classes, old.classes):
                raise self._misfit(
                    f"the classes {some(old.classes or ())}", f"{odd!r} in another place"
                )
            labelling = Labelling(None, max(old.classes or [], plan.classes or [], key=len) or None)
        elif rules.is_list(name):
            labelling = decide_lists(
                name, survey[name], plan, rules.class_options(name), notes, old
            )
        elif is_label and old.encoding != UTF8:
            labelling = self._labelling(old.classes, survey[name], plan.classes, notes)
        named = named_columns(name, survey, old.columns, old.categories or {})
        categories = categories_of(named, plan)
        self._check_columns(old, plan.columns, categories or {})
        field = replace(old, categories=categories, classes=labelling.classes)
        numbering = labelling.numbers, named, labelling.separator
        return FieldSchema(field, rules.dtype_flag(name), is_label, *numbering)

    def _check_columns(
        self, field: Field, columns: list[str] | None, names: dict[str, list[str]]
    ) -> None:
        ours, old = field.columns, field.categories or {}
        if ours and columns and list(map(plain, ours)) != list(map(plain, columns)):
            raise self._misfit(f"the columns {some(ours, 8)}", some(columns, 8), "Give --features")
        if names.keys() != old.keys() or any(names[n][: len(old[n])] != old[n] for n in old):
            raise self._misfit(f"the same names in the columns ({some(old)})", f"({some(names)})")

    def _check_type(self, name: str, column: ColumnSurvey, rules: Rules) -> None:
        if (field := self.fields.get(name)) is None:
            raise self._misfit(f"the fields {', '.join(self.fields)}", f"also {name}")
        # Such labels are checked value by value as they are cast.
        is_cast = (
            field.dtype == "float32" or column.whole or (field.dense and len(field.shape) == 1)
        ) or rules.is_list(name)
        if rules.is_label(name) and field.encoding == RAW and (UTF8 in column.encodings or is_cast):
            return
        if field.is_audio != (rules.plan_for(name).kind == AudioKind.name):
            raise self._misfit(f"{name} as {field.kind}", "another kind")
        if column.encodings != {field.encoding}:
            raise self._misfit(f"{name} as {field.encoding}", some(column.encodings))
        for dtype in column.dtypes:
            if field.encoding == RAW and not holds_exactly(field.stored_dtype, dtype):
                advice = f"Give {rules.dtype_flag(name)} {field.dtype}"
                advice = "" if column.fractions else advice
                raise self._misfit(f"{name} as {field.dtype}", dtype_name(dtype), advice)

    def _labelling(
        self, classes: list[str] | None, survey: ColumnSurvey, known: list[str] | None, notes: Notes
    ) -> Labelling:
        """Number the new labels by the dataset's `classes`. `known` are the source's own names."""
        are_names, values = UTF8 in survey.encodings, survey.distinct or set()
        if not classes:
            if are_names:
                raise self._misfit("numbers as labels", "names", "Give --label-dtype int64")
            return Labelling(None)
        if survey.distinct is None or survey.fractions:
            raise self._misfit(f"classes such as {some(classes)}", "other numbers")
        if known and not are_names and 0 <= min(values) <= max(values) < len(known):
            names = {value: known[value] for value in values}
        elif are_names:
            names = merged_names(survey, classes, notes)
        elif all(name.lstrip("-").isdigit() for name in classes):
            names = {value: str(value) for value in values}
        elif 0 <= min(values) <= max(values) < len(classes):
            return Labelling(None, classes)
        else:
            raise self._misfit(f"classes such as {some(classes)}", f"the labels {some(values)}")
        if new := sorted(set(names.values()) - set(classes), key=natural_key):
            notes.notice(f"New classes take the numbers from {len(classes)}: {some(new)}")
        places = {name: place for place, name in enumerate([*classes, *new])}
        return Labelling(None, list(places), {key: places[name] for key, name in names.items()})

    def _misfit(self, expected: str, found: str, advice: str = "") -> DataconvError:
        advice = f"{advice}, or convert" if advice else "Convert"
        return DataconvError(
            f"{self.out}: expected the new samples to have {expected} like the old, found {found}. "
            f"{advice} all sources again together, with --overwrite."
        )


def without_duplicates(
    chunks: list[Chunk], opened: OpenDataset, schema: Schema, notes: Notes
) -> list[Chunk]:
    """Leave out the source files whose samples are all in the dataset.

    Of a file that has grown, only the new samples stay. The samples themselves are compared, so
    this holds after --shuffle or a change of format too.
    """
    names = list(opened.manifest.fields)

    def samples(chunk: Chunk) -> Iterator[tuple[str, bytes]]:
        return _digests(schema.load(chunk), names)

    new_keys = {hash(key) for chunk in chunks for key, _ in samples(chunk)}
    old_keys, old = set(), set()
    for key, digest in _stored(opened, new_keys):
        old_keys.add(hash(key))
        old.add(digest)
    if not old:
        return chunks

    matches: list[list[str | None]] = []
    changed: dict[str, None] = {}
    for chunk in chunks:
        matches.append([])
        for key, digest in samples(chunk):
            file = "" if key.isdigit() else key.rpartition(":")[0] or key
            matches[-1].append(file if digest in old else None)
            if digest not in old and hash(key) in old_keys:
                changed[file] = None
    kept, left_out = [], Counter[str]()
    for chunk, files in zip(chunks, matches, strict=True):
        rows = np.delete(np.arange(chunk.count), chunk.dropped).tolist()
        same = {
            row: file
            for row, file in zip(rows, files, strict=True)
            if file is not None and file not in changed
        }
        left_out.update(same.values())
        kept.append(replace(chunk, dropped=tuple(sorted([*chunk.dropped, *same]))))
    notes.leave_out(LeftOut("sample", "that the dataset has already", unnamed=left_out.total()))
    if shown := some(filter(None, changed)):
        notes.notice(
            f"Added {counted(len(changed), 'file')} with the name of an earlier one, but other "
            f"values or labels: {shown}. The earlier samples stay."
        )
    return [chunk for chunk in kept if chunk.kept]


def _stored(opened: OpenDataset, keys: set[int]) -> Iterator[tuple[str, bytes]]:
    """Yield the key and digest of each stored sample whose key's hash is among `keys`."""
    names = list(opened.manifest.fields)
    step = max(1, int(_BYTES_AT_ONCE // opened.bytes_on_disk(names)))
    for start in range(0, len(opened), _KEYS_AT_ONCE):
        own = opened.read([KEY], start, min(len(opened), start + _KEYS_AT_ONCE))[KEY]
        rows = start + np.flatnonzero([hash(key) in keys for key in columns.strings_of(own)])
        for run in np.split(rows, np.flatnonzero(np.diff(rows // step)) + 1) if len(rows) else ():
            batch = opened.read(names, int(run[0]), int(run[-1]) + 1)
            yield from _digests(columns.take_batch(batch, run - run[0]), names)


def _digests(batch: Batch, names: list[str]) -> Iterator[tuple[str, bytes]]:
    """Each sample's key, and a digest of all its fields."""
    ragged = [columns.to_ragged(batch[name]) for name in names]
    shapes = np.hstack([column.shapes for column in ragged])
    samples = zip(shapes, *(column.flat_samples() for column in ragged), strict=True)
    for key, own in zip(columns.strings_of(batch[KEY]), samples, strict=True):
        yield key, hashlib.blake2b(b"".join(map(bytes_of, own)), digest_size=16).digest()
