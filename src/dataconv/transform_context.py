"""What a Loader or a Dataset tells `dataconv.transforms` about the values that they get."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch

from dataconv.column_scaler import ColumnScaler
from dataconv.dtypes import Array
from dataconv.manifest import Manifest
from dataconv.moves import Move
from dataconv.storage.locations import Location
from dataconv.training_split import training_statistics


class StoredInput:
    """A dataset's input, as it is stored."""

    def __init__(self, folder: Location, manifest: Manifest) -> None:
        self._folder, self._manifest = folder.resolve(), manifest
        self.field = manifest.fields[manifest.input]

    @cached_property
    def training_statistics(self) -> dict[str, Any] | None:
        return training_statistics(self._folder, self._manifest)

    @cached_property
    def columns(self) -> ColumnScaler | None:
        figures = (self.training_statistics or {}).get("columns")
        return ColumnScaler(self.field, figures) if figures else None


@dataclass(frozen=True)
class Padding:
    """The true `shapes` of the samples in a padded batch, and what fills the rest.

    They are filled up to the largest, or else to the shape `full`.
    """

    shapes: Array
    value: float
    full: tuple[int, ...] | None = None

    @property
    def padded_shape(self) -> Array:
        return np.asarray(self.shapes.max(axis=0) if self.full is None else self.full)

    @property
    def varying_axes(self) -> list[int]:
        """As a sample counts them."""
        return list(map(int, np.flatnonzero(self.shapes.min(axis=0) < self.padded_shape)))

    def describes(self, shape: Sequence[int]) -> bool:
        """Whether a batch still has the padding. A user's function may have changed it."""
        count, ndim = self.shapes.shape
        axes, largest = self.varying_axes, self.padded_shape
        if not axes or len(shape) != 1 + ndim or shape[0] != count:
            return False
        return all(shape[1 + axis] == largest[axis] for axis in axes)


@dataclass
class TransformContext:
    # A Loader's seed, epoch, rank and batch, or a generator made from them. Else torch's counts.
    seed: tuple[int, ...] | np.random.Generator | None = None
    stored: StoredInput | None = None
    # By a transform's id: whether the floats that it gets are the stored bytes over 255, if known.
    is_scaled: dict[int, bool] = field(default_factory=dict)
    # Whether the transforms are a dataset's, and so get one sample at a time.
    has_samples: bool = False
    # That of the batch, and of each result so far, as any of them may be transformed again.
    paddings: list[Padding] = field(default_factory=list)
    # The last of our transforms that has cut, padded or flipped the batch.
    moved_by: str | None = None
    # What they have done to it, if other fields are to follow.
    moves: list[Move] | None = None
    # As a `Geometry` has it.
    grid: int = 1

    @cached_property
    def _seeded(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    @property
    def random(self) -> np.random.Generator:
        return torch_seeded() if self.seed is None else self._seeded

    @contextmanager
    def active(self) -> Iterator[None]:
        token = _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)


# A context variable, since a user's own function may stand between the Loader and our transforms.
_CURRENT: ContextVar[TransformContext | None] = ContextVar("dataconv transform", default=None)


def current_context() -> TransformContext:
    return _CURRENT.get() or TransformContext()


def torch_seeded() -> np.random.Generator:
    """Random numbers that follow torch's seed, which a DataLoader sets anew in each worker."""
    return np.random.default_rng(int(torch.randint(2**62, (), device="cpu")))
