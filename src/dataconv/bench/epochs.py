"""An epoch's time: measured for a dataset, and predicted for a source from a trial conversion."""

from __future__ import annotations

import io
import shutil
import time
import warnings
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import DataLoader, Subset

from dataconv.bench.disk import read_cold
from dataconv.bench.report import BLOCK_SIZES, Epoch, Result
from dataconv.codecs.audio import decode_audio
from dataconv.codecs.image import IMAGE_FORMATS
from dataconv.converter.changes import SourceWatch
from dataconv.converter.chunks import Chunk
from dataconv.converter.groups import grouped
from dataconv.converter.rules import Rules
from dataconv.converter.schema import Schema
from dataconv.converter.shard_task import (
    Cut,
    Destination,
    Written,
    output_size,
    plan_shards,
    write_shard,
)
from dataconv.converter.staged_source import Staging
from dataconv.converter.stored_options import as_flags
from dataconv.converter.write import manifest_of
from dataconv.errors import DataconvError
from dataconv.fields import AudioKind
from dataconv.formats import FORMATS
from dataconv.loading.dataset import ConvertedDataset, open
from dataconv.loading.loader import Loader
from dataconv.manifest import MANIFEST, read_manifest
from dataconv.messages import shell_word, show_size
from dataconv.options import Options
from dataconv.readers.arrays import PickleReader
from dataconv.readers.base import FieldPlan, Plan, Reader, Source
from dataconv.readers.images import ImageReader
from dataconv.readers.plugin import RecordLayout
from dataconv.storage import system

_CACHED_BYTES = 64_000_000
_MOST_COLD_BYTES = 1_000_000_000
_CROP = 224

_TRIAL_BYTES = 8_000_000
_LARGEST_PICKLE = 500_000_000
_WORTH_IT = 1.5
_OPENING_SEEKS = 2


def measure_dataset(result: Result, folder: Path, seconds: float) -> None:
    manifest = read_manifest(folder)
    count, sample_bytes, share = manifest.count, manifest.size / manifest.count, seconds / 5
    readable = share * result.sequential_mb_s * 1e6

    def evicted() -> ConvertedDataset:
        if not all([system.evict(str(folder / file.path)) for file in manifest.files]):  # noqa: C419
            result.cold = False
        return _opened(folder)

    def first(data: ConvertedDataset, size: float) -> Subset[Any]:
        return Subset(data, range(max(1, min(count, int(size / sample_bytes)))))

    some = first(_opened(folder), min(_CACHED_BYTES, readable / 2))
    rates = {"Loader, cached": _loader_rate(some, share / 2)}
    rates["DataLoader, cached"] = _rate(
        DataLoader(some, _batch_size(some), True), share / 2, again=True
    )
    # Mapped pages can't be evicted.
    del some
    size = min(_MOST_COLD_BYTES, readable, rates["Loader, cached"] * share * sample_bytes)
    some = first(evicted(), size)
    rates["Loader, cold"] = _rate(Loader(some, _batch_size(some), True), 2 * share)
    del some
    rates["DataLoader, cold"] = _rate(
        DataLoader(evicted(), 16 if result.kind == "hdd" else 64, True), share
    )

    result.samples = count
    result.epochs = [
        Epoch(way, rates[way], count / rates[way]) for way in sorted(rates, reverse=True)
    ]
    if (gain := rates["Loader, cold"] / rates["DataLoader, cold"]) > 2:
        result.advice = (
            f"While the data isn't cached, dataconv.Loader reads it {gain:,.0f} times as fast as a "
            "DataLoader. That is every epoch if the dataset is larger than your memory."
        )


def _opened(folder: Path) -> ConvertedDataset:
    manifest = read_manifest(folder)
    main = manifest.fields[manifest.input]
    return open(folder, crop=_CROP if main.is_image and None in main.shape else None)


def _batch_size(data: Subset[Any] | ConvertedDataset) -> int:
    return 256 if getattr(data[0][0], "nbytes", 0) < 50_000 else 32


def _loader_rate(data: Subset[Any] | ConvertedDataset, seconds: float) -> float:
    loader = Loader(data, _batch_size(data), True)
    next(iter(loader))
    return _rate(loader, seconds, again=True)


def _rate(loader: Iterable[Any], seconds: float, again: bool = False) -> float:
    """Samples a second, over one epoch of at most `seconds`; with `again`, over `seconds`."""
    count, start = 0, time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        while not count or (again and time.perf_counter() - start < seconds):
            for batch in loader:
                count += len(batch[0])
                if time.perf_counter() - start > seconds:
                    break
    return count / (time.perf_counter() - start)


