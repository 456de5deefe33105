"""Making one field of clips that differ in depth or channels. Their rate has to be the same."""

from __future__ import annotations

from dataclasses import replace

from dataconv.converter.chunks import ColumnSurvey, Survey
from dataconv.converter.rules import Rules
from dataconv.dtypes import dtype_name
from dataconv.errors import DataconvError
from dataconv.fields import AudioKind, Field
from dataconv.messages import Notes, counted, some
from dataconv.readers.base import FieldPlan


def require_one_rate(survey: Survey, rules: Rules) -> None:
    for name, column in survey.items():
        rates = dict(column.rates)
        if (stored := rules.plan_for(name).stored) and stored.sample_rate:
            rates[stored.sample_rate] = "the source"
        if (old := rules.existing.get(name)) and old.sample_rate:
            rates = {old.sample_rate: "the dataset"} | rates
        if len(rates) > 1:
            found = some((f"{rate} Hz in {key}" for rate, key in rates.items()), 5)
            raise DataconvError(
                f"Expected one sample rate in {name}, found {found}. A step would mean another "
                "time in each. Resample the files to one rate, or leave some out with --exclude."
            )


def audio_field(
    name: str, column: ColumnSurvey, length: int | None, plan: FieldPlan, notes: Notes
) -> Field:
    rate = plan.stored.sample_rate if plan.stored else next(iter(column.rates), None)
    if rate is None:
        raise DataconvError(
            f"Expected {name} to be audio files, which say their sample rate; found plain numbers. "
            f"Give --field {name} another kind, or none."
        )
    counts = sorted({shape[0] for shape in column.shapes})
    if len(counts) > 1 + (counts[0] == 1):
        raise DataconvError(
            f"Expected clips with one number of channels in {name}, found {some(counts, 8)}. "
            "Convert them separately."
        )
    if len(counts) > 1:
        mono = sum(count for shape, count in column.shapes.items() if shape[0] == 1)
        notes.notice(
            f"Giving {counts[1]} equal channels to {counted(mono, 'mono clip')}, as the others "
            f"have {counts[1]}."
        )
    dtypes = sorted(map(dtype_name, column.dtypes))
    field = Field(dtypes[0], (counts[-1], length), kind=AudioKind.name, sample_rate=rate)
    if len(dtypes) == 1:
        return field
    field = replace(field, dtype="float64" if "float64" in dtypes else "float32")
    notes.notice(
        f"The clips of {name} are {' and '.join(dtypes)}, whose scales differ, so all are stored "
        f"as {field.dtype} from -1 to 1."
    )
    return field
