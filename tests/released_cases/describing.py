"""Datasets, reports, batches and errors as short JSON that is the same on every machine."""

import hashlib
import json
import os
import re
from pathlib import Path

import numpy as np
import torch
from helpers import cli

import dataconv
from released_cases.records import about, at_least

_ERRORS = (dataconv.DataconvError, ValueError, TypeError, IndexError, AttributeError)


def digest(values):
    """Of nested strings, numbers and tensors, with each tensor's dtype, shape and exact values."""
    text = json.dumps(values, default=lambda t: [str(t.dtype), list(t.shape), t.tolist()])
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def kind(tensor):
    return f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"


def roughly(tensors, within):
    """The shapes, and 29 values from all over, for results that depend on a codec or rounding."""
    values = torch.cat([tensor.flatten().double() for tensor in tensors]).numpy()
    picked = values[np.arange(1, 30) ** 2 * 7919 % len(values)]
    return {"shapes": digest(list(map(kind, tensors))), "values": about(picked, within)}


def batches(loader):
    """The first batch's layout, and a digest of all batches."""
    found = list(loader)
    first = found[0] if isinstance(found[0], tuple | list) else [found[0]]
    return {
        "count": len(found),
        "type": type(found[0]).__name__,
        "first": [kind(c) if isinstance(c, torch.Tensor) else type(c).__name__ for c in first],
        "values": digest(found),
    }


def info(path):
    result = cli("info", path, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def output(path, within=None):
    """Each split of a converted folder. `within` is how far off a value of `x` may be."""
    facts = info(path)
    splits = facts.get("splits") or {"": facts}
    return [_dataset(Path(path, name), name, own, within) for name, own in splits.items()]


def _dataset(path, split, facts, within):
    names = sorted(facts["fields"])
    data = dataconv.open(path, fields=names)
    columns = dict(zip(names, zip(*(data[n] for n in range(len(data))), strict=True), strict=True))
    skipped = path / "skipped.jsonl"
    lines = skipped.read_text("utf-8").splitlines() if skipped.exists() else []
    return {
        "split": split,
        "format": facts["format"],
        "count": len(data),
        "files": len(facts["files"]),
        "skipped": [[bad["file"], bad["line"]] for bad in map(json.loads, lines)],
        "classes": data.classes,
        "class_counts": list((facts["class_counts"] or {}).items()),
        "keys": [columns["key"][0], columns["key"][-1], digest(columns["key"])],
        "fields": [
            _field(name, facts["fields"][name], columns[name], data, within)
            for name in names
            if name != "key"
        ],
    }


def _field(name, facts, values, data, within):
    """Name, dtype, shape, encoding, values, statistics, column names and categories."""
    within = within if name == "x" else None
    statistics = data.statistics.get(name)
    return [
        name,
        facts["dtype"],
        facts["shape"],
        facts["encoding"],
        roughly(values, within) if within else digest(values),
        statistics and _statistics(statistics, within),
        facts["columns"],
        list((facts["categories"] or {}).items()),
    ]


def _statistics(statistics, within):
    parts = [statistics, *statistics.get("channels", ())]
    moments = [part[name] for part in parts for name in ("mean", "std")]
    if within:
        return about(moments, within / 3)
    others = [statistics[name] for name in ("count", "min", "max", "missing", "infinite")]
    return [float(f"{v:.7g}") if isinstance(v, float) else v for v in others + moments]


def notes(texts):
    """Without estimates of size, which depend on the codec."""
    texts = (re.sub(r"about [\d.]+ (bytes|kB|MB)", "about SIZE", text) for text in texts)
    return sorted(text.replace(os.getcwd() + os.sep, "").replace(os.sep, "/") for text in texts)


def conversion(report, within=None):
    """A report, and what it led to."""
    return {
        "path": _relative(report.path),
        "count": report.count,
        "skipped": report.skipped,
        "splits": [[name, _relative(path)] for name, path in report.splits.items()],
        "guesses": notes(report.guesses),
        "notices": notes(report.notices),
        "output": output(report.path, within) if os.path.exists(report) else None,
    }


def command(result, out, within=None):
    """A finished `dataconv convert`, in the terms of `conversion`."""
    assert result.exit_code == 0, result.output
    return {**printed(result.stderr), "output": output(out, within) if Path(out).exists() else None}


def printed(stderr):
    return {
        "guesses": notes(re.findall(r"Guess: (.*)", stderr)),
        "notices": notes(re.findall(r"Notice: (.*)", stderr)),
    }


def refusal(attempt, *words):
    """Which `except` clauses catch the attempt's error, and which of the words its message has."""
    try:
        attempt()
    except _ERRORS as error:
        return {
            "raises": at_least(c.__name__ for c in _ERRORS if isinstance(error, c)),
            "names": [word for word in words if word in str(error)],
        }
    return "accepted"


def _relative(path):
    return Path(os.path.relpath(path)).as_posix()
