"""Datasets side by side in one folder: the splits of one conversion, or strangers.

The splits of one conversion are a family. They number their classes alike and may be replaced
together, and neither holds for strangers.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from dataconv.converter.schema import FieldSchema, Schema
from dataconv.errors import DataconvError
from dataconv.fields import Field
from dataconv.manifest import MANIFEST, Manifest, dataset_folders, read_manifest
from dataconv.messages import Notes, shell_word, show_shape, some
from dataconv.readers.splits import split_in
from dataconv.storage.locations import Location
from dataconv.training_split import family_of


def _families(manifests: Mapping[str, Manifest]) -> dict[str, str]:
    """For each dataset in a folder, what the splits of its conversion share; else it is empty."""
    marks = {n: family_of(m) for n, m in manifests.items()}

    # The first release gave all splits one recipe, and didn't record that they were splits.
    # Two conversions of one source have one recipe too, but also the same files.
    def is_split(name: str) -> bool:
        files = manifests[name].files
        twins = (n for n, m in manifests.items() if marks[n] == marks[name] and m.files != files)
        return manifests[name].provenance is not None or split_in(name) == name or any(twins)

    return {name: mark if is_split(name) else "" for name, mark in marks.items()}


def _manifests_in(folder: Location) -> dict[str, Manifest]:
    """The readable manifests of a folder's subfolders."""
    found = {}
    with suppress(OSError):
        for name, path in dataset_folders(folder).items():
            with suppress(DataconvError):
                found[name] = read_manifest(path)
    return {name: manifest for name, manifest in found.items() if name}


def own_family(out: Location) -> str:
    """The family of the dataset at `out`, if there is one and it is a split."""
    with suppress(DataconvError):
        if (out / MANIFEST).is_file():
            if made := read_manifest(out).provenance:
                return made.family
            return _families(_manifests_in(out.parent)).get(out.name, "")
    return ""


def siblings(out: Location) -> list[Manifest]:
    """The other splits of the conversion that made the dataset at `out`."""
    if not (family := own_family(out)):
        return []
    beside = _manifests_in(out.parent)
    return [beside[n] for n, own in _families(beside).items() if own == family and n != out.name]


def are_one_family(manifests: Mapping[str, Manifest]) -> bool:
    families = set(_families(manifests).values())
    return len(families) == 1 and "" not in families


def refuse_strangers(out: Location, is_replaced: Callable[[str], object]) -> None:
    """Refuse an output that holds datasets which neither belong together nor get a successor."""
    names = [name for name in dataset_folders(out) if name]
    if all(map(is_replaced, names)):
        return
    manifests = _manifests_in(out)
    damaged = [name for name in names if name not in manifests]
    if not all(map(split_in, damaged)) or (manifests and not are_one_family(manifests)):
        raise strangers_in(out, names, "they are never replaced together")


def strangers_in(out: Location, names: list[str], consequence: str) -> DataconvError:
    return DataconvError(
        f"{out} holds datasets that were converted separately ({some(names, 8)}), so "
        f"{consequence}. Name one of them, as with -o {shell_word(out / names[0])}, or a new "
        f"folder, as with -o {shell_word(out / 'new')}."
    )


def with_all_names(name: str, field: Field, family: list[Manifest]) -> Field:
    """A name that one split has taken a number for must get the same in the others."""
    twins = [own.fields[name] for own in family if name in own.fields]
    known = [twin.categories or {} for twin in twins]
    categories = {column: max((c.get(column, []) for c in known), key=len) for column in known[0]}
    classes = max((twin.classes or [] for twin in twins), key=len)
    return replace(field, categories=categories or None).with_classes(classes or None)


def renumbered(one: list[str] | None, other: list[str] | None) -> str | None:
    """A class whose number differs between two lists of classes, or that takes another's."""
    pairs = zip(one or (), other or (), strict=False)
    return next((ours for ours, theirs in pairs if ours != theirs), None)


def numbered_like(schema: Schema, family: list[Manifest], notes: Notes) -> Schema:
    """The schema of a split that is written again, with the numbers that the others use."""
    fields = dict(schema.by_name)
    for name, own in schema.by_name.items():
        if any(name in manifest.fields for manifest in family):
            fields[name] = _numbered_like(own, with_all_names(name, own.field, family))
    if fields != schema.by_name:
        notes.guess("classes and names keep the numbers of the other splits", "--classes")
    return Schema(fields)


def _numbered_like(own: FieldSchema, known: Field) -> FieldSchema:
    def after(old: list[str] | None, new: list[str]) -> list[str]:
        # Names that have nothing in common are not the same thing numbered twice.
        return list(dict.fromkeys([*old, *new])) if old and set(old) & set(new) else new

    if own.class_numbers is not None and (ours := own.field.classes):
        classes = after(known.classes, ours)
        places = {name: place for place, name in enumerate(classes)}
        numbers = {label: places[ours[number]] for label, number in own.class_numbers.items()}
        own = replace(own, field=own.field.with_classes(classes), class_numbers=numbers)
    if own.named_columns:
        old = known.categories or {}
        named = tuple(
            column._replace(categories=after(old.get(column.name), column.categories))
            for column in own.named_columns
        )
        field = replace(own.field, categories={c.name: c.categories for c in named})
        own = replace(own, field=field, named_columns=named)
    return own


def point_out_differences(schema: Schema, sibling: Manifest, notes: Notes) -> None:
    """Say where a split that is written again is unlike another of its family."""

    def traits(field: Field) -> list[str]:
        kind = f"{field.dtype} {show_shape(field.shape)}"
        named = "numbered classes" if field.classes else "no class names"
        return [kind, named, f"the columns {some(field.columns or ['none'], 1000)}"]

    for name in sorted(schema.fields.keys() & sibling.fields.keys()):
        for ours, theirs in zip(
            traits(schema.fields[name]), traits(sibling.fields[name]), strict=True
        ):
            if ours != theirs:
                notes.notice(
                    f"{name} has {ours:.200} here, and {theirs:.200} in the other splits. Give "
                    "the flags that made those, or convert all splits again together."
                )
                break


def compare_with_neighbours(out: Location, manifest: Manifest, notes: Notes) -> None:
    """Say so if a dataset named like a split numbers its classes unlike the splits beside it."""
    if not manifest.classes or not (split_in(out.name) or own_family(out)):
        return
    for name, other in _manifests_in(out.parent).items():
        is_related = split_in(name) and set(manifest.classes) & set(other.classes or ())
        if is_related and name != out.name and (odd := renumbered(manifest.classes, other.classes)):
            notes.notice(
                f"The classes, such as {odd!r}, are numbered differently from those of "
                f"{out.parent / name}. If the two are splits of one data set, convert them "
                "together (train=PATH test=PATH), or this one again with --overwrite --classes "
                f"{shell_word(out.parent / name)}."
            )
            return
