"""Subsets and ConcatDatasets, however they are nested, as one `Loadable` and some of its rows."""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch.utils.data import ConcatDataset, Subset

from dataconv.columns import offsets_of
from dataconv.dtypes import Array
from dataconv.errors import UsageError
from dataconv.loading.buffer import Buffer, Mixed, Run, by_owner
from dataconv.loading.collate import to_tensors
from dataconv.loading.dataset import ConvertedDataset
from dataconv.loading.loadable import LoadableDataset, collated
from dataconv.loading.protocol import Composite, Description, Loadable, MadeBatch, SampleBytes
from dataconv.loading.value_scale import Scale
from dataconv.messages import quoted, some
from dataconv.tasks import Gate

# What a `Mixed` column keeps for each sample.
_OWNER_BYTES = 8


def unwrapped(data: Any) -> tuple[Loadable, Array | None]:
    """What is under any Subsets and ConcatDatasets, and the rows that they leave, unless all."""
    parts, rows = parts_and_rows(data)
    return parts[0] if len(parts) == 1 else Joined(parts), rows


def parts_and_rows(data: Any) -> tuple[list[Loadable], Array | None]:
    """Each dataset under any Subsets and ConcatDatasets, and the rows among them all."""
    found: dict[int, tuple[Loadable, int]] = {}
    rows = _rows_of(data, found)
    return [part for part, _ in found.values()], None if isinstance(rows, range) else rows


def _rows_of(data: Any, found: dict[int, tuple[Loadable, int]]) -> Array | range:
    """`found` gathers each dataset by its id, with its first row among them all."""
    if isinstance(data, ConvertedDataset | Loadable):
        if id(data) not in found:
            last, start = next(reversed(found.values()), ((), 0))
            part = LoadableDataset(data) if isinstance(data, ConvertedDataset) else data
            found[id(data)] = part, start + len(last)
        return range(start := found[id(data)][1], start + len(data))
    if _is_plain(data, Subset):
        inner = _rows_of(data.dataset, found)
        rows = as_indices(data.indices, len(inner), "the Subset's indices")
        return rows + inner.start if isinstance(inner, range) else inner[rows]
    if _is_plain(data, ConcatDataset) or isinstance(data, Composite):
        parts = data._loadables() if isinstance(data, Composite) else data.datasets
        each: list[Any] = [_rows_of(part, found) for part in parts]
        if all(isinstance(own, range) for own in each):
            if all(one.stop == other.start for one, other in pairwise(each)):
                return range(each[0].start, each[-1].stop)
        return np.concatenate([np.asarray(own, np.int64) for own in each])
    if isinstance(data, str | os.PathLike):
        raise UsageError("Expected a dataset, found a path. Open it first: dataconv.open(path)")
    raise UsageError(
        "Expected a converted dataset, or plain Subsets and ConcatDatasets of those; found "
        f'{type(data).__name__}. Convert it with dataconv.convert(data, "out"), or use a '
        "DataLoader. If it only adds a transform, give that to dataconv.open instead."
    )


def subsets_in(data: Any) -> Iterator[Subset[Any]]:
    if isinstance(data, Subset):
        yield data
        yield from subsets_in(data.dataset)
    for part in data.datasets if isinstance(data, ConcatDataset) else ():
        yield from subsets_in(part)


def _is_plain(data: Any, base: Any) -> bool:
    methods = ("__getitem__", "__getitems__")
    return isinstance(data, base) and all(
        getattr(type(data), name, None) is getattr(base, name, None) for name in methods
    )


def require_whole(name: str, value: Any, least: int) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        raise UsageError(f"{name}: expected a whole number from {least}, found {value!r}.")
    return int(value)


def on_cpu(indices: Any) -> Any:
    return indices.cpu().numpy() if isinstance(indices, torch.Tensor) else indices


