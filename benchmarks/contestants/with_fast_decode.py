"""dataconv's Loader with fast_decode=True."""

from sources import BATCH
from with_dataconv import opened

import dataconv


def loaders(workload, source, out):
    yield dataconv.Loader(opened(workload, out, fast_decode=True), BATCH[workload], shuffle=True)
