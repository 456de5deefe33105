"""Importing what only an extra installs."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from dataconv.core.errors import UsageError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise missing_extra(module.partition(".")[0], extra, purpose) from error


def missing_extra(package: str, extra: str, purpose: str) -> UsageError:
    return UsageError(
        f"{purpose} needs {package}, which is not installed. Run: pip install {package} "
        f'(or pip install ".[{extra}]" in dataconv\'s folder)'
    )
