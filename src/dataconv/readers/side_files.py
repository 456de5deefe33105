"""Files beside the samples that tell of them: tables of labels, lists of splits, annotations."""

from __future__ import annotations

import re
from collections.abc import Iterator

from dataconv.errors import DataconvError
from dataconv.messages import counted, shell_word, some
from dataconv.options import LabelOptions
from dataconv.readers.base import Source
from dataconv.readers.splits import split_in
from dataconv.storage.files import Files, is_clutter, name_of, stem_of

_LABEL_NAME = r"(?:^|/)(?:[^/]*[\W_])?(?:labels?|targets?|annotations?|classes)(?:[\W_][^/0-9]*)?"
_LABEL_TABLE = re.compile(_LABEL_NAME + r"\.(?:csv|tsv|txt|npy)$", re.IGNORECASE)
_OTHER_LABELS = re.compile(r"(label|annotation|truth)s?\.(mat|pkl|pt|npz|xlsx?|json|h5)$", re.I)
_NO_LABELS = re.compile(r"submission|checksum|md5|sha\d", re.IGNORECASE)
_TABLES = (".csv", ".tsv", ".txt")
_FEW_FILES = 100
_MOST_SEARCHED = 24
_BYTES_SEARCHED = 1 << 28
# Fewer samples than this have as many lines as some file by chance.
_FEWEST_COUNTED = 8


def is_given(path: str, options: LabelOptions) -> bool:
    """Whether a file is what --label-file or --classes names."""
    given = filter(None, (options.label_file, options.classes))
    return any(name_of(path) == name_of(other.replace("\\", "/")) for other in given)


def is_label_file(path: str, options: LabelOptions) -> bool:
    return is_given(path, options) or _LABEL_TABLE.search(path) is not None


def is_side_file(path: str, options: LabelOptions) -> bool:
    """Whether a file's name says that it tells of the samples, and holds none."""
    return is_label_file(path, options) or is_clutter(name_of(path))


def without_label_tables(files: Files) -> Files:
    """Leave out the files that are named like tables of labels, if they are few."""
    if not files.mention("label", "target", "annotation", "classes"):
        return files
    rest = files.where(lambda path: not _LABEL_TABLE.search(path))
    return rest if len(files) - len(rest) <= min(3, len(rest) // 2) else files


def named_tables(source: Source) -> list[str]:
    """The files beside the samples that are named like tables of labels."""
    return [path for path in source.others.paths if _LABEL_TABLE.search(path)]


def tables_beside(source: Source) -> Files:
    tables = source.others.ending_in(_TABLES).where(lambda path: not _NO_LABELS.search(path))
    # Many are one for each sample or class. Those for all samples lie higher up.
    if len(tables) <= _MOST_SEARCHED:
        return tables
    too_deep = sorted(path.count("/") for path in tables.paths)[_MOST_SEARCHED]
    return tables.where(lambda path: path.count("/") < too_deep)


def text_of(files: Files, path: str) -> bytes:
    return files.head(path, _BYTES_SEARCHED).replace(b"\0", b"")


def names_most(text: bytes, samples: Files) -> bool:
    """Whether a text has the names of most of the samples, with or without an extension."""
    stems = [stem_of(path).encode(errors="replace") for path in samples.spread(9)]
    # The name comes first in the pattern, which makes the search many times as fast.
    cell = rb"%b(?<![\w.-]%b)(\.[A-Za-z]\w+)?(?![\w.-])"
    found = (re.search(cell % (own, own), text) for own in map(re.escape, stems))
    return 2 * sum(match is not None for match in found) > len(stems)


def has_one_column(text: bytes) -> bool:
    """Whether a text is a bare list, as of file names, or has no more in its other columns."""
    lines = [line.strip(b" \t,;?") for line in text[: 1 << 14].splitlines()[:-1] or [text]]
    listed = re.compile(rb"[^\s,;]*|[^\t,;]*\.[A-Za-z]\w{1,3}")
    return 2 * sum(listed.fullmatch(line) is not None for line in lines) > len(lines)


def refuse_unread_labels(source: Source, samples: Files, others: Files, flag: str) -> None:
    """Stop if `others` have an entry for each of these samples, which have no labels."""
    others = others.where(lambda path: not _NO_LABELS.search(path))
    for found, exclude in _entries_for(samples, others):
        way_out = flag or f"--exclude {shell_word(exclude)}"
        raise DataconvError(
            f"{source.name}: expected labels for samples such as {some(samples.paths[:1])}, and "
            f"found {found}, but not how to read them. For a table or a .npy array, give "
            "--label-file FILE. For a file for each sample, name the folder or pattern, as in "
            f"--field y=FOLDER. To convert these samples without labels, give {way_out}."
        )


def refuse_labels_among_samples(source: Source) -> None:
    """Stop if y_train.txt would be a sample beside X_train.txt, and not its labels."""
    paths = source.files.paths if len(source.files) <= _FEW_FILES else []
    names = {name_of(path).lower(): name_of(path) for path in paths}
    for name in names:
        if name.startswith("y_") and (partner := names.get(f"x_{name[2:]}")) and split_in(name):
            globs = (shell_word(f"{own[:2]}*") for own in (partner, names[name]))
            raise DataconvError(
                f"{source.name}: {some([names[name]])} looks like the labels of the rows in "
                f"{some([partner])}, but among the other files each would be one sample. Give "
                f"--include {' --include '.join(globs)}, or --label-from none."
            )


def _entries_for(samples: Files, others: Files) -> Iterator[tuple[str, str]]:
    """Yield what has an entry for each sample: in words, and as a glob."""
    probes = samples.spread(9)
    by_stem = {name_of(path).partition(".")[0]: path for path in others.paths}
    twins = [by_stem[stem] for p in probes if (stem := name_of(p).partition(".")[0]) in by_stem]
    if 2 * len(twins) > len(probes) > 1 and len(set(twins)) == len(twins):
        yield f"a file for each, such as {some(twins[:1])}", f"*.{twins[0].rpartition('.')[2]}"
    for path in others.paths:
        if _OTHER_LABELS.search(path):
            yield some([path]), path
    texts = others.ending_in((*_TABLES, ".json", ".jsonl", ".xml", ".lst"))
    for path in sorted(texts.paths, key=lambda path: path.count("/"))[:_MOST_SEARCHED]:
        text = text_of(texts, path)
        if len(samples) > 1 and names_most(text, samples):
            if not path.lower().endswith(_TABLES) or not has_one_column(text):
                yield f"an entry for each in {some([path])}", path
        elif len(samples) >= _FEWEST_COUNTED and path.lower().endswith(_TABLES):
            if text.strip().count(b"\n") + 1 - len(samples) in (0, 1):
                yield f"a line for each in {some([path])}", path
    for path in others.ending_in((".npy",)).paths[:_MOST_SEARCHED]:
        if b"'shape': (%d," % len(samples) in others.head(path, 256):
            yield f"{counted(len(samples), 'value')} in {some([path])}", path
