"""The prose reader: a text file is a sample, and is stored as a string."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import IO

from dataconv.codecs.text import CODE_PAGE, decode_text
from dataconv.errors import BadSample
from dataconv.options import ReadOptions
from dataconv.readers.base import Source, Tally
from dataconv.readers.delimited.cells import COMMENT, Syntax, is_number
from dataconv.readers.delimited.other_text import are_prose, other_format
from dataconv.readers.plugin import FileReader, PluginReader
from dataconv.readers.side_files import without_label_tables
from dataconv.readers.splits import named_as_collections
from dataconv.readers.table_files import whole_lines
from dataconv.readers.text import TextReader
from dataconv.storage.compression import also_compressed, without_compression
from dataconv.storage.files import Files, suffix_of

_FILES_SEEN, _HEAD = 9, 1 << 13
_OF_TABLES = {
    "features",
    "drop",
    "field",
    "group_by",
    "delimiter",
    "header",
    "skip_rows",
    "decimal",
}
# The share of a text's words that may be numbers. Rows of a name and a number have more.
_MOST_NUMBERS = 0.3


class Prose(FileReader):
    suffixes = also_compressed(".txt", ".text", ".md")

    def __init__(self, source: Source) -> None:
        self._encoding = source.options.text.encoding

    def samples(self, file: IO[bytes]) -> Iterator[str | Tally]:
        text, is_legacy = decode_text(file.read(), self._encoding)
        if not text.strip():
            raise BadSample("expected text, found an empty file")
        if is_legacy:
            yield Tally(f"files read in the Windows code page {CODE_PAGE}: {{}} (--encoding)")
        yield text


class ProseReader(PluginReader):
    """Files of numbers and tables have the same endings, so it looks at what they hold."""

    understands = PluginReader.understands - {"features", "drop"} | {"encoding"}

    def __init__(self) -> None:
        super().__init__(Prose)

    def claim(self, files: Files, options: ReadOptions) -> Files:
        named = files.ending_in(self.suffixes)
        if 2 * len(named) < len(files):
            # Mail and news are often saved under bare numbers.
            bare = files.where(
                lambda path: not suffix_of(without_compression(path)).strip(".0123456789")
            )
            named = max(named, bare, key=len)
        named = without_label_tables(named)
        if options.reader or not named:
            return named
        is_one_table = len(named) == 1 or named_as_collections(named)
        has_column = options.labels.label and not options.labels.label_file and named is files
        if options.given & _OF_TABLES or has_column or (is_one_table and options.labels.label_from):
            return files.pick([])
        if len(files.without(named).ending_in(TextReader.suffixes)) >= len(named):
            return files.pick([])
        heads = (named.head(path, _HEAD) for path in named.spread(_FILES_SEEN))
        texts = [
            text for head in heads if (text := whole_lines(head, options.text.encoding).strip())
        ]
        is_prose = _are_running_text(texts) and (are_prose(texts) or not is_one_table)
        return named if is_prose else files.pick([])


def _are_running_text(texts: Sequence[str]) -> bool:
    """Whether most have words rather than numbers, and in no even columns."""
    wordy = [text for text in texts if _is_words(text) and not other_format(text)]
    if 2 * len(wordy) <= len(texts):
        return False
    tables = [
        lines for text in wordy if len(lines := [n for n in text.split("\n") if n.strip()]) > 1
    ]
    for mark in "\t;,| " if 2 * len(tables) > len(wordy) else ():
        widths = Counter(len(Syntax(mark).split(line)) for own in tables for line in own[:30])
        width, count = widths.most_common(1)[0]
        # Sentences of one pattern may have as many spaces and commas too.
        is_spoken = mark in ", " and all(re.search(r"[.!?]\s*$", own[0]) for own in tables)
        if width > 1 and count > 0.8 * widths.total() and not is_spoken:
            return False
    return True


def _is_words(text: str) -> bool:
    lines = [re.findall(r"[^\s,;|]+", line) for line in COMMENT.sub("", text).split("\n")]
    shares = [sum(map(is_number, own)) / len(own) for own in lines if own]
    count = sum(map(len, lines))
    has_few_numbers = sum(is_number(word) for own in lines for word in own) <= _MOST_NUMBERS * count
    # A row of numbers below a long title is a sample of the text reader's.
    return (
        bool(shares)
        and has_few_numbers
        and shares[-1] < 0.5
        and re.search(r"[^\W\d]", text) is not None
    )
