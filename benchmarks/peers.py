"""dataconv and its peers in turn, on cached files. It writes peers.md, peers.json and peers.png."""

import json
import os
import platform
import subprocess
import sys
from pathlib import Path

import convert_speed
import harness
import numpy as np
import workloads
from chart import draw_rows

RUN = Path(__file__).parent / "contestants" / "run.py"
NAMES = {
    "dataconv": "dataconv",
    "dataloader": "dataconv in a DataLoader",
    "files": "the source files",
    "ffcv": "FFCV",
    "tensordict": "tensordict",
    "litdata": "litdata",
    "mosaic": "mosaicml-streaming",
    "datasets": "datasets",
    "webdataset": "webdataset",
}
# The standard image recipe has contestants, and a table, of its own.
RECIPE_NAMES = {
    "dataconv": "dataconv",
    "fast_decode": "dataconv, fast_decode",
    "dataloader": "dataconv in a DataLoader",
    "files": "ImageFolder",
    "ffcv": "FFCV",
    "turboloader": "TurboLoader",
    "dali": "DALI",
    "spdl": "SPDL",
}
ALIASED = ("dataconv, fast_decode", "TurboLoader")
OURS = ("dataconv", "dataloader", "files")
OUR_READERS = (*OURS, "fast_decode")
READ_THE_SOURCE = ("files", "dali", "spdl")
WRITERS = [name for name in NAMES if name not in OURS[1:]]
PHOTO_WRITERS = ["dataconv", "ffcv", "litdata", "webdataset"]
# title: action, workload, contestants
ROWS = {
    "recipe: JPEG": ("read", "recipe", list(RECIPE_NAMES)),
    "recipe: raw": ("read", "recipe-raw", ["dataconv", "fast_decode", "dataloader", "ffcv"]),
    "tab: convert": ("convert", "tab", WRITERS),
    "tab: read, batch 256": ("read", "tab", list(NAMES)),
    "tab: read, batch 10": ("read", "tab-10", ["dataconv", "dataloader", "ffcv", "tensordict"]),
    "photos: convert to JPEG": ("convert", "photos", PHOTO_WRITERS),
    "photos: centre crops from JPEG": ("read", "photos", [*OURS, *PHOTO_WRITERS[1:]]),
    "photos: centre crops, raw": ("read", "photos-raw", ["dataconv", "dataloader", "ffcv"]),
    "gray: read": ("read", "gray", list(OURS)),
}
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "LIGHTNING_DISABLE_VERSION_CHECK": "1",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
}


def measure(args, name, action, workload):
    """Samples a second."""
    stored = workload.removesuffix("-10")
    source = getattr(workloads, stored.removesuffix("-raw").replace("recipe", "photos"))(
        args.folder
    )
    writer = "dataconv" if name in OUR_READERS else name
    out = args.folder / "peers" / f"{stored}.{writer}"
    if action == "convert":
        harness.remove(out)
        out.mkdir(parents=True)
        harness.read_into_cache(source)
    elif name in READ_THE_SOURCE:
        harness.read_into_cache(source)
    elif not out.exists():
        measure(args, writer, "convert", stored)
    python = sys.executable if name in OUR_READERS else args.python
    python = args.dali_python if name == "dali" else python
    command = [python, RUN, name, action, workload, source.absolute(), out.absolute()]
    options = {"capture_output": True, "text": True, "env": os.environ | OFFLINE, "check": True}
    try:
        result = subprocess.run(command, timeout=args.timeout, **options)
    except subprocess.SubprocessError as error:
        print(f"{name} failed at {workload}: {error} {error.stderr}"[-900:], file=sys.stderr)
        return float("nan")
    figure = float(result.stdout.split()[-1])
    return int(source.name.rpartition("-")[2]) / figure if action == "convert" else figure


def as_table(results):
    lines = [
        f"| samples/s | {' | '.join(NAMES.values())} | lead |",
        "|---" * (len(NAMES) + 2) + "|",
    ]
    for title, rates in results.items():
        if "recipe" in title:
            continue
        cells = [f"{rates[name]:,.0f}" if name in rates else "" for name in NAMES.values()]
        best = max(rate for name, rate in rates.items() if "dataconv" not in name and rate > 0)
        lines.append(f"| {title} | {' | '.join(cells)} | {rates['dataconv'] / best:.2f}x |")
    for title, rates in results.items():
        if "recipe" in title:
            lines += ["", f"| {title} | antialiases | samples/s | against FFCV |", "|---" * 4 + "|"]
            lines += [
                f"| {name} | {'no' if name in ALIASED else 'yes'} | {rate:,.0f} | "
                f"{rate / rates.get('FFCV', np.nan):.2f}x |"
                for name, rate in rates.items()
            ]
    return "\n".join(lines).replace("nanx", "").replace("nan", "failed") + "\n"


if __name__ == "__main__":
    args = harness.arguments(
        __doc__, python=sys.executable, dali_python="", rows="", only="", timeout=900
    )
    results, runs = {}, {}
    for title, (action, workload, names) in ROWS.items():
        if args.rows in title:
            names = [name for name in names if not args.only or name in args.only.split(",")]
            names = [name for name in names if name != "dali" or Path(args.dali_python).is_file()]
            shown = map((RECIPE_NAMES if "recipe" in title else NAMES).get, names)
            rounds = [
                [measure(args, n, action, workload) for n in names] for _ in range(args.repeats)
            ]
            runs[title] = dict(zip(shown, zip(*rounds, strict=True), strict=True))
            results[title] = {name: float(np.nanmedian(own)) for name, own in runs[title].items()}
            harness.show(title, results[title], "dataconv")
    machine = f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}"
    (args.folder / "peers.json").write_text(
        json.dumps({"machine": machine, "runs": runs}, indent=1)
    )
    tables = f"{as_table(results)}\n{convert_speed.as_table(args)}"
    (args.folder / "peers.md").write_text(tables)
    draw_rows(results, f"Samples a second, files cached ({machine})", args.folder / "peers.png")
    print(f"\n{tables}\nWrote peers.md, peers.json and peers.png in {args.folder}.")
