"""`dataconv bench`."""

from __future__ import annotations

import json
import signal
import threading
from dataclasses import asdict
from pathlib import Path

import click

from dataconv.cli.terminal import debug_option, reporting
from dataconv.errors import UsageError, import_extra


@click.command(no_args_is_help=True)
@click.argument(
    "paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--plot", metavar="FILE", type=click.Path(path_type=Path), help="Draw a chart.")
@click.option("--seconds", type=click.FloatRange(1), default=30, help="For all paths. Default: 30")
@debug_option
def bench(paths: tuple[Path, ...], as_json: bool, plot: Path | None, seconds: float) -> None:
    """Measure a folder's disk, and how fast the source or dataset in it loads.

    It writes up to 540 MB of scratch files into the folder, and removes them.

    \b
    Examples:
      dataconv bench txt-folder
      dataconv bench D:\\data C:\\data --plot disks.png
    """
    if threading.current_thread() is threading.main_thread():
        # So that the scratch files are removed then too.
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        click.get_current_context().call_on_close(lambda: signal.signal(signal.SIGTERM, before))
    with reporting():
        from dataconv.bench.report import draw, results_table
        from dataconv.bench.run import measure_paths

        figures = plot and import_extra("matplotlib.figure", "plot", "--plot")
        if plot and not plot.parent.is_dir():
            raise UsageError(f"--plot: the folder {plot.parent} does not exist.")
        results = measure_paths(
            list(paths), seconds, lambda step: click.echo(f"{step} ...", err=True)
        )
        as_list = [asdict(result) for result in results]
        click.echo(json.dumps(as_list, indent=2) if as_json else results_table(results))
        if plot:
            draw(results, figures, plot)
