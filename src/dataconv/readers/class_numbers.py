"""Lists of class names, for sources that number their classes themselves."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from dataconv.errors import BadSample

MOST_CLASSES = 100_000


def names_by_number(names: Mapping[int, str]) -> list[str]:
    """A name for each number from 0, also for those that no class has. Each differs from all."""
    if strays := [number for number in names if not 0 <= number < MOST_CLASSES]:
        raise BadSample(
            f"expected class numbers from 0 to {MOST_CLASSES - 1:,}, found {strays[0]}. "
            "Number the classes anew"
        )
    return made_distinct(names)


def made_distinct(names: Mapping[int, str]) -> list[str]:
    # ImageNet has two cranes, and a class is looked up by its name.
    counts = Counter(names.values())
    unique = {n: f"{name} ({n})" if counts[name] > 1 else name for n, name in names.items()}
    return [
        unique.get(number) or f"unused {number}" for number in range(max(names, default=-1) + 1)
    ]
