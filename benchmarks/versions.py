"""This checkout against another, such as a release, on the workloads of tab.py and on photos.

    git worktree add ../release COMMIT
    python benchmarks/versions.py FOLDER --other ../release

A machine's speed drifts, so the two take turns of under a second, each in a process of its own.
"""

import os
import statistics
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import harness
import workloads

HERE = Path(__file__).parents[1]
TURN_SECONDS = 0.4
TURNS_A_REPEAT = 4
# name: workload, flags
DATASETS = {
    "tab to shards": ("tab", "--to shards"),
    "tab to a memmap": ("tab", "--to memmap"),
    "tab to tars": ("tab", "--to webdataset"),
    "tab to 40 shards": ("tab", "--shard-size 2.4MB"),
    "tab to 400 shards": ("tab", "--shard-size 240kB"),
    "photos to JPEG": ("photos", "--resize 256 --store jpeg"),
    "photos to raw": ("photos", "--resize 256 --store raw"),
}
CONVERTED = ["tab to shards", "tab to a memmap", "tab to tars", "photos to JPEG"]
# dataset, loader, batch size
READ = [
    *((name, "DataLoader", 256) for name in DATASETS if name.startswith("tab")),
    ("tab to shards", "Loader", 256),
    ("tab to shards", "Loader", 10),
    *(
        (f"photos to {s}", loader, 64)
        for s in ("JPEG", "raw")
        for loader in ("Loader", "DataLoader")
    ),
]


def using(checkout):
    return os.environ | {"PYTHONPATH": str(checkout / "src")}


def convert(checkout, folder, name):
    """Samples a second, as a whole process."""
    workload, flags = DATASETS[name]
    source, out = getattr(workloads, workload)(folder), folder / "versions" / name
    harness.remove(out)
    command = [*harness.DATACONV, "convert", source, "-o", out, "--workers", 2, *flags.split()]
    seconds = harness.run_process(command, using(checkout))[0]
    return int(source.name.rpartition("-")[2]) / seconds


def serve(path, loader, batch_size):
    """Read for one turn, and print the rate, whenever a line comes."""
    from torch.utils.data import DataLoader

    import dataconv

    crop = {"crop": 224, "fast_decode": True} if Path(path).name.startswith("photos") else {}
    make = dataconv.Loader if loader == "Loader" else DataLoader
    batches = make(dataconv.open(path, **crop), int(batch_size), shuffle=True)
    harness.samples_per_second(batches)
    for _ in sys.stdin:
        print(harness.samples_per_second(batches, TURN_SECONDS), flush=True)


def take_turn(server):
    print(file=server.stdin, flush=True)
    return float(server.stdout.readline())


def compare(title, this, other, turns):
    """Neither always goes first. The ratio is the median of those of neighbouring turns."""
    pairs = [(this(), other()) if n % 2 else (other(), this())[::-1] for n in range(turns)]
    low, middle, high = statistics.quantiles([a / b for a, b in pairs])
    rates = "".join(f"{statistics.median(own):12,.0f}" for own in zip(*pairs, strict=True))
    print(f"{title:42}{rates}  {middle:.2f}x ({low:.2f} to {high:.2f})", flush=True)


def main():
    args = harness.arguments(__doc__, other="", repeats=8, rows="")
    checkouts = HERE, Path(args.other).absolute()
    print(f"{'samples/s':42}{'this':>12}{'other':>12}  ratio (its quartiles)")
    for name in DATASETS:
        convert(HERE, args.folder, name)
        if name in CONVERTED and args.rows in f"convert {name}":
            runs = (partial(convert, checkout, args.folder, name) for checkout in checkouts)
            compare(f"convert {name}", *runs, args.repeats)
    for name, loader, size in READ:
        if args.rows not in (title := f"{name}: {loader}, batch {size}"):
            continue
        command = [sys.executable, __file__, "serve", args.folder / "versions" / name, loader, size]
        start = partial(
            subprocess.Popen,
            list(map(str, command)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        with ExitStack() as stack:
            servers = [stack.enter_context(start(env=using(checkout))) for checkout in checkouts]
            turns = [partial(take_turn, server) for server in servers]
            for warm_up in turns:
                warm_up()
            compare(title, *turns, TURNS_A_REPEAT * args.repeats)


if __name__ == "__main__":
    serve(*sys.argv[2:]) if sys.argv[1:2] == ["serve"] else main()
