"""From what the user gave as the source to a reader that is ready for it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dataconv.core.files import Files
from dataconv.core.notes import Notes
from dataconv.core.options import Options
from dataconv.core.trees import Mounts
from dataconv.core.wording import some
from dataconv.readers.listing import Root, list_files, parse_roots
from dataconv.readers.objects.python_source import PythonReader, imported, is_paths
from dataconv.readers.protocol import Reader, Source
from dataconv.readers.registry import choose_reader, refuse_unknown_options


@dataclass(frozen=True)
class Origin:
    """Paths, or else a Python object."""

    name: str
    roots: list[Root]
    thing: Any = None

    @classmethod
    def of(cls, source: Any) -> Origin:
        if not is_paths(thing := imported(source)):
            return cls(type(thing).__name__, [], thing)
        roots = parse_roots(thing)
        return cls(some(root.path for root in roots), roots)

    def open(
        self, options: Options, notes: Notes, scratch: Path, wants_labels: bool
    ) -> tuple[Reader, Source]:
        reader: type[Reader] = PythonReader
        if self.roots:
            files = list_files(self.roots, options, scratch)
            reader, source = choose_reader(self.name, files, options, notes, scratch)
        else:
            refuse_unknown_options(reader, "a Python object as the source", options)
            files = Files(Mounts({}), [], np.empty(0, np.uint64))
            source = Source(self.name, files, files, options, notes, scratch, self.thing)
        source.wants_labels = wants_labels
        return reader(source), source
