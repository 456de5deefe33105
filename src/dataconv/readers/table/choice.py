"""Telling tables, which have a sample in each row, from text files that are a sample each."""

from __future__ import annotations

from dataconv.core.errors import BadSample
from dataconv.core.files import Files, stem_of
from dataconv.core.notes import Notes
from dataconv.core.options import Options
from dataconv.readers.delimited.encoding import decode
from dataconv.readers.delimited.sniffing import sniff_delimiter
from dataconv.readers.delimited.syntax import is_number
from dataconv.readers.labels.finding import without_label_tables
from dataconv.readers.selection import LABEL_NAMES, plain
from dataconv.readers.splits import named_as_collections
from dataconv.readers.text import detection
from dataconv.readers.text.reader import TextReader

_HEAD = 1 << 16


def are_tables(files: Files, options: Options) -> bool:
    if options.reader is not None:
        return options.reader == "table"
    if options.label_regex or options.label_from not in (None, "none"):
        return False
    # A label file is a table whatever the samples are, and --label then names one of its columns.
    count, files = len(files), without_label_tables(files)
    has_label_file = options.label_file or len(files) < count
    if options.features or options.drop or (options.label and not has_label_file):
        return True
    probes = files.spread(3)
    if any(files.stamp(path)[0] > TextReader.largest_file for path in probes):
        return True
    texts = [text for path in probes if (text := text_of(files.head(path, _HEAD), options))]
    try:
        found = detection.detect(texts, options, Notes(quiet=True))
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
    # x, y and z are axes.
    labelled = not names.isdisjoint(LABEL_NAMES[:3] if "x" in names else LABEL_NAMES)
    return not options.label_file and (labelled or (found is not None and found.has_text_columns))


def text_of(head: bytes, options: Options) -> str:
    """The whole lines at the start of a file; none if it isn't text."""
    try:
        text = decode(head, options.encoding)[0]
    except BadSample:
        try:
            text = decode(head[: head.rfind(b"\n") + 1], options.encoding)[0]
        except BadSample:
            return ""
    return text[: text.rfind("\n") + 1] or text if len(head) >= _HEAD else text


def has_rows_of_numbers(head: bytes) -> bool:
    lines = [line for line in text_of(head, Options()).split("\n") if line.strip()][:20]
    syntax = sniff_delimiter(lines, Options())
    rows = [syntax.split(line)[:50] for line in lines]
    numeric = [row for row in rows if len(row) > 1 and 2 * sum(map(is_number, row)) >= len(row)]
    return 2 * len(numeric) > len(rows)
