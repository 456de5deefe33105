"""How notes and errors reach the terminal."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import click

from dataconv.errors import DataconvError, UsageError

_INTERRUPTED = 130


def _remember_debug(context: click.Context, _: click.Parameter, value: bool) -> None:
    context.meta["debug"] = value or context.meta.get("debug", False)


debug_option = click.option(
    "--debug",
    is_flag=True,
    expose_value=False,
    callback=_remember_debug,
    help="Show the traceback of an error.",
)


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        kind = "Guess" if record.levelno == logging.INFO else "Notice"
        tqdm.write(f"{kind}: {record.getMessage()}", sys.stderr)


@contextmanager
def reporting(interrupted: str = "Interrupted.") -> Iterator[None]:
    """Print the library's notes, and turn its errors into a message and an exit status."""
    logger, handler = logging.getLogger("dataconv"), _NoteHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    except KeyboardInterrupt:
        click.echo(f"\n{interrupted}", err=True)
        sys.exit(_INTERRUPTED)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except Exception as error:
        if click.get_current_context().meta.get("debug"):
            raise
        message = str(error)
        if not isinstance(error, DataconvError | OSError):
            message = f"{type(error).__name__}: {error}\nRun it again with --debug to see where."
        click.echo(f"Error: {message}", err=True)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    finally:
        logger.removeHandler(handler)
