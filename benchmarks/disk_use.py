"""What a conversion keeps on the disk at its peak, and writes in all, for each byte of its output.

It runs on Linux, which counts the bytes that processes write.
"""

import os
import resource
import subprocess
import time
from contextlib import suppress

import harness
import workloads


def size_of(folder):
    size = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                size += os.stat(os.path.join(parent, name)).st_size
    return size


def written_so_far():
    return 512 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_oublock


def measure(source, out, *flags):
    harness.remove(out)
    before, peak = written_so_far(), 0
    command = [*harness.DATACONV, "convert", source, "-o", out, "--shard-size", "4MB", *flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, size_of(f"{out}.partial"))
            time.sleep(0.02)
    assert process.returncode == 0, command
    size = size_of(out)
    return max(peak, size) / size, (written_so_far() - before) / size


if __name__ == "__main__":
    folder = harness.arguments(__doc__).folder
    tab, table = workloads.tab(folder), workloads.table(folder, 10**9)
    cases = {
        "tab": [tab],
        "tab to a memmap": [tab, "--to", "memmap"],
        "tab to tars": [tab, "--to", "webdataset"],
        "a CSV of 1 GB": [table],
        "photos": [workloads.photos(folder)],
        "the CSV with --shuffle": [table, "--shuffle"],
    }
    for title, (source, *flags) in cases.items():
        peak, written = measure(source, folder / "out", *flags)
        print(f"{title:24} peak {peak:.2f}x  written {written:.2f}x", flush=True)
    harness.remove(folder / "out")
