"""dataconv with its Loader. Its conversion is timed as a whole process, imports included."""

import subprocess
import sys

from sources import BATCH, WORKERS

FLAGS = {"photos": "--resize 256 --store jpeg", "photos-raw": "--resize 256 --store raw"}


def convert(workload, source, out):
    command = ["dataconv", "convert", source, "-o", out, "--workers", str(WORKERS)]
    subprocess.run([sys.executable, "-m", *command, *FLAGS.get(workload, "").split()], check=True)


def opened(workload, out):
    import dataconv

    return dataconv.open(out, **({"crop": 224, "fast_decode": True} if workload in FLAGS else {}))


def loaders(workload, source, out):
    import dataconv

    yield dataconv.Loader(opened(workload, out), BATCH[workload], shuffle=True)
