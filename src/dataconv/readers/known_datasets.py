"""The habits of particular public data sets.

Each is a hint. It settles what a file leaves open, and never overrides what the file shows.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field


@dataclass(frozen=True)
class KnownDataset:
    name: str
    # Matches the names of tables that have their label in the first column.
    label_first: str | None = None
    # Matches the names of files that list the classes, and hold no samples.
    class_names: str | None = None
    # Its own words for splits.
    splits: dict[str, str] = field(default_factory=dict)
    # The --shape for each shape in which its images are usually saved.
    image_shapes: dict[tuple[int, ...], str] = field(default_factory=dict)


KNOWN_DATASETS = (
    KnownDataset("UCR", label_first=r"_(TRAIN|TEST)(\.\w+)*$"),
    KnownDataset(
        "MNIST", splits={"t10k": "test"}, image_shapes={(784,): "1,28,28", (28, 28): "1,28,28"}
    ),
    KnownDataset("CIFAR", class_names=r"(^|[./])meta$", image_shapes={(3072,): "3,32,32"}),
)

SPLIT_WORDS = {word: split for known in KNOWN_DATASETS for word, split in known.splits.items()}


def may_have_label_first(path: str) -> bool:
    return any(known.label_first and re.search(known.label_first, path) for known in KNOWN_DATASETS)


def may_list_classes(path: str) -> bool:
    return any(known.class_names and re.search(known.class_names, path) for known in KNOWN_DATASETS)


def image_shape_for(shape: tuple[int, ...]) -> str | None:
    """The --shape that makes images of such samples, if a known data set saves them so."""
    return next(filter(None, (known.image_shapes.get(shape) for known in KNOWN_DATASETS)), None)
