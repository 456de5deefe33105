"""The commands that look at a converted dataset."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from dataconv.cli.terminal import debug_option, reporting
from dataconv.errors import DataconvError

if TYPE_CHECKING:
    from dataconv.storage.locations import Location

_dataset = click.argument("dataset")


def _folders(dataset: str) -> dict[str, Location]:
    from dataconv.manifest import dataset_folders
    from dataconv.storage.locations import locate

    return dataset_folders(locate(dataset)) or {"": locate(dataset)}


@click.command()
@_dataset
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@debug_option
def info(dataset: str, as_json: bool) -> None:
    """Show a dataset's count, fields, classes, statistics and size."""
    with reporting():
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
@debug_option
def preview(dataset: str, out: Path | None, count: int) -> None:
    """Draw some samples with their labels, and the class counts."""
    with reporting():
        from dataconv.cli.preview import draw_preview
        from dataconv.formats.open_dataset import OpenDataset

        folder = next(iter(_folders(dataset).values()))
        out = out or Path(f"{Path(dataset).resolve().name}.png")
        draw_preview(OpenDataset(folder), str(folder), count, out)
        click.echo(f"Drew {folder} into {out}.")


@click.command()
@_dataset
@debug_option
def verify(dataset: str) -> None:
    """Check every byte of a dataset, and name each damaged file."""
    with reporting():
        from tqdm import tqdm

        from dataconv.formats.verify import find_damage
        from dataconv.manifest import RESTORE, read_manifest
        from dataconv.messages import counted, show_size

        damaged = False
        for folder in _folders(dataset).values():
            try:
                manifest = read_manifest(folder)
            except DataconvError as error:
                click.echo(f"Error: {error}", err=True)
                damaged = True
                continue
            with tqdm(total=manifest.size, unit="B", unit_scale=True, delay=1, leave=False) as bar:
                damage = find_damage(folder, manifest, bar.update)
            files = counted(len(manifest.files) + 1, "file")
            click.echo(
                "\n".join(damage) or f"{folder} is intact: {files}, {show_size(manifest.size)}."
            )
            if damage:
                click.echo(f"Error: {folder} is damaged. {RESTORE}", err=True)
                damaged = True
        if damaged:
            sys.exit(1)
