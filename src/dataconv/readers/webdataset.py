"""The webdataset reader: a sample is a tar's members that are named alike up to the first dot."""

from __future__ import annotations

import io
import json
import re
import shutil
import tarfile
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

from dataconv.codecs.image import IMAGE_ENDINGS, image_format
from dataconv.codecs.text import decode_text
from dataconv.errors import BadSample, naming_file
from dataconv.messages import LeftOut, quoted
from dataconv.options import ReadOptions
from dataconv.readers.base import Found, Part, Plan, Reader, Source
from dataconv.readers.image_store import IMAGES_SEEN
from dataconv.readers.objects.batches import batches_of
from dataconv.readers.objects.choose_roles import choose_roles, typical_first
from dataconv.readers.objects.load import load_objects
from dataconv.readers.objects.roles import MemberRoles
from dataconv.readers.objects.structure import unwrapped
from dataconv.readers.splits import find_splits
from dataconv.storage import archives, compression
from dataconv.storage.archives import Member, open_member, tar_members
from dataconv.storage.files import Files, is_clutter, name_of

_MEMBERS_SEEN = 20_000
_TEXTS_SEEN = 32
# VOC's XML, or a line of YOLO's: a class and at least four fractions, with a point.
_BOXES = re.compile(rb"(?i)<annotation[\s>]|^\W*\d+(?=.*\d\.\d)([ \t]+-?[01](\.[\de-]+)?){4}(\s|$)")
_WHOLE_NUMBERS = ("cls", "cls2", "class", "count", "index", "inx", "id")
_TEXTS = ("txt", "text", "transcript", "caption")
_OBJECTS = ("npy", "npz", "pth", "pt", "pyd", "pickle", "pkl", "safetensors")


@dataclass(frozen=True)
class _TarLayout:
    roles: MemberRoles
    trust: bool


class WebDatasetReader(Reader[_TarLayout]):
    """A tar is listed whole before it is read, so its members may stand in any order."""

    suffixes = archives.TAR_SUFFIXES
    understands = frozenset({"label", "label_from", "features", "drop", "field"})

    def claim(self, files: Files, options: ReadOptions) -> Files:
        tars = files.ending_in(self.suffixes)
        if tars and options.reader in (None, "webdataset"):
            if options.reader or _is_webdataset(tars, options):
                return tars
        return files.pick([])

    def inspect(self, source: Source) -> Plan[_TarLayout]:
        files, path, options = source.files, source.files.paths[0], source.options
        with naming_file(files.tree.show(path)), _listed(files, path) as (file, samples, _):
            seen = islice(samples.values(), IMAGES_SEEN)
            records = typical_first([_record(file, members, options.trust) for members in seen])
            roles = choose_roles(records, options, source.notes, path)
            fields = roles.plans_with_store(records, options, source.notes)
        splits = find_splits(source, many_in_a_file=True)
        parts = [Part(files.pick([number]), split) for number, split in enumerate(splits)]
        return Plan(_TarLayout(roles, options.trust), parts, fields)

    def read(self, plan: Plan[_TarLayout], part: Part) -> Iterator[Found]:
        key, trust = part.files.key(part.files.paths[0]), plan.layout.trust
        with _listed(part.files, part.files.paths[0]) as (file, samples, others):
            yield LeftOut("tar member", "without an extension", [f"{key}:{n}" for n in others])
            records = (
                (f"{key}:{name}", _record(file, own, trust)) for name, own in samples.items()
            )
            yield from batches_of(records, plan.layout.roles)


def _record(file: IO[bytes], members: dict[str, Member], trust: bool) -> Any:
    record = {}
    for extension, member in sorted(members.items()):
        try:
            data = open_member(file, member).read()
            if (plain := compression.without_compression(extension)) != extension:
                data = compression.unpacked(io.BytesIO(data)).read()
            name = extension if plain in record else plain
            record[name] = _decoded(plain.rpartition(".")[2], data, trust)
        except BadSample as bad:
            return type(bad)(f"its .{extension}: {bad.problem}")
    return record


def _decoded(kind: str, data: bytes, trust: bool) -> Any:
    if kind in _OBJECTS:
        return unwrapped(next(load_objects(io.BytesIO(data), trust)))
    if kind in IMAGE_ENDINGS and image_format(data) is None:
        raise BadSample(f"expected an image, found a file that begins with {data[:16]!r}")
    if kind in _TEXTS:
        return data.decode(errors="surrogateescape")
    if kind not in (*_WHOLE_NUMBERS, "json", "jsn"):
        return data
    text = decode_text(data, "utf-8")[0]
    try:
        return int(text) if kind in _WHOLE_NUMBERS else json.loads(text)
    except (ValueError, RecursionError):
        if kind in _WHOLE_NUMBERS and text.strip():
            return text.strip()
        raise BadSample(f"expected a number or JSON, found {quoted(text)}") from None


