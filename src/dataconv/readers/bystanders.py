"""Whether files of a kind that often just lies beside the samples are the samples themselves."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from dataconv.messages import Notes, counted
from dataconv.options import ReadOptions
from dataconv.readers.side_files import is_label_file, names_most, text_of
from dataconv.storage.files import Files

# The readers whose files may be notes, settings, a model's weights or a table's raw recordings.
BYSTANDERS = ("audio", "hdf5", "xlsx", "json", "prose")
_FEW, _FAR_MORE = 5, 9


def contenders(claims: Mapping[str, Files], options: ReadOptions, notes: Notes) -> list[str]:
    """Of the readers that claim files, those whose files could be the samples."""
    files = dict(claims)
    if len(files.get("images", ())) == 1 < len(files) and files.keys() <= {"images", *BYSTANDERS}:
        # It is a cover or a plot, unless all else is one note on it.
        if not all(
            _are_notes(name, own) and len(own) == 1 and not own.mention("train")
            for name, own in files.items()
            if name != "images"
        ):
            del files["images"]
    for name in sorted(("prose", "json"), key=lambda name: len(files.get(name, ()))):
        if name in files and len(files) > 1 and _are_notes(name, files[name]):
            del files[name]
    found = [name for name in BYSTANDERS if name in files]
    for name in found if len(files.get("images", ())) < 2 else ():
        rivals = [own for other, own in files.items() if other != name]
        # Folders of weights or settings, one for each run, look like classes too.
        is_plain = name in ("audio", "prose")
        if (is_plain or len(files[name]) > _FEW) and are_described(files[name], rivals, options):
            return [name]
        if is_plain and _fill_class_folders(files[name], rivals, options):
            return [name]
    usual = [name for name in files if name not in BYSTANDERS]
    for name in found if usual else ():
        if len(files[name]) > max(_FEW, sum(len(files[own]) for own in usual)):
            others = counted(len(files[name]), "other file")
            notes.notice(f"To convert the {others} instead, give --from {name}.")
    return usual or found


def _are_notes(reader: str, files: Files) -> bool:
    is_few = len(files) <= _FEW and not files.mention(".jsonl", ".ndjson")
    return is_few and reader in ("prose", "json")


def _has_features(table: bytes) -> bool:
    """Whether a table has several measurements in a row, besides when a clip starts and ends."""
    header, row = [*table.split(b"\n", 2), b"", b""][:2]
    times = re.findall(rb"(?i)start|end|duration|length|time|offset", header)
    return len(re.findall(rb"(?<![\w.])\d*\.\d+(?![\w.])", row)) - len(times) > 1


def _picks_columns(options: ReadOptions) -> bool:
    return not options.given.isdisjoint({"features", "drop", "group_by"})


def are_described(files: Files, rivals: Sequence[Files], options: ReadOptions) -> bool:
    """Whether the rivals are a few tables of these files' names or labels."""
    paths = [(own, path) for own in rivals for path in own.paths[: _FEW + 1]]
    if len(files) < 2 or not 0 < len(paths) <= _FEW or _picks_columns(options):
        return False
    if all(is_label_file(path, options.labels) for _, path in paths):
        return True
    texts = [text_of(*own) for own in paths]
    return names_most(b"\n".join(texts), files) and not any(map(_has_features, texts))


def _fill_class_folders(files: Files, rivals: Sequence[Files], options: ReadOptions) -> bool:
    count = sum(map(len, rivals))
    if (
        count > _FEW
        or len(files) < _FAR_MORE * count
        or _picks_columns(options)
        or options.labels.label
    ):
        return False
    folders = {path.rpartition("/")[0] for path in files.spread(50)}
    return len(folders) > 1 and 2 * len(files.ending_in((".md",))) < len(files)
