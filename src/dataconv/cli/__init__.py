"""The commands and their flags. Each imports the library only when it runs, so help is instant."""

from __future__ import annotations

import gc
import glob
import io
import json
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from dataconv import __version__
from dataconv.errors import DataconvError, UsageError, import_extra, printable_message

_INTERRUPTED = 130


if TYPE_CHECKING:
    from dataconv.storage.locations import Location

_dataset = click.argument("dataset")


def _remember_debug(context: click.Context, _: click.Parameter, value: bool) -> None:
    context.meta["debug"] = value or context.meta.get("debug", False)


_debug_option = click.option(
    "--debug",
    is_flag=True,
    expose_value=False,
    callback=_remember_debug,
    help="Show the traceback of an error.",
)


def _echo(text: str, err: bool = False) -> None:
    """Print a message that may hold users' names, none of which may steer the terminal."""
    click.echo(printable_message(text), err=err)


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        kind = "Guess" if record.levelno == logging.INFO else "Notice"
        # If Ctrl-C came while `write` makes this lock, its clean-up would fail.
        tqdm.get_lock()  # type: ignore[no-untyped-call]
        tqdm.write(f"{kind}: {record.getMessage()}", sys.stderr)


@contextmanager
def _reporting(interrupted: str = "Interrupted.") -> Iterator[None]:
    """Print the library's notes, and turn its errors into a message and an exit status."""
    logger, handler = logging.getLogger("dataconv"), _NoteHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    except KeyboardInterrupt:
        click.echo(f"\n{interrupted}", err=True)
        # If Ctrl-C came inside an exec, as when a dataclass is defined, CPython counts it as
        # unhandled and ends by the signal. Any later exec clears that mark.
        exec("")
        sys.exit(_INTERRUPTED)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except Exception as error:
        if click.get_current_context().meta.get("debug"):
            raise
        message = str(error)
        if not isinstance(error, DataconvError | OSError):
            message = f"{type(error).__name__}: {error}\n  Run it again with --debug to see where."
        _echo(f"Error: {message}", err=True)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    finally:
        logger.removeHandler(handler)


def _flag(usage: str, help: str, **settings: Any) -> click.Option:
    """An option from how it is used, such as `-o --out FOLDER`. If it is not given, it is None."""
    names = [word for word in usage.split() if word.startswith("-")]
    metavar = None if usage.endswith(names[-1]) else usage.split()[-1]
    names += ["reader"] * (names == ["--from"])
    settings |= {} if metavar else {"is_flag": True, "default": None}
    return click.Option(names, metavar=metavar, help=help, **settings)


_CONVERT_OPTIONS = {
    "Common": [
        _flag("--to FORMAT", "shards (the default), memmap or webdataset."),
        _flag("-o --out FOLDER", "A folder or s3://... Default: ./SOURCE.FORMAT"),
        _flag("--dry-run", "Show what would be written, and write nothing."),
        _flag("--skip-bad", "Leave bad samples out, and list them in skipped.jsonl."),
        _flag("--overwrite", "Replace the output once the new one is whole."),
        _flag("--label WHAT", "The label's column, key or position (0 first, -1 last)."),
        _flag("--resize SIZE", "Scale images: the short side (256), or HxW."),
    ],
    "Which files": [
        _flag("--from READER", "The reader to use, instead of detecting it."),
        _flag("--include GLOB", "Read only these files.", multiple=True),
        _flag("--exclude GLOB", "Leave these files out.", multiple=True),
        _flag("--each WHAT", "What one pickle or array is: a sample, or a batch."),
        _flag("--sheet NAME", "The sheet of a workbook, by its name or number."),
        _flag("--trust", "Let pickles run their code. Only for files you trust."),
    ],
    "Columns and values": [
        _flag("--features WHAT", "The columns, keys or positions that make x: a,b,5-9."),
        _flag(
            "--field NAME[:KIND]=WHAT",
            "A field from a folder, pattern, column or key: y:mask=masks. It may be repeated.",
            multiple=True,
        ),
        _flag("--drop WHAT", "Columns, keys or positions to leave out."),
        _flag("--group-by WHAT", "The columns whose value the rows of one sequence share."),
        _flag("--date-order ORDER", "dmy, mdy or ymd, where the dates leave it open."),
        _flag("--dtype T", "Cast x, as to float16 or uint8. Nothing is ever clipped."),
        _flag("--shape 3,32,32", "Reshape x. One length may be -1."),
        _flag("--ragged", "Allow samples of different lengths."),
    ],
    "Labels": [
        _flag("--label-from PLACE", "folder, filename, header or none."),
        _flag("--label-regex RE", "Its first group is the label in a file's name."),
        _flag("--label-file FILE", "A table of file names and labels, or an array."),
        _flag("--label-dtype T", "The labels' dtype, or str if they are names."),
        _flag("--reindex-labels", "Number the labels 0..K-1."),
        _flag("--classes FILE", "The class order: a name a line, or another dataset."),
    ],
    "Text files": [
        _flag("--delimiter D", "A character, tab, space, or none: a digit a value."),
        _flag("--decimal MARK", "The decimal mark: a point or a comma."),
        _flag("--header/--no-header", "Whether a line names the columns."),
        _flag("--row-names/--no-row-names", "Whether the first column names rows."),
        _flag("--skip-rows N", "Leave out the first N lines of each file.", type=int),
        _flag("--encoding E", "The text's encoding, such as cp1251."),
    ],
    "Images, besides --resize": [
        _flag("--max-side N", "Shrink images that are longer or taller than N.", type=int),
        _flag("--crop SIZE", "Keep the centre of images: 224, or HxW."),
        _flag("--mode MODE", "rgb or gray, with 8 bits."),
        _flag("--store HOW", "Images as raw pixels, as jpeg, or as their original."),
        _flag("--quality Q", "For --store jpeg: 1 to 100. Default: 95", type=int),
    ],
    "Large datasets": [
        _flag("--append", "Add the new samples to existing shards or tars."),
        _flag("--shuffle", "Mix the samples once, however many they are."),
        _flag("--seed N", "The seed for --shuffle. Default: 0", type=int),
        _flag("--shard-size SIZE", "The size of a shard or tar. Default: 256MB"),
        _flag("--workers N", "Processes. Default: the usable processors.", type=int),
        _flag("--scheduler ADDRESS", "Convert on a Dask cluster."),
    ],
}


