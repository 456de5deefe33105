"""Loading the objects in a pickle, torch, NumPy, safetensors, HDF5 or IDX file, by its content."""

from __future__ import annotations

import io
import re
import struct
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from dataconv.codecs.headers import read_npy_header, read_safetensors_header
from dataconv.dtypes import Array, computable
from dataconv.errors import BadSample
from dataconv.readers.objects.hdf5 import HDF5_HEAD, is_hdf5, load_hdf5
from dataconv.readers.objects.lazy_array import array_at
from dataconv.readers.objects.unpickle import (
    HEAD,
    LEGACY_MAGIC,
    TENSORS,
    MemoryWatch,
    Refused,
    load_legacy,
    load_pickle,
    load_zipped,
    trusting,
    with_plain_line_ends,
)
from dataconv.readers.objects.values import to_value
from dataconv.storage.archives import open_member, zip_members
from dataconv.storage.compression import unpacked
from dataconv.storage.files import Tree

NPY = re.compile(rb"\x93NUMPY")
ZIP = re.compile(rb"PK(\x03\x04|\x05\x06)")
SAFETENSORS = re.compile(rb'.{4}\0{4}\{["}]', re.DOTALL)
IDX = re.compile(rb"\0\0[\x08\x09\x0b-\x0e][\x01-\x08]")
PICKLE = re.compile(rb"\x80[\x02-\x05]|\(+[dl]p\d+\r?\n|\(*c[a-z_.]+\r?\n\w+\r?\n|\(*[\]}]q[\0\1]")
_IDX_DTYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def load_objects(file: IO[bytes], trust: bool) -> Iterator[Any]:
    """One object, or several that were appended. Large arrays need the file to stay open."""
    file = unpacked(file)
    head = file.read(16)
    file.seek(0)
    if not head:
        raise BadSample("expected samples, found an empty file")
    if SAFETENSORS.match(head):
        yield _load_safetensors(file)
    elif ZIP.match(head):
        yield _load_zip(file, trust)
    elif IDX.match(head):
        yield load_idx(file)
    elif NPY.match(head):
        yield from _load_arrays(file, trust)
    elif not PICKLE.match(head) and _begins_as_hdf5(file):
        yield load_hdf5(file)
    else:
        yield from _load_pickles(file, trust)


def _begins_as_hdf5(file: IO[bytes]) -> bool:
    head = file.read(HDF5_HEAD)
    file.seek(0)
    return is_hdf5(head)


def _load_pickles(file: IO[bytes], trust: bool) -> Iterator[Any]:
    watch, start = MemoryWatch(file), file.tell()
    # A small file needs no watch, which saves the time that its check takes.
    raw: Any = io.BytesIO(head := file.read(HEAD))
    if len(head) == HEAD:
        raw = watch
        file.seek(start)
    buffered = with_plain_line_ends(io.BufferedReader(raw, HEAD))
    while buffered.peek(1):
        watch.in_object = 0
        loaded = load_pickle(
            buffered, TENSORS, trust, check=watch.in_all <= HEAD or buffered.raw is not watch
        )
        if type(loaded) is int and loaded == LEGACY_MAGIC:
            try:
                loaded = load_legacy(buffered)
            except Refused:
                if not trust:
                    raise
                buffered.seek(0)
                loaded = _load_with_torch(buffered)
        yield loaded
        del loaded


def _load_with_torch(file: IO[bytes]) -> Any:
    import torch

    return trusting(lambda: torch.load(file, "cpu", weights_only=False))


def _load_zip(file: IO[bytes], trust: bool) -> Any:
    members = dict(zip_members(file))
    if structure := next((n for n in members if re.fullmatch(r"[^/]*/data\.pkl", n)), None):
        # After set_crc32_options(False), torch writes zero for each. One zero alone is damage.
        if not any(member.crc for member in members.values()):
            members = {name: member._replace(crc=None) for name, member in members.items()}
        try:
            return load_zipped(file, members, structure.removesuffix("data.pkl"))
        except Refused:
            if not trust:
                raise
        file.seek(0)
        return _load_with_torch(file)
    if strangers := [name for name in members if not name.endswith(".npy")]:
        raise BadSample(f"expected a .pt or .npz file, found a zip that holds {strangers[0]}")
    return {
        name.removesuffix(".npy"): next(_load_arrays(open_member(file, member), trust))
        for name, member in members.items()
    }


def _load_arrays(file: IO[bytes], trust: bool) -> Iterator[Any]:
    """The arrays of a .npy file, to which np.save may have appended several."""
    while True:
        header = read_npy_header(file)
        if header.dtype.hasobject:
            yield next(_load_pickles(file, trust), None)
            return
        shape = header.shape[::-1] if header.fortran_order else header.shape
        array = array_at(file, header.start, header.dtype, shape)
        yield np.asarray(array).T if header.fortran_order else array
        file.seek(header.start + header.size)
        if not file.read(1):
            return
        file.seek(header.start + header.size)


def _load_safetensors(file: IO[bytes]) -> dict[str, Any]:
    headers = read_safetensors_header(file)
    return {name: array_at(file, h.start, h.dtype, h.shape) for name, h in headers.items()}


def load_idx(file: IO[bytes]) -> Any:
    head = file.read(4)
    if not IDX.match(head) or len(lengths := file.read(4 * head[3])) < 4 * head[3]:
        raise BadSample(f"expected an IDX header, found the bytes {head.hex(' ')}")
    shape, start = struct.unpack(f">{head[3]}I", lengths), 4 + len(lengths)
    array = array_at(file, start, np.dtype(_IDX_DTYPES[head[2]]), shape)
    if (size := file.seek(0, io.SEEK_END) - start) != array.nbytes:
        raise BadSample(f"expected {array.nbytes:,} bytes for the shape {shape}, found {size:,}")
    return array


def is_binary(tree: Tree, path: str) -> bool:
    with tree.open(path) as file:
        head = unpacked(file).read(64)
    return any(kind.match(head) for kind in (NPY, ZIP, SAFETENSORS, IDX, PICKLE))


def load_labels(tree: Tree, path: str, trust: bool) -> Array:
    with tree.open(path) as file:
        loaded = next(load_objects(file, trust))
        if isinstance(loaded, dict) and len(loaded) == 1:
            (loaded,) = loaded.values()
        if isinstance(loaded, list | np.ndarray) and all(
            isinstance(v, str | bytes) for v in loaded
        ):
            return np.array([to_value(name) for name in loaded])
        labels = to_value(loaded)
    if not isinstance(labels, np.ndarray) or not labels.ndim:
        raise BadSample("expected an array of labels, found one value")
    return computable(labels)
