"""Where the labels of a folder of files come from: class folders, file names or a label file."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from dataconv.errors import BadSample, DataconvError, UsageError
from dataconv.messages import some
from dataconv.options import LabelOptions
from dataconv.readers.base import Source
from dataconv.readers.delimited.cells import Label, Syntax, parse_labels
from dataconv.readers.label_table import locate_label_file, read_label_file
from dataconv.readers.splits import split_in
from dataconv.storage.files import Files, Tree, name_of, stem_of

_LABEL_TABLE = re.compile(
    r"(?:^|/)(?:[^/]*[\W_])?(?:labels?|targets?|annotations?|classes)(?:[\W_][^/0-9]*)?"
    r"\.(?:csv|tsv|txt|npy)$",
    re.IGNORECASE,
)
_NUMBERED = r"[^\W\d_]*\d[^\W_]*"
_NAME_PATTERNS = (
    r"^([^\W_]+|[^0-9]+?)[\W_]+\(?[0-9]+\)?$",  # cat.12 and 0_12
    r"^[0-9]+[\W_]+([^0-9]+)$",  # 12_cat
    rf"^(?:{_NUMBERED}[\W_]+)+([^\W\d_]+)(?:[\W_]+{_NUMBERED})*$",  # subject1_walk_12
)
_LOOSE_NAME_PATTERNS = (r"^([^0-9]+?)[0-9]+$", r"^(-?[^\W_]+)[\W_]")


def is_given(path: str, options: LabelOptions) -> bool:
    """Whether a file is what --label-file or --classes names."""
    given = filter(None, (options.label_file, options.classes))
    return any(name_of(path) == name_of(other.replace("\\", "/")) for other in given)


def is_label_file(path: str, options: LabelOptions) -> bool:
    return is_given(path, options) or _LABEL_TABLE.search(path) is not None


def without_label_tables(files: Files) -> Files:
    """Leave out the files that are named like tables of labels, if they are few."""
    if not files.mention("label", "target", "annotation", "classes"):
        return files
    rest = files.where(lambda path: not _LABEL_TABLE.search(path))
    return rest if len(files) - len(rest) <= min(3, len(rest) // 2) else files


class FoundLabels(NamedTuple):
    """A label for each file, or None for all; and the label files that they come from."""

    labels: list[Label] | None
    files: tuple[str, ...] = ()


def find_labels(source: Source, splits: Sequence[str]) -> FoundLabels:
    """Try the flags, class folders, a label file and file names, in that order.

    A whole split may go without labels, but a single file without one is a bad sample.
    """
    options = source.options.labels
    if options.label_file is not None:
        return _from_table(source, splits, *locate_label_file(source, options.label_file))
    if options.label_regex is not None:
        texts, expected = _search(source, options.label_regex), "its path to match"
        return FoundLabels(_from_texts(source, splits, texts, f"{expected} {options.label_regex}"))
    if options.label_from == "header":
        raise UsageError("--label-from header: these files have no label line. Choose another.")
    if options.label_from == "none":
        return FoundLabels(None)
    by_path = options.label is None or options.label_from is not None
    if by_path and options.label_from != "filename":
        if labels := _from_folders(source, splits, options.label_from == "folder"):
            return FoundLabels(labels)
    if options.label_from is None and (table := _named_table(source) or _table_of_names(source)):
        source.notes.guess(f"{table} is the label file", "--label-file, --label-from")
        return _from_table(source, splits, source.others.tree, table)
    if by_path and (labels := _from_file_names(source, splits)):
        return FoundLabels(labels)
    if options.label is not None:
        raise UsageError("--label names a column of a label file. Give --label-file too.")
    if source.wants_labels and all("/" in source.files.key(p) for p in source.files.paths):
        return FoundLabels(_from_folders(source, splits, required=True))
    source.notes.guess("the samples have no labels", "--label-from, --label-regex, --label-file")
    return FoundLabels(None)


def _named_table(source: Source) -> str | None:
    """The one file beside the samples that is named like a table of labels."""
    tables = [path for path in source.others.paths if _LABEL_TABLE.search(path)]
    return tables[0] if len(tables) == 1 and stem_of(tables[0]) != "classes" else None


def _table_of_names(source: Source) -> str | None:
    """The one table beside the samples that names most of them."""
    tables = source.others.ending_in((".csv", ".tsv", ".txt"))
    stems = [stem_of(path).encode(errors="replace") for path in source.files.spread(9)]
    found = []
    for path in tables.paths if len(tables) <= 5 else ():
        text = tables.head(path, 1 << 28).replace(b"\0", b"")
        cells = (rb"(?<![\w.-])%b(\.[A-Za-z]\w+)?(?![\w.-])" % re.escape(stem) for stem in stems)
        if 2 * sum(re.search(cell, text) is not None for cell in cells) > len(stems):
            found.append(path)
    return found[0] if len(found) == 1 else None


def _from_table(source: Source, splits: Sequence[str], tree: Tree, path: str) -> FoundLabels:
    labels = read_label_file(source, tree, path)
    expected = f"a label for it in {tree.show(path)}"
    return FoundLabels(_complete(source, splits, labels, expected), (path,))


def _from_folders(source: Source, splits: Sequence[str], required: bool) -> list[Label] | None:
    """The first level of folders that varies; if none does and they are `required`, the last."""
    paths = source.files.paths
    owners = {path.rpartition("/")[0]: split for path, split in zip(paths, splits, strict=True)}
    folders = {folder: [name for name in folder.split("/") if name] for folder in owners}
    if source.files.named_splits:
        folders = {folder: names[1:] for folder, names in folders.items()}
    # A level names the splits if it does so everywhere: a class may itself be called train.
    for place in reversed(range(max(map(len, folders.values())))):
        deep = [folder for folder, names in folders.items() if len(names) > place]
        if all(split_in(folders[folder][place]) == owners[folder] for folder in deep):
            for folder in deep:
                del folders[folder][place]
    depth = max(map(len, folders.values()))
    levels = [{names[n] for names in folders.values() if len(names) > n} for n in range(depth)]
    level = next((n for n, names in enumerate(levels) if len(names) > 1), None)
    if level is None and required:
        if not depth:
            raise DataconvError(
                f"{source.name}: expected a folder for each class, found files such as {paths[0]}. "
                "Choose another --label-from."
            )
        level = depth - 1
    if level is None:
        return None
    classes = {f: names[level] if len(names) > level else None for f, names in folders.items()}
    labels: list[Label] = [classes[path.rpartition("/")[0]] for path in paths]
    if source.options.labels.label_dtype not in (None, "str"):
        texts = [label if isinstance(label, str) else None for label in labels]
        return _from_texts(source, splits, texts, "it in a class folder")
    source.notes.guess(f"labels are the folders {some(sorted(levels[level]))}", "--label-from")
    return _complete(source, splits, labels, "it in a class folder")


def _from_file_names(source: Source, splits: Sequence[str]) -> list[Label] | None:
    asked = source.options.labels.label_from == "filename"
    paths = source.files.paths
    probes = [stem_of(path) for path in source.files.spread(50)]
    for pattern in _NAME_PATTERNS + _LOOSE_NAME_PATTERNS * asked:
        if 2 * sum(re.search(pattern, stem) is not None for stem in probes) < len(probes):
            continue
        found = [re.search(pattern, stem_of(path)) for path in paths]
        texts = [match and match[1] for match in found]
        counts = Counter(text for text in texts if text)
        repeated = 2 <= len(counts) <= counts.total() // 2
        if asked or (repeated and not all(map(split_in, counts))):
            example = next(n for n, text in enumerate(texts) if text)
            source.notes.guess(
                f"labels are in the file names: {texts[example]} in {name_of(paths[example])}",
                "--label-from, --label-regex",
            )
            return _from_texts(source, splits, texts, "a label in its name")
    if asked:
        raise DataconvError(
            f"{source.name}: expected names such as cat.12.txt or 3_12.txt, found {paths[0]}. "
            "Say where the label is with --label-regex, as in --label-regex '_(\\d+)$'."
        )
    return None


def _search(source: Source, regex: str) -> list[str | None]:
    """The first group of a match in each file's name, else its stem, else its path."""
    pattern = re.compile(regex)
    texts = []
    for path in source.files.paths:
        key = source.files.key(path)
        places = [name_of(key), stem_of(key), key, os.path.splitext(key)[0]]
        if source.options.labels.label_from == "folder":
            places = [key.rpartition("/")[0]]
        match = next(filter(None, map(pattern.search, places)), None)
        texts.append(match and match[min(1, pattern.groups)])
    return texts


def _from_texts(
    source: Source, splits: Sequence[str], texts: Sequence[str | None], expected: str
) -> list[Label]:
    values = iter(
        parse_labels(
            [[text] for text in texts if text], source.options.labels.label_dtype, Syntax()
        )
    )
    return _complete(source, splits, [next(values) if text else None for text in texts], expected)


def _complete(
    source: Source, splits: Sequence[str], labels: list[Label], expected: str
) -> list[Label]:
    """Make a bad sample of each file that has no label in a split that has some."""
    labelled = {split for split, label in zip(splits, labels, strict=True) if label is not None}
    if not labelled:
        path = source.files.tree.show(source.files.paths[0])
        raise DataconvError(f"{path}: expected {expected}, and no other file has a label either.")
    absent = BadSample(f"it has no label: expected {expected}")
    return [
        absent if label is None and split in labelled else label
        for split, label in zip(splits, labels, strict=True)
    ]
