"""Moving batches to a device without holding up the work that is queued there."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch

from dataconv.errors import UsageError


def checked_device(device: torch.device | str | int | None) -> torch.device:
    device = torch.device("cpu" if device is None else device)
    if device.type == "cuda" and not torch.cuda.is_available():
        raise UsageError(
            f"device={str(device)!r}: PyTorch sees no GPU. Leave device out, or install a build "
            "of PyTorch with CUDA."
        )
    if device.type == "cuda" and device.index is None:
        # Another thread would have another current device.
        return torch.device("cuda", torch.cuda.current_device())
    return device


class DeviceTransfer:
    """`send` may run on any thread; `receive` runs on the one that uses the batch."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None  # type: ignore[no-untyped-call]

    def send(self, batch: Any) -> tuple[Any, Any]:
        if self._stream is None:
            on_cpu = self.device.type == "cpu"
            return batch if on_cpu else _each_tensor(batch, lambda t: t.to(self.device)), None
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            return _each_tensor(batch, self._copy), self._stream.record_event()

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor:
        # torch reuses a pinned buffer only once the copy from it has ended.
        pinned = tensor.pin_memory() if tensor.device.type == "cpu" else tensor
        return pinned.to(self.device, non_blocking=True)

    def receive(self, batch: Any, copied: Any) -> Any:
        if copied is not None:
            stream = torch.cuda.current_stream(self.device)
            stream.wait_event(copied)
            # Otherwise the next copy could take this memory while the model still reads it.
            _each_tensor(batch, lambda tensor: tensor.record_stream(stream))
        return batch


def _each_tensor(batch: Any, change: Callable[[torch.Tensor], Any]) -> Any:
    if isinstance(batch, torch.Tensor):
        return change(batch)
    if isinstance(batch, Mapping):
        return {key: _each_tensor(value, change) for key, value in batch.items()}
    if isinstance(batch, tuple | list):
        items = [_each_tensor(item, change) for item in batch]
        return getattr(batch, "_make", type(batch))(items)
    return batch
