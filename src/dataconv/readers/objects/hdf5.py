"""An HDF5 file as nested dicts of arrays, which stay in the file until their rows are wanted."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from dataconv.errors import BadSample, import_extra
from dataconv.messages import LeftOut
from dataconv.natural_order import natural_key
from dataconv.readers.objects.lazy_array import require_memory
from dataconv.readers.objects.values import DEEPEST, ArrayLike

HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
_LARGEST_BLOCK = 200_000_000


class _Rows:
    """A dataset, or one member of a compound one. It is open only while it is read.

    An open dataset keeps a cache of its own, and a file may have one for each sample.
    """

    def __init__(self, root: Any, dataset: Any, member: str | None) -> None:
        self._root, self._name, self._member = root, dataset.name, member
        dtype = dataset.dtype if member is None else dataset.dtype[member]
        self.shape, self.dtype = (*dataset.shape, *dtype.shape), dtype.base
        self._row_bytes = dtype.base.itemsize * math.prod(self.shape[1:])
        # A chunk is decompressed whole, however few of its rows are wanted.
        rows = dataset.chunks[0] if dataset.chunks else 1
        self._step = max(1, min(rows, _LARGEST_BLOCK // max(1, self._row_bytes)))
        self._start, self._block = 0, np.empty(0)

    def __getitem__(self, rows: slice) -> Any:
        start, stop, _ = rows.indices(self.shape[0])
        if not self._start <= start < stop <= self._start + len(self._block):
            self._start, self._block = start - start % self._step, np.empty(0)
            end = min(self.shape[0], stop + -stop % self._step)
            require_memory((end - self._start) * self._row_bytes)
            with _explained(f"{self._name}, rows {start:,} to {stop:,}"):
                dataset = self._root[self._name]
                own = dataset if self._member is None else dataset.fields(self._member)
                self._block = own[self._start : end]
        found = self._block[start - self._start : stop - self._start]
        if stop == self.shape[0]:
            self._block = np.empty(0)
        return _with_strings(found)


def _with_strings(values: Any) -> Any:
    if values.dtype.kind not in "SO" or not values.size or not isinstance(values.flat[0], bytes):
        return values
    texts = [own.decode(errors="backslashreplace") for own in values.flat]
    return np.array(texts, object).reshape(values.shape)


@contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, RuntimeError, TypeError, ValueError, OverflowError) as error:
        raise BadSample(
            f"{what} can't be read ({error}). If the file is cut off or damaged, download or copy "
            "it again"
        ) from None


def load_hdf5(file: IO[bytes], left_out: list[LeftOut] | None = None) -> dict[str, Any]:
    """The attributes of a group that has arrays are members like those. Raises BadSample."""
    h5py = import_extra("h5py", "hdf5", "Reading HDF5")
    notes = [] if left_out is None else left_out

    def leave_out(noun: str, reason: str, parent: Any, names: Any) -> None:
        notes.append(LeftOut(noun, reason, [f"{parent.name.rstrip('/')}/{n}" for n in names]))

    def of_dataset(dataset: Any) -> Any:
        if dataset.external or dataset.is_virtual:
            raise BadSample(
                f"{dataset.name} has its values in other files. Open it with h5py.File, and give "
                "that to dataconv.convert"
            )
        leave_out("attribute", "of the HDF5 file", dataset, dataset.attrs)
        if not dataset.shape:
            return None if dataset.shape is None else dataset[()]
        rows = {name: _Rows(root, dataset, name) for name in dataset.dtype.names or [None]}
        arrays = {
            n: ArrayLike(own, np.dtype(object) if own.dtype.kind == "S" else own.dtype)
            for n, own in rows.items()
        }
        return arrays.get(None, arrays)

    def of_group(group: Any, above: tuple[Any, ...]) -> dict[str, Any]:
        if "pandas_type" in group.attrs:
            raise BadSample(
                "it holds a DataFrame in pandas' own layout. Load it with pandas.read_hdf, and "
                "give that to dataconv.convert"
            )
        members = {}
        for name in sorted(group, key=natural_key):
            is_outside = isinstance(group.get(name, getlink=True), h5py.ExternalLink)
            item = None if is_outside else group.get(name)
            if isinstance(item, h5py.Dataset):
                members[name] = of_dataset(item)
            elif isinstance(item, h5py.Group) and item not in above and len(above) < DEEPEST:
                members[name] = of_group(item, (*above, item))
            else:
                leave_out("link", "to another file or to no array", group, [name])
        has_arrays = not all(isinstance(own, dict) for own in members.values())
        kept = [name for name in group.attrs if name not in members and has_arrays]
        leave_out("attribute", "of the HDF5 file", group, [n for n in group.attrs if n not in kept])
        return members | {name: group.attrs[name] for name in kept}

    with _explained("it"):
        root = h5py.File(file, "r")
        return of_group(root, (root,))
