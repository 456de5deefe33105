"""The errors that users see."""

from __future__ import annotations

import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

# Control characters, the marks that reorder text, and the bytes of names that aren't Unicode.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_OWN_BREAK = "\n  "


def printable(text: object) -> str:
    """Text with the characters that a terminal would obey written as escapes."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def printable_message(text: str) -> str:
    """A message's own further lines are indented. Any other line break is from a user's name."""
    return _OWN_BREAK.join(map(printable, text.split(_OWN_BREAK)))


def warn(message: str) -> None:
    """Warn at the user's line, however deep within dataconv. Python 3.12 has an argument for it."""
    frame, level, package = sys._getframe(), 1, os.path.dirname(__file__) + os.sep
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


class DataconvError(Exception):
    """A problem with the data or the disk. The message says what to do."""

    def __str__(self) -> str:
        return printable_message(super().__str__())


class UsageError(DataconvError, ValueError):
    """A wrong call: an unknown option, or options that contradict each other."""


class BadSample(DataconvError):
    """One sample can't be read. It stops a conversion unless bad samples are skipped."""

    def __init__(self, problem: str, line: int | None = None, file: str = "") -> None:
        super().__init__(problem, line, file)
        self.problem = problem
        self.line = line
        self.file = file

    def within(self, file: str) -> BadSample:
        return type(self)(self.problem, self.line, file)

    def __str__(self) -> str:
        place = ", ".join(filter(None, [self.file, f"line {self.line}" if self.line else ""]))
        problem = printable_message(self.problem)
        return f"{printable(place)}: {problem}" if place else problem


class Unreadable(BadSample):
    """The system or a reader's code failed on the file, so it may be read though unchanged."""


@contextmanager
def naming_file(file: str) -> Iterator[None]:
    """Turn a BadSample that can't be skipped, as in a header, into an error naming the file."""
    try:
        yield
    except BadSample as bad:
        raise DataconvError(f"{bad.within(file)}{'' if chr(10) in bad.problem else '.'}") from None


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise missing_extra(module.partition(".")[0].replace("_", "-"), extra, purpose) from error


def missing_extra(package: str, extra: str, purpose: str) -> UsageError:
    return UsageError(
        f"{purpose} needs {package}, which is not installed. Run: pip install {package} "
        f'(or pip install ".[{extra}]" in dataconv\'s folder)'
    )
