"""Labels from a folder for each class, and the layouts that only look like that."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from dataconv.errors import DataconvError
from dataconv.messages import Notes, shell_word, some
from dataconv.natural_order import natural_key
from dataconv.readers.base import Source
from dataconv.readers.selection import field_flags, words_in
from dataconv.readers.splits import find_splits, split_in
from dataconv.readers.unpaired import ask_for_fields, mask_words
from dataconv.storage.files import name_of, suffix_of

# Folders that say what their files are, and not of which class.
_CONTAINER = re.compile(r"im(age|g)s?|photos|jpe?g|png|data|files|all|unknown|unlabell?ed", re.I)
STORAGE = re.compile(
    r"(.*[\W_])?(im(age|g)s|data|files|part|chunk|shard|batch|fold|vol)[\W_]*\d+", re.I
)
SUBJECT = re.compile(
    r"(s|p|u|id|sub|subj|subject|patient|participant|person|user|speaker|actor|writer|case|session"
    r"|trial|run|rep|take|day|cam|camera|batch|part|fold|clip|video|seq|set)[\W_]*\d+",
    re.I,
)
_COUNTER = re.compile(r"[^\W\d]*[\W_]*\(?\d+\)?")
_MOST_NAMES_COMPARED = 2000

# For each folder that has files, the names in its path that could be classes.
_Levels = dict[str, list[str]]


def class_folders(source: Source, splits: Sequence[str], required: bool) -> list[str | None] | None:
    """Each file's folder at the first level that varies; if none does and `required`, the last."""
    paths = source.files.paths
    owners = {path.rpartition("/")[0]: split for path, split in zip(paths, splits, strict=True)}
    folders = _without_splits(source, owners)
    if source.options.labels.label_from is None:
        _strip_containers(folders, owners)
    depth = max(map(len, folders.values()))
    level = next((n for n in range(depth) if len(_names_at(folders.values(), n)) > 1), None)
    if level is None and not required:
        return None
    if not depth:
        raise DataconvError(
            f"{source.name}: expected a folder for each class, found files such as "
            f"{some(paths[:1])}. Choose another --label-from."
        )
    level = depth - 1 if level is None else level
    classes = {f: names[level] if len(names) > level else None for f, names in folders.items()}
    labels = [classes[path.rpartition("/")[0]] for path in paths]
    if source.options.labels.label_from is None:
        _weigh_levels(source, folders, level)
        _weigh_file_names(source, splits, labels)
    return labels


def class_names_of(source: Source) -> list[str]:
    """The folders that would be the classes. It says nothing, and asks nothing."""
    asked = replace(source.options.labels, label_from="folder")
    trial = replace(source, options=replace(source.options, labels=asked), notes=Notes(quiet=True))
    try:
        names = set(class_folders(trial, find_splits(trial), required=False) or ()) - {None}
    except DataconvError:
        return []
    found = sorted(map(str, names), key=natural_key)
    return [] if all(STORAGE.fullmatch(n) or _CONTAINER.fullmatch(n) for n in found) else found


def _without_splits(source: Source, owners: dict[str, str]) -> _Levels:
    start = int(source.files.named_splits)
    folders = {folder: [name for name in folder.split("/") if name][start:] for folder in owners}
    # A level names the splits if it does so everywhere: a class may itself be called train.
    for place in reversed(range(max(map(len, folders.values())))):
        deep = [folder for folder, names in folders.items() if len(names) > place]
        if all(split_in(folders[folder][place]) == owners[folder] for folder in deep):
            for folder in deep:
                del folders[folder][place]
    return folders


def _names_at(folders: Iterable[list[str]], level: int) -> set[str]:
    return {names[level] for names in folders if len(names) > level}


def _strip_containers(folders: _Levels, owners: dict[str, str]) -> None:
    """Drop a folder such as `val/images`, which holds a whole split where others have classes."""
    by_split = defaultdict(list)
    for folder, names in folders.items():
        by_split[owners[folder]].append(names)
    for level in range(max(map(len, folders.values()))):
        found = {split: _names_at(own, level) for split, own in by_split.items()}
        if len(set().union(*found.values())) < 2:
            continue
        classes = set().union(*(names for names in found.values() if len(names) > 1))
        for split, present in found.items():
            if len(present) == 1 and (name := min(present)) not in classes:
                if _CONTAINER.fullmatch(name) or split_in(name) == split:
                    for own in by_split[split]:
                        del own[level : level + 1]
        return


