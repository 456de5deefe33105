"""Which files are tables: text files may as well be a sample each, or describe the tables."""

from __future__ import annotations

import re
from contextlib import suppress

from dataconv.codecs.text import decode_text
from dataconv.errors import BadSample
from dataconv.messages import Notes
from dataconv.options import ReadOptions
from dataconv.readers.delimited.cells import is_number
from dataconv.readers.delimited.dialect import detect_delimiter, syntax_of_list_cells
from dataconv.readers.delimited.other_text import are_prose
from dataconv.readers.selection import LABEL_NAMES, plain
from dataconv.readers.side_files import without_label_tables
from dataconv.readers.splits import named_as_collections, split_in
from dataconv.readers.text import TextReader
from dataconv.readers.text_detect import detect_layout
from dataconv.storage.compression import without_compression
from dataconv.storage.files import Files, name_of, stem_of, suffix_of

_HEAD = 1 << 16
_FEW = 32
_ASIDE = re.compile(r"submission|description|dictionary|codebook", re.IGNORECASE)


def ends_in_split(path: str) -> bool:
    """Whether a file is named like adult.test."""
    ending = suffix_of(without_compression(path))
    return ending[1:].isalpha() and split_in(ending) is not None


def with_split_endings(tables: Files, files: Files) -> Files:
    """The tables, and those text files whose ending is a split of them, or that stand alone."""
    if len(files) > _FEW:
        return tables
    stems = {_stem(path) for path in tables.paths if not ends_in_split(path)}

    def is_split(path: str) -> bool:
        belongs = files.named_splits or not stems or _stem(path) in stems
        return belongs and ends_in_split(path) and bool(whole_lines(files.head(path, _HEAD)))

    return files.where(lambda path: path in tables.paths or is_split(path))


def _stem(path: str) -> str:
    return stem_of(without_compression(path))


def asides(tables: Files) -> Files:
    """What competitions put beside their splits, such as sample_submission.csv."""
    if len(tables) > _FEW or tables.named_splits or "train" not in map(split_in, tables.paths):
        return tables.pick([])
    return tables.where(lambda path: _ASIDE.search(name_of(path)) and not split_in(path))


def are_tables(files: Files, options: ReadOptions) -> bool:
    """Whether text files have a sample in each row, rather than being one sample each."""
    if options.reader is not None:
        return bool(options.reader == "table")
    labels, selection = options.labels, options.selection
    if labels.label_regex or labels.label_from not in (None, "none"):
        return False
    # A label file is a table whatever the samples are, and --label then names one of its columns.
    count, files = len(files), without_label_tables(files)
    has_label_file = labels.label_file or len(files) < count
    names_columns = (labels.label or selection.fields) and not has_label_file
    if selection.features or selection.drop or selection.group_by or names_columns:
        return True
    probes = files.spread(3)
    if _are_too_large(files):
        return True
    heads = [whole_lines(files.head(path, _HEAD), options.text.encoding) for path in probes]
    is_whole = len(files) == 1 or named_as_collections(files)
    if is_whole and syntax_of_list_cells([own for own in heads[0].split("\n") if own.strip()]):
        return True
    try:
        found = detect_layout(list(filter(None, heads)), options.text, labels, Notes(quiet=True))
    except BadSample:
        found = None
    names = {plain(name) for name in (found and found.column_names) or ()}
    if len(files) > 1 and found and found.layout.label:
        return False
    if found and found.layout.label == "named" and not names and found.layout.row_names:
        return False
    is_numbered = stem_of(key := files.key(probes[0])).isdigit() and ("/" in key or options.append)
    if (len(files) == 1 and not is_numbered) or named_as_collections(files):
        return True
    # Beside a column x, the column y is an axis.
    labelled = not names.isdisjoint(LABEL_NAMES[:3] if "x" in names else LABEL_NAMES)
    if labels.label_file or labelled:
        return not labels.label_file
    if found is None or not found.has_text_columns:
        return False
    return not are_prose([whole_lines(files.head(path, _HEAD)) for path in files.spread(9)])


def _are_too_large(files: Files) -> bool:
    """Whether the files are too large for samples. One among small ones is a bad sample."""
    probes, limit = files.spread(9), TextReader.largest_file
    sizes = sorted(files.stamp(path)[0] for path in probes)
    if len({files.key(path).rpartition("/")[0] for path in probes}) > 1:
        return sizes[(len(sizes) - 1) // 2] > limit
    return sizes[-1] > limit and sizes[len(sizes) // 2] > limit // 16


def whole_lines(head: bytes, encoding: str | None = None) -> str:
    """The text at the start of a file; empty if it isn't text."""
    # The head may end within a character.
    for data in (head, head[: head.rfind(b"\n") + 1]):
        with suppress(BadSample):
            text = decode_text(data, encoding)[0]
            return text[: text.rfind("\n") + 1] or text if len(head) >= _HEAD else text
    return ""


def has_rows_of_numbers(head: bytes) -> bool:
    lines = [line for line in whole_lines(head).split("\n") if line.strip()][:20]
    syntax = detect_delimiter(lines)
    rows = [syntax.split(line)[:50] for line in lines]
    numeric = [row for row in rows if len(row) > 1 and 2 * sum(map(is_number, row)) >= len(row)]
    return 2 * len(numeric) > len(rows)
