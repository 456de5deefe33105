"""The three ways to lay samples out in files."""

from dataconv.formats.base import Format
from dataconv.formats.memmap import Memmap
from dataconv.formats.shards import Shards
from dataconv.formats.tars import Tars

FORMATS: dict[str, Format] = {"shards": Shards(), "memmap": Memmap(), "webdataset": Tars()}
