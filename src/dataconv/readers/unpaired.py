"""Files that are named like parts of one sample, and the question of how --field pairs them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from itertools import islice

from dataconv.errors import DataconvError
from dataconv.messages import shell_word
from dataconv.readers.base import Source
from dataconv.readers.selection import field_flags, words_in
from dataconv.readers.splits import any_split
from dataconv.storage.files import name_of, stem_of, suffix_of

_MASK_WORDS = "mask seg segmap segmentation annot annotation label trimap groundtruth truth gt"
_MASK = rf"(?:train|val|test)?(?:{'|'.join(_MASK_WORDS.split())})s?"
_MASK_NAME = re.compile(rf"(.+?)[_.-]{_MASK}(?:_\d+)?", re.IGNORECASE)
_MOST_CHOICES = 6
IMAGE_FOLDER = re.compile(r".*(images?|imgs?|photos|frames|inputs?)", re.IGNORECASE)


def mask_words(name: str) -> list[str]:
    """The words by which a name says that it is of masks. In with_mask, the word is a class."""
    words = words_in(name)
    is_class = not {"with", "without", "no"}.isdisjoint(words)
    return [] if is_class else [word for word in words if re.fullmatch(_MASK, word)]


def ask_for_fields(source: Source, found: str, ways: Iterable[Sequence[object]]) -> DataconvError:
    """The question of how files pair up, with a command for each of these --field lists."""
    roots = (
        f"{place.partition('/')[0]}={typed}" if source.files.named_splits else typed
        for place, typed in source.named.items()
    )
    command = f"dataconv convert {' '.join(map(shell_word, roots))}"
    lines = "".join(f"\n  {command} {field_flags(way)}" for way in islice(ways, _MOST_CHOICES))
    return DataconvError(
        f"{source.name}: {found}. Choose a command, or change one to suit, and add any other "
        f"flags that you gave:{lines}\n  To convert one kind alone, give --include. If each file "
        "is a sample of its own, give --label-from folder, filename or none."
    )


def refuse_unpaired_images(source: Source) -> None:
    """Stop where masks or smaller copies would be samples of their own."""
    if not source.options.labels.label_from:
        folders = sorted({path.rpartition("/")[0] for path in source.files.paths})
        _refuse_mask_folders(source, [folder.split("/") for folder in folders])
        _refuse_smaller_copies(source, folders)
        refuse_masks_by_name(source)


def _refuse_mask_folders(source: Source, folders: list[list[str]]) -> None:
    names = sorted({name for folder in folders for name in folder})
    masks = [name for name in names if set(words_in(name)[-1:]) & set(mask_words(name))]
    others = (name for folder in folders if set(folder).isdisjoint(masks) for name in folder)
    if masks and (photos := next(filter(IMAGE_FOLDER.fullmatch, others), None)):
        problem = f"{photos} beside {masks[0]} looks like images and their masks, not like classes"
        ways = ([f"x={photos}", f"y:{kind}={name}"] for name in masks for kind in ("mask", "image"))
        raise ask_for_fields(source, problem, ways)


def _refuse_smaller_copies(source: Source, folders: list[str]) -> None:
    """Stop at LR/7.png or LR/7x4.png beside HR/7.png."""
    low = {folder for folder in folders if "lr" in words_in(folder)}
    high = {folder for folder in folders if "hr" in words_in(folder)} - low
    if not (low and high):
        return
    places = [(path.rpartition("/")[0], path) for path in source.files.paths]
    large = {stem_of(path): folder for folder, path in places if folder in high}
    ways = {}
    for folder, path in (place for place in places if place[0] in low):
        stem = re.sub(r"(?i)[_-]?(x\d|lr)$", "", stem_of(path))
        if stem in large:
            rest = stem_of(path).removeprefix(stem)
            x = f"{folder}/*{rest}{suffix_of(path)}" if rest else folder
            ways[f"x={any_split(x)}", f"y={any_split(large[stem])}"] = folder, large[stem]
    if ways:
        problem = "{} beside {} looks like small and large copies of the images, not like classes"
        raise ask_for_fields(source, problem.format(*next(iter(ways.values()))), ways)


def refuse_masks_by_name(source: Source) -> None:
    """Stop at 7_mask.png beside 7.png or 7_sat.jpg."""
    if source.options.labels.label_from or not source.files.mention(*_MASK_WORDS.split()):
        return
    stems = {os.path.splitext(path)[0]: path for path in source.files.paths}
    masks = [found for stem in stems if (found := _MASK_NAME.fullmatch(stem))]
    rest = [
        stem for stem in stems if not _MASK_NAME.fullmatch(stem) and "mask" not in name_of(stem)
    ]
    photos = {re.sub(r"[_.-][A-Za-z]+$", "", stem): stem for stem in rest} | {s: s for s in rest}
    pairs = [found for found in masks if found[1] in photos]
    if pairs and 2 * len(pairs) > len(masks) and 10 * len(pairs) > len(rest):
        mask, photo = stems[pairs[0][0]], stems[photos[pairs[0][1]]]
        x, y = (f"*{path[len(pairs[0][1]) :]}" for path in (photo, mask))
        problem = f"{mask} beside {photo} looks like an image and its mask, not like two samples"
        raise ask_for_fields(source, problem, ([f"x={x}", f"{own}={y}"] for own in ("y:mask", "y")))
