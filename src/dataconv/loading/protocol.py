"""All that the Loader knows of a dataset."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch

from dataconv.dtypes import Array
from dataconv.fields import Field
from dataconv.loading.buffer import Buffer, Run
from dataconv.loading.followers import Followers
from dataconv.loading.known_steps import Form
from dataconv.loading.recipe import Finish
from dataconv.loading.value_scale import Scale
from dataconv.tasks import Gate
from dataconv.transform_context import Padding, StoredInput


class SampleBytes(NamedTuple):
    """The most that a sample takes in a batch, besides while that is being made, and in a thread.

    A decoding thread has several samples at a time, which take at most `most_scratch`.
    """

    in_batch: int = 0
    working: int = 0
    scratch: int = 0
    most_scratch: int = 0


@dataclass(frozen=True)
class Description:
    """Facts about a dataset and its batches. The Loader asks anew for each epoch."""

    # What messages call the dataset.
    name: str
    # Tells this dataset from others in a saved state.
    checksum: int
    # What a batch holds, in order, and the dtypes of those that are cast on reading.
    fields: tuple[str, ...]
    dtypes: dict[str, torch.dtype]
    # The field that a batch transform gets, and how it is stored.
    input: str
    stored_input: StoredInput | None
    # The field of class numbers, if there is one.
    label: str | None
    # The stored fields that can be read without reading through the others.
    separate: frozenset[str]
    # Whether a batch is just rows of the stored arrays, so that many can be gathered at once.
    is_plain: bool
    # How many threads gain from making batches side by side; 0 if they must be made in turn.
    threads: int
    # Whether `batch` draws random numbers.
    is_random: bool
    bytes: SampleBytes = SampleBytes()  # noqa: RUF009
    # What has become of an input of bytes by the time that a batch transform gets it.
    scale: Scale = Scale.UNKNOWN
    as_dict: bool = False
    # Whether making a sample runs code of the user's, and whether that decides all of its form.
    has_users_code: bool = False
    is_subclassed: bool = False
    # Whether each sample goes through steps that are written in Python.
    runs_on_samples: bool = False
    # The stored fields that a batch needs, and the classes that its labels stand for, if known.
    stored: dict[str, Field] = field(default_factory=dict)
    classes: list[str] | None = None
    # The first row of each dataset after the first, where several are joined.
    seams: tuple[int, ...] = ()
    # Gives back the `finish` of a batch from its `form`, which is all that a worker sends of it.
    finish_for: Callable[[Form], Finish | None] | None = None
    # The fields that a batch transform moves with the input, if the batch is sure to have them.
    followers: Followers | None = None
    # Whether samples share stored rows, as sliding windows do, which a buffer then has only once.
    shares_rows: bool = False

    def packed(self, parts: Iterable[Any]) -> Any:
        """A batch, from a part for each field."""
        return dict(zip(self.fields, parts, strict=True)) if self.as_dict else tuple(parts)


class MadeBatch(NamedTuple):
    """A batch, a function that its input still needs once it is on the device, and its padding."""

    parts: Any
    finish: Finish | None = None
    padding: Padding | None = None

    def finished(self, about: Description) -> MadeBatch:
        if self.finish is None:
            return self
        named = zip(about.fields, parts_of(self.parts), strict=True)
        parts = (self.finish(part) if name == about.input else part for name, part in named)
        return MadeBatch(about.packed(parts), None, self.padding)


def parts_of(batch: Any) -> Any:
    return batch.values() if isinstance(batch, dict) else batch


@runtime_checkable
class Loadable(Protocol):
    """Samples that can be read from the disk in bulk, and made into batches later."""

    def __len__(self) -> int: ...

    def describe(self) -> Description: ...

    def sizes(self, rows: Array | None) -> dict[str, Array | int]:
        """For each stored field that a batch needs, the bytes of each row, or one size for all."""

    def lengths(self, rows: Array) -> Array:
        """For each row, a measure of what a batch with it is padded to."""

    def read(self, names: Sequence[str], rows: Array, spare_bytes: int, gate: Gate) -> Buffer:
        """Read stored fields of sorted rows, with about `spare_bytes` of reads under way."""

    def batch(self, run: Run, random: np.random.Generator | None, at_once: int) -> MadeBatch:
        """Make one batch. `at_once` batches, this among them, share the processors."""

    def samples(self, run: Run, random: np.random.Generator | None, at_once: int) -> list[Any]:
        """The same batch's samples, as a `collate_fn` gets them."""


@runtime_checkable
class Composite(Protocol):
    """A Dataset whose samples are those of some `Loadable`s, one after the other."""

    def _loadables(self) -> Sequence[Loadable]: ...
