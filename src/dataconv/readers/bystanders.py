"""Whether files of a kind that often just lies beside the samples are the samples themselves."""

from __future__ import annotations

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
    for name in ("prose", "json"):
        is_few = name in files and len(files[name]) <= _FEW
        if is_few and len(files) > 1 and not files[name].mention(".jsonl", ".ndjson"):
            del files[name]
    if (
        len(files) > 1
        and len(files.get("images", ())) == 1
        and files.keys() - {"images"} <= {*BYSTANDERS}
    ):
        del files["images"]  # It is a cover or a plot.
    found = [name for name in BYSTANDERS if name in files]
    for name in found:
        rivals = [own for other, own in files.items() if other != name]
        if are_described(files[name], rivals, options) or _fill_class_folders(
            files[name], rivals, options
        ):
            return [name]
    usual = [name for name in files if name not in BYSTANDERS]
    for name in found if usual else ():
        if len(files[name]) > max(_FEW, sum(len(files[own]) for own in usual)):
            others = counted(len(files[name]), "other file")
            notes.notice(f"To convert the {others} instead, give --from {name}.")
    return usual or found


def _picks_columns(options: ReadOptions) -> bool:
    return not options.given.isdisjoint({"features", "drop", "group_by"})


def are_described(files: Files, rivals: Sequence[Files], options: ReadOptions) -> bool:
    """Whether the rivals are a few tables of these files' names or labels."""
    paths = [(own, path) for own in rivals for path in own.paths[: _FEW + 1]]
    if len(files) < 2 or not 0 < len(paths) <= _FEW or _picks_columns(options):
        return False
    if all(is_label_file(path, options.labels) for _, path in paths):
        return True
    return names_most(b"\n".join(text_of(*own) for own in paths), files)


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
    return len(folders) > 1 and not files.ending_in((".md",))
