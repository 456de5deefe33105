"""One dataset's windows: where each lies, and reading them with every row once."""

from __future__ import annotations

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from dataconv import columns
from dataconv.dtypes import Array
from dataconv.errors import UsageError
from dataconv.fields import LABEL
from dataconv.loading.buffer import Buffer, Run
from dataconv.loading.collate import as_samples, to_tensors
from dataconv.loading.dataset import ConvertedDataset, overrides_getitem
from dataconv.loading.known_steps import flattened, only_normalizes
from dataconv.loading.loadable import LoadableDataset
from dataconv.loading.protocol import Description, MadeBatch, SampleBytes
from dataconv.loading.spans import Spans, added_rows, covering, rows_in
from dataconv.loading.time_crop import fields_in_step, steps_in
from dataconv.messages import counted, show_shape
from dataconv.tasks import Gate
from dataconv.transform_context import TransformContext

# What reading takes besides the values: a window's starts, and the number of a table's row.
_START_BYTES, _ROW_NUMBER_BYTES = 24, 12


@dataclass(frozen=True)
class WindowShape:
    length: int
    horizon: int
    stride: int

    @property
    def span(self) -> int:
        return self.length + self.horizon


@dataclass(frozen=True)
class _Output:
    """A member of a window: `count` rows from `first` of a stored field, or the one there."""

    origin: str
    first: int
    count: int | None


def require_plain(data: ConvertedDataset) -> None:
    changes = {
        "a transform": not only_normalizes(list(flattened(data.transform))),
        "a target_transform": data.target_transform is not None,
        "transforms": vars(data).get("transforms") is not None,
        "a crop": bool(data._stored.time_crop or data._stored.crop.steps),
        "a subclass's __getitem__": overrides_getitem(data),
    }
    if found := [name for name, is_there in changes.items() if is_there]:
        raise UsageError(
            f"SlidingWindows cuts the stored values, and {data._stored.opened.folder} has "
            f"{found[0]}. Open it without. For a function of windows, give the Loader a "
            "batch_transform. For one of whole samples, such as a tokenizer, store its results "
            "with dataconv.convert(source, out, transform=f)."
        )


def _runs_in(rows: Array | None, count: int) -> Array:
    """The first row of each run of rows that follow each other, above the runs' lengths."""
    if rows is None:
        return np.array([[0], [count]])
    firsts = np.flatnonzero(np.diff(rows, prepend=-2) != 1)
    return np.stack([rows[firsts], np.diff(firsts, append=len(rows))])


