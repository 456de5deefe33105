"""A Dataset, an iterable, a DataFrame or plain data as the source."""

from __future__ import annotations

import importlib
import os
import pickle
import re
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from dataconv.errors import BadSample, DataconvError, UsageError, naming_file
from dataconv.fields import BOX_LABELS, LABEL
from dataconv.messages import LeftOut, Notes
from dataconv.readers.base import PART_BYTES, FieldPlan, Found, Part, Plan, Reader, Source
from dataconv.readers.class_numbers import MOST_CLASSES, names_by_number
from dataconv.readers.objects import structure
from dataconv.readers.objects.batches import batches_of
from dataconv.readers.objects.detection import until_boxes
from dataconv.readers.objects.extract import Extractor, Step, count_of, is_indexed, records_of
from dataconv.readers.objects.records import is_single, keyed, members_of
from dataconv.readers.objects.structure import Samples
from dataconv.readers.objects.values import ArrayLike, is_array, is_instance
from dataconv.readers.splits import split_in
from dataconv.readers.table_columns import TABLE_OPTIONS
from dataconv.storage import system

_REFERENCE = re.compile(r"((?:\w\w+|[^\W\d])(?:\.\w+)*|.+\.py):(\w+)")
_TIMED = 4
# A container with more items holds samples, rather than the arrays of a set.
_MOST_ARRAYS, _MOST_COLUMNS = 256, 12
_MOST_IN_A_PART = 256
# Workers take some seconds to import torch, and each holds a copy of the Dataset.
_WORTH_WORKERS_SECONDS = 20
_LARGEST_COPY = 200_000_000


def is_paths(source: object) -> bool:
    items = source.values() if isinstance(source, Mapping) else source
    many = isinstance(source, Mapping | list | tuple)
    return all(isinstance(item, str | os.PathLike) for item in (items if many else [source]))  # type: ignore[attr-defined]


def resolve_reference(source: Any, calls: bool = True) -> Any:
    """What `my_module:make_dataset` stands for, or gives when called. Any other source stays."""
    text = source[0] if isinstance(source, list) and len(source) == 1 else source
    if (
        not isinstance(text, str)
        or os.path.exists(text)
        or not (match := _REFERENCE.fullmatch(text))
    ):
        return source
    module, name = match.groups()
    folder = os.path.abspath(os.path.dirname(module))
    module = os.path.basename(module).removesuffix(".py")
    if folder not in sys.path:
        sys.path.insert(0, folder)
    try:
        thing = getattr(importlib.import_module(module), name)
    except (ModuleNotFoundError, AttributeError) as error:
        raise UsageError(
            f"{text}: {error} (looked in {folder}, and among the packages)."
        ) from error
    is_maker = isinstance(thing, type) or (callable(thing) and not is_indexed(thing))
    return thing() if calls and is_maker else thing


class PythonReader(Reader[None]):
    """It reads in this process. Only a slow Dataset is copied to the workers."""

    understands = TABLE_OPTIONS | {"label", "label_from", "each"}

    def inspect(self, source: Source) -> Plan[None]:
        selection = source.options.selection
        are_batches = selection.each == "batch"
        if is_instance(source.thing, "torch.utils.data", "DataLoader") and not are_batches:
            raise UsageError(
                "Expected samples, found a DataLoader of batches. Give its .dataset, or "
                'each="batch".'
            )
        thing = _with_arrays(source.thing, source.notes)
        with naming_file(source.name):
            found = _batches_by_split(thing) if are_batches else {}
            parts = _parts_of_batches if found else _parts
            found = found or structure.find_samples(thing, selection, source.notes)
        classes = next(filter(None, (_classes_of(own.rows) for own in found.values())), None)
        fields = {LABEL: FieldPlan(classes=classes)}
        return Plan(None, parts(source, found, fields), fields)

    def read(self, plan: Plan[None], part: Part) -> Iterator[Found]:
        copy, numbers, roles = part.detail
        data = _loaded(copy, copy.stat().st_mtime_ns)
        return batches_of(keyed(records_of(data, numbers), "", numbers.start), roles)


