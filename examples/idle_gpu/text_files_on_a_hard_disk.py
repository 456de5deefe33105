"""A text file for each sample, too many for RAM. The fix: convert them.

The verdict is `disk` if the folder that you name is on a hard disk, and `decode` on an SSD.
"""

import os

import numpy as np
import torch
from common import FOLDER, compare, examine, small_net, training_step
from torch.utils.data import DataLoader, Dataset

import dataconv

SOURCE, COUNT = FOLDER / "txt-folder", 2000


class TextFiles(Dataset):
    def __len__(self):
        return COUNT

    def __getitem__(self, index):
        with open(SOURCE / f"{index}.txt") as file:
            label, *rows = (line.split()[1:] for line in file)
            if hasattr(os, "posix_fadvise"):
                # As if the files were too many for the system to keep in memory.
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return torch.tensor([[float(cell) for cell in row] for row in rows]), int(label[0])


if not SOURCE.exists():
    SOURCE.mkdir(parents=True)
    for number, values in enumerate(np.random.default_rng(0).standard_normal((COUNT, 38, 6))):
        rows = (f"r{n}\t" + "".join(f"{v:.6f}\t" for v in row) for n, row in enumerate(values))
        (SOURCE / f"{number}.txt").write_text("\n".join([f"label\t{number % 2}", *rows]))

step = training_step(small_net(2))
before = examine(DataLoader(TextFiles(), 128, shuffle=True), step)

data = dataconv.open(dataconv.convert(SOURCE, FOLDER / "txt-folder.shards"))
compare(before, dataconv.Loader(data, 128, shuffle=True), step)
