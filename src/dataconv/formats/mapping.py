"""Many mapped files as one address space, so that a batch from all of them is one NumPy gather."""

from __future__ import annotations

import numpy as np

from dataconv.core.columns import join_spans
from dataconv.core.dtypes import Array
from dataconv.core.system import Memory

# NumPy multiplies an array's length by its item size, and addresses take up to 48 bits.
_LARGEST_ITEM = 1 << 14


class MappedFiles:
    """The space has holes between the files: only addresses inside a file may be read.

    Its arrays therefore never leave this class.
    """

    def __init__(self, maps: dict[str, Array]) -> None:
        addresses = {name: data.__array_interface__["data"][0] for name, data in maps.items()}
        lowest = min(addresses.values())
        self.addresses: dict[str, int] = {name: at - lowest for name, at in addresses.items()}
        size = max(self.addresses[name] + len(data) for name, data in maps.items())
        self._bytes = np.asarray(Memory(lowest, size, maps))
        self._items: dict[int, Array] = {}

    def gather_equal(self, addresses: Array, size: int) -> Array:
        """A fresh array of `size` bytes from each address."""
        if not 0 < size <= _LARGEST_ITEM:
            return self.gather(addresses, np.full(len(addresses), size))
        if size not in self._items:
            length = len(self._bytes) - size + 1
            self._items[size] = np.ndarray(length, f"V{size}", self._bytes, strides=(1,))
        return self._items[size][addresses]

    def gather(self, addresses: Array, sizes: Array) -> Array:
        return join_spans(self._bytes, addresses, sizes)
