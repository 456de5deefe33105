"""Finding the line of a training step that takes time outside torch, by sampling its stack."""

from __future__ import annotations

import linecache
import os
import sys
import sysconfig
import threading
import time
from collections import Counter
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_INTERVAL_SECONDS = 0.0005
_TORCH = os.path.dirname(torch.__file__) + os.sep
_NOT_THE_MODEL = tuple(_TORCH + name for name in ("serialization", f"utils{os.sep}tensorboard"))
_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    "<frozen",
)


class _ShowingTorch(TorchFunctionMode):
    """Puts a Python frame around torch's compiled calls, so that the sampler can see them."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}))


def slowest_line(run: Callable[[], object]) -> tuple[str | None, float, float]:
    """Return the user's slowest line in `run`, its share of the time, and torch's share."""
    times: Counter[tuple[str, int] | str] = Counter()
    thread, stop = threading.get_ident(), threading.Event()

    def sample() -> None:
        last = time.perf_counter()
        while not stop.wait(_INTERVAL_SECONDS):
            place, now = _place(sys._current_frames()[thread]), time.perf_counter()
            times[place] += now - last  # type: ignore[assignment]
            last = now

    sampler, interval = threading.Thread(target=sample, daemon=True), sys.getswitchinterval()
    # Otherwise the sampler would get its turn only where torch gives the interpreter up.
    sys.setswitchinterval(_INTERVAL_SECONDS / 5)
    sampler.start()
    try:
        with _ShowingTorch():
            run()
    finally:
        stop.set()
        sampler.join()
        sys.setswitchinterval(interval)
    total = times.total() or 1
    for place, seconds in times.most_common():
        if isinstance(place, tuple):
            text = linecache.getline(*place).strip()
            return f"{place[0]}:{place[1]}: `{text}`", seconds / total, times["torch"] / total
    return None, 0, times["torch"] / total


def _place(frame: FrameType | None) -> tuple[str, int] | str:
    """The step's own line that led here, unless torch is at work."""
    stack = []
    while frame is not None and frame.f_code is not slowest_line.__code__:
        stack.append(frame)
        frame = frame.f_back
    files = [frame.f_code.co_filename for frame in stack]
    if any(file.startswith(_TORCH) or file == __file__ for file in files):
        if not any(file.startswith(_NOT_THE_MODEL) for file in files):
            return "torch"
    own = [frame for frame in stack if not frame.f_code.co_filename.startswith(_LIBRARIES)]
    # A lambda only hands the batch on.
    named = [frame for frame in own if frame.f_code.co_name != "<lambda>"] or own
    return (named[-1].f_code.co_filename, named[-1].f_lineno) if named else "other"
