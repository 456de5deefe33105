"""Converting JSON lines and HDF5 at two sizes, a factor of ten apart: the time and the memory."""

import json

import h5py
import harness
import numpy as np

WORDS = "the film was long and loud but its ending made up for much of that in my view".split()


def write_lines(path, size, record):
    with path.open("w") as file:
        block = [json.dumps(record(n)) + "\n" for n in range(2000)]
        while file.tell() < size:
            # No two blocks have the same texts.
            file.write("".join(block).replace("film", f"film {file.tell()}"))


def texts(path, size, random):
    def record(n):
        return {
            "text": "film " + " ".join(random.choice(WORDS, random.integers(20, 300))),
            "label": n % 5,
        }

    write_lines(path, size, record)


def pairs(path, size, random):
    def sentence():
        return "film " + " ".join(random.choice(WORDS, random.integers(20, 150)))

    write_lines(path, size, lambda n: {"question": sentence(), "answer": sentence()})


def vectors(path, size, random):
    write_lines(path, size, lambda n: {"x": random.random(64).round(6).tolist(), "label": n % 5})


def arrays(path, size, random):
    with h5py.File(path, "w") as file:
        x = file.create_dataset("x", (size // 400, 100), "f4", chunks=True)
        for start in range(0, len(x), 100_000):
            x[start : start + 100_000] = random.random((min(100_000, len(x) - start), 100), "f4")
        file["y"] = np.arange(len(x)) % 5


if __name__ == "__main__":
    args = harness.arguments(__doc__, size=2_000_000_000)
    sources = {
        "texts.jsonl": texts,
        "pairs.jsonl": pairs,
        "vectors.jsonl": vectors,
        "arrays.h5": arrays,
    }
    for name, write in sources.items():
        path, out, results = args.folder / name, args.folder / "large.shards", []
        for size in (args.size // 10, args.size):
            write(path, size, np.random.default_rng(0))
            results.append(harness.convert(path, out))
            path.unlink()
        harness.remove(out)
        (small, _), (large, peak) = results
        print(
            f"{name:14} {args.size / 1e9:g} GB in {large:.1f} s and {peak / 1e6:.0f} MB of memory; "
            f"{large / small:.1f} times as long as a tenth",
            flush=True,
        )
