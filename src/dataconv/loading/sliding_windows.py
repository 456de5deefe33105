"""`SlidingWindows`: runs of a table's rows or of a sequence's steps, as a Dataset."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Dataset

from dataconv import columns
from dataconv.columns import RAW, offsets_of
from dataconv.dtypes import Array, is_whole
from dataconv.errors import UsageError, printable, warn
from dataconv.fields import KEY
from dataconv.formats.open_dataset import OpenDataset
from dataconv.loading.collate import FinishedBatch
from dataconv.loading.dataset import ConvertedDataset
from dataconv.loading.joined import Joined, parts_and_rows, require_whole
from dataconv.loading.loadable import LoadableDataset
from dataconv.loading.protocol import Loadable
from dataconv.loading.time_crop import row_shape
from dataconv.loading.window_source import WindowShape, WindowSource, require_plain
from dataconv.messages import counted, show_shape, some

# An array without column names is taken for a table up to this width, and up to the second where
# no window fits within its rows.
_USUAL_WIDTH, _WIDEST = 16, 64
_KEYS_SEEN = 64


class SlidingWindows(Dataset[Any]):
    """Windows across the rows of a table, or along the steps within each sequence or clip.

    Nothing is stored twice, and no window crosses the end of a sample, a dataset or a Subset's run
    of rows. Without a `horizon`, `y` is the sample's label, or that of the window's last row.

    Example:
        train, val = dataconv.split(dataconv.open("weather.shards"), [0.8, 0.2], shuffle=False)
        loader = Loader(dataconv.SlidingWindows(train, length=96, horizon=24), 64, shuffle=True)

    Args:
        data: a converted dataset, or Subsets and ConcatDatasets of those. Its `transform` may
            only be `dataconv.transforms.Normalize`.
        length: the rows of `x`.
        horizon: the following rows that make `y`: the label's, or those of `x` if rows have none.
        stride: the rows from one window's start to the next one's.
        across_rows: whether each sample is a row of a table, where its columns have no names.
    """

    def __init__(
        self,
        data: Dataset[Any],
        length: int,
        horizon: int | None = 0,
        stride: int = 1,
        *,
        across_rows: bool | None = None,
    ) -> None:
        self.dataset = data
        self._shape = shape = WindowShape(
            require_whole("length", length, 1),
            require_whole("horizon", horizon or 0, 0),
            require_whole("stride", stride, 1),
        )
        sources = []
        for _, group in groupby(_datasets_in(data), key=lambda own: id(own[0])):
            (own, *_), rows = zip(*group, strict=True)
            sources.append(WindowSource(own, rows, shape, _runs_across(own, shape, across_rows)))
        for source in (source for source in sources if source.across_rows):
            _check_order_of_rows(source.opened)
        _report_short_segments(sources, shape)
        self._sources = [source for source in sources if len(source)]
        self._firsts = offsets_of([len(source) for source in self._sources])
        self.classes = self._sources[0].classes
        # Datasets that disagree should show now.
        Joined(self._sources)

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def __repr__(self) -> str:
        shape = self._shape
        return (
            f"{type(self).__name__}({some(self._sources)}; {counted(len(self), 'window')}, "
            f"length={shape.length}, horizon={shape.horizon}, stride={shape.stride})"
        )

    def __getitem__(self, index: int) -> Any:
        return self._batch([operator.index(index)]).data[0]

    def __getitems__(self, indices: Sequence[int]) -> Any:
        """The DataLoader's way to ask for a whole batch."""
        if len(self._sources) == 1 and type(self).__getitem__ is SlidingWindows.__getitem__:
            return self._batch(indices)
        return [self[index] for index in indices]

    def _batch(self, indices: Sequence[int]) -> FinishedBatch:
        """The windows must all be of one dataset."""
        windows = np.asarray(indices, np.int64)
        if len(outside := windows[(windows < -len(self)) | (windows >= len(self))]):
            raise IndexError(f"index {outside[0]} is outside the {len(self)} windows")
        windows = windows % len(self)
        owner = int(self._firsts[1:].searchsorted(windows[0], "right"))
        parts = self._sources[owner].gathered(windows - self._firsts[owner])
        as_dict = self._sources[owner].data._stored.as_dict
        return FinishedBatch(parts if as_dict else tuple(parts.values()))

    def _loadables(self) -> Sequence[Loadable]:
        if type(self).__getitem__ is not SlidingWindows.__getitem__:
            raise UsageError(
                f"The Loader can't run the __getitem__ of {type(self).__name__}. Give it a "
                "batch_transform or a collate_fn instead, or use a DataLoader."
            )
        return self._sources


