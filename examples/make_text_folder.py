"""Write a small folder of text samples: python examples/make_text_folder.py FOLDER"""

import argparse
from pathlib import Path

import numpy as np

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
folder = parser.parse_args().folder
folder.mkdir(parents=True, exist_ok=True)
random = np.random.default_rng(0)
for number in range(2000):
    label = number // 1000
    values = random.normal(0.2 * label, 1, (38, 6))
    lines = [f"label\t{label}"]
    lines += [f"r{n}\t" + "".join(f"{v:.6f}\t" for v in row) for n, row in enumerate(values)]
    (folder / f"{number}.txt").write_text("\n".join(lines) + "\n")
print(f"Wrote 2,000 text files to {folder}")
