"""From a text file's bytes to a string with plain line ends."""

from __future__ import annotations

import codecs
import json
import logging

from dataconv.errors import BadSample

CODE_PAGE = "cp1252"
# Python's cp1252 lacks five bytes. This one spells them out, so that no two names can merge.
_LEGACY = "dataconv_cp1252"
_LEGACY_CODEC = codecs.CodecInfo(
    codecs.getencoder(CODE_PAGE),
    lambda data, _=None: codecs.getdecoder(CODE_PAGE)(data, "backslashreplace"),
)
codecs.register({_LEGACY: _LEGACY_CODEC}.get)
# It takes a file of nothing but a byte-order mark for a damaged one, and would print that.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


def detect_encoding(data: bytes) -> str:
    """By a byte-order mark; else UTF-8 or UTF-16 if it is valid as that; else the code page."""
    # ASCII leaves nothing to detect, and most files are too small to bear the library's cost.
    if data.isascii() and 0 not in data:
        return "utf-8"
    from bs4 import UnicodeDammit

    # The bytes of a line end show the width of a character, whatever the script.
    line_end = max(0, data.find(b"\n")) // 2 * 2
    found = UnicodeDammit(
        data, user_encodings=[json.detect_encoding(data[line_end : line_end + 4]), _LEGACY]
    )
    return found.detector.sniffed_encoding or found.original_encoding or _LEGACY


def decode_text(data: bytes, encoding: str | None = None) -> tuple[str, bool]:
    """Return the text, and whether it was read in the legacy code page. Raises BadSample."""
    encoding = encoding or detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeError as error:
        start = getattr(error, "start", 0)
        raise BadSample(
            f"expected {encoding} text, found the bytes {data[start : start + 4].hex(' ')}. "
            "If it has another encoding, name that with --encoding",
            data.count(b"\n", 0, start) + 1,
        ) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise BadSample("expected text, found binary data (a zero byte)", line)
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.lstrip("\ufeff").rstrip("\x1a"), encoding == _LEGACY
