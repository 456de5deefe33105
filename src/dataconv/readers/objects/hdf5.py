"""An HDF5 file as nested dicts of arrays, which stay in the file until their rows are wanted."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from dataconv.dtypes import DType
from dataconv.errors import BadSample, import_extra
from dataconv.messages import LeftOut
from dataconv.natural_order import natural_key
from dataconv.readers.objects.lazy_array import require_memory
from dataconv.readers.objects.records import named_like
from dataconv.readers.objects.values import DEEPEST, ArrayLike
from dataconv.readers.selection import LABEL_WORDS

HDF5_HEAD = 8200
_MOST_FIELDS = 12
_MAGIC = b"\x89HDF\r\n\x1a\n"
_LARGEST_BLOCK = 200_000_000


class _Rows:
    """A dataset, or one member of a compound one. It is open only while it is read.

    An open dataset keeps a cache of its own, and a file may have one for each sample.
    """

    def __init__(self, root: Any, dataset: Any, member: str | None) -> None:
        self._root, self._name, self._member = root, dataset.name, member
        dtype = dataset.dtype if member is None else dataset.dtype[member]
        self.shape, self.dtype = (*dataset.shape, *dtype.shape), _plain(dtype.base)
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
        return _with_strings(found) if self.dtype.hasobject else found.view(self.dtype)


def _plain(dtype: DType) -> DType:
    """Without h5py's own metadata, and with text as Python's strings."""
    return np.dtype(object if dtype.kind in "SO" else dtype.str)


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


def is_hdf5(head: bytes) -> bool:
    """A block of the user's own may come first."""
    return any(head.startswith(_MAGIC, start) for start in (0, 512, 1024, 2048, 4096, 8192))


def load_hdf5(file: IO[bytes], left_out: list[LeftOut] | None = None) -> dict[str, Any]:
    """The attributes of a group that has arrays are members like those. Raises BadSample."""
    h5py = import_extra("h5py", "hdf5", "Reading HDF5")
    with _explained("it"):
        root = h5py.File(file, "r")
        return _Walk(h5py, root, [] if left_out is None else left_out).group(root, (root,))


@dataclass(frozen=True)
class _Walk:
    h5py: Any
    root: Any
    left_out: list[LeftOut]

    def _leave_out(
        self, noun: str, parent: Any, names: Any, reason: str = "of the HDF5 file"
    ) -> None:
        self.left_out.append(
            LeftOut(noun, reason, [f"{parent.name.rstrip('/')}/{n}" for n in names])
        )

    def group(self, group: Any, above: tuple[Any, ...]) -> dict[str, Any]:
        if "pandas_type" in group.attrs:
            raise BadSample(
                "it holds a DataFrame in pandas' own layout. Load it with pandas.read_hdf, and "
                "give that to dataconv.convert"
            )
        members: dict[str, Any] = {}
        attributes = {}
        _require_text(group, [*group, *group.attrs])
        for name in sorted(group, key=natural_key):
            is_outside = isinstance(group.get(name, getlink=True), self.h5py.ExternalLink)
            item = None if is_outside else group.get(name)
            if isinstance(item, self.h5py.Dataset):
                attributes[name] = dict(item.attrs)
                _require_text(item, attributes[name])
                for member, values in self._arrays(item).items():
                    members[".".join(filter(None, [name * (len(group) > 1), member])) or name] = (
                        values
                    )
            elif isinstance(item, self.h5py.Group) and item not in above and len(above) < DEEPEST:
                members[name] = self.group(item, (*above, item))
            else:
                self._leave_out("link", group, [name], "to another file or to no array")
        is_sample = bool(named_like(group.attrs, LABEL_WORDS))
        has_labels = any(named_like(own, LABEL_WORDS) for own in attributes.values())
        if (
            attributes.keys() == members.keys()
            and not is_sample
            and _are_recordings(members, has_labels)
        ):
            self._leave_out(
                "attribute",
                group,
                [f"{n}/{a}" for n, own in attributes.items() for a in own if a in ("data", "name")],
            )
            members = {n: attributes[n] | {"data": own, "name": n} for n, own in members.items()}
        else:
            self._leave_out(
                "attribute", group, [f"{n}/{a}" for n, own in attributes.items() for a in own]
            )
        has_arrays = not all(isinstance(own, dict) for own in members.values())
        kept = [name for name in group.attrs if name not in members and has_arrays]
        self._leave_out("attribute", group, [name for name in group.attrs if name not in kept])
        return members | {name: group.attrs[name] for name in kept}

    def _arrays(self, dataset: Any) -> dict[str | None, Any]:
        """By the members' names, or by None unless it is a compound dataset."""
        if dataset.external or dataset.is_virtual:
            raise BadSample(
                f"{dataset.name} has its values in other files. Open it with h5py.File, and give "
                "that to dataconv.convert"
            )
        if not dataset.shape:
            return {None: None if dataset.shape is None else dataset[()]}
        self._leave_out(
            "name", dataset, self.h5py.check_enum_dtype(dataset.dtype) or (), "of an enum"
        )
        rows = {name: _Rows(self.root, dataset, name) for name in dataset.dtype.names or [None]}
        return {name: ArrayLike(own, own.dtype) for name, own in rows.items()}


def _require_text(parent: Any, names: Iterable[str | bytes]) -> None:
    if odd := [name for name in names if isinstance(name, bytes)]:
        raise BadSample(
            f"expected names in UTF-8 in {parent.name}, found {odd[0]!r:.60}. If the file isn't "
            "damaged, rename that with h5py"
        )


def _are_recordings(members: dict[str, Any], has_labels: bool) -> bool:
    """Whether arrays are a sample each, as rec0, rec1 and rec2 are, and not the samples' fields."""
    arrays = [own for own in members.values() if isinstance(own, ArrayLike)]
    if (
        len(arrays) < max(3, len(members))
        or len({(own.shape[1:], own.dtype) for own in arrays}) > 1
    ):
        return False
    is_numbered = len({re.sub(r"\d+", "", name) for name in members}) == 1
    is_uneven = len(set(map(len, arrays))) > 1
    is_many = len(arrays) > _MOST_FIELDS
    if is_numbered:
        return has_labels or is_uneven or (is_many and arrays[0].ndim > 1)
    return is_uneven and is_many