def _parts(
    source: Source, found: dict[str, Samples], fields: Mapping[str, FieldPlan]
) -> Iterator[Part]:
    is_open = source.options.selection.each is None
    extractor = Extractor(source.options, source.notes, fields=fields, may_get_batches=is_open)
    total = sum(map(count_of, found.values())) or 1
    with naming_file(source.name):
        for split, samples in found.items():
            if structure.is_dataset(samples.rows) and is_indexed(samples.rows):
                yield from _dataset_parts(source, samples.rows, split, total, extractor)
            else:
                steps = ((split, *step) for step in extractor.of_samples(samples, ""))
                yield from extractor.parts(source.files, steps, count_of(samples) / total)


def _with_arrays(thing: Any, notes: Notes, depth: int = 0) -> Any:
    """The source with other libraries' arrays wrapped, and h5py's groups as dicts."""
    if is_instance(thing, "h5py", "HLObject"):
        names = [f"{thing.name.rstrip('/')}/{name}" for name in thing.attrs]
        notes.leave_out(LeftOut("attribute", "of the HDF5 file", names))
        if getattr(thing, "shape", None) == ():
            return thing[()]
    if depth < 4 and isinstance(thing, Mapping) and len(thing) <= _MOST_ARRAYS:
        return {name: _with_arrays(value, notes, depth + 1) for name, value in thing.items()}
    if depth < 4 and type(thing) in (tuple, list) and len(thing) <= _MOST_COLUMNS:
        if not all(map(is_single, thing)):
            return type(thing)(_with_arrays(item, notes, depth + 1) for item in thing)
    is_known = is_array(thing) or structure.is_frame(thing) or structure.is_sequence(thing)
    if not is_known and hasattr(thing, "dtype") and getattr(thing, "shape", None):
        # A Dataset may have a shape and a dtype too, but doesn't give rows for a slice.
        with suppress(Exception):
            if (first := np.asarray(thing[:1])).shape == (1, *thing.shape[1:]):
                return ArrayLike(thing, first.dtype)
    return thing


def _batches_by_split(thing: Any) -> dict[str, Samples]:
    """Each split's batches as its `rows`. It is empty if the source itself is one batch."""

    def are_batches(items: Any) -> bool:
        if isinstance(items, tuple):
            return all(isinstance(item, tuple | Mapping) for item in items)
        return isinstance(items, list) or structure.is_dataset(items)

    splits = thing if isinstance(thing, Mapping) else {"": thing}
    if not all(map(are_batches, splits.values())):
        return {}
    if isinstance(thing, Mapping) and not all(
        re.fullmatch(r"[A-Za-z][\w-]*", str(name))
        and (split_in(name) or structure.is_dataset(items))
        for name, items in thing.items()
    ):
        return {}
    return {name if len(splits) > 1 else "": Samples(v, v) for name, v in splits.items()}


def _lists_columns(batch: Any, loader: Any, notes: Notes) -> bool:
    """Whether a batch is the `[x, y]` that a DataLoader makes of `(x, y)`."""
    if not isinstance(batch, list):
        return False
    if getattr(getattr(loader, "collate_fn", None), "__name__", "") == "default_collate":
        return not all(isinstance(item, str | bytes) for item in batch)
    if not any(map(is_array, batch)):
        return False
    if len(batch) > 3 and len({getattr(item, "ndim", 0) for item in batch}) == 1:
        return False
    notes.guess("each batch is a list of fields, as [x, y]", "tuples as samples")
    return True


def _parts_of_batches(
    source: Source, found: dict[str, Samples], fields: Mapping[str, FieldPlan]
) -> Iterator[Part]:
    extractor = Extractor(source.options, source.notes, fields=fields)

    def steps(split: str, batches: Samples) -> Iterator[Step]:
        first, total, lists_columns = 0, count_of(batches), False
        for number, batch in enumerate(records_of(batches.rows)):
            # The first decides, as a short last list of samples would look the same.
            if not number:
                lists_columns = _lists_columns(batch, batches.rows, source.notes)
            with naming_file(", ".join(filter(None, [source.name, split, f"batch {number}"]))):
                if isinstance(batch, BadSample):
                    raise batch
                samples = structure.samples_in_batch(
                    tuple(batch) if lists_columns else batch, source.options.selection, source.notes
                )
                # A generator may fill the same arrays again for its next batch.
                for item, _ in extractor.of_samples(samples, "", first):
                    yield split, deepcopy(item), (number + 1) / total if total else 0
            first += count_of(samples)

    for split, batches in found.items():
        yield from extractor.parts(source.files, steps(split, batches), 1 / len(found))