def as_indices(indices: Any, count: int, name: str) -> Array:
    """A user's indices into `count` samples. Negative ones count from the end."""
    if isinstance(indices, list) and indices and isinstance(indices[0], list):
        raise UsageError(
            f"Expected {name} to be whole numbers, found {indices[0]!r:.60}. Give a sampler of "
            "lists as batch_sampler."
        )
    rows = np.asarray(on_cpu(indices))
    found = ""
    if len(rows) and (rows.ndim != 1 or rows.dtype.kind not in "iu"):
        found = f"{rows[0].tolist() if rows.dtype != object else rows[0]!r:.60}"
    elif len(rows) and (rows.min() < -count or rows.max() >= count):
        found = f"{rows.max() if rows.max() >= count else rows.min():,}"
    if found:
        raise UsageError(f"Expected {name} to be whole numbers below {count:,}, found {found}.")
    return rows.astype(np.int64) % max(1, count)


class Joined:
    """Several datasets, one after the other. Each makes its own samples."""

    def __init__(self, parts: Sequence[Loadable]) -> None:
        self._parts, self._starts = parts, offsets_of([len(part) for part in parts])
        self._stored = [set(part.sizes(np.arange(0))) for part in parts]
        _require_agreement([part.describe() for part in parts])
        self.describe()

    def __len__(self) -> int:
        return int(self._starts[-1])

    def describe(self) -> Description:
        each = [part.describe() for part in self._parts]
        first, names = each[0], {name for about in each for name in about.stored}
        layouts = [{n: (f.dtype, f.shape) for n, f in about.stored.items()} for about in each]
        is_plain = all(
            about.is_plain
            and not about.shares_rows
            and (about.dtypes, layout) == (first.dtypes, layouts[0])
            for about, layout in zip(each, layouts, strict=True)
        )
        size = SampleBytes(*map(max, zip(*(about.bytes for about in each), strict=True)))
        has_users_code = any(about.has_users_code for about in each)
        is_labelled = all(about.label for about in each) and all(self._stored)
        # Kept for making batches, which can't ask anew each time.
        self._about = replace(
            first,
            name=some([about.name for about in each]),
            checksum=zlib.crc32(np.array([about.checksum for about in each], "<i8").tobytes()),
            label=first.label if is_labelled else None,
            separate=frozenset(names).intersection(*(about.separate for about in each)),
            is_plain=is_plain,
            shares_rows=any(about.shares_rows for about in each),
            threads=0 if has_users_code else max(about.threads for about in each),
            is_random=any(about.is_random for about in each),
            bytes=size._replace(working=size.working + size.in_batch),
            scale=first.scale if len({about.scale for about in each}) == 1 else Scale.UNKNOWN,
            has_users_code=has_users_code,
            is_subclassed=any(about.is_subclassed for about in each),
            runs_on_samples=any(about.runs_on_samples for about in each),
            seams=tuple(self._starts[1:-1].tolist()),
            finish_for=None,
            followers=first.followers if all(about.followers for about in each) else None,
        )
        return self._about

    def _owners(self, rows: Array) -> Array:
        return self._starts[1:].searchsorted(rows, "right")

    def sizes(self, rows: Array | None) -> dict[str, Array | int]:
        rows = np.arange(len(self)) if rows is None else rows
        each = [
            (places, self._parts[owner].sizes(rows[places] - self._starts[owner]))
            for owner, places in by_owner(self._owners(rows))
        ]
        sizes: dict[str, Array | int] = {}
        for name in sorted(set().union(*self._stored)):
            found = [own.get(name, 0) for _, own in each] or [0]
            if all(isinstance(size, int) and size == found[0] for size in found):
                sizes[name] = found[0] + _OWNER_BYTES
                continue
            sizes[name] = by_row = np.full(len(rows), _OWNER_BYTES)
            for (places, _), size in zip(each, found, strict=True):
                by_row[places] += size
        return sizes

    def lengths(self, rows: Array) -> Array:
        lengths = np.empty(len(rows), np.int64)
        for owner, places in by_owner(self._owners(rows)):
            lengths[places] = self._parts[owner].lengths(rows[places] - self._starts[owner])
        return lengths

    def read(self, names: Sequence[str], rows: Array, spare_bytes: int, gate: Gate) -> Buffer:
        owners = self._owners(rows)
        parts: dict[str, dict[int, Any]] = {name: {} for name in names}
        for owner, places in by_owner(owners):
            own = [name for name in names if name in self._stored[owner]]
            own_rows = rows[places] - self._starts[owner]
            buffer = self._parts[owner].read(own, own_rows, spare_bytes, gate)
            gate = replace(gate, size=gate.size - buffer.filled_bytes(len(places)))
            for name in names:
                parts[name][owner] = buffer.columns.get(name, np.empty((len(places), 0)))
        shared = Mixed.of({}, owners)
        return Buffer({name: replace(shared, parts=own) for name, own in parts.items()})

    def batch(self, run: Run, random: np.random.Generator | None, at_once: int) -> MadeBatch:
        about = self._about
        if not about.is_plain:
            samples = self.samples(run, random, at_once)
            return collated(samples, about.fields, about.input, about.is_subclassed)
        gathered: Any = ((name, run.buffer.gather(name, run.indices)) for name in about.fields)
        return MadeBatch(about.packed(to_tensors(v, about.dtypes.get(n)) for n, v in gathered))

    def samples(self, run: Run, random: np.random.Generator | None, at_once: int) -> list[Any]:
        samples: list[Any] = [None] * len(run)
        for owner, places in by_owner(self._owners(run.rows)):
            mixed = {name: run.buffer.columns[name] for name in self._stored[owner]}
            buffer = Buffer({name: column.parts[owner] for name, column in mixed.items()})
            indices = next(iter(mixed.values())).indices[run.indices[places]] if mixed else places
            own = Run(buffer, indices.astype(np.int64), run.rows[places] - self._starts[owner])
            made = self._parts[owner].samples(own, random, at_once)
            for place, sample in zip(places.tolist(), made, strict=True):
                samples[place] = sample
        return samples


