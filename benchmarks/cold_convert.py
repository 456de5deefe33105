"""Converting the tab workload from a cold disk, onto the same disk.

--evict is a shell command that empties the drive's caches.
"""

import random
import time

import harness
import workloads


def shuffled_reading(source, count, seconds=5):
    start, done = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        (source / f"{random.randrange(count)}.txt").read_bytes()
        done += 1
    return done / (time.perf_counter() - start)


if __name__ == "__main__":
    args = harness.arguments(__doc__, count=100_000, evict=harness.DROP_CACHES, repeats=1)
    sources = {
        "created in name order": workloads.tab(args.folder, args.count),
        "created in random order": workloads.tab(args.folder, args.count, scattered=True),
    }

    def cold(run):
        harness.remove(args.folder / "out")
        harness.make_cold(args.evict)
        return run()

    def converting(source):
        return lambda: cold(lambda: args.count / harness.convert(source, args.folder / "out")[0])

    first = sources["created in name order"]
    contestants = {"shuffled reading": lambda: cold(lambda: shuffled_reading(first, args.count))}
    contestants |= {f"converting, {name}": converting(source) for name, source in sources.items()}
    harness.show("Cold", harness.in_turn(contestants, args.repeats), "shuffled reading", "files/s")
