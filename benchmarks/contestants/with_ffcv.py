import numpy as np
from ffcv.fields import IntField, NDArrayField, RGBImageField
from ffcv.fields.decoders import (
    CenterCropRGBImageDecoder,
    IntDecoder,
    NDArrayDecoder,
    RandomResizedCropRGBImageDecoder,
)
from ffcv.loader import Loader, OrderOption
from ffcv.transforms import RandomHorizontalFlip, ToTensor
from ffcv.writer import DatasetWriter
from sources import BATCH, WORKERS, source_of, stored_as


def convert(workload, source, out):
    x = NDArrayField(np.dtype("float32"), (38, 6))
    if workload != "tab":
        x = RGBImageField(
            "raw" if "raw" in workload else "jpg", jpeg_quality=stored_as(workload)[1]
        )
    writer = DatasetWriter(f"{out}/data.beton", {"x": x, "y": IntField()}, num_workers=WORKERS)
    writer.from_indexed_dataset(source_of(workload, source))


def steps(workload):
    if "tab" in workload:
        return [NDArrayDecoder()]
    if "recipe" in workload:
        return [RandomResizedCropRGBImageDecoder((224, 224)), RandomHorizontalFlip()]
    return [CenterCropRGBImageDecoder((224, 224), 224 / 256)]


def loaders(workload, source, out):
    for workers in (1, WORKERS):
        yield Loader(
            f"{out}/data.beton",
            BATCH[workload],
            num_workers=workers,
            order=OrderOption.RANDOM,
            os_cache=True,
            pipelines={"x": [*steps(workload), ToTensor()], "y": [IntDecoder(), ToTensor()]},
        )
