"""Splits from lists of names, such as VOC's ImageSets/Main/train.txt and YOLO's val.txt."""

from __future__ import annotations

import re
from collections import defaultdict

from dataconv.errors import BadSample, DataconvError, naming_file
from dataconv.manifest import split_order
from dataconv.messages import LeftOut, quoted, shell_word, some
from dataconv.readers.base import Source
from dataconv.readers.label_table import read_text
from dataconv.readers.name_matching import match_names
from dataconv.readers.splits import split_in
from dataconv.storage.files import stem_of

SPLIT_LIST = re.compile(r"(^|/)(train|trainval|val|valid|validation|test)(_list)?\.txt$", re.I)
_BOTH = "trainval"


def splits_from_name_lists(
    source: Source, has_masks: bool
) -> tuple[list[str | None], tuple[str, ...]] | None:
    """Each file's split, or None if no list has it; and the lists."""
    by_folder = defaultdict(list)
    for path in filter(SPLIT_LIST.search, source.others.paths):
        by_folder[path.rpartition("/")[0]].append(path)
    if not by_folder or not source.may_have_splits:
        return None
    wanted = "segmentation" if has_masks else "main"
    folder = min(by_folder, key=lambda own: (not own.lower().endswith(wanted), own.count("/")))
    lists = {split_in(stem_of(path)) or _BOTH: path for path in by_folder[folder]}
    # A lone val.txt says nothing of the other files.
    if lists.keys().isdisjoint({"train", _BOTH}) and "imagesets" not in folder.lower():
        return None
    if again := [path for path in by_folder[folder] if path not in lists.values()]:
        rivals = again[0], lists[split_in(stem_of(again[0])) or _BOTH]
        raise DataconvError(
            f"{source.name}: expected one list for each split, found {some(rivals)}. Leave one "
            f"out, as with --exclude {shell_word(rivals[1])}."
        )
    paths, tree = source.files.paths, source.others.tree
    splits: list[str | None] = [None] * len(paths)
    absent: dict[str, None] = {}
    # trainval is train and val together, so it comes last and gives only what they lack.
    for split in sorted(lists, key=lambda split: (split == _BOTH, split_order(split))):
        with naming_file(tree.show(lists[split])):
            text = read_text(source, tree, lists[split])
            names = [name for line in text.split("\n") if (name := line.strip().strip('"'))]
            places = _places(paths, names)
            for number in places:
                if split == _BOTH:
                    splits[number] = splits[number] or ("val" if "train" in lists else "train")
                elif other := splits[number]:
                    raise BadSample(
                        f"expected each file in one split, found {quoted(paths[number], 80)} in "
                        f"{lists[other]} too. Take it out of one, or leave a list out with "
                        f"--exclude {shell_word(lists[split])}"
                    )
                else:
                    splits[number] = split
        used = {place for own in places.values() for place in own}
        absent |= {name: None for place, name in enumerate(names) if place not in used}
    if not any(splits):
        return None
    shown = some(lists.values(), 4)
    way_out = " ".join(f"--exclude {shell_word(path)}" for path in lists.values())
    source.notes.guess(f"the splits are those in {shown}", "--exclude, to do without the lists")
    unlisted = [path for path, split in zip(paths, splits, strict=True) if not split]
    source.notes.leave_out(
        LeftOut("file", "in none of the lists", unlisted, f"To convert all, give {way_out}.")
    )
    source.notes.leave_out(
        LeftOut("file", "missing from the source", list(absent), "The lists of splits have them.")
    )
    return splits, tuple(lists.values())


def _places(paths: list[str], names: list[str]) -> dict[int, list[int]]:
    # Some lists have a label, or the mask's path, after each name.
    return match_names(paths, names) or match_names(paths, [name.split()[0] for name in names])
