"""The baseline converter: two processes parse with float(), and np.save writes the result."""

import os
import sys
from multiprocessing import Pool

import numpy as np


def parse(path):
    with open(path) as file:
        label = int(file.readline().split("\t")[1])
        rows = [[float(cell) for cell in line.split("\t")[1:-1]] for line in file]
    return np.array(rows, np.float32), label


if __name__ == "__main__":
    source, out = sys.argv[1:]
    paths = [os.path.join(source, f"{n}.txt") for n in range(len(os.listdir(source)))]
    with Pool(2) as pool:
        xs, ys = zip(*pool.map(parse, paths, chunksize=500), strict=True)
    os.makedirs(out, exist_ok=True)
    np.save(os.path.join(out, "x.npy"), np.stack(xs))
    np.save(os.path.join(out, "y.npy"), np.array(ys))
