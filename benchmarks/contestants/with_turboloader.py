"""TurboLoader on a tar of the source files. Its batches are float32."""

import tarfile
from pathlib import Path

import turboloader
from sources import BATCH, WORKERS


def convert(workload, source, out):
    with tarfile.open(f"{out}/data.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
        for path in sorted(Path(source).glob("*/*.jpg")):
            tar.add(path, path.name)


def loaders(workload, source, out):
    for workers in (1, WORKERS):
        yield turboloader.DataLoader(
            f"{out}/data.tar",
            BATCH[workload],
            num_workers=workers,
            shuffle=True,
            image_size=224,
            output_format="pytorch",
            train_aug=True,
        )
