"""The command line. Its commands import the library only when they run, so that help is instant."""

from __future__ import annotations

import io
import sys

import click

from dataconv import __version__
from dataconv.cli.bench_command import bench
from dataconv.cli.convert_command import convert
from dataconv.cli.dataset_commands import info, preview, verify
from dataconv.cli.terminal import debug_option


def _show_version(context: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked:
        from dataconv.codecs.image_edit import resizer_name

        click.echo(f"dataconv {__version__}, resizing with {resizer_name()}")
        context.exit()


@click.group(
    commands=[convert, info, verify, preview, bench],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_show_version,
    help="Show the version, and which library resizes images.",
)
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
