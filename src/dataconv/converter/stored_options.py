"""The options that shaped a dataset: kept in its manifest, and used again by --append."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import fields
from typing import Any

from dataconv.errors import UsageError
from dataconv.fields import Field, input_of
from dataconv.manifest import Provenance
from dataconv.messages import shell_word
from dataconv.options import DELIMITER_NAMES, Options, TextOptions, flag
from dataconv.readers.base import Plan, Source
from dataconv.readers.selection import plain
from dataconv.storage.locations import Location

# What is done to samples, whatever their reader.
_SHAPING = (
    *("dtype", "shape", "ragged", "label_dtype", "reindex_labels"),
    *("resize", "crop", "mode", "store", "quality", "max_side"),
)
# What is taken from a source.
_CHOOSING = ("features", "drop", "field", "label", "label_from", "label_regex", "group_by")
# How a source is written. The next may be written differently, so these never conflict.
_DESCRIBING = ("reader", "each", "date_order", *(option.name for option in fields(TextOptions)))
_STORED = (*_SHAPING, *_CHOOSING, *_DESCRIBING)
_LABEL_RULE = ("label_from", "label_regex")
# For an option that is given, the stored ones whose place it takes besides its own.
_DISPLACES = {
    "label": ("field", *_LABEL_RULE),
    "label_file": _LABEL_RULE,
    "label_from": ("label", "label_regex"),
    "label_regex": ("label", "label_from"),
    "field": ("features", "drop", "label", *_LABEL_RULE),
    "features": ("drop", "field"),
    "drop": ("features",),
    "store": ("quality",),
    "quality": ("store",),
}


def provenance_of(options: Options, source: Source, plan: Plan[Any], family: str) -> Provenance:
    stored = {
        name: value for name, value in options.given.items() if name in (*_STORED, "transform")
    }
    if not isinstance(stored.get("reader", ""), str):
        del stored["reader"]
    return Provenance(family, source.reader_name, plan.label_name, stored)


def _parsed(old: Provenance) -> dict[str, Any]:
    """The stored options that this version knows, checked like any others."""
    return Options.parse({n: value for n, value in old.options.items() if n in _STORED}).given


def reusable(old: Provenance, given: Collection[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The stored options that those `given` leave open: all, and those that suit any reader."""
    settled = {*given, *(other for name in given for other in _DISPLACES.get(name, ()))}
    everything = {name: value for name, value in _parsed(old).items() if name not in settled}
    return everything, {name: value for name, value in everything.items() if name in _SHAPING}


def for_the_label(options: dict[str, Any]) -> dict[str, Any]:
    """Those that say what the label is. Without them it would be guessed anew."""
    return {name: value for name, value in options.items() if name in ("label", *_LABEL_RULE)}


def as_flags(options: dict[str, Any]) -> str:
    """Options as they would be typed."""
    names = {mark: name for name, mark in DELIMITER_NAMES.items()}
    words = []
    for name, value in options.items():
        if isinstance(value, bool):
            words.append(flag(name if value else f"no_{name}"))
        elif name in ("field", "include", "exclude"):
            words += [f"{flag(name)} {shell_word(own)}" for own in value]
        else:
            text = ",".join(map(str, value)) if isinstance(value, tuple) else value
            words += [
                flag(name),
                shell_word(names.get(text, text) if name == "delimiter" else text),
            ]
    return " ".join(words)


def refuse_conflicts(
    out: Location, old: Provenance, new: Provenance, stored_fields: dict[str, Field]
) -> None:
    """Refuse new samples that are made differently from a dataset's old ones."""
    if new.reader != "dataconv" and ("transform" in old.options) != ("transform" in new.options):
        how = "with a transform" if "transform" in old.options else "without a transform"
        raise UsageError(
            f"{out}: expected the new samples to be made {how} like the old. Append them with "
            "dataconv.convert, as the old ones were converted."
        )
    compared = set(_SHAPING)
    if new.reader == old.reader:
        compared |= set(_CHOOSING)
        # One column can be given in many ways, so where its name is known, that is compared.
        if stored_fields[input_of(stored_fields)].columns:
            compared -= {"features", "drop"}
        if old.label is not None and new.label is not None:
            if plain(old.label) != plain(new.label):
                raise _conflict(out, {"label": old.label}, {"label": new.label})
            compared.remove("label")
    stored = _parsed(old)
    was, now = ({n: own[n] for n in _LABEL_RULE if n in own} for own in (stored, new.options))
    if new.reader == old.reader and was and now and was != now:
        raise _conflict(out, was, now)
    for name, value in new.options.items():
        if name in compared and stored.get(name, value) != value:
            raise _conflict(out, {name: stored[name]}, {name: value})


def _conflict(out: Location, old: dict[str, Any], new: dict[str, Any]) -> UsageError:
    return UsageError(
        f"{out}: expected the new samples to be made with {as_flags(old)} like the old, found "
        f"{as_flags(new)}. If they do belong together, convert the new ones into a folder of "
        "their own, and append that."
    )
