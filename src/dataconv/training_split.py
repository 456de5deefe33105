"""Finding the statistics of the training split that belongs to a dataset."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from dataconv.errors import DataconvError, printable, warn
from dataconv.fields import Field
from dataconv.manifest import Manifest, dataset_folders, read_manifest
from dataconv.storage.locations import Location

_TRAINING = re.compile(r"(?<![a-z])train(ing)?(?=set|data|[^a-z]|$)", re.IGNORECASE)
_HELD_OUT = re.compile(
    r"(?<![a-z])(val(id(ate|ation)?)?|test(ing)?|dev|eval)(?=set|data|[^a-z]|$)", re.IGNORECASE
)


def is_for_training(name: str) -> bool:
    return bool(_TRAINING.search(name)) and not _HELD_OUT.search(name)


def with_training_statistics(
    splits: dict[str, Manifest], inherited: Field | None
) -> dict[str, Manifest]:
    """Give the other splits a copy of the training split's figures, in case they are moved.

    `inherited` is the input of a split that is converted again, with those figures for its own.
    """
    training = next(filter(is_for_training, splits), None)
    model = inherited if training is None else splits[training].fields[splits[training].input]
    if model is None:
        return splits
    return splits | {
        name: replace(own, provenance=replace(own.provenance, training_statistics=model.statistics))
        for name, own in splits.items()
        if own.provenance and name != training and are_alike(model, own.fields[own.input])
    }


def training_statistics(folder: Location, manifest: Manifest) -> dict[str, Any] | None:
    """The statistics of the input in the training split. A dataset without one has its own."""
    folder, made = folder.resolve(), manifest.provenance
    if found := statistics_of_training_split(folder, manifest):
        return found
    if not is_for_training(folder.name) and (
        _HELD_OUT.search(folder.name) or (made and made.family)
    ):
        warn(
            f"{printable(folder)} has no training split of its kind beside it, so Normalize() "
            "takes its own statistics, and the model gets other values than in training. Give "
            "Normalize the mean and std of the training data."
        )
    return manifest.fields[manifest.input].statistics


def statistics_of_training_split(folder: Location, manifest: Manifest) -> dict[str, Any] | None:
    """Those of the input in another dataset, if that is this one's training split."""
    folder, made = folder.resolve(), manifest.provenance
    if is_for_training(folder.name):
        return None
    # The split itself comes before the copy of its figures, as it may have grown since.
    if made is None or made.family or _HELD_OUT.search(folder.name):
        for other in _training_splits(folder, manifest):
            if are_alike(twin := other.fields[other.input], manifest.fields[manifest.input]):
                return twin.statistics
    return made.training_statistics if made else None


def are_alike(one: Field, other: Field) -> bool:
    """Whether the statistics of one input suit the other."""
    if (one.kind, one.dtype, one.columns) != (other.kind, other.dtype, other.columns):
        return False
    return not one.is_image or one.shape[0] == other.shape[0]


def _training_splits(folder: Location, manifest: Manifest) -> Iterator[Manifest]:
    """Those beside it that one conversion wrote, or that are named alike, as train.shards is."""
    stem = _HELD_OUT.sub("*", folder.name).casefold()
    with suppress(OSError):
        for name, path in dataset_folders(folder.parent).items():
            if is_for_training(name):
                with suppress(DataconvError):
                    other = read_manifest(path)
                    is_kin = family_of(manifest) and family_of(manifest) == family_of(other)
                    if is_kin or _TRAINING.sub("*", name).casefold() == stem:
                        yield other


def family_of(manifest: Manifest) -> str:
    # The first release gave all splits one recipe.
    return manifest.provenance.family if manifest.provenance else manifest.recipe
