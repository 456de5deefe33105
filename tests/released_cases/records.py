"""Where the records lie, how a case is run, and when its result matches its record."""

import json
import math
import sys
from pathlib import Path

import numpy as np
import torch

RELEASE = "0.1.0"
FOLDER = Path(__file__).resolve().parents[1] / "released" / RELEASE


def read(name):
    return json.loads((FOLDER / f"{name}.json").read_text("utf-8"))


def result_of(case):
    """What a case gives, as JSON holds it. Modules that it wrote and imported are forgotten."""
    path, modules, here = [*sys.path], set(sys.modules), Path.cwd()
    try:
        return json.loads(json.dumps(case(), allow_nan=False))
    finally:
        sys.path[:] = path
        for name in sys.modules.keys() - modules:
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            if isinstance(file, str) and Path(file).is_relative_to(here):
                del sys.modules[name]


def random_numbers():
    """Some of the libraries' seeded numbers, which they don't promise to keep."""
    random, generator = np.random.default_rng((1, 2)), torch.Generator().manual_seed(1)
    return {
        "permutation": random.permutation(12).tolist(),
        "permuted": random.permuted(np.arange(8).reshape(2, 4), axis=1).tolist(),
        "integers": random.integers(0, 1000, 4).tolist(),
        "random": random.random(2).tolist(),
        "torch": torch.randint(2**62, (2,), generator=generator).tolist(),
    }


def about(numbers, within):
    """Numbers that may each be off by `within`."""
    return {"about": [float(f"{number:.5g}") for number in numbers], "within": within}


def at_least(items):
    """Items to which a later release may add."""
    return {"at least": sorted(items)}


def differences(recorded, found, where="result"):
    """A line for each place where `found` departs from `recorded`.

    A dict may have gained keys, while a list may not have grown. Floats need only be close.
    Guesses and notices are for people to read, so their words may change.
    """
    if isinstance(recorded, dict) and isinstance(found, dict):
        if "about" in recorded:
            old, new = recorded["about"], found["about"]
            if len(old) != len(new) or not np.allclose(old, new, 0, recorded["within"]):
                yield f"{where}: recorded {old} within {recorded['within']}, found {new}"
        elif "at least" in recorded:
            if lost := [item for item in recorded["at least"] if item not in found["at least"]]:
                yield f"{where}: {lost} are missing from {found['at least']}"
        else:
            for key, value in recorded.items():
                if key in ("guesses", "notices") and key in found:
                    continue
                if key in found:
                    yield from differences(value, found[key], f"{where}.{key}")
                else:
                    yield f"{where}.{key} is missing"
    elif isinstance(recorded, list) and isinstance(found, list) and len(recorded) == len(found):
        for number, pair in enumerate(zip(recorded, found, strict=True)):
            yield from differences(*pair, f"{where}[{number}]")
    elif not _same(recorded, found):
        yield f"{where}: recorded {recorded!r}, found {found!r}"


def _same(recorded, found):
    if isinstance(recorded, float) and isinstance(found, int | float):
        return math.isclose(recorded, found, rel_tol=1e-5, abs_tol=1e-9)
    return recorded == found