class _CommandWithTopics(click.Command):
    """A command with `_CONVERT_OPTIONS`, whose help lists them by topic."""

    def __init__(self, *, params: list[click.Parameter], **settings: Any) -> None:
        super().__init__(params=[*chain(*_CONVERT_OPTIONS.values()), *params], **settings)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        listed = {*chain(*_CONVERT_OPTIONS.values())}
        rest = [p for p in self.get_params(ctx) if isinstance(p, click.Option) and p not in listed]
        for topic, options in (_CONVERT_OPTIONS | {"Other": rest}).items():
            with formatter.section(topic):
                formatter.write_dl([row for own in options if (row := own.get_help_record(ctx))])


def _flags_of_a_source() -> list[click.Parameter]:
    """Those that say what the samples are. Only convert's help lists them."""
    of_output = {"to", "out", "dry_run", "overwrite"}
    topics = (own for topic, own in _CONVERT_OPTIONS.items() if topic != "Large datasets")
    flags = [copy(own) for own in chain(*topics) if own.name not in of_output]
    for own in flags:
        own.hidden = True
    return [*flags]


@click.command(cls=_CommandWithTopics, no_args_is_help=True)
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@_debug_option
def convert(sources: tuple[str, ...], out: str | None, **options: Any) -> None:
    """Convert a source into a dataset that loads fast.

    Every guess is printed with the flag that overrides it. After an interruption, the same
    command resumes.

    \b
    Examples:
      dataconv convert txt-folder
      dataconv convert txt-folder --to memmap -o D:\\fast\\data
      dataconv convert photos --resize 256 --skip-bad
      dataconv convert houses.csv --label price --drop id
      dataconv convert X.npy --label-file y.npy
      dataconv convert my_module:make_dataset
      dataconv convert sequences --label-file targets.csv --reindex-labels
      dataconv convert train=day1 test=day2 -o walks.shards
    """
    with _reporting("Interrupted. Run the same command to resume."):
        from dataconv.cli import summary
        from dataconv.converter.run import convert as convert_source

        start = time.perf_counter()
        report = convert_source(_expanded(sources), out, progress=True, **options)
        click.echo(summary.of_conversion(report, time.perf_counter() - start))


def _expanded(sources: tuple[str, ...]) -> list[str]:
    """Windows shells leave wildcards to the program."""
    return [
        path
        for source in sources
        for path in ([source] if os.path.exists(source) else sorted(glob.glob(source)) or [source])
    ]


def _folders(dataset: str) -> dict[str, Location]:
    from dataconv.manifest import dataset_folders
    from dataconv.storage.locations import locate

    return dataset_folders(locate(dataset)) or {"": locate(dataset)}


