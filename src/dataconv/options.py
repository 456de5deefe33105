"""The options of a conversion: the command's flags and `convert`'s keywords."""

from __future__ import annotations

import codecs
import difflib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any

from dataconv.dtypes import parse_dtype
from dataconv.errors import UsageError
from dataconv.manifest import FORMAT_NAMES
from dataconv.messages import parse_size

LABEL_PLACES = ("folder", "filename", "header", "none")
SPACES = " "
DIGITS = "none"
DELIMITER_NAMES = {"tab": "\t", "comma": ",", "semicolon": ";", "space": SPACES, "none": DIGITS}


@dataclass(frozen=True)
class Options:
    """None means that dataconv decides, and says what it decided."""

    to: str = "shards"
    reader: str | None = None
    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    features: str | None = None
    drop: str | None = None
    each: str | None = None
    trust: bool = False

    label: str | None = None
    label_from: str | None = None
    label_regex: str | None = None
    label_file: str | None = None
    label_dtype: str | None = None
    reindex_labels: bool = False
    classes: str | None = None

    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    row_names: bool | None = None
    skip_rows: int = 0
    encoding: str | None = None

    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    ragged: bool = False

    resize: tuple[int, ...] | None = None
    crop: tuple[int, ...] | None = None
    mode: str | None = None
    store: str | None = None
    quality: int | None = None

    shuffle: bool = False
    seed: int = 0

    skip_bad: bool = False
    append: bool = False
    scheduler: str | None = None
    overwrite: bool = False
    workers: int | None = None
    shard_size: int = 256_000_000
    dry_run: bool = False

    @classmethod
    def parse(cls, given: dict[str, Any]) -> Options:
        names = [option.name for option in fields(cls)]
        values = {}
        for name, value in given.items():
            if name not in names:
                close = difflib.get_close_matches(name, names, 1) or names
                raise UsageError(f"There is no option {name!r}. Did you mean {', '.join(close)}?")
            if value is not None:
                values[name] = _PARSERS[name](value, flag(name)) if name in _PARSERS else value
        options = cls(**values)
        options._check_together()
        return options

    def _check_together(self) -> None:
        if self.label_file and (self.label_from or self.label_regex):
            raise UsageError("--label-file excludes --label-from and --label-regex. Give one.")
        if self.label_regex and self.label_from == "none":
            raise UsageError("--label-regex excludes --label-from none. Give one.")
        if self.delimiter is not None and self.delimiter == self.decimal:
            raise UsageError("--delimiter and --decimal must differ.")
        if self.append and self.overwrite:
            raise UsageError("--append excludes --overwrite. Give one.")
        if self.append and self.to == "memmap":
            raise UsageError("A memmap can't grow. For --append, convert --to shards.")
        if self.store == "original" and (self.resize or self.crop):
            raise UsageError("--store original excludes --resize and --crop. Give --store jpeg.")
        if self.quality and (self.quality > 100 or self.store in ("raw", "original")):
            raise UsageError("--quality: expected 1 to 100, and no --store but jpeg.")

    @property
    def store_for_arrays(self) -> str:
        """How images are stored that come as pixels, not as files."""
        return self.store or ("jpeg" if self.quality else "raw")

    @property
    def changes_images(self) -> bool:
        return bool(self.resize or self.crop or self.mode or self.store or self.quality)

    def for_result(self) -> Options:
        """Without the options that only say how to get to the result."""
        return replace(self, **{name: getattr(Options, name) for name in _MEANS})

    def for_reading(self) -> Options:
        """Without the options that matter only once everything has been read."""
        return replace(
            self.for_result(),
            **{name: getattr(Options, name) for name in _PACKING_ONLY},
        )


TEXT_OPTIONS = frozenset({"delimiter", "decimal", "header", "row_names", "skip_rows", "encoding"})
LABEL_OPTIONS = frozenset({"label", "label_from", "label_regex", "label_file"})
# The converter applies all other options, whatever the reader.
READERS_OWN = TEXT_OPTIONS | LABEL_OPTIONS | {"features", "drop", "each"}
_MEANS = ("skip_bad", "append", "overwrite", "workers", "scheduler", "dry_run")
_PACKING_ONLY = "to shard_size ragged reindex_labels classes include exclude shuffle seed".split()


