"""Reading torch.save's two formats into NumPy arrays, without torch and without running code."""

from __future__ import annotations

import io
import math
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from dataconv.dtypes import DTYPES, Array, DType
from dataconv.errors import BadSample
from dataconv.readers.objects.lazy_array import LAZY_FROM, FileArray, Sealed, fill, require_memory
from dataconv.readers.objects.unpickle import Names, load_pickle
from dataconv.storage.archives import Member, open_member

LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGES = "Bool Byte - - - Char Short Int Long Half Float Double BFloat16"


class _Storage(Sealed):
    """Bytes that tensors are views of: in memory, or else in `file`."""

    def __init__(self, dtype: DType, size: int, file: IO[bytes] | None = None) -> None:
        self.dtype, self.size, self.file = dtype, size, file
        self._data: Array | None = None

    @property
    def data(self) -> Array:
        if self._data is None:
            require_memory(self.size)
            self._data = np.zeros(self.size, np.uint8)
            if self.file is not None:
                self.file.seek(0)
                fill(self.file, self._data)
        return self._data


def _tensor(storage: _Storage, first: int, shape: Any, steps: Any, dtype: DType) -> Any:
    shape, size = tuple(map(int, shape)), dtype.itemsize
    in_order = all(n == 1 or steps[i] == math.prod(shape[i + 1 :]) for i, n in enumerate(shape))
    if storage.file and in_order and math.prod(shape) * size >= LAZY_FROM and first >= 0:
        return FileArray(storage.file, first * size, dtype, shape)
    if 0 in shape:
        return np.empty(shape, dtype)
    # NumPy checks that the view stays within the bytes.
    return np.ndarray(shape, dtype, storage.data, first * size, [step * size for step in steps])


def _typed_tensor(storage: _Storage, first: int, shape: Any, steps: Any, *rest: Any) -> Any:
    if len(rest) > 2 and rest[2]:
        raise TypeError("the tensor is a negated or conjugated view")
    return _tensor(storage, first, shape, steps, storage.dtype)


def _nested_storage(data: bytes) -> Any:
    file = io.BytesIO(data)
    if load_pickle(file, {}, False) != LEGACY_MAGIC:
        raise TypeError("a tensor's bytes are no torch file")
    return load_legacy(file)


TENSORS: Names = {
    **{f"torch.{kind}Storage": name for kind, name in zip(_STORAGES.split(), DTYPES, strict=True)},
    **{f"torch.{name}": name for name in DTYPES},
    "torch.Size": lambda lengths: (*lengths[:],),
    "torch._utils._rebuild_parameter": lambda tensor, *rest: tensor,
    "torch._utils._rebuild_tensor": _typed_tensor,
    "torch._utils._rebuild_tensor_v2": _typed_tensor,
    "torch._utils._rebuild_tensor_v3": lambda *a: _tensor(a[0], a[1], a[2], a[3], DTYPES[a[6]]),
    "torch.storage.UntypedStorage": "uint8",
    "torch.storage._load_from_bytes": _nested_storage,
}


def _fetcher(
    storages: dict[str, _Storage], open: Callable[[str], IO[bytes] | None]
) -> Callable[[Any], _Storage]:
    def fetch(entry: Any) -> _Storage:
        _, kind, key, _, count, *view = entry
        if any(view):
            raise TypeError("it has a view of a storage")
        if (key := _name(key)) not in storages:
            storages[key] = _Storage(DTYPES[kind], int(count) * DTYPES[kind].itemsize, open(key))
        return storages[key]

    return fetch


def _name(key: object) -> str:
    return key.decode() if isinstance(key, bytes) else str(key)


def load_zipped(file: IO[bytes], members: dict[str, Member], top: str) -> Any:
    order = members.get(f"{top}byteorder")
    if order and open_member(file, order).read() != b"little":
        raise BadSample(
            "it was saved on a big-endian machine. Load it with torch, and save it again"
        )
    fetch = _fetcher({}, lambda key: open_member(file, members[f"{top}data/{key}"]))
    structure = io.BytesIO(open_member(file, members[f"{top}data.pkl"]).read())
    return load_pickle(structure, TENSORS, False, fetch)


def load_legacy(file: IO[bytes]) -> Any:
    """What follows the magic number: two headers, the structure, and then its storages."""
    for _ in range(2):
        load_pickle(file, {}, False)
    storages: dict[str, _Storage] = {}
    loaded = load_pickle(file, TENSORS, False, _fetcher(storages, lambda key: None))
    keys = load_pickle(file, {}, False)
    if not isinstance(keys, list) or sorted(map(_name, keys)) != sorted(storages):
        raise BadSample("the torch file is damaged: its list of storages is wrong")
    for key in keys:
        file.read(8)
        fill(file, storages[_name(key)].data)
    return loaded
