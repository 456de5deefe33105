"""Finding the reader for a source, among built-ins and plugins."""

from __future__ import annotations

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

import numpy as np

from dataconv.errors import DataconvError, UsageError, naming_file
from dataconv.messages import Notes, counted, some
from dataconv.options import ReadOptions, flag
from dataconv.readers.base import Reader, Source
from dataconv.readers.bystanders import BYSTANDERS, are_described, contenders
from dataconv.readers.delimited.other_text import refuse_other_formats
from dataconv.readers.discover import Root, list_files, parse_roots
from dataconv.readers.large_files import LargeFilePluginReader
from dataconv.readers.paired.choose import choose_paired
from dataconv.readers.plugin import FileReader, LargeFileReader, PluginReader
from dataconv.readers.python import PythonReader, is_paths, resolve_reference
from dataconv.readers.refused import REFUSED, refusal
from dataconv.readers.side_files import is_given, is_label_file, is_side_file, names_most, text_of
from dataconv.storage.files import Files, Mounts, suffix_of

_MOST_TABLES = 5
_Claims = dict[str, tuple[Reader[Any], Files]]
GROUP = "dataconv.readers"
# A file goes to the first reader that claims it, and plugins are asked before these.
_BUILT_IN = {
    "dataconv": "converted:ConvertedReader",
    "webdataset": "webdataset:WebDatasetReader",
    "images": "images:ImageReader",
    "tensor": "arrays:TensorReader",
    "pickle": "arrays:PickleReader",
    "idx": "arrays:IdxReader",
    "hdf5": "arrays:Hdf5Reader",
    "audio": "audio:AudioReader",
    "xlsx": "xlsx:XlsxReader",
    "json": "json_records:JsonReader",
    "prose": "prose:ProseReader",
    "table": "table:TableReader",
    "text": "text:TextReader",
}
# The converter applies all other options, whatever the reader.
_READERS_OWN = (
    *("features", "drop", "field", "each", "label", "label_from", "label_regex", "label_file"),
    *("delimiter", "decimal", "header", "row_names", "skip_rows", "encoding"),
    *("group_by", "date_order", "sheet"),
)

_OF_IMAGES = (".yaml", ".yml", ".xml")


@dataclass(frozen=True)
class Origin:
    """What the user gave as the source: paths, or else a Python object."""

    name: str
    roots: list[Root]
    thing: Any = None

    @classmethod
    def of(cls, source: Any) -> Origin:
        if not is_paths(thing := resolve_reference(source)):
            return cls(type(thing).__name__, [], thing)
        roots = parse_roots(thing)
        return cls(some(root.path for root in roots), roots)

    def open(
        self, options: ReadOptions, notes: Notes, scratch: Path, wants_labels: bool
    ) -> tuple[Reader[Any], Source]:
        """List the files, and find their reader."""
        named: dict[str, str] = {}
        if self.roots:
            files, places = list_files(self.roots, options, scratch, notes)
            named = {place: str(root.path) for place, root in places.items()}
            whole = Source(self.name, files, files.pick([]), options, notes, scratch, named=named)
            name, reader, claimed = reader_for(whole)
        else:
            name, reader = "python", PythonReader()
            _refuse_unknown_options(reader, "a Python object as the source", options)
            files = claimed = Files(Mounts({}), [], np.empty(0, np.uint64))
        others = files.without(claimed)
        source = Source(
            self.name,
            claimed,
            others,
            options,
            notes,
            scratch,
            self.thing,
            wants_labels,
            name,
            named=named,
        )
        return reader, source


def reader_for(whole: Source) -> tuple[str, Reader[Any], Files]:
    """The reader of a source that has all files, with its name and the files that it claims."""
    if paired := _choose_paired(whole):
        return paired
    files, options = whole.files, whole.options
    name, reader, claimed = choose_reader(whole.name, files, options, whole.notes)
    if options.reader and len(claimed) < len(files):
        # With --from, a file that the user named is read whatever its ending.
        own = (path for path in whole.named if not is_side_file(path, options.labels))
        claimed = files.where({*claimed.paths, *own}.__contains__)
    return name, reader, claimed


def registered() -> dict[str, EntryPoint]:
    plugins = {entry.name: entry for entry in entry_points(group=GROUP)}
    return plugins | {
        name: EntryPoint(name, f"dataconv.readers.{target}", GROUP)
        for name, target in _BUILT_IN.items()
        # A plugin may have had such a name before there was a reader of it.
        if not (name in plugins and name in BYSTANDERS)
    }


def _choose_paired(source: Source) -> tuple[str, Reader[Any], Files] | None:
    """The reader of samples with several files, unless they are a plugin's."""
    if not source.options.reader:
        for entry in entry_points(group=GROUP):
            with suppress(DataconvError):  # Detecting the reader says that it can't be loaded.
                if _load(entry).claim(source.files, source.options):
                    return None
    if found := choose_paired(source):
        _refuse_unknown_options(found[1], "the reader of paired files", source.options)
    return found


