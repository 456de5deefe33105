import numpy as np
from ffcv.fields import IntField, NDArrayField, RGBImageField
from ffcv.fields.decoders import CenterCropRGBImageDecoder, IntDecoder, NDArrayDecoder
from ffcv.loader import Loader, OrderOption
from ffcv.transforms import ToTensor
from ffcv.writer import DatasetWriter
from sources import BATCH, QUALITY, WORKERS, source_of


def convert(workload, source, out):
    x = NDArrayField(np.dtype("float32"), (38, 6))
    if workload != "tab":
        x = RGBImageField("jpg" if workload == "photos" else "raw", jpeg_quality=QUALITY)
    writer = DatasetWriter(f"{out}/data.beton", {"x": x, "y": IntField()}, num_workers=WORKERS)
    writer.from_indexed_dataset(source_of(workload, source))


def loaders(workload, source, out):
    for workers in (1, WORKERS):
        x = (
            NDArrayDecoder()
            if "tab" in workload
            else CenterCropRGBImageDecoder((224, 224), 224 / 256)
        )
        yield Loader(
            f"{out}/data.beton",
            BATCH[workload],
            num_workers=workers,
            order=OrderOption.RANDOM,
            os_cache=True,
            pipelines={"x": [x, ToTensor()], "y": [IntDecoder(), ToTensor()]},
        )
