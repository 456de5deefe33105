"""Converting one large CSV and one large file of appended pickles, at two sizes."""

import sys

import harness
import workloads

BY_HAND = """
import sys, numpy, pandas
table = pandas.read_csv(sys.argv[1])
numpy.save(sys.argv[2] + "/y.npy", table.pop("label").to_numpy())
numpy.save(sys.argv[2] + "/x.npy", table.to_numpy(numpy.float32))
"""

if __name__ == "__main__":
    args = harness.arguments(__doc__, size=2_000_000_000, repeats=1)
    out, runs = args.folder / "out", {}
    for size in (args.size // 10, args.size):
        table, dumps = workloads.table(args.folder, size), workloads.dumps(args.folder, size)
        by_hand = [sys.executable, "-c", BY_HAND, table, args.folder]
        for _ in range(args.repeats):
            runs.setdefault(("pandas and np.save", size), []).append(harness.run_process(by_hand))
            runs.setdefault(("CSV", size), []).append(harness.convert(table, out))
            runs.setdefault(("dumps", size), []).append(harness.convert(dumps, out))
    harness.remove(out)
    for (name, size), results in sorted(runs.items()):
        seconds, peak = sorted(results)[len(results) // 2]
        print(f"{name:20} {size / 1e6:6.0f} MB  {seconds:6.1f} s  peak memory {peak / 1e6:5.0f} MB")
