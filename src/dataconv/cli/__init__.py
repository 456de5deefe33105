"""The command line. Its commands import the library only when they run, so that help is instant."""

from __future__ import annotations

import io
import sys

import click

from dataconv import __version__
from dataconv.cli.convert_command import convert
from dataconv.cli.dataset_commands import info, verify
from dataconv.cli.terminal import debug_option


@click.group(
    commands=[convert, info, verify], context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__, message="dataconv %(version)s")
@debug_option
def commands() -> None:
    """Convert slow training data into files that PyTorch reads fast.

    \b
    Start with:
      dataconv convert txt-folder --to shards
    """


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        # A redirected Windows console can't encode every file name.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Expanding wildcards on Windows would turn --include *.txt into file names.
    commands(prog_name="dataconv", windows_expand_args=False)