def choose_reader(
    name: str, files: Files, options: ReadOptions, notes: Notes
) -> tuple[str, Reader[Any], Files]:
    """The reader that --from names or that claims the files, with its name and its files."""
    entries, offered = registered(), files
    if options.labels.label_file or options.labels.classes:
        offered = files.where(lambda path: not is_given(path, options.labels)) or files
    if options.reader is None:
        chosen, reader, claimed = _detect(name, entries, offered, options, notes)
    elif not isinstance(options.reader, str) or ":" in options.reader:
        given = options.reader
        given = resolve_reference(given, calls=False) if isinstance(given, str) else given
        chosen = getattr(given, "__name__", type(given).__name__)
        reader = _hosted(given, chosen)
        claimed = reader.claim(offered, options) or offered
    elif options.reader in entries:
        chosen, reader = options.reader, _load(entries[options.reader])
        claimed = reader.claim(offered, options) or offered
    else:
        raise UsageError(f"--from: expected one of {', '.join(entries)}; found {options.reader!r}.")
    _refuse_unknown_options(reader, f"the reader {chosen}", options)
    return chosen, reader, claimed


def _refuse_unknown_options(reader: Reader[Any], shown: str, options: ReadOptions) -> None:
    for name in _READERS_OWN:
        if name in options.given and name not in reader.understands:
            raise UsageError(
                f"{flag(name)} means nothing to {shown}. "
                "Leave it out, or choose another reader with --from."
            )


def _load(entry: EntryPoint) -> Reader[Any]:
    try:
        reader = entry.load()
    except Exception as error:
        raise DataconvError(
            f"The reader {entry.name} ({entry.value}) can't be loaded: {error!r}. "
            "Mend or uninstall its package."
        ) from error
    return _hosted(reader, entry.name)


def _hosted(reader: Any, name: str) -> Reader[Any]:
    """What runs a plugin's class, or an object of it."""
    own = reader if isinstance(reader, type) else type(reader)
    if issubclass(own, FileReader):
        return PluginReader(reader)
    if issubclass(own, LargeFileReader):
        return LargeFilePluginReader(reader)
    if issubclass(own, Reader):
        return own()
    raise DataconvError(f"The reader {name}: expected a subclass of dataconv.FileReader.")


def _detect(
    name: str, entries: dict[str, EntryPoint], files: Files, options: ReadOptions, notes: Notes
) -> tuple[str, Reader[Any], Files]:
    claims: _Claims = {}
    rest, refused = files, None
    for reader_name, entry in entries.items():
        if not rest:
            break
        try:
            reader = _load(entry)
        except DataconvError as error:
            notes.notice(str(error))
            continue
        if entry.module.startswith("dataconv.") and refused is None:
            # Some would be taken for tables. Only a plugin may have them.
            rest = rest.without(refused := rest.ending_in(REFUSED))
        if rest and (claimed := reader.claim(rest, options)):
            rest = rest.without(claimed)
            if not claims.keys() - {*BYSTANDERS} or not all(
                is_label_file(path, options.labels) for path in claimed.paths
            ):
                claims[reader_name] = reader, claimed
    found = {reader_name: claimed for reader_name, (_, claimed) in claims.items()}
    claims = {reader_name: claims[reader_name] for reader_name in contenders(found, options, notes)}
    if refused and (not claims or are_described(refused, [found[n] for n in claims], options)):
        other = "".join(f" For {_describe(found[n])} alone, give --from {n}." for n in claims)
        raise DataconvError(
            f"{refused.tree.show(refused.paths[0])} is {refusal(refused.paths[0])}{other}"
        )
    if not claims:
        with naming_file(files.tree.show(first := files.spread(1)[0])):
            refuse_other_formats(files.head(first, 1 << 16).decode("latin-1"))
        advice = (
            "If it tells of images, convert the folder that holds both."
            if suffix_of(first) in _OF_IMAGES
            else f"Name a reader with --from ({', '.join(entries)}), or write a small Dataset for "
            "them and convert that: dataconv convert my_module:make_dataset"
        )
        raise DataconvError(
            f"{name}: expected text, tables, pickles, tensors, audio or images, found "
            f"{_describe(files)}. {advice}"
        )
    counts = Counter({reader_name: len(claimed) for reader_name, (_, claimed) in claims.items()})
    best, count = counts.most_common(1)[0]
    if count < 0.9 * counts.total() and not (best == "images" and _tell_of_images(claims)):
        kinds = "; ".join(
            f"{_describe(claimed)} for --from {n}" for n, (_, claimed) in claims.items()
        )
        raise DataconvError(
            f"{name}: expected one kind of file, found {kinds}. "
            "Choose with --from, or with --include."
        )
    notes.guess(f"reading {_describe(claims[best][1])} as {best}", "--from")
    return best, *claims[best]


def _tell_of_images(claims: _Claims) -> bool:
    """Whether all else beside a few images is one table, or some tables that name them."""
    rest = {name: files for name, (_, files) in claims.items()}
    images, count = rest.pop("images"), sum(map(len, rest.values()))
    if len(images) < 2 or not rest.keys() <= {"table", "text"} or count > _MOST_TABLES:
        return False
    texts = (text_of(files, path) for files in rest.values() for path in files.paths)
    return (count == 1 and "table" in rest) or names_most(b"\n".join(texts), images)


def _describe(files: Files) -> str:
    if len(files) == 1:
        return files.paths[0]
    suffixes: Counter[str] = Counter()
    for ending, count in files.endings.items():
        suffixes[suffix_of("_" + ending) or "extensionless"] += count
    return some(counted(count, f"{suffix} file") for suffix, count in suffixes.most_common())
