"""Predicting a source's epoch as it stands and in each format, from a trial conversion."""

from __future__ import annotations

import io
import re
import shutil
import time
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from dataconv.bench import dataset
from dataconv.bench.disk import BLOCK_SIZES, read_cold
from dataconv.bench.results import Epoch, Result
from dataconv.codecs.image import IMAGE_FORMATS
from dataconv.converter.gather import Gathering
from dataconv.converter.pack import Packed, Target, output_size, pack, plan_shards
from dataconv.converter.schema import Schema
from dataconv.converter.scratch import Piece
from dataconv.errors import DataconvError
from dataconv.formats import FORMATS
from dataconv.manifest import MANIFEST
from dataconv.messages import show_size
from dataconv.options import Options
from dataconv.readers.arrays import PickleReader
from dataconv.readers.base import Reader, Source
from dataconv.readers.images import ImageReader
from dataconv.readers.per_file import PerFileReader
from dataconv.readers.plugin import FileReader

_TRIAL_BYTES = 8_000_000
_LARGEST_PICKLE = 500_000_000
_WORTH_IT = 1.5
_OPENING_SEEKS = 2


def measure_source(result: Result, reader: Reader, source: Source, seconds: float) -> None:
    files = source.files
    paths = {local: path for path in files.paths if (local := files.tree.local(path))}
    if isinstance(reader, PerFileReader) and not getattr(reader, "many", False) and paths:
        read, took, cold = read_cold(list(paths), seconds / 3)
        result.cold &= cold
        count, disk = len(files), float(np.mean(took))
        parsing = _parsing_seconds(reader, read, seconds / 12)
        tried = {paths[local] for local in read}
        source = replace(source, files=files.where(tried.__contains__))
        pieces, schema, _ = _staged(reader, source, seconds / 8)
    else:
        size = sum(files.stamp(path)[0] for path in files.spread(100)) * max(1, len(files) / 100)
        if isinstance(reader, PickleReader) and size / len(files) > _LARGEST_PICKLE:
            raise DataconvError(f"a pickle of {show_size(size / len(files))} takes too long to try")
        start = time.perf_counter()
        pieces, schema, share = _staged(reader, source, seconds / 4)
        tried_count = sum(piece.kept for piece in pieces)
        count, parsing = round(tried_count / share), (time.perf_counter() - start) / tried_count
        disk = size / count / (result.sequential_mb_s * 1e6)

    result.samples = count
    now = Epoch(
        "as it stands",
        1 / (disk + parsing),
        count * (disk + parsing),
        count * disk,
        count * parsing,
    )
    result.epochs = [now]
    block_rate = result.mb_s_by_block_size.get(BLOCK_SIZES[-1], result.sequential_mb_s) * 1e6
    for format in FORMATS:
        sample_bytes, rate = _trial(pieces, schema, format, source.scratch / format, seconds / 20)
        parts = (
            count * sample_bytes / block_rate + _OPENING_SEEKS / result.random_iops,
            count / rate,
        )
        result.epochs.append(Epoch(f"as {format}", count / sum(parts), sum(parts), *parts))
    _advise(result, now, result.epochs[1], source.options)


def _parsing_seconds(reader: Reader, paths: list[str], seconds: float) -> float:
    """What a plain `__getitem__` takes for a file that is in memory."""
    took = []
    for path in paths:
        data, start = Path(path).read_bytes(), time.perf_counter()
        with suppress(Exception):  # A bad sample is the conversion's to report.
            _parse_plainly(reader, data)
        took.append(time.perf_counter() - start)
        if sum(took) > seconds and len(took) > 2:
            break
    return float(np.mean(took[1:] or took))


def _parse_plainly(reader: Reader, data: bytes) -> object:
    if isinstance(reader, FileReader):
        return list(reader.samples(io.BytesIO(data)))
    if isinstance(reader, ImageReader):
        from PIL import Image

        image = Image.open(io.BytesIO(data), formats=IMAGE_FORMATS)
        if reader.options.resize and min(image.size):
            width, height = (reader.options.resize[0] * n // min(image.size) for n in image.size)
            return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
        return np.asarray(image)
    cells = data.replace(b",", b" ").replace(b";", b" ").split()
    return np.array([float(cell) for cell in cells if cell[0] in b"+-.0123456789"], np.float32)


def _staged(reader: Reader, source: Source, seconds: float) -> tuple[list[Piece], Schema, float]:
    gathering, end = Gathering(reader, source), time.perf_counter() + seconds
    with closing(gathering.stage(source.scratch, None, 1)) as steps:
        for _ in steps:
            size = sum(sum(piece.sizes.values()) for piece in gathering.pieces)
            if size and (size > _TRIAL_BYTES or time.perf_counter() > end):
                break
    schema = gathering.conclude(whole=False)
    return gathering.pieces, schema, min(1, gathering.share) or 1


def _trial(
    pieces: list[Piece], schema: Schema, format: str, folder: Path, seconds: float
) -> tuple[float, float]:
    """A sample's bytes in the format, and the Loader's samples a second once they are read."""
    own = [piece for piece in pieces if piece.split == pieces[0].split]
    # A few samples would show the cost of starting an epoch, not that of a batch.
    own *= min(30, int(_TRIAL_BYTES // output_size(own, schema, format)) + 1)
    folder.mkdir()
    packed = Packed()
    for task in plan_shards(own, schema, Target(format, 2**40, folder, folder)):
        packed.add(pack(task))
    manifest = packed.manifest(format, task.shard.fields, None)
    (folder / MANIFEST).write_bytes(manifest.to_bytes())
    rate = dataset.loader_rate(dataset.opened(folder), seconds)
    shutil.rmtree(folder, ignore_errors=True)
    return manifest.size / manifest.count, rate


def _advise(result: Result, now: Epoch, shards: Epoch, options: Options) -> None:
    cause = "the disk" if (now.disk_seconds or 0) > (now.parsing_seconds or 0) else "parsing"
    gain = now.seconds / shards.seconds
    result.advice = (
        f"Most of the time goes to {cause}. Converted, and read with dataconv.Loader, an epoch's "
        f"data comes about {gain:,.0f} times as fast."
    )
    if gain < _WORTH_IT:
        result.advice = "Converting won't make this data load much faster."
    elif now.seconds < 1:
        result.advice = "This data loads in under a second already, so converting will gain little."
    path = result.path if re.fullmatch(r"[\w./-]+", result.path) else f'"{result.path}"'
    flags = f" --resize {options.resize[0]}" if options.resize else ""
    result.command = f"dataconv convert {path} --to shards{flags}"
