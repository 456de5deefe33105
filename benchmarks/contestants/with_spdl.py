"""SPDL on the source files. FFmpeg's filters crop, scale and flip, so it needs FFmpeg."""

import random
from pathlib import Path

import spdl.io
import torch
from sources import BATCH, WORKERS
from spdl.pipeline import PipelineBuilder
from torchvision.transforms import RandomResizedCrop


def decode(path):
    packets = spdl.io.demux_image(str(path))
    image = torch.empty(()).expand(3, packets.height, packets.width)
    top, left, height, width = RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3))
    flip = "hflip," * (random.random() < 0.5)
    filters = f"crop={width}:{height}:{left}:{top},scale=224:224:flags=bilinear,{flip}format=rgb24"
    return spdl.io.decode_packets(packets, filter_desc=filters)


def stack(frames):
    return (spdl.io.to_torch(spdl.io.convert_frames(frames)),)


class Epochs:
    def __init__(self, source, batch, threads):
        self.paths, self.batch, self.threads = list(Path(source).glob("*/*.jpg")), batch, threads

    def __iter__(self):
        paths = random.sample(self.paths, len(self.paths))
        steps = PipelineBuilder().add_source(paths).pipe(decode, concurrency=self.threads)
        steps = steps.aggregate(self.batch).pipe(stack).add_sink(3)
        pipeline = steps.build(num_threads=self.threads, max_failures=0)
        with pipeline.auto_stop():
            yield from pipeline


def loaders(workload, source, out):
    for threads in (WORKERS, 2 * WORKERS):
        yield Epochs(source, BATCH[workload], threads)
