"""A place that is a path or a URL."""

from __future__ import annotations

import io
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import IO, TypeAlias

from dataconv.core.remote import Url

_URL = re.compile(r"([A-Za-z][\w+.-]+)://(.*)", re.DOTALL)
Location: TypeAlias = Path | Url


def locate(given: str | os.PathLike[str] | Url) -> Location:
    if isinstance(given, Url):
        return given
    if match := _URL.fullmatch(text := os.fspath(given)):
        return Url(match[1], match[2].rstrip("/"))
    return Path(text).expanduser()


def place(file: Path, target: Location) -> None:
    """Give a finished file its name in one step, so that nobody sees a part of it."""
    if isinstance(target, Url):
        target.upload(file)
    else:
        os.replace(file, target)


def write_whole(target: Location, write: Callable[[IO[bytes]], object]) -> None:
    """The same task may be running elsewhere too, so the file appears whole or not at all."""
    if isinstance(target, Url):
        write(buffer := io.BytesIO())
        target.write_bytes(buffer.getvalue())
        return
    temporary = target.with_name(f"{target.name}.{os.urandom(6).hex()}")
    try:
        with temporary.open("wb") as file:
            write(file)
        os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)