@click.command()
@_dataset
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@_debug_option
def info(dataset: str, as_json: bool) -> None:
    """Show a dataset's count, fields, classes, statistics and size."""
    with _reporting():
        from dataconv.cli import summary
        from dataconv.formats.open_dataset import OpenDataset
        from dataconv.storage.locations import locate

        manifests = {
            split: OpenDataset(folder).manifest for split, folder in _folders(dataset).items()
        }
        if not as_json:
            click.echo(summary.of_datasets(locate(dataset), manifests))
            return
        facts = {split: summary.as_json(manifest) for split, manifest in manifests.items()}
        count = sum(manifest.count for manifest in manifests.values())
        click.echo(json.dumps(facts.get("") or {"count": count, "splits": facts}, indent=2))


@click.command()
@_dataset
@click.option("-o", "--out", type=click.Path(path_type=Path), help="Default: ./DATASET.png")
@click.option("--count", type=click.IntRange(1, 400), default=24, help="Samples to show.")
@_debug_option
def preview(dataset: str, out: Path | None, count: int) -> None:
    """Draw some samples with their labels, and the class counts."""
    with _reporting():
        from dataconv.cli.preview import draw_preview, free_name
        from dataconv.formats.open_dataset import OpenDataset

        folder = next(iter(_folders(dataset).values()))
        out = out or free_name(Path(dataset).resolve().name)
        draw_preview(OpenDataset(folder), str(folder), count, out)
        _echo(f"Drew {folder} into {out}.")


@click.command()
@_dataset
@_debug_option
def verify(dataset: str) -> None:
    """Check every byte of a dataset, and name each damaged file."""
    with _reporting():
        from tqdm import tqdm

        from dataconv.formats.open_dataset import find_damage
        from dataconv.manifest import RESTORE, read_manifest
        from dataconv.messages import counted, show_size

        damaged = False
        for folder in _folders(dataset).values():
            try:
                manifest = read_manifest(folder)
            except DataconvError as error:
                _echo(f"Error: {error}", err=True)
                damaged = True
                continue
            with tqdm(total=manifest.size, unit="B", unit_scale=True, delay=1, leave=False) as bar:
                damage = find_damage(folder, manifest, bar.update)
            files = counted(len(manifest.files) + 1, "file")
            for line in damage or [f"{folder} is intact: {files}, {show_size(manifest.size)}."]:
                _echo(line)
            if damage:
                _echo(f"Error: {folder} is damaged. {RESTORE}", err=True)
                damaged = True
        if damaged:
            sys.exit(1)


@click.command(no_args_is_help=True, params=_flags_of_a_source())
@click.argument(
    "paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--plot", metavar="FILE", type=click.Path(path_type=Path), help="Draw a chart.")
@click.option("--seconds", type=click.FloatRange(1), default=30, help="For all paths. Default: 30")
@_debug_option
def bench(
    paths: tuple[Path, ...], as_json: bool, plot: Path | None, seconds: float, **options: Any
) -> None:
    """Measure a folder's disk, and how fast the source or dataset in it loads.

    It writes up to 540 MB of scratch files into the folder, and removes them. A source that needs
    flags to convert, such as --label or --field, takes the same here.

    \b
    Examples:
      dataconv bench txt-folder
      dataconv bench houses.csv --label price
      dataconv bench D:\\data C:\\data --plot disks.png
    """
    if threading.current_thread() is threading.main_thread():
        # So that the scratch files are removed then too.
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        click.get_current_context().call_on_close(lambda: signal.signal(signal.SIGTERM, before))
    with _reporting():
        from dataconv.bench.report import draw, results_table
        from dataconv.bench.run import measure_paths

        figures = plot and import_extra("matplotlib.figure", "plot", "--plot")
        if plot and not plot.parent.is_dir():
            raise UsageError(f"--plot: the folder {plot.parent} does not exist.")
        results = measure_paths(
            list(paths), seconds, options, lambda step: _echo(f"{step} ...", err=True)
        )
        as_list = [asdict(result) for result in results]
        click.echo(json.dumps(as_list, indent=2) if as_json else results_table(results))
        if plot:
            draw(results, figures, plot)


def _show_version(context: click.Context, _: click.Parameter, asked: bool) -> None:
    if asked:
        from dataconv.codecs.image import resizer_name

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
@_debug_option
def commands() -> None:
    """Convert slow training data into files that PyTorch reads fast.

    \b
    Start with:
      dataconv convert txt-folder --to shards
    """


def main() -> None:
    # Imports and listings make many objects and next to no garbage.
    gc.set_threshold(50_000)
    for stream in (sys.stdout, sys.stderr):
        # A redirected Windows console can't encode every file name.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # Expanding wildcards on Windows would turn --include *.txt into file names.
    commands(prog_name="dataconv", windows_expand_args=False)
