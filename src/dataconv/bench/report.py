"""What is measured of a path, as JSON has it, as text and as a chart."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dataconv.errors import printable
from dataconv.messages import counted, show_seconds

PAGE = 4096
BLOCK_SIZES = (PAGE, 1 << 16, 1 << 20, 1 << 23)
READERS = (1, 2, 4, 16)


_DISK_KINDS = {"hdd": "hard disk or network", "ssd": "SSD", "memory": "memory"}
_COLOURS = ("#1f5fa8", "#e08a2e", "#4a9a5b", "#a8508f", "#777777")


@dataclass
class Epoch:
    """One way to read all samples once, shuffled. The parts of the time are known for a source."""

    way: str
    samples_s: float
    seconds: float
    disk_seconds: float | None = None
    parsing_seconds: float | None = None


@dataclass
class Result:
    """`cold` says that the reads were confirmed to come from the disk, not the system's cache."""

    path: str
    kind: str = ""
    cold: bool = False
    sequential_mb_s: float = 0
    random_iops: float = 0
    latency_ms: dict[str, float] = field(default_factory=dict)
    mb_s_by_block_size: dict[int, float] = field(default_factory=dict)
    iops_by_readers: dict[int, float] = field(default_factory=dict)
    small_files_s: float | None = None
    samples: int | None = None
    epochs: list[Epoch] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    advice: str | None = None
    command: str | None = None


def _figure(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _block(size: int) -> str:
    return f"{size >> 20} MB" if size >> 20 else f"{size >> 10} kB"


def results_table(results: list[Result]) -> str:
    def row(title: str, value: Callable[[Result], float | None]) -> list[str]:
        return [title, *(_figure(value(result)) for result in results)]

    rows = [
        ["", *(printable(result.path) for result in results)],
        ["behaves like", *(_DISK_KINDS[result.kind] for result in results)],
        ["reads were cold", *("yes" if result.cold else "not confirmed" for result in results)],
        row("sequential, MB/s", lambda r: r.sequential_mb_s),
        row("random 4 kB reads a second", lambda r: r.random_iops),
        row("  median latency, ms", lambda r: r.latency_ms["median"]),
        row("  slowest 1%, ms", lambda r: r.latency_ms["p99"]),
        *(
            [f"  with {n} readers", *(_figure(r.iops_by_readers[n]) for r in results)]
            for n in READERS[1:]
        ),
        *(
            [
                f"random {_block(n)} blocks, MB/s",
                *(_figure(r.mb_s_by_block_size.get(n)) for r in results),
            ]
            for n in BLOCK_SIZES
        ),
        row("small files a second", lambda r: r.small_files_s),
    ]
    blocks = [_aligned(rows)]
    for result in results:
        if result.notes:
            blocks.append(textwrap.fill(printable(f"{result.path}: {' '.join(result.notes)}"), 96))
    return "\n\n".join(blocks + [_epochs(result) for result in results if result.epochs])


def _epochs(result: Result) -> str:
    title = f"{printable(result.path)}: {counted(result.samples or 0, 'sample')}"
    rows = [[title, "samples/s", "an epoch"]]
    if result.command:
        rows[0] += ["disk", "parsing"]
    for epoch in result.epochs:
        times = (epoch.seconds, epoch.disk_seconds, epoch.parsing_seconds)
        shown = [show_seconds(time) for time in times if time is not None]
        rows.append([f"  {epoch.way}", _figure(epoch.samples_s), *shown])
    advice = ["", textwrap.fill(result.advice, 96)] if result.advice else []
    return "\n".join([_aligned(rows), *advice, *([result.command] if result.command else [])])


def _aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "   ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in rows
    )


def draw(results: list[Result], figures: Any, out: Path) -> None:
    """`figures` is matplotlib's module of that name."""
    with_data = [result for result in results if result.epochs]
    bars = sum(len(result.epochs) for result in with_data)
    heights = [3.2] + [0.9 + 0.3 * bars] * bool(bars)
    figure = figures.Figure(figsize=(10, sum(heights) + 0.4), layout="constrained")
    layout = [["blocks", "readers"]] + [["epochs", "epochs"]] * bool(bars)
    panels = figure.subplot_mosaic(layout, height_ratios=heights)
    place = 0
    for number, result in enumerate(results):
        colour = _COLOURS[number % len(_COLOURS)]
        name = f"{printable(result.path)} ({_DISK_KINDS[result.kind]})".replace("$", r"\$")
        for axes, points in (
            ("blocks", result.mb_s_by_block_size),
            ("readers", result.iops_by_readers),
        ):
            label = name if axes == "blocks" else None
            panels[axes].plot(list(points.values()), "o-", color=colour, label=label)
            for x, y in enumerate(points.values()):
                offset = {"xytext": (0, 7), "textcoords": "offset points", "ha": "center"}
                panels[axes].annotate(_figure(y), (x, y), color=colour, fontsize=8, **offset)
        for epoch in result.epochs:
            bar = panels["epochs"].barh(place := place - 1, epoch.samples_s, color=colour, log=True)
            text = f"{_figure(epoch.samples_s)}, an epoch in {show_seconds(epoch.seconds)}"
            panels["epochs"].bar_label(bar, [text], padding=4, fontsize=9)
    panels["blocks"].set_xticks(range(len(BLOCK_SIZES)), map(_block, BLOCK_SIZES))
    panels["blocks"].set(title="Random reads, MB/s", xlabel="block size", yscale="log")
    panels["readers"].set_xticks(range(len(READERS)), map(str, READERS))
    panels["readers"].set(title="Random 4 kB reads a second", xlabel="readers", yscale="log")
    for axes in panels.values():
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(0.08, 0.15)
    if bars:
        ways = [epoch.way for result in with_data for epoch in result.epochs]
        rates = [epoch.samples_s for result in with_data for epoch in result.epochs]
        panels["epochs"].set_yticks(range(-1, -bars - 1, -1), ways)
        panels["epochs"].set(title="Samples a second", xlim=(min(rates) / 3, max(rates) * 30))
        panels["epochs"].margins(y=0.03)
    figure.legend(loc="outside upper center", ncols=min(3, len(results)), frameon=False)
    figure.savefig(out, dpi=110)
