"""Plugins, found through their entry points."""

import json
import os
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
from helpers import run, write

import dataconv
from released_cases import describing
from released_cases import sources as s

METADATA = "Metadata-Version: 2.1\nName: other-readers\nVersion: 1\n"
ENTRY_POINTS = """[dataconv.readers]
counts = other_readers:CountsReader
events = other_readers:LogReader
pairs = other_readers:PairsReader
"""


def install():
    """Lay the package out as pip does, and return its folder."""
    files = {
        "other_readers.py": Path(__file__).with_name("plugin_readers.py").read_bytes(),
        "other_readers-1.dist-info/METADATA": METADATA,
        "other_readers-1.dist-info/entry_points.txt": ENTRY_POINTS,
    }
    sys.path.insert(0, site := os.path.abspath(write(files, "site")))
    return site


def counts(pattern="{c}/{n}.counts"):
    names = [pattern.format(n=n, c=s.NAMES[n % 2]) for n in range(6)]
    values = (s.numbers(6, 4) * 8).astype("<i2")
    return s.folder({name: b"C1" + own.tobytes() for name, own in zip(names, values, strict=True)})


def counts_with_bad_files():
    """One makes the reader raise BadSample, and one makes NumPy raise in it."""
    counts()
    return s.folder({"cat/7.counts": b"XX\0\0\0\0", "cat/8.cnt": b"C1\0"})


def counts_with_a_label_file():
    s.file("y.csv", s.lines([("file", "label"), *((f"{n}.counts", n % 3) for n in range(6))]))
    return counts("{n}.counts")


def zipped_counts():
    shutil.make_archive("packed", "zip", counts())
    return "packed.zip"


def events():
    def log(start, count):
        rows = enumerate(s.numbers(count, 3, start=start).tolist())
        return "".join(
            json.dumps({"values": v, "moving": n % 2, "gain": n / 4}) + "\n" for n, v in rows
        )

    names = ["train/a.events", "train/b.events", "test/a.events"]
    return s.folder({name: log(n, [3, 1, 2][n]) for n, name in enumerate(names)})


def pairs():
    return s.folder(
        {f"{n}.tsv": s.lines(np.c_[s.Y[:3], s.X[n : n + 3, 0]].tolist(), "\t") for n in range(2)}
    )


def converting(source, **options):
    install()
    return describing.conversion(dataconv.convert(source(), "out", workers=1, **options))


def refusing(source, *words, **options):
    install()
    return describing.refusal(lambda: dataconv.convert(source(), "out", **options), *words)


def in_workers():
    """A command of its own finds the plugin, and so do its workers."""
    paths = os.pathsep.join(filter(None, [install(), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": paths}
    result = run("convert", events(), "-o", "out", "--workers", 2, env=environment)
    assert result.returncode == 0, result.stderr
    return {**describing.printed(result.stderr), "output": describing.output("out")}


CASES = {
    "class folders": partial(converting, counts),
    "labels in names": partial(converting, partial(counts, "{c}.{n}.cnt")),
    "a label file": partial(converting, counts_with_a_label_file, label_file="y.csv"),
    "in an archive": partial(converting, zipped_counts, to="webdataset", dtype="float32"),
    "named with --from": partial(converting, partial(counts, "{c}/{n}.bin"), reader="counts"),
    "bad files are skipped": partial(converting, counts_with_bad_files, skip_bad=True),
    "a bad file stops the run": partial(
        refusing, counts_with_bad_files, "7.counts", "expected the mark C1, found XX", "--skip-bad"
    ),
    "another reader's flag": partial(refusing, counts, "--delimiter", delimiter=","),
    "dicts, helpers and state": partial(converting, events),
    "chosen keys": partial(converting, events, features="signal", label="gain", drop="label"),
    "pairs, before the built-in readers": partial(converting, pairs),
    "in workers": in_workers,
}
