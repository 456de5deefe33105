"""DALI's pipeline for the CPU, on the source files."""

from nvidia.dali import fn, pipeline_def
from sources import BATCH, WORKERS


@pipeline_def
def recipe(source):
    files, labels = fn.readers.file(file_root=source, random_shuffle=True)
    crops = fn.decoders.image_random_crop(
        files, device="cpu", random_area=(0.08, 1), random_aspect_ratio=(3 / 4, 4 / 3)
    )
    return fn.flip(fn.resize(crops, size=(224, 224)), horizontal=fn.random.coin_flip()), labels


def batches(pipeline):
    while True:
        yield (pipeline.run()[0].as_array(),)


def loaders(workload, source, out):
    for threads in (1, WORKERS):
        yield batches(
            recipe(source, batch_size=BATCH[workload], num_threads=threads, device_id=None)
        )
