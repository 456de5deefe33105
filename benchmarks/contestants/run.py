"""One measurement of one contestant, in a process of its own. It prints the figure last.

A contestant is a module with `convert(workload, source, out)`, and `loaders(workload, source,
out)`, which yields a loader for each setting that its docs suggest. The best of them counts.
"""

import importlib
import os
import sys
import time

SECONDS = 3.0


def consume(x):
    """Touch every 4 kB of the batch, so that no loader can hand over bytes that it never read."""
    values = x.numpy() if hasattr(x, "numpy") else x
    values.reshape(-1)[:: 4096 // values.itemsize].copy()
    return len(values)


def epochs(loader):
    while True:
        yield from loader


def rate(loader):
    """Samples a second, epoch after epoch, once workers have started and code has compiled."""
    batches = epochs(loader)
    next(batches)
    for seconds in (SECONDS / 4, SECONDS):
        count, start = 0, time.perf_counter()
        while time.perf_counter() - start < seconds:
            batch = next(batches)
            count += consume(batch["x"] if hasattr(batch, "keys") else batch[0])
    return count / (time.perf_counter() - start)


if __name__ == "__main__":
    name, action, workload, source, out = sys.argv[1:]
    contestant = importlib.import_module(f"with_{name}")
    if action == "convert":
        start = time.perf_counter()
        contestant.convert(workload, source, out)
        print(f"\n{time.perf_counter() - start}")
    else:
        print(f"\n{max(map(rate, contestant.loaders(workload, source, out)))}", flush=True)
        if name == "ffcv":
            os._exit(0)  # Its threads sometimes abort Python's own exit.
