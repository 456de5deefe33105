"""The workloads' source files as plain Datasets, which is what every peer's writer takes."""

import os
from pathlib import Path

import numpy as np

WORKERS = min(
    16, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
)
QUALITY = 95
BATCH = {"tab": 256, "tab-10": 10, "gray": 256}
BATCH |= dict.fromkeys(["photos", "photos-raw", "recipe", "recipe-raw"], 64)
# The short side and the JPEG quality with which photos are stored.
STORED = {"photos": (256, QUALITY), "large-photos": (512, QUALITY), "recipe": (375, 90)}


class Tab:
    def __init__(self, folder):
        self.folder, self.count = folder, sum(1 for _ in Path(folder).iterdir())

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        with open(f"{self.folder}/{index}.txt") as file:
            label = int(next(file).split("\t")[1])
            rows = [[float(cell) for cell in line.split("\t")[1:-1]] for line in file]
        return np.array(rows, np.float32), label


class Photos:
    """Each photo with its short side at `side`."""

    def __init__(self, folder, side):
        self.side, self.paths = side, sorted(Path(folder).glob("*/*.jpg"))

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        from PIL import Image  # DALI's environment has none.

        image = Image.open(self.paths[index]).convert("RGB")
        size = [int(self.side * side / min(image.size)) for side in image.size]
        return image.resize(size, Image.Resampling.BILINEAR), int(self.paths[index].parent.name[5:])


def source_of(workload, folder):
    return Tab(folder) if workload == "tab" else Photos(folder, stored_as(workload)[0])


def stored_as(workload):
    return STORED[workload.removesuffix("-raw")]


def centre(image):
    """The middle 224x224 of a channels-first tensor."""
    top, left = ((side - 224) // 2 for side in image.shape[1:])
    return image[:, top : top + 224, left : left + 224]
