"""Where the labels of a folder of files come from: class folders, file names or a label file."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from dataconv.errors import BadSample, DataconvError, UsageError, printable
from dataconv.manifest import split_order
from dataconv.messages import LeftOut, Notes, shell_word, some
from dataconv.readers.base import Source
from dataconv.readers.class_folders import STORAGE, class_folders
from dataconv.readers.delimited.cells import Label, Syntax, parse_labels
from dataconv.readers.delimited.spellings import point_out_spellings
from dataconv.readers.label_guess import is_named_as_classes
from dataconv.readers.label_table import (
    Like,
    locate_label_file,
    read_label_file,
    read_label_file_like,
)
from dataconv.readers.side_files import (
    has_one_column,
    is_given,
    is_label_file,
    named_tables,
    names_most,
    refuse_labels_among_samples,
    refuse_unread_labels,
    tables_beside,
    text_of,
)
from dataconv.readers.splits import split_in, split_of
from dataconv.storage.files import Files, Tree, name_of, stem_of

_NUMBERED = r"[^\W\d_]*\d[^\W_]*"
_NAME_PATTERNS = (
    r"^([^\W_]+|[^0-9]+?)[\W_]+\(?[0-9]+\)?$",  # cat.12 and 0_12
    r"^[0-9]+[\W_]+([^0-9]+)$",  # 12_cat
    rf"^(?:{_NUMBERED}[\W_]+)+([^\W\d_]+)(?:[\W_]+{_NUMBERED})*$",  # subject1_walk_12
)
_CLASS_SPEAKER_TAKE = r"^([0-9]{1,3})_[^_]+_[0-9]+$"
_LAST_NUMBER = r"_(\d+)$"
_LOOSE_NAME_PATTERNS = (r"^([^0-9]+?)[0-9]+$", r"^(-?[^\W_]+)[\W_]")


class FoundLabels(NamedTuple):
    """A label for each file, or None for all; and the label files that they come from.

    `columns` are the names of the labels' columns in those, and `classes` those of the numbers.
    """

    labels: list[Label] | None
    files: tuple[str, ...] = ()
    columns: list[str] | None = None
    classes: list[str] | None = None
    are_folders: bool = False
    kind: str | None = None


def are_tags(labels: Sequence[object]) -> bool:
    """Whether labels come from several columns, and each of their values is 0 or 1."""
    vectors = {label for label in labels if isinstance(label, tuple)}
    return bool(vectors) and all(value in (0, 1) for vector in vectors for value in vector)


def find_labels(source: Source, splits: Sequence[str]) -> FoundLabels:
    """Try the flags, class folders, label files and file names, in that order.

    A whole split may go without labels, but a single file without one is a bad sample.
    """
    options = source.options.labels
    found = _first_labels(source, splits)
    if options.label_from or options.label_regex:
        return found
    if found.labels is None:
        refuse_unread_labels(source, source.files, source.others, "--label-from none")
        refuse_labels_among_samples(source)
        source.notes.guess(
            "the samples have no labels", "--label-from, --label-regex, --label-file"
        )
        return found
    if not any(splits):
        return found
    labelled = {
        split for split, label in zip(splits, found.labels, strict=True) if label is not None
    }
    for split in dict.fromkeys(splits):
        if split not in labelled:
            found = _with_split_labelled(source, splits, split, found)
    return found


def _first_labels(source: Source, splits: Sequence[str]) -> FoundLabels:
    """The labels of all splits, or of some."""
    options = source.options.labels
    if options.label_file is not None:
        tree, path = locate_label_file(source, options.label_file)
        return _from_table(source, splits, tree, path)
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
            return FoundLabels(labels, are_folders=True)
    if options.label_from is None and (found := _from_tables_beside(source, splits)):
        return found
    if by_path and (labels := _from_file_names(source, splits)):
        return FoundLabels(labels)
    if options.label is not None:
        raise UsageError("--label names a column of a label file. Give --label-file too.")
    if source.wants_labels and all("/" in source.files.key(p) for p in source.files.paths):
        return FoundLabels(_from_folders(source, splits, required=True), are_folders=True)
    return FoundLabels(None)


def _from_tables_beside(source: Source, splits: Sequence[str]) -> FoundLabels | None:
    """Labels from the one table for all splits, or else from the first split's own."""
    own = {split: table_for(source, splits, split) for split in dict.fromkeys(splits) if split}
    own = {split: table for split, table in own.items() if table}
    named = named_tables(source)
    only, table = None, None
    is_sole = len(named) == 1 and stem_of(named[0]) != "classes"
    if is_sole and (len(own) < 2 or not split_of(source, named[0])):
        table = named[0]
    elif len(own) > 1:
        only = min(own, key=split_order)
        table = own[only]
    else:
        tables = tables_beside(source)
        naming = tables.where(lambda path: has_labels_for(tables, path, source.files))
        if len(naming) == 1:
            table = naming.paths[0]
        elif own:
            ((only, table),) = own.items()
    if table is None:
        return None
    source.notes.guess(f"{table} is the label file", "--label-file, --label-from")
    return _from_table(source, splits, source.others.tree, table, only)


