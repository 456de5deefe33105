"""`dataconv convert`."""

from __future__ import annotations

import glob
import os
import time
from typing import Any

import click
from click import option

from dataconv.cli.terminal import debug_option, reporting


@click.command(no_args_is_help=True)
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@option("--to", metavar="FORMAT", help="shards (the default), memmap or webdataset.")
@option("-o", "--out", metavar="FOLDER", help="A folder or s3://... Default: ./SOURCE.FORMAT")
@option("--dry-run", is_flag=True, help="Show what would be written, and write nothing.")
@option("--skip-bad", is_flag=True, help="Leave bad samples out, and list them in skipped.jsonl.")
@option("--overwrite", is_flag=True, help="Replace the output once the new one is whole.")
@option("--append", is_flag=True, help="Add the new samples to existing shards or tars.")
@option("--shuffle", is_flag=True, help="Mix the samples once, however many they are.")
@option("--seed", type=int, metavar="N", help="The seed for --shuffle. Default: 0")
@option("--from", "reader", metavar="READER", help="The reader to use, instead of detecting it.")
@option("--include", metavar="GLOB", multiple=True, help="Read only these files.")
@option("--exclude", metavar="GLOB", multiple=True, help="Leave these files out.")
@option("--label", metavar="WHAT", help="The label's column, key or position (0 first, -1 last).")
@option("--features", metavar="WHAT", help="The columns, keys or positions that make x: a,b,5-9.")
@option("--drop", metavar="WHAT", help="Columns, keys or positions to leave out.")
@option("--each", metavar="WHAT", help="What one pickle or array is: a sample, or a batch.")
@option("--trust", is_flag=True, help="Let pickles run their code. Only for files you trust.")
@option("--label-from", metavar="PLACE", help="folder, filename, header or none.")
@option("--label-regex", metavar="RE", help="Its first group is the label in a file's name.")
@option("--label-file", metavar="FILE", help="A table of file names and labels, or an array.")
@option("--label-dtype", metavar="T", help="The labels' dtype, or str if they are names.")
@option("--reindex-labels", is_flag=True, help="Number the labels 0..K-1.")
@option("--classes", metavar="FILE", help="The class order: a name a line, or another dataset.")
@option("--delimiter", metavar="D", help="A character, tab, space, or none: a digit a value.")
@option("--decimal", metavar="MARK", help="The decimal mark: a point or a comma.")
@option("--header/--no-header", default=None, help="Whether a line names the columns.")
@option("--row-names/--no-row-names", default=None, help="Whether the first column names rows.")
@option("--skip-rows", type=int, metavar="N", help="Leave out the first N lines of each file.")
@option("--encoding", metavar="E", help="The text's encoding, such as cp1251.")
@option("--dtype", metavar="T", help="Cast x, as to float16 or uint8. Nothing is ever clipped.")
@option("--shape", metavar="3,32,32", help="Reshape x. One length may be -1.")
@option("--ragged", is_flag=True, help="Allow samples of different lengths.")
@option("--resize", metavar="SIZE", help="Scale images: the short side (256), or HxW.")
@option("--crop", metavar="SIZE", help="Keep the centre of images: 224, or HxW.")
@option("--mode", metavar="MODE", help="rgb or gray, with 8 bits.")
@option("--store", metavar="HOW", help="Images as raw pixels, as jpeg, or as their original.")
@option("--quality", type=int, metavar="Q", help="For --store jpeg: 1 to 100. Default: 95")
@option("--workers", type=int, metavar="N", help="Processes. Default: the usable processors.")
@option("--scheduler", metavar="ADDRESS", help="Convert on a Dask cluster.")
@option("--shard-size", metavar="SIZE", help="The size of a shard or tar. Default: 256MB")
@debug_option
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
    with reporting("Interrupted. Run the same command to resume."):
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
