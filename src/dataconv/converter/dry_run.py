"""--dry-run: the first parts are converted in a temporary folder."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace

from dataconv.converter import packing
from dataconv.converter.gathering import Gathering
from dataconv.converter.measuring import Packed, measure
from dataconv.converter.report import Report, Trial, report_missing
from dataconv.core.locations import Location

_PARTS = 3
_SAMPLES_SHOWN = 3


def dry_run(gathering: Gathering, path: Location) -> Report:
    notes, format = gathering.source.notes, gathering.source.options.to
    whole = True
    with closing(gathering.stage(gathering.source.scratch, None, 1)) as steps:
        for _ in steps:
            if gathering.parts >= _PARTS and gathering.pieces and gathering.share < 0.999:
                whole = False
                break
    schema = gathering.conclude(whole)
    pieces, packed = gathering.pieces, Packed()
    for piece in pieces:
        packed.add(measure(packing.finished_batch(piece, 0, piece.kept, schema), schema))
    first = packing.finished_batch(pieces[0], 0, _SAMPLES_SHOWN, schema)
    count = sum(piece.kept for piece in pieces)
    manifest = replace(packed.manifest(format, schema.fields, schema.classes), count=count)
    report_missing(manifest, "", notes)
    scale = 1 if whole or not gathering.share else 1 / gathering.share
    size = packing.output_size(pieces, schema, format)
    trial = Trial(first, round(count * scale), round(size * scale), not whole)
    return Report(path, notes.guesses, notes.notices, {"": manifest}, trial=trial)