class WindowSource:
    """The windows over some Subsets' `rows` of a dataset, as a `Loadable` whose rows are windows.

    All steps are counted along one line: a table's rows, or each sequence's after the one before.
    A segment is a part of that line that no window may leave.
    """

    def __init__(
        self,
        data: ConvertedDataset,
        rows: Sequence[Array | None],
        shape: WindowShape,
        across_rows: bool,
    ) -> None:
        self.data, self.shape, self.across_rows = data, shape, across_rows
        self.opened = opened = data._stored.opened
        self._fields = opened.manifest.fields
        self._in_step = list(self._fields) if across_rows else fields_in_step(opened)
        if across_rows:
            self._begins, lengths = np.hstack([_runs_in(own, len(opened)) for own in rows])
        else:
            lengths = np.resize(steps_in(opened, opened.manifest.input), len(opened))
            self._sample_begins = columns.offsets_of(lengths)
            samples = np.hstack([np.arange(len(opened)) if own is None else own for own in rows])
            self._begins, lengths = self._sample_begins[samples], lengths[samples]
        self.lengths_of_segments = lengths
        counts = np.maximum(0, (lengths - shape.span) // shape.stride + 1)
        self._firsts = columns.offsets_of(counts)
        self._steps = int(
            (np.minimum(shape.stride, shape.span) * (counts - 1) + shape.span)[counts > 0].sum()
        )
        self._outputs = self._choose_outputs()
        self.classes = (
            data.classes
            if any(own.origin == opened.manifest.label for own in self._outputs.values())
            else None
        )
        self._origins = list(dict.fromkeys(own.origin for own in self._outputs.values()))

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def _choose_outputs(self) -> dict[str, _Output]:
        manifest, (length, horizon) = self.opened.manifest, (self.shape.length, self.shape.horizon)
        outputs = {}
        for name in self.data.fields:
            field = self._fields.get(name)
            if field is None or not (
                field.dense or (name in self._in_step and not self.across_rows)
            ):
                found = f"{field.kind} of shape {show_shape(field.shape)}" if field else "a length"
                raise UsageError(
                    f"SlidingWindows: expected {name} to be numbers, of one shape in each sample "
                    f"or step; found {found}. Open the dataset with fields= that leave it out."
                )
            if name not in self._in_step:
                outputs[name] = _Output(name, 0, None)
            elif name != manifest.label:
                outputs[name] = _Output(name, 0, length)
            else:
                outputs[name] = (
                    _Output(name, length, horizon) if horizon else _Output(name, length - 1, None)
                )
        label = manifest.label if manifest.label in outputs else None
        if horizon and label not in self._in_step:
            # A label of the whole sample has no following rows.
            outputs.pop(label or LABEL, None)
            first, *others = outputs.items()
            future = label or LABEL, _Output(manifest.input, length, horizon)
            return dict([first, future, *others])
        return outputs

    def starts(self, windows: Array) -> Array:
        """Each window's first step on the line."""
        segments = self._firsts.searchsorted(windows, "right") - 1
        starts: Array = (
            self._begins[segments] + (windows - self._firsts[segments]) * self.shape.stride
        )
        return starts

    def rows_of(self, starts: Array) -> Array:
        """The sample that each window is in, or the table's row that its input ends with."""
        if self.across_rows:
            return starts + (self.shape.length - 1)
        return self._sample_begins.searchsorted(starts, "right") - 1

    def _is_channels_first(self, name: str) -> bool:
        return not self.across_rows and name in self._in_step and self._fields[name].time_axis == 1

    def _row_shape(self, name: str) -> tuple[int, ...]:
        shape = self._fields[name].fixed_shape
        if self.across_rows or name not in self._in_step:
            return shape
        return shape[:1] if self._is_channels_first(name) else shape[1:]

    def _row_bytes(self, name: str) -> int:
        return math.prod(self._row_shape(name)) * self._fields[name].stored_dtype.itemsize

    def _bytes_within(self, name: str, starts: Array) -> tuple[Array, Array, int]:
        """The sample and the first byte of each window's every channel, and a step's bytes."""
        rows, size = self.rows_of(starts), self._row_bytes(name)
        steps = starts - self._sample_begins[rows]
        if not self._is_channels_first(name):
            return rows, steps * size, size
        (channels,), lengths = (
            self._row_shape(name),
            np.diff(self._sample_begins[np.stack([rows, rows + 1])], axis=0),
        )
        places = steps[:, None] + np.arange(channels) * lengths.T
        return rows.repeat(channels), places.ravel() * (size // channels), size // channels

    @cached_property
    def _checksum(self) -> int:
        settings = repr((self.shape, self.across_rows)).encode()
        places = np.concatenate([self._begins, self._firsts]).astype("<i8").tobytes()
        return zlib.crc32(settings + places, LoadableDataset(self.data).checksum)

    def describe(self) -> Description:
        data, main, outputs = self.data, self.opened.manifest.input, self._outputs
        size = sum((own.count or 1) * self._row_bytes(own.origin) for own in outputs.values())
        is_cast = data.dtype is not None or data.transform is not None
        return Description(
            name=str(self.opened.folder),
            checksum=self._checksum,
            fields=tuple(outputs),
            dtypes={
                n: data.dtype for n, own in outputs.items() if data.dtype and own.origin == main
            },
            input=main,
            stored_input=data._stored.stored_input,
            label=None,
            separate=frozenset(),
            is_plain=True,
            threads=0,
            is_random=False,
            bytes=SampleBytes(size * (2 if is_cast else 1), size * is_cast),
            as_dict=data._stored.as_dict,
            stored={name: self._fields[name] for name in self._origins},
            classes=self.classes,
            shares_rows=True,
        )

    def sizes(self, rows: Array | None) -> dict[str, Array | int]:
        """A window counts only the steps that the others among `rows` don't have."""
        added: Any = self._steps / max(1, len(self))
        if rows is not None:
            added = added_rows(self.starts(rows), self.shape.span)
        sizes = {
            n: (added if n in self._in_step else 1) * self._row_bytes(n) for n in self._origins
        }
        sizes[self._origins[0]] += _START_BYTES + self.across_rows * _ROW_NUMBER_BYTES * added
        return {n: size if np.ndim(size) else math.ceil(size) for n, size in sizes.items()}

    def lengths(self, rows: Array) -> Array:
        return np.ones(len(rows), np.int64)

    def read(self, names: Sequence[str], rows: Array, spare_bytes: int, gate: Gate) -> Buffer:
        starts, span = self.starts(rows), self.shape.span
        begins, counts, places = covering(starts, span)
        if self.across_rows:
            found = self.opened.read_rows(names, rows_in(begins, counts), spare_bytes, gate)
            return Buffer(
                {n: Spans(columns.values_of(own), places, span) for n, own in found.items()}
            )
        spans = {}
        for name in names:
            if name in self._in_step:
                spans[name] = Spans(
                    self._read_steps(name, begins, counts, spare_bytes, gate), places, span
                )
            else:
                samples, own = np.unique(self.rows_of(starts), return_inverse=True)
                values = self.opened.read_rows([name], samples, spare_bytes, gate)[name]
                spans[name] = Spans(columns.values_of(values), own, 1)
            gate = replace(gate, size=gate.size - spans[name].values.nbytes)
        return Buffer(spans)

    def _read_steps(
        self, name: str, begins: Array, counts: Array, spare_bytes: int, gate: Gate
    ) -> Array:
        rows, starts, size = self._bytes_within(name, begins)
        lines = len(rows) // max(1, len(begins))
        data = self.opened.read_within(
            name, rows, starts, counts.repeat(lines) * size, spare_bytes, gate
        )
        values = data.view(self._fields[name].stored_dtype)
        for run in np.split(values, counts.cumsum()[:-1] * lines) if lines > 1 else ():
            run[:] = run.reshape(lines, -1).T.ravel()
        return values.reshape(int(counts.sum()), *self._row_shape(name))

    def batch(self, run: Run, random: np.random.Generator | None, at_once: int) -> MadeBatch:
        def cut(own: _Output) -> Array:
            values: Array = run.buffer.columns[own.origin].cut(
                run.indices, own.first, own.count or 1
            )
            return values.swapaxes(1, 2).copy() if self._is_channels_first(own.origin) else values

        parts = self._parts(cut)
        return MadeBatch(parts if self.data._stored.as_dict else tuple(parts.values()))

    def samples(self, run: Run, random: np.random.Generator | None, at_once: int) -> list[Any]:
        parts = self.batch(run, random, at_once).parts
        as_dict = self.data._stored.as_dict
        return as_samples(parts.values() if as_dict else parts, tuple(self._outputs), as_dict)

    def gathered(self, windows: Array) -> dict[str, Any]:
        """A batch by its fields' names, straight from the files."""
        starts = self.starts(windows)

        def cut(own: _Output) -> Array:
            name, count = own.origin, own.count or 1
            shape = len(starts), count, *self._row_shape(name)
            if self.across_rows:
                rows = (starts[:, None] + np.arange(own.first, own.first + count)).ravel()
            elif name not in self._in_step:
                rows = self.rows_of(starts)
            else:
                rows, places, size = self._bytes_within(name, starts + own.first)
                values = self.opened.gather_within(name, rows, places, count * size)
                shape = (shape[0], shape[2], count) if self._is_channels_first(name) else shape
                return values.view(self._fields[name].stored_dtype).reshape(shape)
            return columns.values_of(self.opened.gather(name, rows)).reshape(shape)

        return self._parts(cut)

    def _parts(self, cut: Callable[[_Output], Array]) -> dict[str, Any]:
        data, main, parts = self.data, self.opened.manifest.input, {}
        for name, own in self._outputs.items():
            values = cut(own)
            if own.count is None:
                values = values.squeeze(2 if self._is_channels_first(own.origin) else 1)
            parts[name] = to_tensors(values, data.dtype if own.origin == main else None)
            if own.origin == main and data.transform is not None:
                require_plain(data)  # It may have been given the transform since.
                with TransformContext(None, data._stored.stored_input).active():
                    for step in flattened(data.transform):
                        parts[name] = step(parts[name])
        return parts

    def __str__(self) -> str:
        within = counted(int(np.count_nonzero(np.diff(self._firsts))), "sequence")
        way = "across rows" if self.across_rows else f"within {within}"
        return f"{str(self.opened.folder)!r}, {way}"
