"""Converting, as whole processes, against the fastest scripts. The sources are cached.

It needs polars. --rows picks the rows whose titles contain it.
"""

import statistics
import sys
from pathlib import Path

import harness
import workloads

HERE = Path(__file__).parent
POLARS = """
import sys, numpy, polars
names = polars.read_csv(sys.argv[1], n_rows=1).columns[:-1]
table = polars.read_csv(sys.argv[1], schema_overrides=dict.fromkeys(names, polars.Float32))
numpy.save(sys.argv[2] + "/y.npy", table.drop_in_place("label").to_numpy())
numpy.save(sys.argv[2] + "/x.npy", table.to_numpy(order="c"))
"""
WEBDATASET = [HERE / "contestants" / "run.py", "webdataset", "convert"]
# title: the source, dataconv's flags, the script's name and its arguments
ROWS = {
    "a CSV of 1 GB": (
        lambda folder: workloads.table(folder, 10**9),
        [],
        "polars and np.save",
        ["-c", POLARS],
    ),
    "tab": (workloads.tab, [], "a pool with float()", [HERE / "tab_by_hand.py"]),
    "photos to 256": (
        workloads.photos,
        ["--resize", 256, "--store", "jpeg"],
        "the webdataset script",
        [*WEBDATASET, "photos"],
    ),
    "12-megapixel photos to 512": (
        workloads.large_photos,
        ["--resize", 512, "--store", "jpeg"],
        "the webdataset script",
        [*WEBDATASET, "large-photos"],
    ),
}


def compare(args, make_source, flags, script):
    """For dataconv and then the script: the median of seconds, and the most bytes of memory."""
    source, out = make_source(args.folder), args.folder / "out"

    def by_script():
        harness.remove(out)
        out.mkdir()
        return harness.run_process([args.python, *script, source, out])

    rounds = []
    for _ in range(args.repeats):
        harness.read_into_cache(source.parent if source.is_file() else source)
        rounds.append([harness.convert(source, out, *flags), by_script()])
    harness.remove(out)
    return [
        (statistics.median(seconds for seconds, _ in runs), max(peak for _, peak in runs))
        for runs in zip(*rounds, strict=True)
    ]


def as_table(args):
    lines = ["| | dataconv | the script | its time | ratio |", "|---" * 5 + "|"]
    for title, (make_source, flags, name, script) in ROWS.items():
        if args.rows in title:
            ours, theirs = compare(args, make_source, flags, script)
            cells = [f"{seconds:.2f} s, {peak / 1e6:,.0f} MB" for seconds, peak in (ours, theirs)]
            lines.append(
                f"| {title} | {cells[0]} | {name} | {cells[1]} | {theirs[0] / ours[0]:.2f}x |"
            )
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(as_table(harness.arguments(__doc__, python=sys.executable, rows="", repeats=5)))
