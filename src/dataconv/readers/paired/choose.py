"""Whether a source's samples have several files or fields, by the flags or by a guess."""

from __future__ import annotations

from dataclasses import replace

from dataconv.fields import BOXES, INPUT, LABEL
from dataconv.options import FieldChoice
from dataconv.readers.base import Source
from dataconv.readers.json_rows import is_json
from dataconv.readers.label_table import locate_label_file
from dataconv.readers.paired.coco import coco_kind
from dataconv.readers.paired.column_fields import metadata_files
from dataconv.readers.paired.contents import Family
from dataconv.readers.paired.file_fields import groups_of, nothing_named
from dataconv.readers.paired.guess import guess_fields
from dataconv.readers.paired.reader import PairedReader
from dataconv.storage.archives import TAR_SUFFIXES
from dataconv.storage.files import Files

# With one of these, the user has said where the labels are or what a file holds.
_SETTLING = {"label", "label_from", "label_regex", "label_file", "features", "drop", "each"}
_FEWEST_ARRAYS = 3


def choose_paired(source: Source) -> tuple[str, PairedReader, Files] | None:
    """The name of the reader that the inputs are for, the paired reader, and its files.

    `source.files` are all files. None leaves them to the other readers.
    """
    files, options = source.files, source.options
    # An unpacked WebDataset is a folder of files with the same names.
    is_unpacked = options.reader == "webdataset" and not files.ending_in(TAR_SUFFIXES)
    if options.reader not in (None, "images", "tensor") and not is_unpacked:
        return None
    choices, label_file = options.selection.fields, options.labels.label_file
    is_coco = False
    if label_file and is_json(label_file):
        if kind := coco_kind(*locate_label_file(replace(source, others=files), label_file)):
            is_coco = True
            choices += (FieldChoice(BOXES if kind == BOXES else LABEL, kind, label_file),)
    if not (choices or options.given & _SETTLING or options.reader == "tensor"):
        choices = guess_fields(source)
    has_metadata = not options.given & (_SETTLING - {"label"}) and metadata_files(files)
    if not (choices or has_metadata or is_json(label_file)):
        return None

    groups = groups_of(files, choices)
    inputs = groups.get(INPUT)
    has_partners = any(
        len(group.keys) > 1 or group.family is Family.IMAGE
        for name, group in groups.items()
        if name != INPUT
    )
    images = files.ending_in(Family.IMAGE.value)
    if inputs is None:
        if has_partners or 2 * len(images) > len(files):
            named = (choice for choice in choices if choice.name == INPUT)
            raise nothing_named(source, next(named, FieldChoice(INPUT, None, "*")))
        return None
    if inputs.family is Family.IMAGE:
        # A few plots may lie beside tables or tars, whose columns or keys the choices are.
        is_ours = len(groups) > 1 or 4 * len(inputs.keys) > len(files) or bool(options.reader)
    else:
        # Otherwise the choices are the members of arrays.
        is_ours = has_partners or (
            bool(label_file and choices)
            and inputs.family is Family.ARRAY
            and len(inputs.keys) >= _FEWEST_ARRAYS
        )
    if not is_ours:
        return None
    claimed = files.where({path for group in groups.values() for path in group.keys}.__contains__)
    name = {Family.IMAGE: "images", Family.ARRAY: "tensor"}.get(inputs.family, "text")
    return name, PairedReader(choices, is_coco), claimed