def _weigh_levels(source: Source, folders: _Levels, level: int) -> None:
    """Ask if the next level of folders could as well be the classes."""
    pairs = {(names[level], names[level + 1]) for names in folders.values() if names[level + 1 :]}
    upper = sorted(_names_at(folders.values(), level), key=natural_key)
    parents = Counter(inner for _, inner in pairs if not _CONTAINER.fullmatch(inner))
    lower = sorted(parents, key=natural_key)
    are_subjects = all(SUBJECT.fullmatch(name) or STORAGE.fullmatch(name) for name in upper)
    are_initials = len(lower) > len(upper) and all(
        len(outer) == 1 and inner[:2].isalpha() and inner[0].lower() == outer.lower()
        for outer, inner in pairs
    )
    are_crossed = 2 * sum(count > 1 for count in parents.values()) > len(lower) > 1
    # Under names of things, subjects or recordings that count from 1 are no rivals for the label.
    is_numbering = "0" not in lower and all(n.isdigit() or SUBJECT.fullmatch(n) for n in lower)
    is_plain = is_numbering and not are_subjects and not any(map(str.isdigit, upper))
    if not (are_initials or are_crossed):
        if are_subjects:
            source.notes.notice(
                f"The classes {some(upper)} look like subjects, recordings or pieces of a "
                "download. If the labels are somewhere else, give --label-from, --label-regex or "
                "--label-file."
            )
            return
        if len(lower) <= len(upper):
            return
    names = max(folders.values(), key=len)
    regex = (
        r"(?:^|/)\w/(.+)" if are_initials else "([^/]+)" + "/[^/]+" * len(names[level + 2 :]) + "$"
    )
    inner_flags = f"--label-from folder --label-regex {shell_word(regex)}"
    if is_plain or not (are_initials or are_crossed):
        source.notes.notice(
            f"The classes have folders such as {some(lower)}. If those are the labels, give "
            + inner_flags
        )
        return
    choices = f"{some(upper)}: --label-from folder\n  {some(lower)}: {inner_flags}"
    if are_crossed:
        both = regex.replace("(", "([^/]+/", 1)
        choices += f"\n  each pair: --label-from folder --label-regex {shell_word(both)}"
    raise DataconvError(
        f"{source.name}: expected one level of class folders, found two that could be the label. "
        f"Choose one:\n  {choices}"
    )


def _weigh_file_names(source: Source, splits: Sequence[str], labels: Sequence[str | None]) -> None:
    """The same names in every class may be one sample's several files, such as photo and mask."""
    files = defaultdict[str, list[str]](list)
    for path, split, label in zip(source.files.paths, splits, labels, strict=True):
        if label and split == splits[0] and len(own := files[label]) < _MOST_NAMES_COMPARED:
            own.append(path)
    stems = [{name_of(path).rpartition(".")[0] for path in own} for own in files.values()]
    shared = sorted(set.intersection(*stems), key=natural_key) if len(stems) > 1 else []
    if len(shared) < 2 or len(shared) < 0.9 * max(map(len, stems)):
        return
    # In mask and nomask, the word tells no folder from the other.
    roles = {word for name in files for word in _roles(name)}
    has_roles = any(not all(role in name.lower() for name in files) for role in roles)
    suffixes = {frozenset(map(suffix_of, own)) for own in files.values()}
    is_apart = len(suffixes) > 1 and not frozenset.intersection(*suffixes)
    found = f"the folders {some(files)} have the same file names ({some(shared)})"
    are_partners = has_roles or is_apart
    if all(map(_COUNTER.fullmatch, shared)):
        # Classes often count their files alike, and one among several may be named mask.
        with_roles = sum(bool(_roles(name)) for name in files)
        are_partners = has_roles and (is_apart or 2 * with_roles >= len(files))
    if are_partners:
        found += ", like images and their masks or targets and not like classes"
        raise ask_for_fields(source, found, _pairings(list(files)))
    source.notes.notice(
        f"T{found[1:]}. That is fine for classes (--label-from folder). If they hold one sample's "
        f"several files, pair them: {field_flags(next(_pairings(list(files))))}"
    )


def _roles(name: str) -> set[str]:
    """The words for what a folder's files are to those of the same names in another."""
    others = (word for word in words_in(name) if re.fullmatch(r"(depth|target)s?|[hl]r", word))
    return {*mask_words(name), *others}


def _pairings(folders: list[str]) -> Iterator[list[str]]:
    """The ways to make an input and a target of two of the folders, the likeliest first."""
    targets = [name for name in folders if _roles(name) - {"lr"}]
    return (
        [f"x={x}", f"{field}={y}"]
        for x in [name for name in folders if name not in targets] or folders
        for y in targets or folders
        for field in (("y:mask", "y") if mask_words(y) else ("y",))
        if x != y
    )
