"""The workloads' source files as plain Datasets, which is what every peer's writer takes."""

import os
from pathlib import Path

import numpy as np
from PIL import Image

WORKERS = min(
    16, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
)
QUALITY = 95
BATCH = {"tab": 256, "tab-10": 10, "photos": 64, "photos-raw": 64, "gray": 256}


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
    """Each photo with its short side at 256."""

    def __init__(self, folder):
        self.paths = sorted(Path(folder).glob("*/*.jpg"))

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        image = Image.open(self.paths[index]).convert("RGB")
        size = [int(256 * side / min(image.size)) for side in image.size]
        return image.resize(size, Image.Resampling.BILINEAR), int(self.paths[index].parent.name[5:])


def source_of(workload, folder):
    return Tab(folder) if workload == "tab" else Photos(folder)


def centre(image):
    """The middle 224x224 of a channels-first tensor."""
    top, left = ((side - 224) // 2 for side in image.shape[1:])
    return image[:, top : top + 224, left : left + 224]
