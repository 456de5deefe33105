"""A further staging, whose source is the finished samples of the one before it.

Grouping rows and applying a transform need what only a schema settles, such as category numbers.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from dataconv.converter.append import Existing
from dataconv.converter.rules import Rules
from dataconv.converter.staged_source import Staging
from dataconv.options import Options
from dataconv.readers.base import FieldPlan, Found, Part, Plan, Reader, Source


class _Reworker(Reader[bytes]):
    """A part comes loaded, or its detail is the function that a worker calls for its samples."""

    def __init__(self, plan: Plan[bytes]) -> None:
        self._plan = plan

    def __reduce__(self) -> tuple[Any, ...]:
        return _Reworker, (replace(self._plan, parts=()),)

    def inspect(self, source: Source) -> Plan[bytes]:
        return self._plan

    def read(self, plan: Plan[bytes], part: Part) -> Iterator[Found]:
        yield from part.detail()


def restaging(
    before: Staging,
    parts: Iterable[Part],
    fields: Mapping[str, FieldPlan],
    existing: Existing | None,
) -> Staging:
    no_files = before.source.files.pick([])
    source = replace(before.source, files=no_files, others=no_files)
    # Nothing shows whether the user's function has changed, so no earlier run's part may fit.
    plan = Plan(os.urandom(8), parts, fields, before.rules.input, before.rules.label)
    rules = Rules.of(plan, Options(ragged=True), existing.fields if existing else {})
    after = Staging(_Reworker(plan), source, plan, rules, before.skip_bad, before.watch, existing)
    after.skipped, after.first_number = before.skipped, before.first_number + before.parts
    return after
