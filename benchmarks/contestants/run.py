"""One measurement of one contestant, in a process of its own. It prints the figure last.

A contestant is a module with `convert(workload, source, out)`, and `loaders(workload, source,
out)`, which yields a loader for each setting that its docs suggest. The best of them counts.
"""

import importlib
import sys
import time

SECONDS = 2.0


def consume(x):
    """Touch every 4 kB of the batch, so that no loader can hand over bytes that it never read."""
    values = x.numpy() if hasattr(x, "numpy") else x
    return len(values) + 0 * int(values.reshape(-1)[:: 4096 // values.itemsize].sum() > 0)


def rate(loader):
    """Samples a second over whole epochs, or part of one, after a start that isn't counted."""
    for _ in zip(range(3), loader, strict=False):
        pass
    count, start = 0, time.perf_counter()
    while time.perf_counter() - start < SECONDS:
        for batch in loader:
            count += consume(batch["x"] if hasattr(batch, "keys") else batch[0])
            if time.perf_counter() - start > 2 * SECONDS:
                break
    return count / (time.perf_counter() - start)


if __name__ == "__main__":
    name, action, workload, source, out = sys.argv[1:]
    contestant = importlib.import_module(f"with_{name}")
    if action == "convert":
        start = time.perf_counter()
        contestant.convert(workload, source, out)
        print(f"\n{time.perf_counter() - start}")
    else:
        print(f"\n{max(map(rate, contestant.loaders(workload, source, out)))}")
