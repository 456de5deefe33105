"""From a text file's bytes to a string with plain line ends."""

from __future__ import annotations

import json

from dataconv.errors import BadSample

CODE_PAGE = "cp1252"
# Latin-1 gives a letter to the five bytes that the code page lacks.
_LEGACY = (CODE_PAGE, "latin-1")


def decode_text(data: bytes, encoding: str | None = None) -> tuple[str, bool]:
    """Return the text, and whether it was read in the legacy code page. Raises BadSample."""
    is_legacy = False
    # ASCII leaves nothing to detect, and most files are too small to bear the library's cost.
    if encoding or (data.isascii() and 0 not in data):
        text = _decode_as(data, encoding or "ascii")
    else:
        from bs4 import UnicodeDammit

        found = UnicodeDammit(data, user_encodings=[json.detect_encoding(data), *_LEGACY])
        text, is_legacy = found.unicode_markup or "", found.original_encoding in _LEGACY
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise BadSample(
            "expected text, found binary data (a zero byte). If it is text, give its --encoding",
            line,
        )
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.lstrip("\ufeff").rstrip("\x1a"), is_legacy


def _decode_as(data: bytes, encoding: str) -> str:
    try:
        return data.decode(encoding)
    except UnicodeError as error:
        start = getattr(error, "start", 0)
        raise BadSample(
            f"expected {encoding} text, found the bytes {data[start : start + 4].hex(' ')}. "
            "If it has another encoding, name that with --encoding",
            data.count(b"\n", 0, start) + 1,
        ) from None
