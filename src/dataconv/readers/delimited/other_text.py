"""Text that holds no rows, and would be misread as if it did: JSON, ARFF, libsvm and prose."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Sequence

from dataconv.errors import BadSample
from dataconv.messages import quoted
from dataconv.readers.delimited import blocks
from dataconv.readers.delimited.cells import COMMENT, Syntax, is_number
from dataconv.readers.refused import refusal

_SEEN = 1 << 16
_ARFF = re.compile(r"(?:\s*+%.*+)*+\s*+@relation\s", re.IGNORECASE)
_LIBSVM = re.compile(r"[-+.,\de]++(?:[ \t]++(?:qid|\d++):[-+.\deE]++)*+")
_TIMES = re.compile(r"\S+(?:\s+\d\d?:\d\d(?:\.\d+)?)+")


def other_format(text: str) -> str | None:
    """The ending of the files that a text, which may be cut off, is written like."""
    text = text[:_SEEN].strip()
    if _ARFF.match(text):
        return ".arff"
    lines = [COMMENT.sub("", line).strip() for line in text.split("\n", 20)[:20]]
    if len(rows := [line for line in lines if line]) and ":" in rows[0]:
        if all(map(_LIBSVM.fullmatch, rows[:-1] or rows)) and not all(map(_TIMES.fullmatch, rows)):
            return ".libsvm"
    return ".json" if _is_json(text) else None


def _is_json(text: str) -> bool:
    if not text.startswith(("{", "[")):
        return False
    try:
        rest = text[json.JSONDecoder().raw_decode(text)[1] :]
        return not rest or re.match(r"[ \t,]*\n\s*[{\[]", rest) is not None
    except json.JSONDecodeError as error:
        return error.pos > _SEEN // 2
    except (RecursionError, ValueError):
        return True


def refuse_other_formats(text: str, for_json: str = "Give --from json") -> None:
    """Raise BadSample if a text is written in a format of its own."""
    if (ending := other_format(text)) == ".json":
        raise BadSample(f"expected rows of cells, found JSON: {quoted(text.strip())}. {for_json}")
    if ending:
        raise BadSample(
            f"expected rows of cells, found {refusal(ending)} For a plain table, give --delimiter"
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
            f"expected rows of numbers, found prose: {quoted(texts[0].strip())}. To store each "
            "file as a string, give --from prose, and no flag for tables"
        )
