"""What users are told: sizes, lists and commands as people write them, and a run's notes."""

from __future__ import annotations

import logging
import os
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, islice

from dataconv.errors import UsageError, printable

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}

_WIDTH_OF_NAMES = 200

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
    shown = [printable(item) for item in islice(items, most + 1)]
    return ", ".join(shown[:most] + ["..."] * (len(shown) > most))


def quoted(text: str, most: int = 40) -> str:
    return repr(text if len(text) <= most else text[:most] + "...")


def shell_word(text: object, windows: bool = os.name == "nt") -> str:
    """One argument of an advised command, quoted so that the user's shell expands nothing in it."""
    word = str(text)
    if windows:
        if re.fullmatch(r"[\w.:/\\=-]+", word):
            return word
        # Double quotes suit both shells, but PowerShell expands $ and ` in them, and cmd %NAME%.
        if re.search(r'[$`"\u201c-\u201e]|%.*%|\\$', word):
            return "'" + printable(re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word)) + "'"
        return f'"{printable(word)}"'
    if printable(word) == word:
        return word if re.fullmatch(r"[\w.,:/=+@%-]+", word) else shlex.quote(word)
    raw = word.encode(errors="surrogateescape")
    escaped = (chr(b) if 32 <= b < 127 and b not in b"'\\" else f"\\{b:03o}" for b in raw)
    return f"$'{''.join(escaped)}'"


@dataclass(frozen=True)
class LeftOut:
    """Things in a source that are not stored. It reads "3 files unlike the samples: a, b, c".

    `unnamed` counts those that have no name to give, such as empty rows.
    """

    noun: str
    reason: str
    names: Sequence[str] = ()
    advice: str = ""
    unnamed: int = 0

    def __len__(self) -> int:
        return len(self.names) + self.unnamed

    def fitting(self, width: int) -> int:
        """How many names fit in so many characters; at least one."""
        ends = accumulate(len(name) + 2 for name in self.names[:width])
        return max(1, sum(end <= width for end in ends))

    def shown(self, most: int) -> str:
        names = f": {some(self.names, most)}" if self.names else ""
        return printable(f"{counted(len(self), self.noun)} {self.reason}{names}")


def merged(entries: Iterable[LeftOut]) -> list[LeftOut]:
    """One entry for each reason, with each name once."""
    groups: dict[LeftOut, list[LeftOut]] = {}
    for entry in filter(None, entries):
        groups.setdefault(replace(entry, names=(), unnamed=0), []).append(entry)
    return [
        replace(
            key,
            names=list(dict.fromkeys(name for entry in group for name in entry.names)),
            unnamed=sum(entry.unnamed for entry in group),
        )
        for key, group in groups.items()
    ]


@dataclass
class Notes:
    """Guesses and notices, each said once: to the `dataconv` logger, and in the report.

    `left_out` is the account of all that a source holds and its dataset doesn't.
    """

    guesses: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    quiet: bool = False

    def guess(self, decision: str, override: str) -> None:
        """Something that was decided without being told, and the flag that overrides it."""
        self._say(f"{decision} ({override})", self.guesses, logging.INFO)

    def notice(self, text: str) -> None:
        self._say(text, self.notices, logging.WARNING)

    def leave_out(self, entry: LeftOut) -> None:
        if entry and entry not in self.left_out:
            self.left_out.append(entry)
            shown = entry.shown(entry.fitting(_WIDTH_OF_NAMES))
            self.notice(". ".join(filter(None, [f"Left out {shown}", entry.advice])))

    def repeat(self, trial: Notes) -> None:
        """Give the notices of a quiet trial that turned out right."""
        self.left_out += trial.left_out
        for notice in trial.notices:
            self.notice(notice)

    def _say(self, text: str, said: list[str], level: int) -> None:
        if (text := printable(text)) not in said:
            said.append(text)
            if not self.quiet:
                logger.log(level, text)
