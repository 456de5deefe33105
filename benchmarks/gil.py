"""The share of the recipe's processor time in which the GIL is held. It limits many cores.

py-spy, which has to be on the PATH, looks at a running Loader twice: once for the threads that
are running, and once for the one that holds the GIL. With --pause 1 it stops the process for each
look, which gives a larger share.
"""

import subprocess
import sys
from collections import Counter

import harness
import workloads

import dataconv

LOOP = """
import sys, dataconv
from torchvision.transforms import v2
recipe = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])
data = dataconv.open(sys.argv[1], transform=recipe, fast_decode=sys.argv[2] == "True")
loader = dataconv.Loader(data, 64, shuffle=True)
sum(1 for _ in loader)
print(flush=True)
while True:
    sum(1 for _ in loader)
"""


def samples_by_line(process, args, *flags):
    out = args.folder / "py-spy.txt"
    command = ["py-spy", "record", "--pid", process.pid, "--duration", args.seconds, "--rate", 200]
    command += ["--format", "raw", "--output", out, *flags, *["--nonblocking"] * (not args.pause)]
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    found = Counter()
    for line in out.read_text().splitlines():
        stack, _, count = line.rpartition(" ")
        found[stack.rpartition(";")[2]] += int(count)
    return found


if __name__ == "__main__":
    args = harness.arguments(__doc__, seconds=10, lines=5, pause=0)
    source = workloads.photos(args.folder)
    stored = dataconv.convert(source, args.folder / "gil", resize=375, quality=90)
    for fast_decode in (False, True):
        command = [sys.executable, "-c", LOOP, stored, str(fast_decode)]
        running, holding = Counter(), Counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            try:
                process.stdout.readline()
                for _ in range(args.repeats):
                    running += samples_by_line(process, args)
                    holding += samples_by_line(process, args, "--gil")
            finally:
                process.kill()
        print(f"{fast_decode=}: the GIL is held for {holding.total() / running.total():.1%}")
        for line, count in holding.most_common(args.lines):
            print(f"  {count / running.total():6.2%}  {line}")
