"""The layout that a folder's text samples share, and reading one file by it."""

from __future__ import annotations

import re
from dataclasses import dataclass

from dataconv.dtypes import DType
from dataconv.errors import BadSample
from dataconv.messages import quoted
from dataconv.options import DIGITS
from dataconv.readers.delimited.cells import COMMENT, Syntax, commonest, is_number, is_word, trimmed
from dataconv.readers.delimited.rows import ParsedRows, RowParser

NAMED_LABEL = re.compile(
    r"""\s*(?:\#\s*(?=\w+\s*[:=\t]))?["']?(label|class|target|category|y)["']?"""
    r"(?: *[:=][\t,;]?| *[\t,;|]| |$)(.*)",
    re.IGNORECASE,
)


def label_cells(line: str, syntax: Syntax) -> list[str]:
    """The label's value or values in a line such as `label 1`, `digit: 1` or `1`."""
    if syntax.delimiter == DIGITS:
        syntax = Syntax(" ")
    if named := NAMED_LABEL.fullmatch(line):
        cells = trimmed(syntax.split(named[2]))
        return [" ".join(cells)] if syntax.delimiter == " " and any(map(is_word, cells)) else cells
    cells = trimmed(syntax.split(re.sub(r"^\W*[^\W\d][\w ]*[:=]\s*", "", line)))
    return cells[1:] if len(cells) > 1 and is_word(cells[0]) else cells


def is_data(line: str, syntax: Syntax) -> bool:
    """Whether a line is mostly numbers, after what may be a row name."""
    cells = [cell for cell in syntax.split(line) if cell]
    if syntax.delimiter == DIGITS:
        return 2 * sum(map(is_number, cells)) > len(cells)
    values = cells[1:50] or cells
    return bool(values) and 2 * sum(map(is_word, values)) <= len(values)


def is_blank(line: str) -> bool:
    return not line.strip(' \t,;"\xa0') or line.isspace()


@dataclass(frozen=True)
class Head:
    """What stands above one file's rows. If it is `whole`, files that begin with it share it.

    `left_out` are its lines that are neither blank, the label nor the header.
    """

    text: str
    lines: int
    whole: bool
    label: tuple[str, ...]
    label_line: int
    left_out: tuple[int, ...]


@dataclass(frozen=True)
class TextLayout:
    """From the top: skipped lines, titles and a label line, a header, and then the rows.

    A row is `row_names` names, `width` values and `trailing` empty cells.
    """

    syntax: Syntax
    width: int
    skip: int = 0
    titles: int = 0
    label: str | None = None  # "named" for `label 1`, or "first" for whatever the first line has
    header: bool = False
    numeric_header: bool = False
    names: tuple[str, ...] | None = None
    row_names: int = 0
    trailing: int = 0
    one_row: bool = False

    def head(self, text: str) -> Head:
        """Read what stands above a file's rows. Raises BadSample."""
        label: list[str] = []
        label_line, left_out = 0, []
        wants_label, titles, wants_header = bool(self.label), self.titles, self.header
        start, number = 0, 1
        while start < len(text) and (wants_label or titles or wants_header or number <= self.skip):
            end = text.find("\n", start)
            end = len(text) if end < 0 else end
            line = text[start:end]
            if is_blank(line):
                pass
            elif number <= self.skip:
                left_out.append(number)
            elif wants_label and self.label == "named" and NAMED_LABEL.fullmatch(line):
                label, label_line, wants_label = label_cells(line, self.syntax), number, False
            elif COMMENT.match(line.lstrip()):
                left_out.append(number)
            elif wants_label and self.label == "first":
                label, label_line, wants_label = label_cells(line, self.syntax), number, False
                if len(label) > 1 and len(label) == self.width:
                    raise BadSample("expected a label line, found a row of values", number)
            elif titles and not is_data(line, self.syntax) and not self._has_names(line):
                titles -= 1
                left_out.append(number)
            elif wants_label:
                raise BadSample(f"expected a line such as 'label 1', found {quoted(line)}", number)
            elif wants_header and (self.numeric_header or not is_data(line, self.syntax)):
                self._check_header(line, number)
                titles, wants_header = 0, False
            else:
                break
            start, number = end + 1, number + 1
        whole = start <= len(text) and not (wants_label or titles or wants_header)
        whole = whole and number > self.skip
        return Head(text[:start], number - 1, whole, tuple(label), label_line, tuple(left_out))

    def _has_names(self, line: str) -> bool:
        return self.names is not None and header_names(line, self.syntax) == self.names

    def _check_header(self, line: str, number: int) -> None:
        """Columns in another order would be misread without a sign."""
        if self.names is not None and not self._has_names(line):
            words = [re.findall(r"\w+", text) for text in (line.casefold(), " ".join(self.names))]
            if words[0] != words[1]:
                expected = quoted(", ".join(self.names), 80)
                raise BadSample(f"expected the header {expected}, found {quoted(line, 80)}", number)

    def parser(self, dtype: DType, width: int | None = None, trailing: int = 0) -> RowParser:
        """The parser of rows of `width` values, by default the usual number."""
        end = self.row_names + (width or self.width)
        return RowParser(
            self.syntax,
            end + trailing,
            tuple(range(self.row_names, end)),
            dtype,
            spare=tuple(range(end, end + trailing)),
            row_names=self.row_names,
        )

    def parse(self, text: str, head: Head, dtype: DType) -> ParsedRows:
        """One file's rows, read cell by cell."""
        rows: dict[int, list[str]] = {}
        for number, line in enumerate(text[len(head.text) :].split("\n"), head.lines + 1):
            line = COMMENT.sub("", line) if "#" in line else line
            if not is_blank(line):
                rows[number] = self.syntax.split(line)
        if not rows:
            raise BadSample("expected rows of numbers, found the end of the file", head.lines + 1)
        self._drop_trailing(list(rows.values()))
        widths = [max(0, len(cells) - self.row_names) for cells in rows.values()]
        width = self.width if self.width in widths else commonest(widths)
        parsed = next(self.parser(dtype, width).parse_cells(rows.items()))
        if isinstance(parsed, BadSample):
            may_be_title = parsed.line == next(iter(rows)) and len(rows) > 1
            hint = ". If it is a title, give --skip-rows" if may_be_title else ""
            raise BadSample(parsed.problem + hint, parsed.line)
        return parsed

    def _drop_trailing(self, rows: list[list[str]]) -> None:
        """Tell delimiters that end a row from empty cells that are missing values."""
        own = min(len(cells) - len(trimmed(cells)) for cells in rows)
        trailing = self.trailing
        if (
            not own
            and len(rows) > 2
            and sum(cells[-1:] == [""] for cells in rows) <= len(rows) // 2
        ):
            trailing = 0
        for cells in rows:
            filled = len(trimmed(cells))
            keep = max(filled, self.row_names, len(cells) - trailing)
            del cells[min(keep, max(filled, self.row_names + self.width)) :]


def header_names(line: str, syntax: Syntax) -> tuple[str, ...]:
    return tuple(cell.casefold() for cell in trimmed(syntax.split(line)))
