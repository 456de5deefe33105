"""Finding the reader for a source, among built-ins and plugins."""

from __future__ import annotations

import os
from collections import Counter
from importlib.metadata import EntryPoint, entry_points

from dataconv.core.errors import DataconvError, UsageError
from dataconv.core.files import Files
from dataconv.core.notes import Notes
from dataconv.core.options import Options
from dataconv.core.wording import counted, some
from dataconv.readers.protocol import Reader, Source

GROUP = "dataconv.readers"
_BUILT_IN = {"text": "dataconv.readers.text.reader:TextReader"}


def registered() -> dict[str, EntryPoint]:
    built_in = {name: EntryPoint(name, target, GROUP) for name, target in _BUILT_IN.items()}
    return {entry.name: entry for entry in entry_points(group=GROUP)} | built_in


def choose_reader(
    name: str, files: Files, options: Options, notes: Notes
) -> tuple[type[Reader], Source]:
    entries = registered()
    if options.reader is None:
        reader, claimed = _detect(name, entries, files, options, notes)
    elif options.reader in entries:
        reader = _load(entries[options.reader])
        claimed = reader.claim(files, options) or files
    else:
        raise UsageError(f"--from: expected one of {', '.join(entries)}; found {options.reader!r}.")
    taken = set(claimed.paths) if len(claimed) < len(files) else None
    others = files.where(lambda path: path not in taken) if taken else files.pick([])
    return reader, Source(name, claimed, others, options, notes)


def _load(entry: EntryPoint) -> type[Reader]:
    try:
        reader = entry.load()
    except Exception as error:
        raise DataconvError(
            f"The reader {entry.name} ({entry.value}) can't be loaded: {error!r}. "
            "Mend or uninstall its package."
        ) from error
    if not (isinstance(reader, type) and issubclass(reader, Reader)):
        raise DataconvError(f"The reader {entry.name}: expected a subclass of dataconv.Reader.")
    return reader


def _detect(
    name: str, entries: dict[str, EntryPoint], files: Files, options: Options, notes: Notes
) -> tuple[type[Reader], Files]:
    claims = {}
    for reader_name, entry in entries.items():
        try:
            reader = _load(entry)
        except DataconvError as error:
            notes.notice(str(error))
            continue
        if claimed := reader.claim(files, options):
            claims[reader_name] = reader, claimed
    if not claims:
        raise DataconvError(
            f"{name}: expected files that a reader knows, found {kinds_of(files)}. "
            f"Name a reader with --from ({', '.join(entries)})."
        )
    counts = Counter({reader_name: len(claimed) for reader_name, (_, claimed) in claims.items()})
    best, count = counts.most_common(1)[0]
    if count < 0.9 * counts.total():
        kinds = "; ".join(
            f"{kinds_of(claimed)} for --from {n}" for n, (_, claimed) in claims.items()
        )
        raise DataconvError(
            f"{name}: expected one kind of file, found {kinds}. "
            "Choose with --from, or with --include."
        )
    notes.guess(f"reading {kinds_of(claims[best][1])} as {best}", "--from")
    return claims[best]


def kinds_of(files: Files) -> str:
    if len(files) == 1:
        return files.paths[0]
    endings = Counter(path[path.rfind(".") :] for path in files.paths)
    suffixes: Counter[str] = Counter()
    for ending, count in endings.items():
        suffixes[os.path.splitext("_" + ending)[1].lower() or "extensionless"] += count
    return some(counted(count, f"{suffix} file") for suffix, count in suffixes.most_common())