def _split_name(name: str) -> tuple[str, str]:
    extension = name_of(name).partition(".")[2]
    return name.removesuffix(f".{extension}"), extension.lower()


@contextmanager
def _listed(
    files: Files, path: str
) -> Iterator[tuple[IO[bytes], dict[str, dict[str, Member]], list[str]]]:
    """The tar, decompressed; each sample's members by extension; and the other members."""
    with files.tree.open(path) as file, tempfile.TemporaryFile() as copy:
        if (plain := compression.unpacked(file)) is not file:
            shutil.copyfileobj(plain, copy, 1 << 20)
            copy.seek(0)
            plain = copy
        _require_tar(plain.read(tarfile.BLOCKSIZE))
        plain.seek(0)
        samples: dict[str, dict[str, Member]] = {}
        others = []
        for name, member in tar_members(plain):
            key, extension = _split_name(name)
            if any(map(is_clutter, name.split("/"))):
                continue
            if not extension:
                others.append(name)
            elif samples.setdefault(key, {}).setdefault(extension, member) != member:
                raise BadSample(f"it holds two members named {name}. Pack it again with one")
        yield plain, samples, others


def _require_tar(head: bytes) -> None:
    """Tell a file of another kind from a damaged tar. The oldest tars have only a checksum."""
    if head[257:262] == b"ustar" or not head.strip(b"\0"):
        return
    try:
        tarfile.TarInfo.frombuf(head, "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        kind = image_format(head)
        found = f"a {kind} image" if kind else f"a file that begins with {head[:16]!r}"
        raise BadSample(
            f"expected a tar, found {found}. --from webdataset reads only tars: pack the samples "
            "into one, or choose another reader"
        ) from None


def _is_webdataset(tars: Files, options: ReadOptions) -> bool:
    """Whether a tar's names come with several extensions each, or it holds prose.

    Images with nothing but a file of boxes each are a packed folder, and so is what a * picks from.
    """
    if any("*" in choice.what for choice in options.selection.fields):
        return False
    extensions: dict[str, set[str]] = {}
    first = b""
    texts: dict[str, bytes] = {}
    with (
        suppress(BadSample, tarfile.TarError, OSError, ValueError),
        tars.tree.open(tars.paths[0]) as file,
        tarfile.open(fileobj=compression.unpacked(file), mode="r:") as tar,
    ):
        for count, info in enumerate(islice(tar, _MEMBERS_SEEN)):
            if info.isfile() and not is_clutter(name_of(info.name)):
                key, extension = _split_name(info.name)
                extensions.setdefault(key, set()).add(extension)
                is_text = extension in ("txt", "xml") and len(texts) < _TEXTS_SEEN
                if (is_text or not first) and info.size and (content := tar.extractfile(info)):
                    head = compression.unpacked(io.BytesIO(content.read(1 << 20))).read(1000)
                    first = first or head
                    texts |= {key: head} if is_text else {}
            if count == 64 and _are_grouped(extensions):
                break
    are_boxes = [
        len(extensions[key]) == 2 and _BOXES.search(head) is not None
        for key, head in texts.items()
        if not extensions[key].isdisjoint(IMAGE_ENDINGS)
    ]
    if 2 * sum(are_boxes) > len(are_boxes) and not options.given & {"label", "features", "drop"}:
        return False
    kinds = {compression.without_compression(e) for own in extensions.values() for e in own}
    is_prose = kinds == {"txt"} and len(extensions) > 1 and not re.search(rb"\d", first)
    return is_prose or _are_grouped(extensions)


def _are_grouped(extensions: dict[str, set[str]]) -> bool:
    # In cat.0.jpg and Roboflow's cat_jpg.rf.9f.jpg, what follows the first dot is no extension.
    kinds = Counter(frozenset(own) for own in extensions.values())
    grouped = [
        kind
        for kind in kinds
        if 1 < len(kind) <= 20 and not any(re.match(r"\d|rf\.", e) for e in kind)
    ]
    return 2 * sum(kinds[kind] for kind in grouped) > len(extensions)