def flag(name: str) -> str:
    return "--from" if name == "reader" else "--" + name.replace("_", "-")


def _choice(*choices: str) -> Callable[[Any, str], str]:
    def parse(value: Any, flag: str) -> str:
        if value not in choices:
            raise UsageError(f"{flag}: expected one of {' '.join(choices)}; found {value!r}.")
        return str(value)

    return parse


def _at_least(lowest: int) -> Callable[[Any, str], int]:
    def parse(value: Any, flag: str) -> int:
        if not isinstance(value, int) or value < lowest:
            raise UsageError(f"{flag}: expected a whole number from {lowest}, found {value!r}.")
        return value

    return parse


def _globs(value: Any, flag: str) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value)


def _path(value: Any, flag: str) -> str:
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"{flag}: expected a path, found {type(value).__name__}.")
    return os.path.expanduser(value)


def _selection(value: Any, flag: str) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple | range) else str(value)


def _regex(value: Any, flag: str) -> str:
    try:
        return str(re.compile(value).pattern)
    except re.error as error:
        raise UsageError(f"{flag}: {value!r} is no regular expression ({error}).") from None


def _delimiter(value: Any, flag: str) -> str:
    delimiter = DELIMITER_NAMES.get(value, "\t" if value == "\\t" else str(value))
    if delimiter != DIGITS and not re.fullmatch(r"[\t -!#-/:-@\[-`{-~]", delimiter):
        names = ", ".join(DELIMITER_NAMES)
        raise UsageError(f"{flag}: expected one punctuation mark or {names}; found {value!r}.")
    return delimiter


def _encoding(value: Any, flag: str) -> str:
    try:
        "".encode(value)
        return codecs.lookup(value).name
    except LookupError:
        raise UsageError(f"{flag}: expected one like utf-8 or cp1251, found {value!r}.") from None


def _shape(value: Any, flag: str) -> tuple[int, ...]:
    text = _selection(value, flag).strip("()[], ")
    lengths = re.split(r"\s*[,x]\s*", text)
    if not all(re.fullmatch(r"-1|[1-9]\d*", n) for n in lengths) or lengths.count("-1") > 1:
        raise UsageError(f"{flag}: expected lengths such as 3,32,32 or -1,6; found {value!r}.")
    return tuple(map(int, lengths))


def parse_image_size(value: Any, flag: str) -> tuple[int, ...]:
    text = _selection(value, flag).lower()
    if not re.fullmatch(r"[1-9]\d{0,4}( *[,x] *[1-9]\d{0,4})?", text):
        raise UsageError(f"{flag}: expected a size such as 224 or 240x320 (HxW), found {value!r}.")
    return tuple(map(int, re.split("[,x]", text)))


_PARSERS: dict[str, Callable[[Any, str], Any]] = {
    "to": _choice(*FORMAT_NAMES),
    "include": _globs,
    "exclude": _globs,
    "features": _selection,
    "drop": _selection,
    "each": _choice("sample", "batch"),
    "label": _selection,
    "label_from": _choice(*LABEL_PLACES),
    "label_regex": _regex,
    "label_file": _path,
    "label_dtype": lambda value, flag: "str" if value in ("str", str) else parse_dtype(value, flag),
    "classes": _path,
    "delimiter": _delimiter,
    "decimal": _choice(".", ","),
    "skip_rows": _at_least(0),
    "encoding": _encoding,
    "dtype": parse_dtype,
    "shape": _shape,
    "resize": parse_image_size,
    "crop": parse_image_size,
    "mode": _choice("rgb", "gray"),
    "store": _choice("raw", "jpeg", "original"),
    "quality": _at_least(1),
    "seed": _at_least(0),
    "workers": _at_least(1),
    "shard_size": parse_size,
}