def _datasets_in(data: Any) -> Iterator[tuple[ConvertedDataset, Array | None]]:
    """Each dataset under any Subsets and ConcatDatasets, and its rows unless it has all."""
    if type(data) is ConcatDataset:
        for member in data.datasets:
            yield from _datasets_in(member)
        return
    parts, rows = parts_and_rows(data)
    starts = offsets_of([len(part) for part in parts])
    for part, start, stop in zip(parts, starts, starts[1:], strict=False):
        if not isinstance(part, LoadableDataset):
            raise UsageError("SlidingWindows: expected a converted dataset, found windows.")
        require_plain(part.data)
        yield part.data, None if rows is None else rows[(start <= rows) & (rows < stop)] - start


def _runs_across(data: ConvertedDataset, shape: WindowShape, asked: bool | None) -> bool:
    """Whether the samples are the rows of a table."""
    opened = data._stored.opened
    field = opened.manifest.fields[opened.manifest.input]
    is_row = not field.shape or (len(field.shape) == 1 and bool(field.columns))
    if asked is None and len(field.shape) == 1 and field.dense and not is_row:
        width, has_rows = field.fixed_shape[0], len(opened) >= shape.span
        if width < shape.span:
            return has_rows and width <= _WIDEST
        if has_rows and not is_whole(field.stored_dtype):
            is_row = width <= _USUAL_WIDTH and width < len(opened)
            warn(
                f"{printable(opened.folder)} has {len(opened):,} samples of {width:,} numbers "
                f"without names, and the windows run {'across' if is_row else 'within'} the "
                "samples. Give SlidingWindows across_rows=True if they are the rows of a table, or "
                "False if each is a sequence."
            )
    across = is_row if asked is None else bool(asked)
    has_steps = field.encoding == RAW and bool(field.shape) and None not in row_shape(field)
    if not (field.dense if across else has_steps):
        advice = "Store numbers of it with dataconv.convert(source, out, transform=f)"
        raise UsageError(
            f"SlidingWindows: expected {'rows of one shape' if across else 'sequences of numbers'} "
            f"in {opened.folder}, found {field.kind} of shape {show_shape(field.shape)}. "
            f"{'Leave across_rows out' if asked is not None else advice}."
        )
    return across


def _check_order_of_rows(opened: OpenDataset) -> None:
    """Warn where the keys or the skipped rows show that neighbours weren't so in the source."""
    rows = np.unique(np.linspace(0, len(opened) - 1, _KEYS_SEEN).astype(np.int64))
    places = [key.rpartition(":")[::2] for key in columns.strings_of(opened.gather(KEY, rows))]
    made = opened.manifest.provenance
    has_own_keys = made and any(own.startswith(f"{KEY}=") for own in made.options.get("field", ()))
    if has_own_keys or not all(row.isdigit() for _, row in places):
        places = []
    problem = ""
    if sum(a[0] == b[0] and int(a[1]) > int(b[1]) for a, b in pairwise(places)) > len(places) // 8:
        problem = "its rows were shuffled. Convert the source again without --shuffle"
    elif len({file for file, _ in places}) > 1:
        problem = (
            "its rows come from several files, and windows run from one into the next. If each "
            "file is a sequence of its own, convert them with --from text or --group-by"
        )
    elif opened.manifest.skipped:
        problem = (
            f"windows run across the gaps of {counted(opened.manifest.skipped, 'skipped row')}"
        )
    if problem:
        warn(f"{printable(opened.folder)}: {problem}.")


def _report_short_segments(sources: list[WindowSource], shape: WindowShape) -> None:
    lengths = np.concatenate([source.lengths_of_segments for source in sources])
    where, is_table = some(source.opened.folder for source in sources), sources[0].across_rows
    noun = "run of rows" if is_table else "sequence"
    needed = (
        f"{shape.span:,} steps"
        + f" (length {shape.length:,} and horizon {shape.horizon:,})" * bool(shape.horizon)
    )
    advice = "Make the window shorter."
    if is_table and len(lengths) > len(sources):
        advice = "A Subset's rows have to follow each other: split with shuffle=False, or by group."
    elif (
        not is_table
        and len(sources[0].opened.manifest.fields[sources[0].opened.manifest.input].shape) == 1
    ):
        advice = (
            "Make the window shorter, or if the samples are a table's rows, give across_rows=True."
        )
    if not any(map(len, sources)):
        raise UsageError(
            f"{where}: a window needs {needed}, and the longest {noun} has "
            f"{lengths.max(initial=0):,}. {advice}"
        )
    if short := int((lengths < shape.span).sum()):
        total = counted(len(lengths), noun, "runs of rows" * is_table)
        warn(
            f"{printable(where)}: a window needs {needed}, so there is none in {short:,} of "
            f"{total}. {advice}"
        )
