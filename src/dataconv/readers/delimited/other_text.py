"""Text that holds no rows, and would be misread as if it did: JSON and prose."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Sequence

from dataconv.errors import BadSample
from dataconv.messages import quoted
from dataconv.readers.delimited import blocks
from dataconv.readers.delimited.cells import COMMENT, Syntax, is_number

_SEEN = 1 << 16


def refuse_json(text: str, then: str = "give the result to dataconv.convert") -> None:
    """Raise BadSample if a text, which may be cut off, is JSON or JSON lines."""
    if not (text := text[:_SEEN].strip()).startswith(("{", "[")):
        return
    try:
        rest = text[json.JSONDecoder().raw_decode(text)[1] :]
        is_json = not rest or re.match(r"[ \t,]*\n\s*[{\[]", rest) is not None
    except json.JSONDecodeError as error:
        is_json = error.pos > _SEEN // 2
    except (RecursionError, ValueError):
        is_json = True
    if is_json:
        raise BadSample(
            f"expected rows of cells, found JSON, which isn't read: {quoted(text)}. Load it in "
            f"Python, as with pandas.read_json (lines=True for JSON lines), and {then}"
        )


def are_prose(texts: Sequence[str]) -> bool:
    return 2 * sum(map(_is_prose, texts)) > len(texts)


def _is_prose(text: str) -> bool:
    """Whether a text has sentences, and neither a line of numbers nor even columns."""
    lines = [row for _, row in blocks.rows_of(text[:_SEEN], Syntax("")) if not COMMENT.match(row)]
    lines = lines[:5] + lines[5:][-25:]
    words = [re.findall(r"[^\s,;|]+", line)[:200] for line in lines]
    if any(
        own and 2 * sum(word[-1].isdigit() or is_number(word) for word in own) >= len(own)
        for own in words
    ):
        return False
    for delimiter in "\t;,| ":
        widths = Counter(len(Syntax(delimiter).split(line)) for line in lines)
        if any(width > 1 and count > max(1, 0.7 * len(lines)) for width, count in widths.items()):
            return False
    return any(line.count(" ") >= 2 for line in lines)


def refuse_prose(texts: Sequence[str]) -> None:
    if are_prose(texts):
        raise BadSample(
            f"expected rows of numbers, found prose: {quoted(texts[0].strip())}. Files of prose "
            "aren't read. Save the texts and their labels as the columns of one table, and give "
            "--features text; or in Python, give dataconv.convert a list of (text, label) pairs"
        )
