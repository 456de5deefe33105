"""Moving batches to a device, or into pinned memory."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, MutableMapping
from functools import cache
from typing import Any

import torch

from dataconv.errors import UsageError


def checked_device(device: torch.device | str | int | None) -> torch.device:
    """It leaves CUDA unstarted, so that Lightning can still fork, and choose each rank's GPU."""
    device = torch.device("cpu" if device is None else device)
    if device.type == "cuda" and not torch.cuda.device_count():
        raise UsageError(
            f"device={str(device)!r}: PyTorch sees no GPU. Leave device out, or install a build "
            "of PyTorch with CUDA."
        )
    return device


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    # The allocator keeps memory for each stream, so a new one in each epoch would reserve more.
    return torch.cuda.Stream(device)  # type: ignore[no-untyped-call]


class DeviceTransfer:
    """It is made on the loop's thread, where `receive` runs too. `send` runs on the Loader's."""

    def __init__(self, device: torch.device, pin_memory: bool) -> None:
        is_cuda = device.type == "cuda"
        self._pins = pin_memory and device.type == "cpu" and torch.cuda.is_available()
        uses_cuda = is_cuda or self._pins or torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
        self._current = torch.cuda.current_device() if uses_cuda else None
        self.device = (
            torch.device("cuda", self._current) if is_cuda and device.index is None else device
        )
        self._stream = _side_stream(self.device) if is_cuda else None
        self.is_idle = device.type == "cpu" and not self._pins

    def enter_thread(self) -> None:
        """Give this thread the Loader's GPU or the loop's, since a new thread's is the first."""
        # Setting the first would take memory there, even in a process that never uses it.
        if index := (self.device.index if self._stream else self._current):
            torch.cuda.set_device(index)

    def send(self, batch: Any) -> tuple[Any, Any]:
        if self._pins:
            return _each(batch, "pin_memory", _pinned), None
        if self._stream is None:
            return batch, None
        with torch.cuda.device(self.device), torch.cuda.stream(self._stream):
            return _each(batch, "to", self._copy), self._stream.record_event()

    def _copy(self, part: Any) -> Any:
        if not (isinstance(part, torch.Tensor) and part.is_cpu):
            return part
        # torch reuses a pinned buffer only once the copy from it has ended.
        return _pinned(part).to(self.device, non_blocking=True)

    def receive(self, batch: Any, copied: Any) -> Any:
        if self.device.type == "cpu":
            return batch
        if copied is None:
            # MPS can abort the process if two threads use it.
            return moved(batch, self.device)
        stream = torch.cuda.current_stream(self.device)
        stream.wait_event(copied)

        def take(part: Any) -> Any:
            part = part.to(self.device)
            if isinstance(part, torch.Tensor):
                # Otherwise the next copy could take this memory while the model still reads it.
                part.record_stream(stream)
            return part

        return _each(batch, "to", take)


def moved(batch: Any, device: torch.device) -> Any:
    return _each(batch, "to", lambda part: part.to(device))


def _pinned(part: Any) -> Any:
    if type(part) is not torch.Tensor or part.layout != torch.strided:
        return part.pin_memory()
    if not part.is_cpu:
        return part
    if part.requires_grad or not part.is_contiguous() or part.numel() < 2:
        return part.pin_memory()
    pinned = torch.empty_like(part, device="cpu", pin_memory=True)
    # torch would copy on all cores, which the decoding threads need.
    target, source = (own.view(-1).view(torch.uint8).numpy() for own in (pinned, part))
    target[:] = source
    return pinned


def _each(batch: Any, method: str, change: Callable[[Any], Any]) -> Any:
    """Change each part that has the method, as tensors do, and a PackedSequence as a whole."""
    if hasattr(type(batch), method):
        return change(batch)
    if isinstance(batch, Mapping):
        changed = {key: _each(value, method, change) for key, value in batch.items()}
        if type(batch) is dict or not isinstance(batch, MutableMapping):
            return changed
        (batch := copy.copy(batch)).update(changed)
    elif isinstance(batch, tuple | list):
        items = [_each(item, method, change) for item in batch]
        return getattr(batch, "_make", type(batch))(items)
    return batch
