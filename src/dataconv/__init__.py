"""Convert slow training data into files that PyTorch reads fast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from dataconv.conformance import check_reader as check_reader
    from dataconv.converter.run import convert as convert
    from dataconv.diagnosis.diagnose import diagnose as diagnose
    from dataconv.diagnosis.watch import watch as watch
    from dataconv.errors import BadSample as BadSample
    from dataconv.errors import DataconvError as DataconvError
    from dataconv.loading.dataset import MemmapDataset as MemmapDataset
    from dataconv.loading.dataset import ShardDataset as ShardDataset
    from dataconv.loading.dataset import TarDataset as TarDataset
    from dataconv.loading.dataset import open as open
    from dataconv.loading.loader import Loader as Loader
    from dataconv.loading.sliding_windows import SlidingWindows as SlidingWindows
    from dataconv.loading.split import split as split
    from dataconv.readers.plugin import FileReader as FileReader
    from dataconv.readers.plugin import LargeFileReader as LargeFileReader

# Names load on first use, so that the command line and the workers start without torch.
_HOMES = {
    "BadSample": "errors",
    "DataconvError": "errors",
    "FileReader": "readers.plugin",
    "LargeFileReader": "readers.plugin",
    "Loader": "loading.loader",
    "MemmapDataset": "loading.dataset",
    "ShardDataset": "loading.dataset",
    "SlidingWindows": "loading.sliding_windows",
    "TarDataset": "loading.dataset",
    "check_reader": "conformance",
    "convert": "converter.run",
    "diagnose": "diagnosis.diagnose",
    "open": "loading.dataset",
    "split": "loading.split",
    "watch": "diagnosis.watch",
}
# `from dataconv import *` must not hide Python's own open.
__all__ = [name for name in _HOMES if name != "open"]


def __getattr__(name: str) -> Any:
    if name == "transforms":
        return import_module("dataconv.transforms")
    if name not in _HOMES:
        raise AttributeError(f"module 'dataconv' has no attribute {name!r}")
    return getattr(import_module(f"dataconv.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]
