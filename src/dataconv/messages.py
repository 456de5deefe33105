"""Sizes, shapes and lists as people write them."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice

from dataconv.errors import UsageError

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}

logger = logging.getLogger("dataconv")


def parse_size(size: int | float | str, what: str) -> int:
    """Bytes from a number or from text such as '256MB'."""
    match = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d+)?) *([kmgt]i?|)b?", str(size).strip().lower())
    count = int(float(match[1]) * _UNITS[match[2]]) if match else 0
    if count < 1:
        raise UsageError(f"{what}: expected a size such as 256MB or 2GB, found {size!r}.")
    return count


def show_size(size: float) -> str:
    for unit, factor in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= factor:
            return f"{size / factor:.1f} {unit}"
    return f"{size:.0f} bytes"


def show_seconds(seconds: float) -> str:
    for unit, length, least in (("h", 3600, 2), ("min", 60, 2), ("s", 1, 1)):
        if seconds >= least * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds * 1000:.3g} ms"


def show_shape(shape: Sequence[int | None]) -> str:
    """A shape as Python prints it, with * for a length that varies."""
    return str(tuple(shape)).replace("None", "*")


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def some(items: Iterable[object], most: int = 3) -> str:
    shown = [str(item) for item in islice(items, most + 1)]
    return ", ".join(shown[:most] + ["..."] * (len(shown) > most))


def quoted(text: str, most: int = 40) -> str:
    return repr(text if len(text) <= most else text[:most] + "...")


@dataclass
class Notes:
    """Guesses and notices, each said once: to the `dataconv` logger, and in the report."""

    guesses: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    quiet: bool = False

    def guess(self, decision: str, override: str) -> None:
        """Something that was decided without being told, and the flag that overrides it."""
        self._say(f"{decision} ({override})", self.guesses, logging.INFO)

    def notice(self, text: str) -> None:
        self._say(text, self.notices, logging.WARNING)

    def _say(self, text: str, said: list[str], level: int) -> None:
        if text not in said and not self.quiet:
            said.append(text)
            logger.log(level, text)
