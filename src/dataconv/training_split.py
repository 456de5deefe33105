"""Finding the statistics of the training split that belongs to a dataset."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from dataconv.errors import DataconvError, printable, warn
from dataconv.manifest import Manifest, dataset_folders, read_manifest
from dataconv.storage.locations import Location

_TRAINING = re.compile(r"(?<![a-z])train(ing)?(?=set|data|[^a-z]|$)", re.IGNORECASE)
_HELD_OUT = re.compile(
    r"(?<![a-z])(val(id(ate|ation)?)?|test(ing)?|dev|eval)(?=set|data|[^a-z]|$)", re.IGNORECASE
)


def is_for_training(name: str) -> bool:
    return bool(_TRAINING.search(name)) and not _HELD_OUT.search(name)


def with_training_statistics(splits: dict[str, Manifest]) -> dict[str, Manifest]:
    """Give the other splits a copy of the training split's figures, in case they are moved."""
    if (training := next(filter(is_for_training, splits), None)) is None:
        return splits
    figures = splits[training].fields[splits[training].input].statistics
    return splits | {
        name: replace(own, provenance=replace(own.provenance, training_statistics=figures))
        for name, own in splits.items()
        if own.provenance and name != training
    }


def training_statistics(folder: Location, manifest: Manifest) -> dict[str, Any] | None:
    """The statistics of the input in the training split. A dataset without one has its own."""
    folder, own = folder.resolve(), manifest.fields[manifest.input]
    made = manifest.provenance
    may_be_a_split = made is None or made.family or _HELD_OUT.search(folder.name)
    if is_for_training(folder.name) or not may_be_a_split:
        return own.statistics
    # The split itself comes before the copy of its figures, as it may have grown since.
    for other in _training_splits(folder, manifest):
        twin = other.fields[other.input]
        if (twin.kind, twin.dtype, twin.columns) == (own.kind, own.dtype, own.columns):
            if not own.is_image or twin.shape[0] == own.shape[0]:
                return twin.statistics
    if made and made.training_statistics:
        return made.training_statistics
    if _HELD_OUT.search(folder.name) or (made and made.family):
        warn(
            f"{printable(folder)} has no training split of its kind beside it, so Normalize() "
            "takes its own statistics, and the model gets other values than in training. Give "
            "Normalize the mean and std of the training data."
        )
    return own.statistics


def _training_splits(folder: Location, manifest: Manifest) -> Iterator[Manifest]:
    """Those beside it that one conversion wrote, or that are named alike, as train.shards is."""
    stem = _HELD_OUT.sub("*", folder.name).casefold()
    with suppress(OSError):
        for name, path in dataset_folders(folder.parent).items():
            if is_for_training(name):
                with suppress(DataconvError):
                    other = read_manifest(path)
                    is_kin = _family(manifest) and _family(manifest) == _family(other)
                    if is_kin or _TRAINING.sub("*", name).casefold() == stem:
                        yield other


def _family(manifest: Manifest) -> str:
    # The first release gave all splits one recipe.
    return manifest.provenance.family if manifest.provenance else manifest.recipe
