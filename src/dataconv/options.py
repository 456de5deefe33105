"""The options of a conversion: the command's flags and `convert`'s keywords.

`Options` has them all, parsed. Each step of a conversion gets only the group that it needs.
"""

from __future__ import annotations

import codecs
import difflib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, TypeVar

from dataconv.dtypes import parse_dtype
from dataconv.errors import UsageError
from dataconv.fields import BOXES, FIELD_NAME, INPUT, KEY, KINDS, LABEL, TagsKind
from dataconv.manifest import FORMAT_NAMES
from dataconv.messages import parse_size

G = TypeVar("G")

LABEL_PLACES = ("folder", "filename", "header", "none")
SPACES = " "
DIGITS = "none"
DELIMITER_NAMES = {"tab": "\t", "comma": ",", "semicolon": ";", "space": SPACES, "none": DIGITS}


@dataclass(frozen=True)
class TextOptions:
    """How delimited text is written."""

    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    row_names: bool | None = None
    skip_rows: int = 0
    encoding: str | None = None
    # Whether a --field has tags, so that `0,3` needn't be a number.
    has_tags: bool = False


class FieldChoice(NamedTuple):
    """One `--field NAME[:KIND]=WHAT`."""

    name: str
    kind: str | None
    what: str

    def __str__(self) -> str:
        kind = "" if self.kind in (None, BOXES) else f":{self.kind}"
        return f"{self.name}{kind}={self.what}"

    @classmethod
    def parse(cls, text: object) -> FieldChoice:
        parts = re.fullmatch(r"([^:=]+)(?::([^=]+))?=(.+)", str(text), re.DOTALL)
        if not parts:
            raise UsageError(
                "--field: expected NAME=WHAT or NAME:KIND=WHAT, as in y:mask=masks; "
                f"found {text!r}."
            )
        name, kind = parts[1].strip().lower(), parts[2] and parts[2].strip().lower()
        if not re.fullmatch(FIELD_NAME, name):
            raise UsageError(
                f"--field: expected a name of the letters a to z, digits and _, such as x, y or "
                f"caption; found {parts[1]!r}."
            )
        if kind not in (None, *KINDS):
            raise UsageError(f"--field: expected a kind from {', '.join(KINDS)}; found {kind!r}.")
        # A sample has one field of boxes, and it has torchvision's name.
        if kind == BOXES or (name, kind) == (BOXES, None):
            name = kind = BOXES
        return cls(name, kind, parts[3])


@dataclass(frozen=True)
class Selection:
    """Which columns, members or files of a sample are its input, its label and further fields."""

    features: str | None
    label: str | None
    drop: str | None
    each: str | None
    # Look for no label, as with --label-from none.
    unlabelled: bool
    labels_are_names: bool
    fields: tuple[FieldChoice, ...] = ()
    # The columns whose values are the key, by which rows are later joined to sequences.
    group_by: str | None = None
    # How dates and lists in a table's cells are read.
    date_order: str | None = None
    decimal: str | None = None
    dtype: str | None = None

    def without_label(self) -> Selection:
        """For samples whose labels come from somewhere else."""
        return replace(self, label=None, unlabelled=True)


@dataclass(frozen=True)
class LabelOptions:
    """Where labels come from that aren't in the samples."""

    label: str | None
    label_from: str | None
    label_regex: str | None
    label_file: str | None
    label_dtype: str | None
    classes: str | None


@dataclass(frozen=True)
class ClassOptions:
    """What labels become."""

    label_dtype: str | None = None
    reindex_labels: bool = False
    classes: str | None = None


@dataclass(frozen=True)
class ArrayOptions:
    """How the input is cast and reshaped."""

    dtype: str | None = None
    shape: tuple[int, ...] | None = None


@dataclass(frozen=True)
class ImageOptions:
    """How the input's images are changed and stored."""

    resize: tuple[int, ...] | None = None
    crop: tuple[int, ...] | None = None
    mode: str | None = None
    store: str | None = None
    quality: int | None = None
    max_side: int | None = None

    @property
    def are_given(self) -> bool:
        return self != ImageOptions()

    @property
    def geometry_flags(self) -> str:
        """Those given that can change an image's size, as in "--resize and --crop"."""
        return " and ".join(flag(n) for n in ("resize", "max_side", "crop") if getattr(self, n))

    @property
    def store_for_pixels(self) -> str:
        """How to store images that come as arrays, not as files."""
        return self.store or ("jpeg" if self.quality else "raw")


