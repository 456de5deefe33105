"""The seeded workloads. Each is made once, and then reused."""

import numpy as np

TAB_SHAPE = (38, 6)


def made_once(folder, make):
    done = folder.with_name(f"{folder.name}.done")
    if not done.exists():
        folder.mkdir(parents=True, exist_ok=True)
        make(folder)
        done.touch()
    return folder


def tab(parent, count=100_000, scattered=False):
    """Text files of a label line and 38 named rows of 6 numbers, sorted by label.

    `scattered` creates them in a random order, so that name order is not disk order.
    """
    rows = "".join(f"r{n}\t" + "%.6f\t" * TAB_SHAPE[1] + "\n" for n in range(TAB_SHAPE[0]))

    def make(folder):
        random = np.random.default_rng(0)
        for number in random.permutation(count) if scattered else range(count):
            values = tuple(random.standard_normal(TAB_SHAPE).ravel().tolist())
            text = f"label\t{number * 2 // count}\n" + rows % values
            (folder / f"{number}.txt").write_bytes(text.encode())

    return made_once(parent / f"tab-{count}{'-scattered' * scattered}", make)
