"""Finding the line that holds each text file's label."""

from __future__ import annotations

import re

from dataconv.core.errors import BadSample
from dataconv.core.notes import Notes
from dataconv.core.options import DIGITS, Options
from dataconv.core.wording import quoted
from dataconv.readers.delimited.syntax import Syntax, is_number, is_word, trimmed
from dataconv.readers.text.layout import (
    NAMED_LABEL,
    is_data,
    label_cells,
)
from dataconv.readers.text.outline import Outline


def find_label(
    outlines: list[Outline], syntax: Syntax, options: Options, notes: Notes
) -> str | None:
    """Take each file's label line out of its outline, and say which kind it is."""
    named = [_named_label(outline, syntax) for outline in outlines]
    found = [line for line in named if line is not None]
    # `label,value` above two columns is a header.
    heads = len(set(found)) == 1 and all(map(is_word, label_cells(found[0], syntax)))
    is_header = heads and outlines[0].width(syntax) == 2 and options.header is not False
    is_header = is_header and not any(is_word(syntax.split(o.lines[-1])[0]) for o in outlines)
    if 2 * len(found) >= len(outlines) and (options.label_from == "header" or not is_header):
        kind, lines = "named", named
    elif options.label_from == "header" or _first_line_is_label(outlines, syntax, options):
        kind, lines = "first", [outline.lines[0] for outline in outlines]
    else:
        return None
    for outline, line in zip(outlines, lines, strict=True):
        outline.label = line
        if line in outline.lines:
            outline.lines.remove(line)
    example = quoted(" ".join(next(filter(None, lines)).split()))
    if labels_come_from_header(options):
        notes.guess(f"each file has a label line, such as {example}", "--label-from")
    else:
        notes.guess(f"leaving out each file's label line, such as {example}", "--label-from")
    return kind


def labels_come_from_header(options: Options) -> bool:
    elsewhere = options.label_file or options.label_regex
    return options.label_from == "header" or not (options.label_from or elsewhere)


def _named_label(outline: Outline, syntax: Syntax) -> str | None:
    for line in outline.lines:
        if named := NAMED_LABEL.fullmatch(line):
            cells = label_cells(line, syntax)
            unlike_a_row = named[1].lower() == "label" or len(cells) + 1 != outline.width(syntax)
            spaced_header = len(syntax.split(line)) == outline.width(syntax) > 2
            if len(cells) <= 1 and not (spaced_header and syntax.delimiter == " "):
                return line
            if unlike_a_row and all(map(is_number, cells)):
                return line
        if is_data(line, syntax):
            break
    return next((line for line in outline.comments[:20] if NAMED_LABEL.fullmatch(line)), None)


def _first_line_is_label(outlines: list[Outline], syntax: Syntax, options: Options) -> bool:
    """Whether the files begin with a lone value, maybe after a name, above wider rows."""
    values, keys, is_count = [], set(), True
    for outline in outlines:
        line = outline.lines[0]
        size = len(line.strip()) if line.strip().isdigit() and syntax.delimiter == DIGITS else 0
        size = size or len(trimmed(syntax.split(line))) * (syntax.delimiter != DIGITS)
        cells = label_cells(line, syntax)
        if len(outline.lines) > 1 and len(cells) == 1 and size < min(3, outline.width(syntax)):
            values.append(cells[0])
            keys.add(line.rpartition(cells[0])[0])
            is_count = is_count and cells[0] == str(outline.line_count - 1)
    if 2 * len(values) <= len(outlines) or 2 * len(keys) > len(values) + 1 or options.skip_rows:
        return False
    if 2 * sum(map(is_number, values)) <= len(values):
        return 1 < len(set(values)) < len(values) and not any(" " in value for value in values)
    # With one file to go by, `r0 0.5` may as well be a row that was cut short.
    if len(outlines) == 1 and not re.fullmatch(r"-?[0-9]+", values[0]):
        return False
    if is_count and labels_come_from_header(options):
        raise BadSample(
            f"{values[0]} could be a label or the number of rows. "
            "Give --label-from header for a label, or --skip-rows 1 to leave it out",
            1,
        )
    return True
