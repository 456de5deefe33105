"""Finding train, validation and test splits in the names of folders and files."""

from __future__ import annotations

import re
from collections import Counter
from itertools import islice

from dataconv.errors import DataconvError
from dataconv.messages import some
from dataconv.readers.base import Source
from dataconv.readers.known_datasets import SPLIT_WORDS
from dataconv.readers.selection import WORD, words_in
from dataconv.storage.compression import without_compression
from dataconv.storage.files import Files, name_of

_SPLITS = {word: word for word in ("train", "val", "valid", "validate", "validation", "test")}
_SPLITS |= {"training": "train", "testing": "test"} | SPLIT_WORDS
_SPLITS |= {word + ending: split for word, split in _SPLITS.items() for ending in ("set", "data")}
_SPLIT_WORD = re.compile(r"train(ing)?|val(id(ation)?)?|test(ing)?", re.IGNORECASE)
_CHUNK_WORDS = {"part", "chunk", "shard", "batch"}
_FEW = 12


def split_in(name: str) -> str | None:
    """The split that a name such as `trainingDigits` or `X_TEST.tsv` stands for."""
    found = {_SPLITS[word] for word in words_in(name) if word in _SPLITS}
    return found.pop() if len(found) == 1 else None


def split_of(source: Source, path: str) -> str | None:
    """The split that the path of a file beside the samples says it is for."""
    if source.files.named_splits:
        return path.partition("/")[0]
    return next(filter(None, map(split_in, path.split("/"))), None)


def plain_split(split: str | None) -> str | None:
    """One spelling for val, valid and validation, which a source may mix."""
    return "val" if split in ("valid", "validate", "validation") else split


def any_split(pattern: str) -> str:
    """A pattern with * for the split that it names, as *_masks is for train_masks."""
    names = pattern.split("/")
    return "/".join(_SPLIT_WORD.sub("*", name) if split_in(name) else name for name in names)


def without_split(name: str) -> str:
    return WORD.sub(lambda word: "" if word[0].lower() in _SPLITS else word[0], name)


def named_as_collections(files: Files) -> bool:
    """Whether files are named as if each held many samples: by split, or like `part-0`."""
    stems = [
        without_compression(path).rpartition(".")[0] or path for path in files.spread(_FEW + 1)
    ]
    if all(_CHUNK_WORDS.intersection(words_in(name_of(stem))) for stem in stems):
        return True
    if len(files) > _FEW or any(name_of(stem).isdigit() for stem in stems):
        return False
    splits = [p.partition("/")[0] if files.named_splits else split_in(p) for p in files.paths]
    folders = {without_split(files.key(path).rpartition("/")[0]) for path in files.paths}
    in_names = len(folders) == 1 and any(split_in(name_of(path)) for path in files.paths)
    return len(set(stems)) == 1 or (any(splits) and (in_names or len(set(splits)) == len(splits)))


def find_splits(source: Source, many_in_a_file: bool = False) -> list[str]:
    """Each file's split, or '' for all of them where the source has fewer than two."""
    paths = source.files.paths
    if source.files.named_splits:
        names: dict[str, str] = {}
        return [names.setdefault(name := path.partition("/")[0], name) for path in paths]
    splits = None
    if source.files.mention("train", "test", "val", *SPLIT_WORDS):
        splits = _from_folders(source) or _from_file_names(source, many_in_a_file)
    if splits:
        counts = ", ".join(dict.fromkeys(splits))
        source.notes.guess(f"the source has the splits {counts}", "train=PATH test=PATH")
    return splits or [""] * len(paths)


def _from_folders(source: Source) -> list[str] | None:
    paths = source.files.paths
    folders = {folder: folder.split("/") for folder in {path.rpartition("/")[0] for path in paths}}
    for level in range(max(map(len, folders.values()))):
        names = {f: parts[level] if level < len(parts) else "" for f, parts in folders.items()}
        splits = {name: split_in(name) for name in set(names.values())}
        named = set(splits.values()) - {None}
        # One folder `train` beside `bus` and `car` is a class, unless it has classes of its own.
        nested = any(splits[names[f]] and len(parts) > level + 1 for f, parts in folders.items())
        if len(splits) == 1 or len(named) < (1 if nested else 2):
            continue
        if None in splits.values():
            if source.options.labels.label_from == "folder" and not nested:
                continue
            loose = (path for path in paths if not names[path.rpartition("/")[0]])
            others = [
                *sorted(name for name, split in splits.items() if name and not split),
                *islice(loose, 4),
            ]
            raise _unclear(source, sorted(name for name in splits if splits[name]), others)
        if len(named) > 1:
            for split in sorted(filter(None, named)):
                if len(alike := sorted(name for name in splits if splits[name] == split)) > 1:
                    source.notes.notice(
                        f"The folders {some(alike)} are merged into the split {split}. To keep "
                        "them apart, name each split, as in train=PATH easy=PATH hard=PATH."
                    )
            return [splits[names[path.rpartition("/")[0]]] or "" for path in paths]
    return None


def _from_file_names(source: Source, many_in_a_file: bool) -> list[str] | None:
    paths = source.files.paths
    splits = [split_in(name_of(path)) or "" for path in paths]
    counts = Counter(splits)
    if many_in_a_file and len(counts) > 1 and counts[""]:
        others = [path for path, split in zip(paths, splits, strict=True) if not split]
        if counts["train"]:
            raise _unclear(source, [split for split in counts if split], others)
        source.notes.guess(f"training on {some(others)}", "train=PATH test=PATH")
        return [split or "train" for split in splits]
    # A few photos of trains and of test tubes don't make splits.
    if len(counts.keys() - {""}) < 2 or counts[""] > max(2, len(paths) // 2):
        return None
    if counts[""]:
        others = [path for path, split in zip(paths, splits, strict=True) if not split]
        raise _unclear(source, [split for split in counts if split], others)
    return splits


def _unclear(source: Source, splits: list[str], others: list[str]) -> DataconvError:
    return DataconvError(
        f"{source.name}: {some(splits)} look like splits, but not {some(others)}. "
        "Name the splits (train=PATH test=PATH), leave the others out with --exclude, "
        "or give --label-from folder if they are all classes."
    )
