"""Giving a text table's rows the labels in another file, in order."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from dataconv.core import columns
from dataconv.core.columns import Batch
from dataconv.core.errors import BadSample, DataconvError
from dataconv.core.files import Files
from dataconv.readers.delimited.encoding import decode
from dataconv.readers.labels.values import Label
from dataconv.readers.per_file import label_column
from dataconv.readers.protocol import Found
from dataconv.readers.table import blocks
from dataconv.readers.table.blocks import Block
from dataconv.readers.table.dialect import Dialect


def labels_by_line(
    one: Files, labels: Iterator[Label], block: Block, data: bytes, dialect: Dialect
) -> dict[int, Label]:
    text = blocks.joined_rows(decode(data, dialect.encoding)[0], dialect.syntax)
    lines = [n for n, row in blocks.numbered_lines(text, block.line) if row[0] != "#"]
    if len(own := dict(zip(lines, labels, strict=False))) < len(lines):
        raise miscounted(one, f"none for line {lines[len(own)]}")
    return own


def miscounted(one: Files, found: str) -> DataconvError:
    return DataconvError(
        f"{one.tree.show(one.paths[0])}: expected the label file to have a label for each row, "
        f"found {found}. Check that the two belong together, and --header."
    )


def with_labels(batch: Batch, labels: dict[int, Label]) -> Iterator[Found]:
    lines = [int(key.rpartition(":")[2]) for key in columns.strings_of(batch["key"])]
    own = [labels.get(line, BadSample("it has no label")) for line in lines]
    good = [row for row, label in enumerate(own) if not isinstance(label, BadSample)]
    for line, label in zip(lines, own, strict=True):
        if isinstance(label, BadSample):
            yield BadSample(label.problem, line)
    if good:
        y = label_column([own[row] for row in good])
        yield columns.take_batch(batch, np.array(good)) | {"y": y}
