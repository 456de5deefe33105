"""Which of a source's files no sample came from: each is named, and some stop the run."""

from __future__ import annotations

import os
from bisect import bisect_left
from collections.abc import Collection
from typing import Any

from dataconv.errors import DataconvError
from dataconv.messages import LeftOut, some
from dataconv.readers.base import Plan, Source
from dataconv.readers.side_files import is_given
from dataconv.storage.files import is_clutter, name_of


def unused_others(source: Source, plan: Plan[Any]) -> list[str]:
    """The files that the reader neither claimed nor takes labels from."""
    others, labels = source.others, source.options.labels
    given = {os.path.realpath(path) for path in (labels.label_file, labels.classes) if path}

    def is_used(path: str) -> bool:
        local = is_given(path, labels) and others.tree.local(path)
        return path in plan.side_files or bool(local and os.path.realpath(local) in given)

    return [path for path in others.paths if not is_used(path)]


def refuse_unread_sources(source: Source, plan: Plan[Any]) -> None:
    """A split, file or folder that the user named is never left out by a guess."""
    unused = unused_others(source, plan)
    splits = {path.partition("/")[0] for path in source.named if source.files.named_splits}
    for split in sorted(splits):
        if not any(path.startswith(f"{split}/") for path in source.files.paths):
            given = some(typed for p, typed in source.named.items() if p.startswith(f"{split}/"))
            raise _unread(
                source, f"{split}={given}", [p for p in unused if p.startswith(f"{split}/")]
            )
    if not unused or len(source.named) < 2:
        return
    unread, used = set(unused), sorted([*source.files.paths, *plan.side_files])
    for place, typed in source.named.items():
        if not place.endswith("/"):
            # A shell's wildcard names a README too.
            inside = [place] if place in unread and not is_clutter(name_of(place)) else []
        elif not used[min(bisect_left(used, place), len(used) - 1)].startswith(place):
            inside = [path for path in unused if path.startswith(place)]
        else:
            continue
        if inside:
            raise _unread(source, some([typed]), inside)


def _unread(source: Source, given: str, paths: list[str]) -> DataconvError:
    like = some(map(name_of, source.files.paths[:1]))
    if not paths:
        return DataconvError(
            f"{given}: expected samples like {like}, found none. Check the path and any "
            "--include or --exclude, or take it out of the command."
        )
    return DataconvError(
        f"{given}: expected samples like {like}, found only {some(map(name_of, paths))}. "
        f"To read a file like the others, name it and give --from {source.reader_name}; for "
        "labels, give --label-file. Otherwise take it out of the command."
    )


def unread_files(source: Source, plan: Plan[Any], read: Collection[str] | None) -> list[LeftOut]:
    """The files that the account lacks so far. `read` are those of all parts, unless all are."""
    passed_over = [] if read is None else [p for p in source.files.paths if p not in read]
    named = {name for entry in source.notes.left_out for name in entry.names}
    named.update(plan.side_files)

    def lacking(paths: list[str]) -> list[str]:
        return [path for path in paths if path not in named and name_of(path) not in named]

    return [
        LeftOut("file", "unlike the samples", lacking(unused_others(source, plan))),
        LeftOut("file", "with no samples", lacking(passed_over)),
    ]
