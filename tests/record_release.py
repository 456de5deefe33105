"""Write the records that `test_released.py` checks, with whichever dataconv is importable.

    PYTHONPATH=checkout-of-the-release/src python tests/record_release.py

What exists is never overwritten, so new cases need a new group, and so a new file.
"""

import json
import logging
import sys
import tempfile
from contextlib import chdir
from functools import partial

from released_cases import GROUPS, records, stored

import dataconv


def in_an_empty_folder(case):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, chdir(folder):
        return records.result_of(case)


def write_record(path, cases):
    """A JSON object with a case on each line."""
    dumps = partial(json.dumps, ensure_ascii=False, separators=(",", ":"))
    lines = [f"{dumps(name)}: {dumps(in_an_empty_folder(case))}" for name, case in cases.items()]
    with path.open("x", encoding="utf-8", newline="\n") as file:
        file.write("{\n" + ",\n".join(lines) + "\n}\n")


def main():
    if dataconv.__version__ != records.RELEASE:
        sys.exit(f"Expected dataconv {records.RELEASE}, found {dataconv.__version__}.")
    logging.getLogger("dataconv").addHandler(logging.NullHandler())
    groups = GROUPS | {
        "states": {name: partial(stored.interrupted, name) for name in stored.LOADERS},
        "libraries": {"random numbers": records.random_numbers},
    }
    datasets = [name for name in stored.DATASETS if not (stored.FOLDER / name).exists()]
    paths = {name: records.FOLDER / f"{name}.json" for name in groups}
    missing = {name: path for name, path in paths.items() if not path.exists()}
    if not datasets and not missing:
        sys.exit(f"{records.FOLDER} has every record, and none is ever overwritten.")
    print(f"Recording with {dataconv.__file__}")
    for name in datasets:
        in_an_empty_folder(partial(stored.write_dataset, name))
    for name, path in missing.items():
        write_record(path, groups[name])
        print(f"Wrote {path.name}")


if __name__ == "__main__":
    main()
