import io

import litdata
import torch
from PIL import Image
from sources import BATCH, QUALITY, WORKERS, centre, source_of


class Sample:
    def __init__(self, samples):
        self.samples = samples

    def __call__(self, index):
        x, y = self.samples[index]
        if isinstance(x, Image.Image):
            x.save(file := io.BytesIO(), "JPEG", quality=QUALITY)
            x = Image.open(io.BytesIO(file.getvalue()))
        return {"x": x, "y": y}


def convert(workload, source, out):
    samples = source_of(workload, source)
    inputs = list(range(len(samples)))
    # Forking spares its workers some seconds of imports.
    litdata.optimize(
        Sample(samples),
        inputs,
        output_dir=out,
        chunk_bytes="64MB",
        num_workers=WORKERS,
        start_method="fork",
    )


class Cropped(litdata.StreamingDataset):
    def __getitem__(self, index):
        sample = super().__getitem__(index)
        return {"x": centre(torch.as_tensor(sample["x"])), "y": sample["y"]}


def loaders(workload, source, out):
    for workers in (0, WORKERS):
        data = (litdata.StreamingDataset if workload == "tab" else Cropped)(out, shuffle=True)
        yield litdata.StreamingDataLoader(data, batch_size=BATCH[workload], num_workers=workers)
