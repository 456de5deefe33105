"""`convert(transform=f)`: f is applied to each input once, and its result is stored instead."""

from __future__ import annotations

import os
import pickle
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import cloudpickle
import numpy as np
import torch

from dataconv import columns
from dataconv.converter.append import Existing
from dataconv.converter.chunks import Chunk, without_hidden
from dataconv.converter.rework import restaging
from dataconv.converter.schema import Schema
from dataconv.converter.staged_source import Staging
from dataconv.errors import BadSample, DataconvError, UsageError
from dataconv.fields import KEY, Decoding, kind_of
from dataconv.loading.buffer import Buffer
from dataconv.loading.collate import to_tensors
from dataconv.loading.known_steps import flattened
from dataconv.loading.pil_or_tensor import as_pil, expects_pil
from dataconv.readers.base import PART_BYTES, FieldPlan, Found, Part, plans_of_stored
from dataconv.readers.objects.values import describe, to_value
from dataconv.storage.locations import Location, write_whole

# The parts must not depend on the workers, as the last digits of the statistics depend on them.
_FEWEST_PARTS, _MOST_IN_A_PART, _TIMED = 32, 4096, 4
# Each worker takes some seconds to import torch.
_WORTH_WORKERS_SECONDS = 10

Transform = Callable[[Any], Any]


@dataclass(frozen=True)
class _Samples:
    """Some of a chunk's samples. `main` names their input."""

    schema: Schema
    main: str
    chunk: Chunk
    start: int
    stop: int

    def transformed(self, transform: Transform) -> Iterator[Found]:
        batch = without_hidden(self.schema.load(self.chunk, self.start, self.stop))
        field = self.schema.fields[self.main]
        kind, inputs = kind_of(field), Buffer({self.main: batch.pop(self.main)})
        wants_pil = expects_pil(list(flattened(transform)), field)
        rows: list[int] = []
        results: list[Any] = []
        size = 0
        for row, key in enumerate(columns.strings_of(batch[KEY])):
            x = to_tensors(kind.decode(inputs, self.main, np.array([row]), Decoding()), None)[0]
            try:
                result = _result(transform, as_pil(x) if wants_pil else x)
            except BadSample as bad:
                yield bad.within(key)
                continue
            if results and (size > 2 * PART_BYTES or _form(result) != _form(results[0])):
                yield self._batch(batch, rows, results)
                rows, results, size = [], [], 0
            rows.append(row)
            results.append(result)
            size += len(result) if isinstance(result, str) else result.nbytes
        if results:
            yield self._batch(batch, rows, results)

    def _batch(self, others: columns.Batch, rows: list[int], results: list[Any]) -> columns.Batch:
        x = (columns.from_strings if isinstance(results[0], str) else columns.from_arrays)(results)
        return {self.main: x} | columns.take_batch(others, np.array(rows))

    def in_a_worker(self, copy: Location) -> Iterator[Found]:
        return self.transformed(_loaded(copy))


def _form(result: Any) -> object:
    return None if isinstance(result, str) else (result.ndim, result.dtype)


def _result(transform: Transform, x: Any) -> Any:
    given = describe(x)
    try:
        with torch.no_grad():
            result = transform(x)
    except (BadSample, UsageError):
        raise
    except Exception as error:
        hint = ""
        if getattr(x, "dtype", None) in (torch.int16, torch.int32):
            hint = '. For audio as floats from -1 to 1, give dtype="float32"'
        raise BadSample(
            f"the transform raised {type(error).__name__}: {error} (its x was {given}){hint}"
        ) from None
    if hasattr(result, "keys") or (isinstance(result, tuple) and any(map(np.ndim, result))):
        example = f"[{next(iter(result))!r}]" if hasattr(result, "keys") and result else "[0]"
        raise UsageError(
            f"transform: expected it to return one tensor, array, list of numbers or string; found "
            f"a {type(result).__name__}. Return one member, as in lambda x: f(x){example}."
        )
    # An empty list says nothing of its dtype, and most lists are of tokens.
    value = (
        np.empty(0, np.int64)
        if isinstance(result, list) and not result
        else to_value(result, set())
    )
    if isinstance(value, bytes):
        return np.frombuffer(value, np.uint8)
    # A model may fill the same tensor again for its next sample.
    return value if isinstance(value, str) else value.copy()


@lru_cache(maxsize=1)
def _loaded(copy: Location) -> Transform:
    try:
        transform: Transform = pickle.loads(copy.read_bytes())
    except Exception as error:
        raise DataconvError(
            f"A worker can't load the transform ({error!r}). Give workers=1 to do without."
        ) from error
    return transform


def transformed(
    inputs: Staging,
    schema: Schema,
    transform: Transform,
    folder: Location,
    has_workers: bool,
    existing: Existing | None,
) -> Staging:
    """Workers get a copy of the transform in `folder`."""
    main = inputs.rules.input
    if followers := [n for n, own in schema.fields.items() if n != main and own.is_spatial]:
        raise UsageError(
            f"transform changes only {main}, which would leave {', '.join(followers)} behind. Give "
            "dataconv.open transforms= instead, or convert a Dataset that changes both."
        )
    plans = plans_of_stored(schema.fields, main) | {main: FieldPlan()}
    parts = _parts(inputs, schema, transform, folder if has_workers else None)
    return restaging(inputs, parts, plans, existing)


def _parts(
    inputs: Staging, schema: Schema, transform: Transform, folder: Location | None
) -> Iterator[Part]:
    total, options = sum(chunk.kept for chunk in inputs.chunks), inputs.source.options
    step = min(_MOST_IN_A_PART, -(-total // _FEWEST_PARTS))
    no_files, copy = inputs.source.files.pick([]), None
    for number, chunk in enumerate(inputs.chunks):
        starts = sorted(
            {*range(0, chunk.kept, step), *([] if number else [min(_TIMED, chunk.kept - 1)])}
        )
        for start, stop in zip(starts, [*starts[1:], chunk.kept], strict=True):
            samples = _Samples(schema, inputs.rules.input, chunk, start, stop)
            part = Part(no_files, chunk.split, None, (stop - start) / total)
            if copy is not None:
                yield replace(part, detail=partial(samples.in_a_worker, copy))
            elif number or start:
                yield replace(part, loaded=partial(samples.transformed, transform))
            else:
                # The first samples show whether the rest is worth workers.
                began, found = time.perf_counter(), list(samples.transformed(transform))
                is_slow = (time.perf_counter() - began) * total / stop > _WORTH_WORKERS_SECONDS
                if folder and (is_slow or options.workers or options.scheduler):
                    copy = _copied(transform, folder, inputs)
                yield replace(part, loaded=found.__iter__)


def _copied(transform: Transform, folder: Location, inputs: Staging) -> Location | None:
    try:
        if torch.cuda.is_initialized() and not inputs.source.options.workers:  # type: ignore[no-untyped-call]
            raise ValueError("each would take the GPU's memory; give workers to have them anyway")
        data = cloudpickle.dumps(transform)
    except Exception as error:
        inputs.source.notes.notice(
            f"The transform runs in one process, as it can't go to others ({error})."
        )
        return None
    copy = folder / f"transform-{os.urandom(6).hex()}"
    write_whole(copy, lambda file: file.write(data))
    return copy
