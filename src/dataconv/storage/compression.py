"""Reading gzip, bz2 and xz files as if they were plain."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable
from typing import IO, Any

from dataconv.errors import BadSample
from dataconv.messages import show_size

SUFFIXES = (".gz", ".bz2", ".xz")
MOST_GROWTH = 500
ANY_GROWTH_UP_TO = 1_000_000_000

_OPENERS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_BUFFER = 1 << 16
_KEPT_UNMEASURED = 1 << 27


def suffixes_for(*plain: str) -> tuple[str, ...]:
    """The endings that files with these endings have once they are compressed."""
    return tuple(own + packed for own in plain for packed in SUFFIXES)


def also_compressed(*plain: str) -> tuple[str, ...]:
    return (*plain, *suffixes_for(*plain))


def without_compression(path: str) -> str:
    return path.rpartition(".")[0] if path.lower().endswith(SUFFIXES) else path


def check_growth(packed: int, unpacked: int) -> None:
    if unpacked > max(ANY_GROWTH_UP_TO, MOST_GROWTH * packed):
        raise BadSample(
            f"expected it to grow at most {MOST_GROWTH}-fold when decompressed, found that "
            f"{show_size(packed)} give {show_size(unpacked)}. If that is right, unpack it first"
        )


def unpacked(file: IO[bytes]) -> IO[bytes]:
    """The file itself, unless its content is compressed. Damage raises BadSample."""
    head = file.read(10)
    file.seek(0)
    for magic, opener in _OPENERS.items():
        if re.match(magic, head):
            return io.BufferedReader(_Unpacked(file, opener(file)), _BUFFER)
    return file


def read_up_to(file: IO[bytes], most: int) -> bytes:
    """As `file.read(most)`, which would take that much memory even for a small file."""
    data = io.BytesIO()
    while data.tell() < most and (more := file.read(min(most - data.tell(), 1 << 22))):
        data.write(more)
    return data.getvalue()


def unpacked_within(data: bytes, most: int) -> bytes | None:
    """The data, decompressed if it is compressed; None if that gives more than `most` bytes."""
    plain = unpacked(file := io.BytesIO(data))
    if plain is file:
        return data
    if len(start := read_up_to(plain, min(most + 1, _KEPT_UNMEASURED))) < _KEPT_UNMEASURED:
        return start if len(start) <= most else None
    # Seeking measures the rest without holding it.
    if (size := plain.seek(most + 1)) > most:
        return None
    plain.seek(0)
    return plain.read(size)


class _Unpacked(io.RawIOBase):
    def __init__(self, packed: IO[bytes], plain: Any) -> None:
        self.packed, self.plain = packed, plain

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return int(self._checked(self.plain.seek, offset, whence))

    def readinto(self, buffer: Any) -> int:
        # One step at a time, so that all before a damaged place is delivered.
        data = self._checked(self.plain.read1, min(len(buffer), 1 << 22))
        buffer[: len(data)] = data
        check_growth(self.packed.tell(), self.plain.tell())
        return len(data)

    def _checked(self, call: Callable[..., Any], *arguments: int) -> Any:
        try:
            return call(*arguments)
        except EOFError:
            raise BadSample("the compressed data is cut off. Download or copy it again") from None
        except (OSError, zlib.error, lzma.LZMAError) as error:
            raise BadSample(f"the compressed data is damaged ({error})") from error
