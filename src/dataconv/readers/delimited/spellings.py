"""Labels whose spelling says more than their number, such as the codes 1 and 01, or 1.0."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence

from dataconv.messages import Notes
from dataconv.options import LabelOptions

# A zero before the first digit, or after the last decimal that counts. 1.0 is only 1 as a float.
_PADDED = re.compile(r"^(?:[-+]?0\d+(?:[.,]\d*)?|[-+]?\d*[.,]0*[1-9]\d*0)$", re.MULTILINE)
_WHOLE = re.compile(r"[-+]?\d+([.,]0*)?([eE]\+?\d+)?")
_MARK = re.compile(r"[.,]")
_ZERO_FRACTION = re.compile(r"[.,]0*$")


def merged_spellings(texts: Iterable[str], known: Collection[str] = ()) -> str | None:
    """A notice, without its full stop, if two of these labels are the same number.

    Where the texts are only some of a source's, `known` is a sample of them all.
    """
    spellings = {*texts, *known}
    # Among labels that are never padded, a padded one has its twin in some other part.
    is_odd = bool(known) and not _PADDED.search("\n".join(known))
    twins: dict[str, str] = {}
    for text in sorted(_PADDED.findall("\n".join(spellings))):
        own = _ZERO_FRACTION.sub("", text)
        bare = re.sub(r"^(?:\+|(-))?0*(?=\d)", r"\1", _unpadded(own))
        is_met = is_odd or not spellings.isdisjoint((bare, f"{bare}.0"))
        if (twin := twins.setdefault(bare, bare if is_met else own)) != own:
            return (
                f"The labels {twin!r} and {text!r} are read as one number. "
                "If they are different codes, give --label-dtype str"
            )
    return None


def point_out_spellings(
    texts: Sequence[str], labels: Sequence[object], options: LabelOptions, notes: Notes
) -> None:
    """Give the notices if these texts, all that a source has, became single numbers."""
    if any(isinstance(label, int | float) for label in labels[:100]):
        if notice := merged_spellings(texts):
            notes.notice(f"{notice}.")
        point_out_whole_floats(set(texts), options, notes)


def point_out_whole_floats(texts: Collection[str], options: LabelOptions, notes: Notes) -> None:
    """Give a notice if these labels, some of a source's, are whole but written like 1.0."""
    if options.label_dtype or options.classes:
        return
    if all(map(_WHOLE.fullmatch, texts)) and (floats := sorted(filter(_MARK.search, texts))):
        notes.notice(
            f"Labels such as {floats[0]!r} are whole numbers, and unless another is not, they are "
            "stored as int64. For float targets, give --label-dtype float32."
        )


def _unpadded(number: str) -> str:
    return number.rstrip("0") if "." in number or "," in number else number
