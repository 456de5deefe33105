"""From the timings of a training loop to a verdict and advice."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from dataconv.diagnosis.lines import Profile
from dataconv.diagnosis.pipeline import Pipeline
from dataconv.messages import show_seconds

# Less than this share of the time is not worth anybody's effort.
_WORTH_IT = 0.2
_STORE = 'dataconv.convert(source, "features", transform=f) stores f(x) in place of each x.'


@dataclass(frozen=True)
class Timings:
    """Seconds for one batch. `larger` is the step's on `factor` times the samples, if it ran.

    `busy` is the share of its time in which the loader used a processor.
    """

    loader: float
    step: float
    together: float
    busy: float
    batch_size: int | None
    factor: int
    larger: float | None
    larger_problem: str
    profile: Profile
    pipeline: Pipeline


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """Why a loop is slow. Print it.

    Attributes:
        verdict: "disk", "decode", "small-batch", "step-overhead" or "compute".
        waiting: the share of the loop's time, from 0 to 1, that is spent waiting for data.
        speedup: how many times as fast the loop would be with a loader that took no time.
        line: for "step-overhead", the file, number, text and function of the slowest line.
        advice: what to do.
    """

    verdict: str
    waiting: float
    speedup: float
    line: str | None
    advice: str
    _timings: Timings = field(compare=False)

    def __repr__(self) -> str:
        t = self._timings
        size = f" of {t.batch_size:,}" if t.batch_size else ""
        larger = f"A larger batch wasn't timed: {t.larger_problem}."
        if t.larger is not None:
            growth = f"{t.larger / t.step:.1f} times as long"
            larger = f"On a batch {t.factor} times as large, the step takes {growth}."
        return "\n".join(
            [
                f"A batch{size} takes {show_seconds(t.together)}: the loader alone "
                f"{show_seconds(t.loader)}, the step alone {show_seconds(t.step)}.",
                f"The loop waits for data {self.waiting:.0%} of the time, so the best loader would "
                f"make it {self.speedup:,.1f} times as fast.",
                larger,
                f"Verdict: {self.verdict}.",
                re.sub(r"(?<=[.`]) (?=[A-Z])", "\n", self.advice),
            ]
        )


def judge(t: Timings) -> Diagnosis:
    """The cause that costs the most time."""
    # Noise in the step's time must not pass for waiting that the loader is too quick to cause.
    waiting = max(0.0, min(t.together - t.step, 1.5 * t.loader))
    fixed = 0.0 if t.larger is None else max(0.0, t.step - t.larger / t.factor)
    is_mostly_fixed = fixed > t.step / 2
    # Where torch does next to nothing, work that grows with the batch may be the model itself.
    line = t.profile.outside * t.step
    is_overhead = t.profile.outside > 0.3 and (
        t.larger is None or fixed > line / 2 or t.profile.has_model or t.profile.in_torch > 0.05
    )
    costs = {
        "disk" if t.busy < 0.5 else "decode": waiting,
        "step-overhead" if is_overhead else "small-batch": line
        if is_overhead
        else fixed * is_mostly_fixed,
    }
    verdict = max(costs, key=costs.__getitem__)
    if costs[verdict] < _WORTH_IT * (t.step + waiting):
        verdict = "compute"
    share = waiting / (t.step + waiting)
    shown = t.profile.line if verdict == "step-overhead" else None
    return Diagnosis(verdict, share, 1 / (1 - share), shown, _advice(verdict, t, share), t)


def _advice(verdict: str, t: Timings, waiting: float) -> str:
    if verdict == "disk":
        return " ".join(
            ["The loader mostly waits, as for a disk or a network.", *_disk(t.pipeline)]
        )
    if verdict == "decode":
        busy = "The loader is busy parsing, decoding or transforming."
        return " ".join([busy, *_decode(t.pipeline)])
    then = (
        "Converting the data won't help."
        if waiting < _WORTH_IT
        else "Loading will be the limit after that, so diagnose again."
    )
    if verdict == "step-overhead":
        once = f"do it once, before training: {_STORE}"
        remedy = {
            "recording": f"Run it less often, such as once an epoch. {then}",
            "preparing": f"It runs before the model. If it prepares the batch, {once} "
            "If it is random, make it your Dataset's transform, and give the loader num_workers.",
            "unknown": "If it only logs or saves, run it less often. "
            f"If each batch needs it, make it faster, or {once}",
        }
        return (
            f"{t.profile.outside:.0%} of the step is spent outside the model, most of all at "
            f"{t.profile.line}. {remedy[t.profile.purpose]}"
        )
    if verdict == "small-batch":
        size = f" to {t.batch_size * t.factor:,} or more" if t.batch_size else ""
        return (
            "Most of a step is a fixed cost, and the batch is too small to keep the device busy. "
            f"Raise batch_size{size}, and tune the learning rate again. {then}"
        )
    return (
        "The model's own work takes the time, as it should. Converting the data won't help; "
        "mixed precision, torch.compile or a smaller model may."
    )


def _convert(pipeline: Pipeline) -> str:
    read = "" if pipeline.is_loader else ", and read it with dataconv.Loader"
    return f"Convert the data once (dataconv convert FOLDER){read}."


def _disk(pipeline: Pipeline) -> Iterator[str]:
    if not pipeline.is_converted:
        yield _convert(pipeline)
    elif pipeline.is_loader:
        yield "Give the Loader more memory, or move the dataset to an SSD."
    else:
        yield "Read the dataset with dataconv.Loader, with more memory, or from an SSD."
    if pipeline.has_transform:
        workers = "give the Loader num_workers, or " * (pipeline.workers == 0)
        yield f"If it is the transform that waits, {workers}store its results once: {_STORE}"


def _decode(pipeline: Pipeline) -> Iterator[str]:
    if not pipeline.is_converted:
        yield _convert(pipeline)
        if pipeline.workers == 0:
            name = "Loader" if pipeline.is_loader else "DataLoader"
            yield f"Until then, give the {name} num_workers."
        return
    if not pipeline.is_loader:
        yield "Use dataconv.Loader."
    if pipeline.has_transform and pipeline.workers == 0:
        yield "Give the Loader num_workers."
    if pipeline.has_images:
        yield "Convert the images with --resize or --store raw."
        if pipeline.has_transform:
            yield (
                "Begin the transform with its crops and flips (print the dataset to see which "
                "are fused)."
            )
    if pipeline.has_transform:
        yield f"Compute what isn't random only once: {_STORE}"
        yield "Move what can take a whole batch to the Loader's batch_transform."
    if pipeline.has_batch_transform:
        yield "The batch_transform runs on the Loader's device, so make that a GPU if you can."
    if not (pipeline.has_images or pipeline.has_transform):
        yield "A larger batch_size costs less for each sample."
