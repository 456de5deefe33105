"""Timing, memory and reporting for every benchmark."""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

DATACONV = [sys.executable, "-m", "dataconv"]
DROP_CACHES = "echo 3 > /proc/sys/vm/drop_caches"


def arguments(description, **defaults):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "folder", type=Path, help="where to keep the workloads, on the drive to test"
    )
    parser.add_argument("--repeats", type=int, default=defaults.pop("repeats", 3))
    for name, default in defaults.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(default), default=default)
    parsed = parser.parse_args()
    parsed.folder.mkdir(parents=True, exist_ok=True)
    return parsed


def remove(*paths):
    for path in paths:
        shutil.rmtree(path, ignore_errors=True)
        shutil.rmtree(f"{path}.partial", ignore_errors=True)


def run_process(command, environment=None):
    """A whole process's seconds, and the peak of its and its children's resident bytes."""
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=environment
    ) as process:
        parent, errors = psutil.Process(process.pid), b""
        while True:
            with suppress(psutil.Error):
                family = [parent, *parent.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            with suppress(subprocess.TimeoutExpired):
                errors = process.communicate(timeout=0.2)[1]
                break
    if process.returncode:
        sys.exit(f"{command} failed:\n{errors.decode()[-3000:]}")
    return time.perf_counter() - start, peak


def convert(source, out, *flags):
    remove(out)
    return run_process([*DATACONV, "convert", source, "-o", out, *flags])


def samples_per_second(loader, seconds=2.0):
    """Whole epochs, or `seconds` of one, with a value of every sample really read."""
    count, start = 0, time.perf_counter()
    while time.perf_counter() - start < seconds:
        for batch in loader:
            count += len(consume(batch[0]))
            if time.perf_counter() - start > 2 * seconds:
                break
    return count / (time.perf_counter() - start)


def consume(x):
    return x.numpy().reshape(len(x), -1)[:, -1].copy()


def in_turn(contestants, repeats):
    """Each contestant's median, over rounds in which all run once, so that noise hits all alike."""
    rounds = [{name: run() for name, run in contestants.items()} for _ in range(repeats)]
    return {name: statistics.median(r[name] for r in rounds) for name in contestants}


def show(title, rates, baseline, unit="samples/s"):
    print(f"\n{title}")
    for name, rate in rates.items():
        print(f"  {name:42} {rate:>12,.0f} {unit}  {rate / rates[baseline]:7.2f}x", flush=True)


def read_into_cache(folder):
    for parent, _, names in os.walk(folder):
        for name in names:
            with open(os.path.join(parent, name), "rb", buffering=0) as file:
                while file.read(1 << 16):
                    pass


def make_cold(command):
    """Run the user's command that empties the caches of the drive under test."""
    if hasattr(os, "sync"):
        os.sync()
    subprocess.run(command, shell=True, check=True)
