"""From the timings of a training loop to a verdict and advice."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from dataconv.messages import show_seconds

# Less than this share of the time is not worth anybody's effort.
_WORTH_IT = 0.2


@dataclass(frozen=True)
class Timings:
    """Seconds for one batch. `larger` is the step's on `factor` times the samples, if it ran.

    `busy` is the share of its time in which the loader used a processor. `line` is the user's
    that takes the most time outside torch, and `line_share` its share of the step.
    """

    loader: float
    step: float
    together: float
    busy: float
    batch_size: int | None
    factor: int
    larger: float | None
    larger_problem: str
    line: str | None
    line_share: float
    torch_share: float
    workers: int | None
    converted: bool


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """Why a loop is slow. Print it.

    Attributes:
        verdict: "disk", "decode", "small-batch", "step-overhead" or "compute".
        waiting: the share of the loop's time, from 0 to 1, that is spent waiting for data.
        speedup: how many times as fast the loop would be with a loader that took no time.
        line: for "step-overhead", the file, number and text of the line that takes the time.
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
    # Outside torch, work that grows with the batch may be the model itself.
    line = t.line_share * t.step
    is_overhead = t.line_share > 0.3 and (
        t.larger is None or fixed > line / 2 or t.torch_share > 0.05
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
    shown = t.line if verdict == "step-overhead" else None
    return Diagnosis(verdict, share, 1 / (1 - share), shown, _advice(verdict, t, share), t)


def _advice(verdict: str, t: Timings, waiting: float) -> str:
    convert = "Convert the data once (dataconv convert FOLDER), and read it with dataconv.Loader."
    if verdict == "disk":
        if t.converted:
            convert = "Read the dataset with dataconv.Loader, with more memory, or from an SSD."
        return f"The loader mostly waits, as for a disk or a network. {convert}"
    if verdict == "decode":
        if t.converted:
            convert = (
                "Use dataconv.Loader. For images, begin the transform with its crops and flips "
                "(print the dataset to see which are fused), and convert with --resize or --store "
                "raw. For other data, move the transform to the Loader's batch_transform."
            )
        workers = " Until then, give the DataLoader num_workers." * (
            t.workers == 0 and not t.converted
        )
        return f"The loader is busy parsing, decoding or transforming. {convert}{workers}"
    then = (
        "Converting the data won't help."
        if waiting < _WORTH_IT
        else "Loading will be the limit after that, so diagnose again."
    )
    if verdict == "step-overhead":
        return (
            f"{t.line_share:.0%} of the step goes to one line outside the model: {t.line} "
            f"Run it less often, such as once an epoch. {then}"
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
