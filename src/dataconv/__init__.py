"""Convert slow training data into files that PyTorch reads fast."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from dataconv.converter.conversion import convert as convert
    from dataconv.core.errors import BadSample as BadSample
    from dataconv.core.errors import DataconvError as DataconvError
    from dataconv.datasets.dataset import MemmapDataset as MemmapDataset
    from dataconv.datasets.dataset import ShardDataset as ShardDataset
    from dataconv.datasets.dataset import TarDataset as TarDataset
    from dataconv.datasets.dataset import open as open
    from dataconv.diagnosis.timing import diagnose as diagnose
    from dataconv.diagnosis.watching import watch as watch
    from dataconv.loader.loading import Loader as Loader
    from dataconv.readers.objects.file_reader import FileReader as FileReader

# Names load on first use, so that the command line and the workers start without torch.
_HOMES = {
    "BadSample": "core.errors",
    "DataconvError": "core.errors",
    "FileReader": "readers.objects.file_reader",
    "Loader": "loader.loading",
    "MemmapDataset": "datasets.dataset",
    "ShardDataset": "datasets.dataset",
    "TarDataset": "datasets.dataset",
    "convert": "converter.conversion",
    "diagnose": "diagnosis.timing",
    "open": "datasets.dataset",
    "watch": "diagnosis.watching",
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