def has_labels_for(tables: Files, path: str, samples: Files) -> bool:
    return names_most(text := text_of(tables, path), samples) and not has_one_column(text)


def of_split(source: Source, splits: Sequence[str], split: str | None) -> Source:
    if split is None:
        return source
    return replace(source, files=source.files.pick([n for n, s in enumerate(splits) if s == split]))


def table_for(source: Source, splits: Sequence[str], split: str) -> str | None:
    """The one table that is in a split's folder or named for it, and names its files."""
    tables = tables_beside(source).where(lambda path: split_of(source, path) == split)
    samples = of_split(source, splits, split).files if tables else tables
    found = [path for path in tables.paths if has_labels_for(tables, path, samples)]
    if len(found) > 1:
        found = [path for path in found if is_label_file(path, source.options.labels)]
    return found[0] if len(found) == 1 else None


def _from_table(
    source: Source, splits: Sequence[str], tree: Tree, path: str, only: str | None = None
) -> FoundLabels:
    """Labels from one table, for all files or `only` for those of one split."""
    read = read_label_file(of_split(source, splits, only), tree, path)
    labels = _placed(read.labels, splits, only, [None] * len(splits))
    expected = f"a label for it in {tree.show(path)}"
    files = (path,) if tree is source.others.tree else ()
    return FoundLabels(_complete(source, splits, labels, expected), files, read.columns)


def _placed(
    own: list[Label], splits: Sequence[str], split: str | None, rest: list[Label]
) -> list[Label]:
    """All files' labels, from one split's `own` and the `rest`."""
    labels = iter(own)
    pairs = zip(splits, rest, strict=True)
    return [next(labels) if split in (None, its) else label for its, label in pairs]


def _with_split_labelled(
    source: Source, splits: Sequence[str], split: str, found: FoundLabels
) -> FoundLabels:
    """Label a split from its own table, like the others. Without one, it stays unlabelled."""
    assert found.labels is not None
    own, others = of_split(source, splits, split), source.others
    if path := table_for(source, splits, split):
        classes = None
        if not (found.files or source.options.labels.label_file):
            classes = {label for label in found.labels if isinstance(label, str | int)}
        like = Like(found.columns, classes, {y for y in found.labels if isinstance(y, str)})
        read = read_label_file_like(own, others.tree, path, like) or []
        if any(not isinstance(label, BadSample | None) for label in read):
            expected = f"a label for it in {others.tree.show(path)}"
            labels = _complete(own, [split] * len(read), read, expected)
            labels = _placed(labels, splits, split, found.labels)
            return found._replace(labels=labels, files=(*found.files, path))
        if classes is None:
            return found  # It lacks the label's column, as the test table of a competition does.
    unread = others.where(
        lambda path: (
            path not in found.files
            and not is_given(path, source.options.labels)
            and (split_of(source, path) or split) == split
        )
    )
    refuse_unread_labels(source, own.files, unread, "")
    return found


