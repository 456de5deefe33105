"""This checkout against another, such as a release: the rows of tab.py, and those of photos.

git worktree add ../release COMMIT
python benchmarks/versions.py FOLDER --other ../release
"""

import os
import re
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import harness
import workloads

HERE = Path(__file__).parents[1]
# title: contestant, action, workload
ROWS = {
    "tab: Loader, batch 256": ("dataconv", "read", "tab"),
    "tab: Loader, batch 10": ("dataconv", "read", "tab-10"),
    "photos: convert to JPEG": ("dataconv", "convert", "photos"),
    "photos: read JPEG": ("dataconv", "read", "photos"),
    "photos: read JPEG in a DataLoader": ("dataloader", "read", "photos"),
    "photos: read raw": ("dataconv", "read", "photos-raw"),
    "photos: read raw in a DataLoader": ("dataloader", "read", "photos-raw"),
}


def output_of(checkout, script, *arguments):
    """Each checkout runs its own scripts on its own source."""
    command = [sys.executable, checkout / "benchmarks" / script, *arguments]
    environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
    return subprocess.check_output(command, env=environment, text=True)


def tab_rates(checkout, folder):
    rates = {}
    for section in output_of(checkout, "tab.py", folder, "--repeats=1").strip().split("\n\n"):
        title = section.partition("\n")[0]
        ours = r"^  (shards|memmap|webdataset|\d+ shards|dataconv) +([\d,]+) "
        for name, rate in re.findall(ours, section, re.MULTILINE):
            rates[f"tab.py: {title}: {name}"] = float(rate.replace(",", ""))
    return rates


def row_rate(checkout, folder, contestant, action, workload):
    stored = workload.removesuffix("-10")
    source = getattr(workloads, stored.removesuffix("-raw"))(folder)
    out = folder / "versions" / checkout.name / stored
    if action == "convert":
        harness.remove(out)
        harness.read_into_cache(source)
    elif not out.exists():
        row_rate(checkout, folder, "dataconv", "convert", stored)
    output = output_of(checkout, "contestants/run.py", contestant, action, workload, source, out)
    figure = float(output.split()[-1])
    return int(source.name.rpartition("-")[2]) / figure if action == "convert" else figure


if __name__ == "__main__":
    args = harness.arguments(__doc__, other="", rows="")
    folder, other = args.folder.absolute(), Path(args.other).absolute()
    rates = defaultdict(lambda: {HERE: [], other: []})
    for number in range(args.repeats):
        # Whichever goes second finds the machine warmer.
        checkouts = [HERE, other][:: (-1) ** number]
        for checkout in checkouts if args.rows in "tab.py" else ():
            for title, rate in tab_rates(checkout, folder).items():
                rates[title][checkout].append(rate)
        for title, row in ROWS.items():
            for checkout in checkouts if args.rows in title else ():
                rates[title][checkout].append(row_rate(checkout, folder, *row))
    print(f"{'samples/s':52} {'this':>11} {'other':>11}  ratio (lowest and highest of a round)")
    for title, own in rates.items():
        this, that = (statistics.median(own[checkout]) for checkout in (HERE, other))
        ratios = [a / b for a, b in zip(own[HERE], own[other], strict=True)]
        spread = f"({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"{title:52} {this:11,.0f} {that:11,.0f}  {this / that:.2f}x {spread}")
