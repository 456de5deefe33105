"""Names, signatures, flags, exit statuses and the keys of `bench --json`."""

import inspect
import json
import re
from functools import partial, reduce
from pathlib import Path

import torch
from helpers import cli

import dataconv
from released_cases import sources as s
from released_cases.datasets import opened
from released_cases.records import at_least

COMMANDS = ["convert", "info", "verify", "preview", "bench"]
TRANSFORMS = "CenterCrop Compose Normalize Pad RandomCrop RandomHorizontalFlip RandomResizedCrop"
CALLABLES = [
    *"convert open diagnose watch ShardDataset MemmapDataset TarDataset BadSample".split(),
    *"Loader Loader.set_epoch Loader.state_dict Loader.load_state_dict FileReader.samples".split(),
    *(f"transforms.{name}" for name in TRANSFORMS.split()),
]


def signature(name):
    """Each parameter's position and default. `**options` are held by the cases that pass them."""
    parameters = inspect.signature(reduce(getattr, name.split("."), dataconv)).parameters
    described = {}
    for position, parameter in enumerate(parameters.values()):
        if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            own = described[parameter.name] = {}
            if parameter.kind == parameter.POSITIONAL_OR_KEYWORD:
                own["position"] = position
            if parameter.default is not parameter.empty:
                own["default"] = repr(parameter.default)
    return described


def names():
    bad = dataconv.BadSample("too short")
    return {
        "dataconv": at_least(dataconv.__all__),
        "transforms": at_least(dataconv.transforms.__all__),
        "a star hides open": "open" in dataconv.__all__,
        "version": isinstance(dataconv.__version__, str),
        "BadSample": [isinstance(bad, dataconv.DataconvError), str(bad)],
    }


def flags(*command):
    """Those at the start of a line of the help."""
    starts = re.findall(
        r"^  (-[a-z-]+(?:(?:,| /) -[a-z-]+)*)", cli(*command, "--help").stdout, re.M
    )
    return at_least(re.findall(r"-[a-z-]+", " ".join(starts)))


def exit_statuses():
    s.walks_with_bad_files()
    commands = [
        "--version",
        "convert -h",
        "convert src -o out",
        "convert src -o out --skip-bad",
        "convert src --colour",
        "convert src --seed many",
        "transmute",
        "info out",
        "info src",
        "info nowhere",
        "verify out",
        "verify nowhere",
        "preview out --count 0",
        "bench nowhere",
    ]
    statuses = {command: cli(*command.split()).exit_code for command in commands}
    shard = Path("out/shard-00000.safetensors")
    shard.write_bytes(shard.read_bytes()[:-1] + b"?")
    damaged = cli("verify", "out")
    interrupted = cli("convert", s.module("raise KeyboardInterrupt"), "-o", "other")
    return statuses | {
        "damaged": [damaged.exit_code, shard.name in damaged.stdout],
        "interrupted": interrupted.exit_code,
    }


def debugging():
    """`--debug` lets the error through to Python, which prints its traceback."""
    results = [cli("convert", s.walks_with_bad_files(), *flag) for flag in ([], ["--debug"])]
    return [[r.exit_code, isinstance(r.exception, dataconv.DataconvError)] for r in results]


def preview():
    dataconv.convert(s.images(), "out")
    result = cli("preview", "out", "-o", "sheet.png", "--count", 2)
    return [result.exit_code, Path("sheet.png").read_bytes().startswith(b"\x89PNG")]


def bench():
    dataconv.convert(s.table(), "out")
    result = cli("bench", "t.csv", "out", "--json", "--seconds", 1)
    return [
        {
            "keys": at_least(own),
            "path": own["path"],
            "samples": own["samples"],
            "latency_ms": at_least(own["latency_ms"]),
            "epochs": {epoch["way"]: at_least(epoch) for epoch in own["epochs"]},
        }
        for own in json.loads(result.stdout)
    ]


def diagnosis():
    loader = torch.utils.data.DataLoader(opened(), 4)
    report = dataconv.diagnose(loader, lambda batch: batch[0].sum(), seconds=0.1)
    return {
        "verdict": report.verdict in ("disk", "decode", "small-batch", "step-overhead", "compute"),
        "waiting": 0 <= report.waiting <= 1,
        "speedup": report.speedup > 0,
        "line": isinstance(report.line, str | None),
        "advice": isinstance(report.advice, str),
    }


CASES = {
    "names": names,
    **{f"signature of {name}": partial(signature, name) for name in CALLABLES},
    "flags of dataconv": flags,
    **{f"flags of {command}": partial(flags, command) for command in COMMANDS},
    "exit statuses": exit_statuses,
    "debugging": debugging,
    "preview": preview,
    "bench": bench,
    "diagnose": diagnosis,
}
