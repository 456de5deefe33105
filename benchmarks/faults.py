"""Kills at random moments, and full disks. Every run must end with an undisturbed one's bytes.

--small-disk is a folder on a file system of about 100 MB that may be filled up. --bucket is the URL
of an empty place on an S3 server of your own, for kills during uploads.
"""

import itertools
import json
import random
import shutil
import subprocess
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import harness
import workloads

from dataconv import DataconvError
from dataconv.formats.open_dataset import find_damage
from dataconv.manifest import read_manifest
from dataconv.storage.locations import locate

CASES = [
    (to, way)
    for way in ("convert", "append", "overwrite", "shuffle")
    for to in ("shards", "webdataset", "memmap")
    if (to, way) != ("memmap", "append")
]


def snapshot(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*")}


def state_of(out):
    """The manifest of a dataset that is whole; None if there is no dataset."""
    # A bucket gets its shards before their manifest.
    if not (out if isinstance(out, Path) else out / "manifest.json").exists():
        return None
    manifest = read_manifest(out)
    if damage := find_damage(out, manifest, lambda size: None):
        raise DataconvError(damage[0])
    return manifest


def started(command):
    """The process, once it has said its first guess and so has begun to work."""
    process = subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, bufsize=0
    )
    process.stderr.read(1)
    return process


def fill(path):
    with suppress(OSError), path.open("wb", buffering=0) as file:
        while True:
            file.write(bytes(1 << 20))


def with_a_late_class(parent, count):
    """tab with names as labels. The last renumbers the others, so that shards are mended."""

    def make(folder):
        for path in workloads.tab(parent, count).iterdir():
            name = "a" if int(path.stem) == count - 1 else "c"
            (folder / path.name).write_text(path.read_text().replace("label\t", f"label\t{name}"))

    return workloads.made_once(parent / f"late-class-{count}", make)


class Case:
    def __init__(self, args, folder, to, way):
        self.out, self.old = folder / "out", args.folder / f"old.{to}"
        self.way, size = way, "1MB" if to == "webdataset" else "300kB"
        flags = ["--to", to, "--shard-size", size, "--workers", "2"]
        if not self.old.exists():
            harness.convert(with_a_late_class(args.folder, 100), self.old, *flags)
        flags += [f"--{way}"] * (way != "convert")
        source = with_a_late_class(args.folder, args.count)
        self.command = [*harness.DATACONV, "convert", source, "-o", str(self.out), *flags]
        self.reset()
        self.states = [state_of(self.out)]
        with started(self.command) as process:
            start = time.perf_counter()
            errors = process.communicate()[1]
        assert process.returncode == 0, errors
        self.seconds, self.right = time.perf_counter() - start, snapshot(self.out)
        self.states.append(state_of(self.out))

    def reset(self):
        if not isinstance(self.out, Path):
            return self.out.remove(list(self.out.listing()))
        harness.remove(self.out)
        if self.way in ("append", "overwrite"):
            shutil.copytree(self.old, self.out)

    def disturb(self, chance, fault):
        """Whether the fault struck before the run had ended."""
        with started(self.command) as process:
            time.sleep(chance.uniform(0, self.seconds))
            fault(process)
            errors = process.communicate()[1].decode()
        assert "Error" not in errors or "space" in errors, errors
        assert state_of(self.out) in self.states, "the output is neither the old nor the new"
        return process.returncode != 0

    def finish(self):
        subprocess.run(self.command, check=True, capture_output=True)
        assert snapshot(self.out) == self.right, f"{self.command} ended with other bytes"
        partial = locate(f"{self.out}.partial")
        assert not (partial.exists() if isinstance(partial, Path) else partial.listing())


if __name__ == "__main__":
    args = harness.arguments(
        __doc__, kills=200, count=5000, seed=0, small_disk="", fills=24, bucket="", uploads=30
    )
    chance, struck, cases = random.Random(args.seed), Counter(), {}

    def case_for(folder, *kind):
        if (folder, kind) not in cases:
            cases[folder, kind] = Case(args, folder, *kind)
        cases[folder, kind].reset()
        return cases[folder, kind]

    for kind in itertools.cycle(CASES):
        if struck["kills"] >= args.kills:
            break
        case = case_for(args.folder, *kind)
        # The later kills strike a run that is resuming.
        for _ in range(chance.randint(1, 3)):
            struck["kills"] += case.disturb(chance, lambda process: process.kill())
        case.finish()
    for kind in itertools.cycle(CASES if args.small_disk else ()):
        if struck["full disks"] >= args.fills:
            break
        case, ballast = case_for(Path(args.small_disk), *kind), Path(args.small_disk, "ballast")
        struck["full disks"] += case.disturb(chance, lambda process: fill(ballast))  # noqa: B023
        ballast.unlink()
        case.finish()
    for to in itertools.cycle(("shards", "webdataset") if args.bucket else ()):
        if struck["kills with a bucket"] >= args.uploads:
            break
        case = case_for(locate(args.bucket), to, "convert")
        for _ in range(chance.randint(1, 3)):
            struck["kills with a bucket"] += case.disturb(chance, lambda process: process.kill())
        case.finish()
    print(json.dumps(struck))
