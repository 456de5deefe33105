"""Announcing each change to a label's values, shape or dtype, whatever the reader."""

from __future__ import annotations

from typing import Any

import numpy as np

from dataconv.columns import RAW
from dataconv.converter.chunks import ColumnSurvey
from dataconv.dtypes import DTYPES, dtype_name, is_whole
from dataconv.fields import Field
from dataconv.messages import Notes, counted, show_shape
from dataconv.readers.base import Plan, Reader, Source
from dataconv.storage.compression import also_compressed

_ARRAY_FILES = also_compressed(".npy", ".npz", ".pt", ".pth", ".pkl", ".pickle", ".safetensors")
_TEXT_FILES = also_compressed(".csv", ".tsv", ".txt", ".json", ".jsonl")
# Rounding by less than this share of the targets' range is what float32 ordinarily does.
_ORDINARY_ROUNDING = 1e-4
_FEW_CLASSES = 20


def labels_are_parsed(reader: Reader[Any], source: Source, plan: Plan[Any]) -> bool:
    """Whether the labels were written as text, so that they had no dtype of their own."""
    if not source.files:
        return False
    label_files = [
        path.lower() for path in (source.options.labels.label_file or "", *plan.side_files)
    ]
    if any(path.endswith(_ARRAY_FILES) for path in label_files):
        return False
    if any(path.endswith(_TEXT_FILES) for path in label_files):
        return True
    is_text = "delimiter" in reader.understands or "sheet" in reader.understands
    return is_text and source.files.head(source.files.paths[0], 4) != b"PAR1"


def announce_changes(
    survey: ColumnSurvey, field: Field, asked: str | None, is_appended: bool, notes: Notes
) -> None:
    """Compare the labels that were read with the field that stores them.

    `asked` is the --label-dtype that was given.
    """
    if survey.encodings != {RAW}:
        return
    held = " and ".join(sorted(map(dtype_name, survey.dtypes)))

    def tell(change: str, remedy: str) -> None:
        if is_appended:
            change += ", like those in the dataset"
            remedy = f"convert all sources again together with {remedy}"
        else:
            remedy = f"give {remedy}"
        notes.notice(f"{change}. To keep them as they are, {remedy}.")

    if field.shape in ((), (1,)) and (shape := survey.shapes.most_common(1)[0][0]) != field.shape:
        what = "The labels" if is_appended else "The labels look like class numbers. They"
        tell(
            f"{what} have the shape {show_shape(shape)}, and are stored as "
            f"{show_shape(field.shape)}, so a batch has {'(B, 1)' if field.shape else '(B,)'}",
            "--label-dtype float32",
        )
    # An append may have taken the flag from the dataset.
    if (asked and not is_appended) or held == field.dtype:
        return
    error, value = survey.rounding
    spread = survey.high - survey.low
    if field.dtype == "float32" and (error >= 0.25 or error > _ORDINARY_ROUNDING * spread > 0):
        with np.errstate(over="ignore"):
            rounded = float(np.float32(value))
        tell(
            f"The targets are stored as float32, which rounds {value} to {rounded}",
            f"--label-dtype {'int64' if held == 'int64' else 'float64'}",
        )
    elif survey.has_floats and is_whole(DTYPES[field.dtype]) and not field.classes:
        tell(
            f"The labels are whole numbers held as floats, and are stored as {field.dtype}",
            "--label-dtype float32" if error == 0 else "--label-dtype float64",
        )
    elif is_appended and not survey.is_parsed and field.dtype == "float32" != held != "float64":
        tell(f"The {held} labels are stored as float32", f"--label-dtype {held.split()[0]}")
    elif not survey.is_parsed:
        notes.guess(f"the {held} labels are stored as {field.dtype}", "--label-dtype")


def point_out_fractions(survey: ColumnSurvey, notes: Notes) -> None:
    """A few stray values among class numbers make float targets of them all."""
    count, classes = survey.counts.total(), survey.distinct or set()
    is_rare = survey.fractions <= max(1, count // 100)
    is_repeated = 2 <= len(classes) <= max(min(_FEW_CLASSES, count // 3), count // 20)
    if survey.first_fraction and is_rare and is_repeated:
        key, value = survey.first_fraction
        notes.notice(
            f"All labels but {survey.fractions:,} are among {counted(len(classes), 'whole number')}"
            f", but sample {key} has {value:g}, so all are stored as float targets. If they are "
            "classes, mend it in the source; if not, give --label-dtype float32."
        )