def splits_from_lists(source: Source) -> tuple[list[str | None], FoundLabels] | None:
    """The splits and labels that lists of "path label" give, such as train.txt and test.txt.

    A file that no list has gets no split.
    """
    options = source.options.labels
    if options.label_file or options.label_from or options.label_regex:
        return None
    if not source.may_have_splits:
        return None
    tables = tables_beside(source).where(lambda path: split_in(name_of(path)))
    lists = {split: path for path in tables.paths if (split := split_in(name_of(path)))}
    if not len(tables) == len(lists) > 1:
        return None
    if any(map(has_one_column, texts := [text_of(tables, path) for path in tables.paths])):
        if names_most(b"\n".join(texts), source.files):
            source.notes.notice(
                f"{some(tables.paths)} list the files by split, but not all with labels, so the "
                "dataset has no splits. Each sample's key is its path, by which you can pick it."
            )
        return None
    splits: list[str | None] = [None] * len(source.files)
    labels: list[Label] = [None] * len(splits)
    trial = replace(source, notes=Notes(quiet=True))
    try:
        read = {split: read_label_file(trial, tables.tree, path) for split, path in lists.items()}
    except DataconvError:
        return None
    for split, own in read.items():
        for number, label in enumerate(own.labels):
            if label is not None:
                if splits[number] or own.columns != next(iter(read.values())).columns:
                    return None
                splits[number], labels[number] = split, label
    if 2 * splits.count(None) > len(splits):
        return None
    if own.columns == [""]:
        return None  # It is pandas' row counter.
    pairs = _folders_and_labels(trial, labels)
    if pairs and not options.label and len(own.columns or ()) > 1:
        return None  # A column for each class says no more than the class folders do.
    folders, classes = some(sorted({folder for folder, _ in pairs})), None
    if len(pairs) == len(dict(pairs)) == len(named := {label: name for name, label in pairs}):
        if any(isinstance(label, int) for label in labels):
            classes = [named.get(str(number), "") for number in range(len(named))]
    elif not options.label:
        if own.columns and not is_named_as_classes(own.columns[0]):
            # They may say something else of the files, such as who made them.
            source.notes.notice(
                f"The column {some(own.columns)} of {some(lists.values())} doesn't follow the "
                f"folders {folders}. To take the splits and labels from those lists, give --label "
                f"{shell_word(own.columns[0])}."
            )
            return None
        source.notes.notice(
            f"The lists' labels don't follow the folders {folders}. To take the folders as the "
            "classes, give --label-from folder."
        )
    column = f"column {some(own.columns)} of " if own.columns else ""
    source.notes.guess(
        f"the splits and labels are those in {column}{some(lists.values())}", "--label-from"
    )
    source.notes.repeat(trial.notes)
    unlisted = [path for path, split in zip(source.files.paths, splits, strict=True) if not split]
    advice = "To convert all files without the lists, give --label-from."
    source.notes.leave_out(LeftOut("file", "in none of the lists", unlisted, advice))
    return splits, FoundLabels(
        labels, tuple(lists.values()), own.columns, classes if classes and all(classes) else None
    )


def _folders_and_labels(source: Source, labels: list[Label]) -> set[tuple[str, str]]:
    """Which class folders go with which labels; none if there are no such folders."""
    asked = replace(source.options.labels, label_from="folder")
    source = replace(source, options=replace(source.options, labels=asked))
    folders = class_folders(source, [""] * len(labels), required=False) or []
    return {(str(f), str(y)) for f, y in zip(folders, labels, strict=False) if y is not None}


def _from_folders(source: Source, splits: Sequence[str], required: bool) -> list[Label] | None:
    if (names := class_folders(source, splits, required)) is None:
        return None
    if source.options.labels.label_dtype not in (None, "str"):
        return _from_texts(source, splits, names, "it in a class folder")
    classes = sorted(filter(None, set(names)))
    if source.options.labels.label_from is None and all(map(STORAGE.fullmatch, classes)):
        tables = tables_beside(source)
        if naming := [p for p in tables.paths if has_labels_for(tables, p, source.files)]:
            raise DataconvError(
                f"{source.name}: the folders {some(classes)} look like pieces of a download, and "
                f"{printable(naming[0])} has a row for each file. Choose the labels:"
                f"\n  --label-file {shell_word(naming[0])}\n  --label-from folder"
            )
    source.notes.guess(f"labels are the folders {some(classes)}", "--label-from")
    return _complete(source, splits, list(names), "it in a class folder")


def _start_with_class_numbers(source: Source) -> bool:
    """Whether recordings are named like 7_theo_12, and their first numbers count from 0."""
    if source.reader_name != "audio":
        return False
    found = [re.search(_CLASS_SPEAKER_TAKE, stem_of(path)) for path in source.files.paths]
    numbers = {int(match[1]) for match in found if match}
    if not all(found) or not 1 < len(numbers) == max(numbers) + 1 <= len(found) // 2:
        return False
    source.notes.notice(
        f"The first number in names such as {name_of(source.files.paths[0])} is taken for the "
        f"class. For the second part, give --label-regex {shell_word('_([^_]+)_')}."
    )
    return True


def _from_file_names(source: Source, splits: Sequence[str]) -> list[Label] | None:
    asked = source.options.labels.label_from == "filename"
    paths = source.files.paths
    probes = [stem_of(path) for path in source.files.spread(50)]
    first = (_CLASS_SPEAKER_TAKE,) * _start_with_class_numbers(source)
    for pattern in first + _NAME_PATTERNS + _LOOSE_NAME_PATTERNS * asked:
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
            f"{source.name}: expected names such as cat.12.txt or 3_12.txt, found "
            f"{some(paths[:1])}. Say where the label is, as with --label-regex "
            f"{shell_word(_LAST_NUMBER)}."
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
    rows = [[text] for text in texts if text]
    parsed = parse_labels(rows, source.options.labels.label_dtype, Syntax())
    point_out_spellings(list(filter(None, texts)), parsed, source.options.labels, source.notes)
    values = iter(parsed)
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