@dataclass(frozen=True)
class ReadOptions:
    """What finding a source's files, and its reader, can depend on."""

    # A name, or a FileReader.
    reader: Any
    include: tuple[str, ...]
    exclude: tuple[str, ...]
    trust: bool
    append: bool
    workers: int | None
    scheduler: str | None
    sheet: str | None
    text: TextOptions
    selection: Selection
    labels: LabelOptions
    arrays: ArrayOptions
    images: ImageOptions
    # The names of the options that were given.
    given: frozenset[str]


@dataclass(frozen=True)
class WriteOptions:
    """How the samples are laid out in files."""

    to: str
    shard_size: int
    shuffle: bool
    seed: int


@dataclass(frozen=True)
class Options:
    """All options. None means that dataconv decides, and says what it decided.

    A manifest's `recipe` depends on the names and their order, so new ones go at the end.
    """

    to: str = "shards"
    reader: Any = None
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
    max_side: int | None = None
    field: tuple[str, ...] = ()
    group_by: str | None = None
    date_order: str | None = None
    sheet: str | None = None
    # Whether `convert` was given a function as `transform`.
    transform: bool = False

    @classmethod
    def parse(cls, given: dict[str, Any]) -> Options:
        names = [option.name for option in fields(cls)]
        values = {}
        for name, value in given.items():
            if name not in names:
                close = difflib.get_close_matches(name, names, 1)
                hint = (
                    f"Did you mean {close[0]}?" if close else "help(dataconv.convert) lists them."
                )
                raise UsageError(f"There is no option {name!r}. {hint}")
            if value is not None:
                values[name] = _PARSERS[name](value, flag(name)) if name in _PARSERS else value
        options = cls(**values)
        options._check_together()
        return options

    @property
    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        values = ((option, getattr(self, option.name)) for option in fields(self))
        return {option.name: value for option, value in values if value != option.default}

    @property
    def field_choices(self) -> tuple[FieldChoice, ...]:
        return tuple(map(FieldChoice.parse, self.field))

    def group(self, kind: type[G], **derived: Any) -> G:
        """One of the groups above, filled with the options that it names."""
        names = [option.name for option in fields(kind) if option.name not in derived]  # type: ignore[arg-type]
        return kind(**{name: getattr(self, name) for name in names}, **derived)

    def for_reading(self) -> ReadOptions:
        selection = self.group(
            Selection,
            unlabelled=self.label_from == "none",
            labels_are_names=self.label_dtype == "str",
            fields=self.field_choices,
        )
        return self.group(
            ReadOptions,
            text=self.group(
                TextOptions, has_tags=any(own.kind == TagsKind.name for own in self.field_choices)
            ),
            selection=selection,
            labels=self.group(LabelOptions),
            arrays=self.group(ArrayOptions),
            images=self.group(ImageOptions),
            given=frozenset(self.given),
        )

    def _check_together(self) -> None:
        names = [choice.name for choice in self.field_choices]
        names += [INPUT] * bool(self.features) + [LABEL] * bool(self.label)
        if twice := [name for name in names if names.count(name) > 1]:
            raise UsageError(
                f"Expected one source for the field {twice[0]}, found two. Give it once, counting "
                "--features as x and --label as y."
            )
        if self.group_by and KEY in names:
            raise UsageError("--group-by makes each group's value its key. Leave --field key out.")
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
        if self.store == "original" and (flags := self.group(ImageOptions).geometry_flags):
            raise UsageError(f"--store original excludes {flags}. Give --store jpeg.")
        if self.max_side and len(self.resize or ()) == 2:
            raise UsageError("--max-side excludes a --resize with a height and a width. Give one.")
        if self.quality and (self.quality > 100 or self.store in ("raw", "original")):
            raise UsageError("--quality: expected 1 to 100, and no --store but jpeg.")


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


def _field_choices(value: Any, flag: str) -> tuple[str, ...]:
    return tuple(str(FieldChoice.parse(text)) for text in _globs(value, flag))


def _path(value: Any, flag: str) -> str:
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"{flag}: expected a path, found {type(value).__name__}.")
    return os.path.expanduser(value)


def _selection(value: Any, flag: str) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple | range) else str(value)


def _reader(value: Any, flag: str) -> Any:
    if not (isinstance(value, str) or hasattr(value, "samples")):
        raise UsageError(
            f"reader: expected a name, or a subclass of dataconv.FileReader; found {value!r:.60}."
        )
    return value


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
    "field": _field_choices,
    "group_by": _selection,
    "date_order": _choice("dmy", "mdy", "ymd"),
    "sheet": _selection,
    "reader": _reader,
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
    "max_side": _at_least(1),
    "seed": _at_least(0),
    "workers": _at_least(1),
    "shard_size": parse_size,
}
