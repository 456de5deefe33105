"""Finding the line of a training step that takes time outside torch, by sampling its stack."""

from __future__ import annotations

import gc
import linecache
import os
import re
import sys
import sysconfig
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any, Literal, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

Stage = Literal["before the model", "before backward", "after backward"]
Purpose = Literal["preparing", "recording", "unknown"]

_INTERVAL_SECONDS = 0.0005
_TORCH = os.path.dirname(torch.__file__) + os.sep
_NOT_THE_MODEL = tuple(_TORCH + name for name in ("serialization", f"utils{os.sep}tensorboard"))
# These only call the user's code: a module its forward, and a decorator such as no_grad.
_HANDING_ON = tuple(
    _TORCH + name for name in (f"nn{os.sep}modules", f"utils{os.sep}_contextlib", "amp")
)
_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    "<frozen",
)
_RECORDING = re.compile(
    r"\b_*(log(ger|ging)?(?![a-z\d]|_?(mel|spec|freq|prob|soft|scale))"
    r"|save|checkpoint|dump|write|print|plot|report)"
)


@dataclass(frozen=True)
class Profile:
    """The shares of a step's time outside torch and in it, and the slowest line outside it."""

    outside: float
    in_torch: float
    has_model: bool
    line: str | None = None
    purpose: Purpose = "unknown"


class _Sample(NamedTuple):
    """`lines` are the user's, from the step inwards. `names` include libraries' functions."""

    lines: tuple[tuple[CodeType, int], ...]
    names: str
    stage: Stage


class _ShowingTorch(TorchFunctionMode):
    """Puts a Python frame around torch's compiled calls, so that the sampler can see them."""

    stage: Stage = "before the model"
    has_model = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name == "backward":
            self.stage, self.has_model = "after backward", True
        # zero_grad looks at the weights too, but only at their attributes.
        elif self.stage == "before the model" and name not in ("__get__", "__set__"):
            if _has_weights(args):
                self.stage, self.has_model = "before backward", True
        return func(*args, **(kwargs or {}))


def _has_weights(values: Iterable[Any]) -> bool:
    # A list of weights begins with one, and a list of tokens is too long to look through.
    return any(
        _has_weights(value[:1])
        if isinstance(value, list)
        else torch.is_tensor(value) and (value.requires_grad or type(value) is torch.nn.Parameter)
        for value in values
    )


def profile(step: Callable[[], object], repeat: Callable[[Callable[[], None]], object]) -> Profile:
    """Sample `step` while `repeat` calls it over and over."""
    times: Counter[_Sample | str] = Counter()
    thread, stop, mode = threading.get_ident(), threading.Event(), _ShowingTorch()

    def one_step() -> None:
        mode.stage = "before the model"
        step()

    def sample() -> None:
        last = time.perf_counter()
        while not stop.wait(_INTERVAL_SECONDS):
            now, stage, frame = time.perf_counter(), mode.stage, sys._current_frames()[thread]
            times[_place(frame, one_step.__code__, stage)] += now - last  # type: ignore[assignment]
            last = time.perf_counter()

    # A full collection that fell due meanwhile would be blamed on whichever line it met.
    gc.collect()
    sampler, interval = threading.Thread(target=sample, daemon=True), sys.getswitchinterval()
    # Otherwise the sampler would get its turn only where torch gives the interpreter up.
    sys.setswitchinterval(_INTERVAL_SECONDS / 5)
    sampler.start()
    try:
        with mode:
            repeat(one_step)
    finally:
        stop.set()
        sampler.join()
        sys.setswitchinterval(interval)
    total = times.total() or 1
    own = Counter({place: spent for place, spent in times.items() if isinstance(place, _Sample)})
    shares = own.total() / total, times["torch"] / total
    return Profile(*shares, mode.has_model, *(_slowest(own, mode.has_model) if own else ()))


def _place(frame: FrameType | None, top: CodeType, stage: Stage) -> _Sample | str:
    """The step's own lines that led here, unless torch is at work."""
    stack: list[tuple[CodeType, int]] = []
    while frame is not None and frame.f_code is not top:
        stack.insert(0, (frame.f_code, frame.f_lineno or frame.f_code.co_firstlineno))
        frame = frame.f_back
    files = [code.co_filename for code, _ in stack]
    own = [n for n, file in enumerate(files) if not file.startswith(_LIBRARIES)]
    if frame is None:
        return "other"
    if not any(file.startswith(_NOT_THE_MODEL) for file in files):
        for n, file in enumerate(files):
            hands_on = own and n < own[-1] and file.startswith(_HANDING_ON)
            if file.startswith((_TORCH, __file__)) and not hands_on:
                return "torch"
    names = " ".join(code.co_name for code, _ in stack)
    return _Sample(tuple(stack[n] for n in own), names, stage) if own else "other"


def _slowest(times: Counter[_Sample], has_model: bool) -> tuple[str, Purpose]:
    """Follow the slowest line into what it calls, for as long as that is the user's code."""
    path: tuple[tuple[CodeType, int], ...] = ()
    while True:
        further: Counter[tuple[tuple[CodeType, int], ...]] = Counter()
        for sample, spent in times.items():
            if len(sample.lines) > len(path):
                further[sample.lines[: len(path) + 1]] += spent
        if further.total() <= times.total() / 2:
            break
        path = further.most_common(1)[0][0]
        times = Counter({s: spent for s, spent in times.items() if s.lines[: len(path)] == path})
    file, number = path[-1][0].co_filename, path[-1][1]
    text = linecache.getline(file, number).strip()
    named = [f"{code.co_name}()" for code, _ in path if not code.co_name.startswith("<")]
    inside = f" in {', called by '.join(named[:-3:-1])}" if named else ""
    return f"{file}:{number}: `{text}`{inside}", _purpose(times, text, has_model)


def _purpose(times: Counter[_Sample], text: str, has_model: bool) -> Purpose:
    """What a line is for, by when it runs, and by the names of the functions around it."""

    def share(test: Callable[[_Sample], object]) -> float:
        return sum(spent for sample, spent in times.items() if test(sample)) / times.total()

    if re.search(r"\b(print|write)\(", text) or share(lambda s: _RECORDING.search(s.names)) > 0.5:
        return "recording"
    # A step may run the model several times, and prepare its input before each.
    if has_model and share(lambda sample: sample.stage == "before the model") > 0.1:
        return "preparing"
    return "recording" if share(lambda s: s.stage == "after backward") > 0.9 else "unknown"
