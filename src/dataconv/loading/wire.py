"""Sending batches through a socket, with few copies.

Shared memory would be the DataLoader's way, but a container's is often too small for batches.
"""

from __future__ import annotations

import io
import pickle
import socket
import struct
import sys
from contextlib import suppress
from typing import Any

import cloudpickle
import numpy as np
import torch

# A smaller array is copied into the pickle, rather than sent by a call of its own.
_LEAST_APART = 1 << 16
_HEAD = struct.Struct("<qq")


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """torch would pickle a view with all of its storage, and copy that several times."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is torch.Tensor and not value.requires_grad:
            # NumPy lacks some dtypes, and sparse tensors.
            with suppress(TypeError, RuntimeError):
                return _as_tensor, (value.contiguous().numpy(),)
        # The parent has its script's classes, which cloudpickle would overwrite with copies.
        if isinstance(value, type) and value.__module__ == "__main__":
            if value.__qualname__.isidentifier():
                return _of_the_script, (value.__qualname__,)
        return super().reducer_override(value)


def _of_the_script(name: str) -> Any:
    return getattr(sys.modules["__main__"], name)


def _as_tensor(array: Any) -> torch.Tensor:
    return torch.from_numpy(array)


def pickled(value: Any) -> list[Any]:
    """The parts of a message: its head and pickle, and then each large array."""
    apart: list[memoryview] = []

    def stays(buffer: pickle.PickleBuffer) -> bool:
        if is_large := buffer.raw().nbytes >= _LEAST_APART:
            apart.append(buffer.raw())
        return not is_large

    _Pickler(file := io.BytesIO(), 5, buffer_callback=stays).dump(value)
    sizes = struct.pack(f"<{len(apart)}q", *map(len, apart))
    return [_HEAD.pack(file.tell(), len(apart)) + sizes + file.getvalue(), *apart]


def send(connection: socket.socket, value: Any) -> None:
    for part in pickled(value):
        connection.sendall(part)


def receive(connection: socket.socket) -> Any:
    size, count = _HEAD.unpack(_bytes(connection, _HEAD.size))
    data = _bytes(connection, 8 * count + size)
    apart = [_bytes(connection, own) for own in struct.unpack_from(f"<{count}q", data)]
    return pickle.loads(data[8 * count :], buffers=apart)


def _bytes(connection: socket.socket, size: int) -> memoryview:
    rest = whole = np.empty(size, np.uint8).data
    while len(rest):
        # In one call, as each return has to wait for the GIL.
        if not (count := connection.recv_into(rest, 0, socket.MSG_WAITALL)):
            raise EOFError
        rest = rest[count:]
    return whole
