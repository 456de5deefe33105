"""The json reader: JSON lines, which are read in parts, and whole JSON files of records."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import IO, Any

from dataconv.codecs.text import decode_text
from dataconv.errors import BadSample
from dataconv.fields import INPUT
from dataconv.messages import LeftOut, show_size, some
from dataconv.options import ReadOptions
from dataconv.readers.base import Source
from dataconv.readers.delimited.blocks import Block, TableStream, blocks_of
from dataconv.readers.delimited.cells import Syntax
from dataconv.readers.json_rows import json_values
from dataconv.readers.large_files import LargeFilePluginReader
from dataconv.readers.objects.records import named_like
from dataconv.readers.objects.roles import MemberRoles
from dataconv.readers.objects.values import describe
from dataconv.readers.plugin import LargeFileReader
from dataconv.readers.selection import LABEL_WORDS
from dataconv.readers.splits import named_as_collections, split_in
from dataconv.storage.compression import also_compressed
from dataconv.storage.files import Files

_LINES = also_compressed(".jsonl", ".ndjson")
_HEAD = 1 << 22
# Parsed, it takes about ten times as much memory.
_LARGEST_WHOLE = 500_000_000


class JsonRecords(LargeFileReader):
    suffixes = (*_LINES, *also_compressed(".json"))

    def __init__(self, source: Source) -> None:
        self._encoding = source.options.text.encoding
        self._holds_many = len(source.files) == 1 or named_as_collections(source.files)

    def parts(self, file: IO[bytes]) -> Iterator[Block | None]:
        """Blocks of lines, or None for a file that has to be read whole."""
        head = TableStream(file, self._encoding).read(_HEAD).removeprefix(b"\xef\xbb\xbf")
        lines = [own for line in head.split(b"\n", 20)[:20] if (own := line.strip())]
        whole = sum(line[:1] + line[-1:] in (b"{}", b"[]") for line in lines)
        if len(lines) < 2 or 2 * whole <= len(lines) or lines[0] in (b"[", b"{"):
            yield None
            return
        file.seek(0)
        stream = TableStream(file, self._encoding)
        for block, _ in blocks_of(stream, Syntax(quote="\0"), 1):
            yield block

    def samples(self, file: IO[bytes], part: Block | None) -> Iterator[tuple[int, Any]]:
        stream = TableStream(file, self._encoding)
        encoding = stream.encoding or "utf-8"
        if part is None:
            yield from self._of_whole(stream, encoding)
            return
        if (data := part.data) is None:
            file.seek(part.start)
            data = file.read(part.size)
        lines = (data.rstrip() if part.is_last else data.removesuffix(b"\n")).split(b"\n")
        for number, line in enumerate(lines, part.line):
            try:
                values = json_values(decode_text(line, encoding)[0], False)
                if len(values) > 1:
                    raise BadSample(f"expected one record on a line, found {len(values)}")
                yield number, _checked(values[0][1]) if values else None
            except BadSample as bad:
                problem = bad.problem.replace("the end of the file", "the end of the line")
                yield number, BadSample(problem.partition(". Mend the file")[0], number)

    def _of_whole(self, stream: TableStream, encoding: str) -> Iterator[tuple[int, Any]]:
        data = bytearray()
        while more := stream.read(_HEAD):
            data += more
            if len(data) > _LARGEST_WHOLE:
                raise BadSample(
                    f"expected JSON lines, or other JSON of at most {show_size(_LARGEST_WHOLE)}; "
                    "found more. Save it with a record on each line"
                )
        if not (values := json_values(decode_text(bytes(data), encoding)[0], False)):
            raise BadSample("expected records, found an empty file")
        for number, value in values if len(values) > 1 else self._entries(values[0][1]):
            try:
                yield number, value if isinstance(value, LeftOut | BadSample) else _checked(value)
            except BadSample as bad:
                yield number, bad

    def _entries(self, whole: Any) -> Iterable[tuple[int, Any]]:
        if isinstance(whole, list) and (self._holds_many or _are_records(whole)):
            return enumerate(whole)
        if not (isinstance(whole, dict) and whole and self._holds_many):
            return [(0, whole)]
        values = list(whole.values())
        if len(whole) > 1 and all(map(split_in, whole)):
            raise BadSample(
                f"expected records, found the splits {some(whole)}. Save each in a file"
            )
        if {"columns", "data"} <= whole.keys() <= {"columns", "data", "index"}:  # from pandas
            rows = (_named(whole["columns"], row) for row in whole["data"])
            return [(0, _index(whole.get("index", []))), *enumerate(rows)]
        if all(isinstance(own, dict) and own for own in values):
            if all(own.keys() == values[0].keys() and all(map(str.isdigit, own)) for own in values):
                rows = ({name: own[row] for name, own in whole.items()} for row in values[0])
                return [(0, _index(values[0])), *enumerate(rows)]
            if all(map(str.isdigit, whole)):
                return [(0, _index(whole)), *enumerate(values)]
            return enumerate({"entry_id": name} | own for name, own in whole.items())
        if len(lists := [name for name, own in whole.items() if _are_records(own)]) > 1:
            raise BadSample(
                f"expected one list of records, found {some(lists, 8)}. If it tells of images, "
                "convert the folder that holds both. Else save each list as a file of its own"
            )
        if lists and not named_like(whole.keys() - {lists[0]}, LABEL_WORDS):
            rest = [name for name in whole if name != lists[0]]
            return [(0, LeftOut("member", f"beside {lists[0]}", rest)), *enumerate(whole[lists[0]])]
        if all(isinstance(own, list) and len(own) == len(values[0]) for own in values):
            return enumerate(
                dict(zip(whole, row, strict=True)) for row in zip(*values, strict=True)
            )
        return [(0, whole)]


def _named(names: list[str], row: list[Any]) -> Any:
    if len(row) != len(names):
        return BadSample(f"expected {len(names)} values in the row, found {len(row)}")
    return dict(zip(names, row, strict=True))


def _index(names: Iterable[Any]) -> LeftOut:
    """The names of the rows, unless they only count them."""
    texts = list(map(str, names))
    counts = texts == list(map(str, range(len(texts))))
    return LeftOut("row name", "of the index", [] if counts else texts)


def _are_records(items: Any) -> bool:
    return isinstance(items, list) and bool(items) and isinstance(items[0], dict)


def _checked(record: Any) -> Any:
    if not isinstance(record, dict | list | str):
        raise BadSample(f'expected a record such as {{"text": ...}}, found {describe(record)}')
    return record


class JsonReader(LargeFilePluginReader):
    understands = LargeFilePluginReader.understands | {"encoding"}

    def __init__(self) -> None:
        super().__init__(JsonRecords)

    def claim(self, files: Files, options: ReadOptions) -> Files:
        # Beside JSON lines, a .json file tells of them.
        return files.ending_in(_LINES) or files.ending_in(self.suffixes)

    def with_text_dtype(
        self, roles: MemberRoles, records: list[Any], options: ReadOptions
    ) -> MemberRoles:
        """Lists of whole numbers, such as tokens, are int64, and any others float32."""
        if options.arrays.dtype:
            return roles
        members = (roles.members_in(record) for record in records)
        values = (own.get(name) for own in members for name in roles.fields[INPUT])
        has_floats = any(_has_floats(value) for value in values)
        return replace(roles, text_dtype="float32" if has_floats else "int64")


def _has_floats(value: Any) -> bool:
    return any(map(_has_floats, value)) if isinstance(value, list) else isinstance(value, float)