def measure_source(
    result: Result, reader: Reader[Any], source: Source, options: Options, seconds: float
) -> None:
    files, plan = source.files, reader.inspect(source)
    paths = {local: path for path in files.paths if (local := files.tree.local(path))}
    if plan.has_file_per_sample and paths:
        read, took, cold = read_cold(list(paths), seconds / 3)
        result.cold &= cold
        count, disk = len(files), float(np.mean(took))
        parsing = _parsing_seconds(_plain_parser(reader, plan, options), read, seconds / 12)
        tried = {paths[local] for local in read}
        source = replace(source, files=files.where(tried.__contains__))
        chunks, schema, _ = _staged(reader, source, reader.inspect(source), options, seconds / 8)
    else:
        size = sum(files.stamp(path)[0] for path in files.spread(100)) * max(1, len(files) / 100)
        if isinstance(reader, PickleReader) and size / len(files) > _LARGEST_PICKLE:
            raise DataconvError(f"a pickle of {show_size(size / len(files))} takes too long to try")
        start = time.perf_counter()
        chunks, schema, share = _staged(reader, source, plan, options, seconds / 4)
        tried_count = sum(chunk.kept for chunk in chunks)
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
        sample_bytes, rate = _trial(chunks, schema, format, source.scratch / format, seconds / 20)
        parts = (
            count * sample_bytes / block_rate + _OPENING_SEEKS / result.random_iops,
            count / rate,
        )
        result.epochs.append(Epoch(f"as {format}", count / sum(parts), sum(parts), *parts))
    _advise(result, now, result.epochs[1], options)


def _parsing_seconds(parse: Callable[[bytes], object], paths: list[str], seconds: float) -> float:
    """What a plain `__getitem__` takes for a file that is in memory."""
    took = []
    for path in paths:
        data, start = Path(path).read_bytes(), time.perf_counter()
        with suppress(Exception):  # A bad sample is the conversion's to report.
            parse(data)
        took.append(time.perf_counter() - start)
        if sum(took) > seconds and len(took) > 2:
            break
    return float(np.mean(took[1:] or took))


def _plain_parser(
    reader: Reader[Any], plan: Plan[Any], options: Options
) -> Callable[[bytes], object]:
    """How a user's own Dataset would parse one of these files."""
    if plan.fields.get(plan.input, FieldPlan()).kind == AudioKind.name:
        return decode_audio
    if isinstance(plan.layout, RecordLayout):
        return lambda data: list(plan.layout.parser.records(data))
    return partial(_open_image, options.resize) if isinstance(reader, ImageReader) else _split_text


def _open_image(resize: tuple[int, ...] | None, data: bytes) -> object:
    from PIL import Image

    image = Image.open(io.BytesIO(data), formats=IMAGE_FORMATS)
    if resize and min(image.size):
        width, height = (resize[0] * n // min(image.size) for n in image.size)
        return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))
    return np.asarray(image)


def _split_text(data: bytes) -> object:
    cells = data.replace(b",", b" ").replace(b";", b" ").split()
    return np.array([float(cell) for cell in cells if cell[0] in b"+-.0123456789"], np.float32)


def _staged(
    reader: Reader[Any], source: Source, plan: Plan[Any], options: Options, seconds: float
) -> tuple[list[Chunk], Schema, float]:
    """Stage as much as there is time for. The number is its share of the source."""
    rules = Rules.of(plan, replace(options, ragged=True), {})
    staging = Staging(reader, source, plan, rules, skip_bad=True, watch=SourceWatch(source))
    end = time.perf_counter() + seconds
    with closing(staging.run(source.scratch)) as steps:
        for _ in steps:
            size = sum(sum(chunk.sizes.values()) for chunk in staging.chunks)
            if size and (size > _TRIAL_BYTES or time.perf_counter() > end):
                break
    schema, share = staging.conclude(is_whole=False), min(1, staging.share) or 1
    if options.group_by:
        staging = grouped(staging, schema, None)
        list(staging.run(source.scratch))
        schema = staging.conclude(is_whole=False)
    return staging.chunks, schema, share


def _trial(
    chunks: list[Chunk], schema: Schema, format: str, folder: Path, seconds: float
) -> tuple[float, float]:
    """Write a trial dataset. Return its bytes a sample, and the Loader's rate once it is cached."""
    own = [chunk for chunk in chunks if chunk.split == chunks[0].split]
    # A few samples would show the cost of starting an epoch, not that of a batch.
    own *= min(30, int(_TRIAL_BYTES // output_size(own, schema, format)) + 1)
    folder.mkdir()
    written = Written()
    cuts = [Cut(chunk, 0, chunk.kept) for chunk in own]
    for task in plan_shards(cuts, schema, Destination(format, 2**40, folder, folder), 0, 0):
        shard = write_shard(task)
        written.add(shard.statistics, shard.files)
    manifest = manifest_of(written, format, task.shard.fields)
    (folder / MANIFEST).write_bytes(manifest.to_bytes())
    rate = _loader_rate(_opened(folder), seconds)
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
    flags = as_flags(options.given)
    result.command = f"dataconv convert {shell_word(result.path)} --to shards {flags}".rstrip()
