"""A zip or a tar as a tree of files. Members are read in place, and never written anywhere."""

from __future__ import annotations

import io
import posixpath
import shutil
import stat
import struct
import tarfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, NamedTuple

from dataconv.errors import BadSample, printable
from dataconv.storage.compression import check_growth, unpacked
from dataconv.storage.files import Folder, Tree, is_clutter, is_document, is_litter
from dataconv.storage.locations import RangedFile

TAR_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz")
SUFFIXES = (".zip", *TAR_SUFFIXES)

_IN_TAR, _LINK = -1, -2
_UTF8_NAMES, _ENCRYPTED = 0x800, 0x1


class Member(NamedTuple):
    start: int
    size: int
    method: int = _IN_TAR
    packed_size: int = 0
    crc: int | None = 0


@dataclass(frozen=True)
class Archive(Tree):
    """The archive at `path` in the tree `home`. `members` are in their stored order."""

    home: Tree
    path: str
    shown: str
    changed: int
    members: dict[str, Member]

    @classmethod
    def of(cls, tree: Tree, path: str, scratch: Path) -> Archive:
        """A compressed tar is decompressed into the file `scratch`. Raises BadSample."""
        shown, changed = tree.show(path), tree.stamp(path)[1]
        home = tree.narrowed([path])
        with tree.open(path) as file:
            if (plain := unpacked(file)) is not file:
                with scratch.open("wb") as copy:
                    shutil.copyfileobj(plain, copy, 1 << 20)
                home, path = Folder(str(scratch.parent), ""), scratch.name
        with home.open(path) as file:
            is_zip = file.read(2) == b"PK" and zipfile.is_zipfile(file)
            file.seek(0)
            members = _by_name(zip_members(file) if is_zip else tar_members(file))
        return cls(home, path, shown, changed, members)

    def without_top_folder(self) -> Archive:
        """Strip a folder that holds everything, so that a zip of a folder reads like the folder."""
        sizes = Counter(name[: name.find("/") + 1] or name for name in self.members)
        tops = {top for top in sizes if not is_clutter(top.removesuffix("/"))}
        # A full folder named license may be a class.
        fewest = min((sizes[top] for top in tops), default=0)
        tops |= {t for t in sizes if t[-1] == "/" and is_document(t[:-1]) and 2 * sizes[t] > fewest}
        if len(tops) != 1 or not (top := tops.pop()).endswith("/"):
            return self
        beside = {name: own for name, own in self.members.items() if not name.startswith(top)}
        inside = {n[len(top) :]: own for n, own in self.members.items() if n.startswith(top)}
        return replace(self, shown=f"{self.shown}/{top[:-1]}", members=inside | beside | inside)

    def show(self, path: str) -> str:
        return printable(f"{self.shown}/{path}")

    def stamp(self, path: str) -> tuple[int, int]:
        return self.members[path].size, self.changed

    def version(self, path: str) -> object:
        return self.home.version(self.path)

    def narrowed(self, paths: Sequence[str]) -> Tree:
        return replace(self, members={p: self.members[p] for p in paths if p in self.members})

    def open(self, path: str) -> IO[bytes]:
        if self.members[path].method == _LINK:
            raise BadSample("expected a file, found a link to something outside the archive")
        file = self.home.open(self.path)
        try:
            return open_member(file, self.members[path], owns=True)
        except BaseException:
            file.close()
            raise


def open_member(file: IO[bytes], member: Member, owns: bool = False) -> IO[bytes]:
    if member.method == _IN_TAR:
        return io.BufferedReader(_section(file, member.start, member.size, owns))
    check_growth(member.packed_size, member.size)
    file.seek(member.start)
    if len(header := file.read(30)) < 30 or not header.startswith(b"PK\3\4"):
        raise BadSample("the zip is damaged: this member is not where its list says")
    start = member.start + 30 + sum(struct.unpack("<HH", header[26:]))
    info = zipfile.ZipInfo()
    info.compress_type, info.CRC = member.method, member.crc  # type: ignore[assignment]
    info.compress_size, info.file_size = member.packed_size, member.size
    # A ZipFile would read the whole list of members again in each worker.
    packed = _section(file, start, member.packed_size, owns)
    try:
        return _ZipMember(packed, "r", info, None, True)  # type: ignore[return-value]
    except NotImplementedError:
        raise BadSample("Python can't read the zip's kind of compression. Unpack it") from None


class _ZipMember(zipfile.ZipExtFile):
    def read(self, n: int | None = -1) -> bytes:
        try:
            return super().read(n)
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise BadSample(f"the zip is damaged ({error}). Download or copy it again") from error


def _section(file: IO[bytes], start: int, size: int, owns: bool) -> RangedFile:
    """A range of a file's bytes as a file of its own. Several may share one file."""

    def read_range(offset: int, count: int) -> bytes:
        file.seek(start + offset)
        return file.read(count)

    return RangedFile(read_range, size, file.close if owns else lambda: None)


def zip_members(file: IO[bytes]) -> Iterator[tuple[str, Member]]:
    try:
        listed = zipfile.ZipFile(file).infolist()
    except (zipfile.BadZipFile, NotImplementedError, UnicodeError, OverflowError) as error:
        raise BadSample(f"expected a whole zip file ({error}). Download or copy it again") from None
    for info in listed:
        name = info.filename.replace("\\", "/")
        if info.flag_bits & _ENCRYPTED:
            raise BadSample("the zip has a password. Unpack it first")
        if not info.flag_bits & _UTF8_NAMES:
            with suppress(UnicodeError):  # macOS writes UTF-8 without saying so.
                name = name.encode("cp437").decode()
        if not name.endswith("/"):
            method = _LINK if stat.S_ISLNK(info.external_attr >> 16) else info.compress_type
            sizes = info.file_size, method, info.compress_size
            yield name, Member(info.header_offset, *sizes, info.CRC)


def tar_members(file: IO[bytes]) -> Iterator[tuple[str, Member]]:
    files: dict[str, Member] = {}
    links: dict[str, str] = {}
    try:
        with tarfile.open(fileobj=file, mode="r:") as tar:
            while info := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]
                name = posixpath.normpath(info.name)
                if info.issparse() or info.size < 0:
                    raise BadSample(f"{name} is stored as a sparse file. Unpack the tar first")
                if info.isfile():
                    files[name] = Member(info.offset_data, info.size)
                    yield name, files[name]
                elif info.islnk() or info.issym():
                    folder = posixpath.dirname(name) if info.issym() else ""
                    links[name] = posixpath.normpath(posixpath.join(folder, info.linkname))
            # The library takes a cut or damaged header for the end.
            file.seek(tar.offset)
            if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError(f"it breaks off at byte {tar.offset:,}")
    except (tarfile.TarError, ValueError) as error:
        problem = f"expected a whole zip or tar ({error}). Download or copy it again"
        raise BadSample(problem) from None
    for name, target in links.items():
        yield name, files.get(target, Member(0, 0, _LINK))


def _by_name(listed: Iterator[tuple[str, Member]]) -> dict[str, Member]:
    members: dict[str, Member] = {}
    for given, member in listed:
        name = posixpath.normpath(given).lstrip("/")
        names = name.split("/")
        if ".." in names:
            raise BadSample(f"the member {given} leads out of the archive. Pack it again")
        if name in ("", ".") or any(map(is_litter, names)):
            continue
        if members.setdefault(name, member) != member and not any(map(is_clutter, names)):
            raise BadSample(f"it holds two members named {name}. Pack it again with one")
    return members