def _dataset_parts(
    source: Source, data: Any, split: str, total: int, extractor: Extractor
) -> Iterator[Part]:
    """The parts of a map-style Dataset. `total` is the number of samples in all splits."""
    records = records_of(data)
    examples = list(islice(records, 1))
    start = time.perf_counter()
    examples += islice(records, _TIMED)
    seconds = (time.perf_counter() - start) / _TIMED * len(data)
    extractor.classes = _classes_of_boxes(data)
    roles = extractor.roles_of_records(until_boxes(examples, records), "a sample")
    size = sum(getattr(value, "nbytes", 0) for value in members_of(examples[0]).values())
    step = max(1, min(max(_MOST_IN_A_PART, len(data) // 1000), 2 * PART_BYTES // (size + 64)))
    workers, copy = source.options.workers, None
    has_workers = not source.options.scheduler and (workers or system.usable_cpus()) > 1
    if has_workers and (workers or seconds > _WORTH_WORKERS_SECONDS):
        copy = _copied(data, source.scratch / f"dataset-{split}", source.notes)
    for first in range(0, len(data), step):
        numbers = range(first, min(len(data), first + step))
        share = len(numbers) / total
        if copy is not None:
            yield Part(source.files, split, (copy, numbers, roles), share, fields=extractor.fields)
        else:
            loaded = batches_of(keyed(records_of(data, numbers), "", first), roles).__iter__
            yield Part(source.files, split, first, share, loaded, extractor.fields)


def _innermost(data: Any) -> Any:
    while any(is_instance(data, "torch.utils.data", name) for name in ("Subset", "DataLoader")):
        data = data.dataset
    return data


def _classes_of_boxes(data: Any) -> dict[str, list[str]]:
    """The names for `1.labels` in torchvision's own Datasets. A subclass may number them anew."""
    data, wrappers = _innermost(data), "torchvision.tv_tensors._dataset_wrapper"
    is_wrapped = is_instance(data, wrappers, "VisionDatasetTVTensorWrapper")
    own = getattr(type(data._dataset if is_wrapped else data), "__getitem__", None)
    names: dict[int, str] = {}
    if getattr(own, "__qualname__", "") == "VOCDetection.__getitem__" and is_wrapped:
        names = dict(enumerate(getattr(sys.modules[wrappers], "VOC_DETECTION_CATEGORIES", ())))
    elif getattr(own, "__qualname__", "") == "CocoDetection.__getitem__":
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            names = {int(number): str(cat["name"]) for number, cat in data.coco.cats.items()}
    if not names or not 0 <= min(names) <= max(names) < MOST_CLASSES:
        return {}
    return {f"1.{BOX_LABELS}": names_by_number(names)}


def _classes_of(data: Any) -> list[str] | None:
    data = _innermost(data)
    classes = getattr(data, "classes", None)
    is_list = isinstance(classes, list | tuple) and all(isinstance(name, str) for name in classes)
    return list(classes) if is_list and classes and len(set(classes)) == len(classes) else None


class _BoundedFile:
    def __init__(self, file: Any) -> None:
        self.file = file

    def write(self, data: Any) -> int:
        if self.file.tell() + memoryview(data).nbytes > _LARGEST_COPY:
            raise OverflowError("it holds too much data to copy")
        return int(self.file.write(data))


def _copied(data: Any, path: Path, notes: Notes) -> Path | None:
    # Unlike pickle, this carries classes from a notebook or script, which no worker can import.
    import cloudpickle

    try:
        with path.open("wb") as file:
            cloudpickle.dump(data, _BoundedFile(file))
    except Exception as error:
        notes.notice(f"The Dataset is read in one process, as it can't go to others ({error}).")
        return None
    return path


@lru_cache(maxsize=1)
def _loaded(path: Path, changed: int) -> Any:
    try:
        return pickle.loads(path.read_bytes())
    except Exception as error:
        raise DataconvError(
            f"A worker can't load the Dataset ({error!r}). Give workers=1 to do without."
        ) from error
