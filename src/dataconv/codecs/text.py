"""From bytes to text with plain line ends."""

from __future__ import annotations

import codecs

from dataconv.errors import BadSample

CODE_PAGE = "cp1252"
_CARRIAGE_RETURN = ord("\r")
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


def wide_encoding(data: bytes) -> str | None:
    """UTF-16 or UTF-32, if a byte-order mark or the pattern of zero bytes says so."""
    head = data[:200]
    if b"\0" not in head and not head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return None
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) // 4 and not min(even, odd):
        return "utf-16-le" if odd else "utf-16-be"
    return None


def decode_text(data: bytes, encoding: str | None) -> tuple[str, str]:
    """The text, and the encoding that it was read in."""
    if not encoding and data.isascii() and 0 not in data and _CARRIAGE_RETURN not in data:
        return data.decode().rstrip("\x1a"), "utf-8"
    used = encoding or wide_encoding(data) or "utf-8"
    try:
        text = data.decode(used)
    except UnicodeError as error:
        if encoding or used != "utf-8" or data.startswith(codecs.BOM_UTF8):
            start = getattr(error, "start", 0)
            raise BadSample(
                f"expected {used} text, found the bytes {data[start : start + 4].hex(' ')}. "
                "If it has another encoding, name that with --encoding",
                data.count(b"\n", 0, start) + 1,
            ) from None
        used = CODE_PAGE
        # The five bytes that this code page lacks stay distinct, so no two names merge.
        text = data.decode(CODE_PAGE, "backslashreplace")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise BadSample("expected text, found binary data (a zero byte)", line)
    if "\r" in text:
        text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text.lstrip("\ufeff").rstrip("\x1a"), used