def _require_agreement(each: list[Description]) -> None:
    """The same number must mean the same thing in every dataset."""
    plain = [about for about in each if not about.is_subclassed]
    for one, other in pairwise(plain):
        if (one.fields, one.as_dict) != (other.fields, other.as_dict):
            raise UsageError(
                f"ConcatDataset: expected the same fields and as_dict in every dataset, found "
                f"{one.fields} in {one.name} and {other.fields} in {other.name}"
                f"{', as dicts in one' * (one.as_dict != other.as_dict)}. Open them alike."
            )
        for name in one.stored.keys() & other.stored.keys():
            rates = {one.stored[name].sample_rate, other.stored[name].sample_rate} - {None}
            if len(rates) > 1:
                raise UsageError(
                    f"ConcatDataset: expected one sample rate in {name}, found {some(rates)} Hz "
                    f"in {one.name} and {other.name}. Resample one source, and convert it again."
                )
    longest: dict[str, tuple[str, list[str]]] = {}
    for about in plain:
        for what, names in _numbered_names(about).items():
            where, known = longest.setdefault(what, (about.name, names))
            for number, (one_name, other_name) in enumerate(zip(known, names, strict=False)):
                # Columns of other names may well be the same in another spelling.
                if one_name != other_name and (what != "column" or other_name in known):
                    raise UsageError(
                        f"ConcatDataset: expected its datasets to agree, but {what} {number} is "
                        f"{quoted(one_name)} in {where} and {quoted(other_name)} in {about.name}. "
                        "Convert the sources together, or add one to the other with dataconv "
                        "convert --append."
                    )
            if len(names) > len(known):
                longest[what] = about.name, names


def _numbered_names(about: Description) -> dict[str, list[str]]:
    numbered = {
        "class" if field.classes == about.classes else f"{name}'s class": field.classes
        for name, field in about.stored.items()
        if field.classes and about.classes
    }
    if (field := about.stored.get(about.input)) and not about.runs_on_samples:
        numbered["column"] = field.columns or []
        for column, names in (field.categories or {}).items():
            numbered[f"the column {quoted(column)}'s category"] = names
    return numbered
