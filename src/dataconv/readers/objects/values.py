"""From whatever Python object a sample holds to an array, a string or an image file."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, TypeAlias

import numpy as np

from dataconv.codecs.audio import is_audio_file
from dataconv.codecs.image import image_format, pixels_of
from dataconv.dtypes import BFLOAT16, DTYPES, Array, DType, dtype_name
from dataconv.errors import BadSample
from dataconv.messages import quoted, show_shape
from dataconv.readers.objects.lazy_array import FileArray, require_memory
from dataconv.readers.objects.unpickle import LoadedArray

DEEPEST = 32
_STORABLE = frozenset(DTYPES.values())

# Bytes are an image file.
Value: TypeAlias = Array | str | bytes


class ArrayLike:
    """Another library's array, such as h5py's or zarr's, which is read a few rows at a time."""

    def __init__(self, array: Any, dtype: DType) -> None:
        self.array, self.dtype, self.shape = array, dtype, tuple(array.shape)
        self.ndim = len(self.shape)

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, rows: int | slice) -> Any:
        if isinstance(rows, slice):
            return np.asarray(self.array[rows])
        return self[rows % len(self) : rows % len(self) + 1][0]

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __array__(self, dtype: object = None, copy: object = None) -> Any:
        return self[:]


_ARRAYS = (np.ndarray, FileArray, ArrayLike)


def is_instance(thing: object, module: str, name: str) -> bool:
    """`isinstance` for a class by name, without importing its module."""
    return isinstance(thing, getattr(sys.modules.get(module), name, ()))


def is_pil_image(thing: object) -> bool:
    return is_instance(thing, "PIL.Image", "Image")


def is_array(thing: object) -> bool:
    return isinstance(thing, _ARRAYS) or is_instance(thing, "torch", "Tensor")


def audio_in(thing: object) -> bytes | None:
    """An audio file's bytes, if the thing is those, bare or as Hugging Face holds them."""
    data = thing.get("bytes") if isinstance(thing, Mapping) else thing
    return data if isinstance(data, bytes) and is_audio_file(data) else None


def as_text(text: object) -> str:
    if not isinstance(text, bytes):
        return str(text)
    try:
        return text.decode()
    except UnicodeError:
        return text.decode("latin-1")


def to_value(thing: Any, remarks: set[str] | None = None, depth: int = 0) -> Value:
    """Convert a member to an array (maybe a view), a string or image bytes. Raises BadSample.

    Only a sample's input comes with `remarks`.
    """
    if type(thing) is np.ndarray and thing.dtype in _STORABLE:
        return thing
    if type(thing) is float or (type(thing) is int and abs(thing) < 2**63):
        return np.array(thing)
    if type(thing) is LoadedArray and thing.dtype in _STORABLE:
        return thing.view(np.ndarray)
    if isinstance(thing, str):
        return str(thing)
    if isinstance(thing, Mapping) and isinstance(thing.get("bytes"), bytes):
        thing = thing["bytes"]  # as Hugging Face's Parquet files hold images
    if isinstance(thing, bytes):
        if image_format(thing):
            return thing
        if remarks is not None and is_audio_file(thing):
            raise BadSample("expected a sample like the first ones, found an audio file")
        return np.frombuffer(thing, np.uint8) if b"\0" in thing else as_text(thing)
    if is_pil_image(thing):
        # In a mask, the palette's numbers are the classes.
        if remarks is None and thing.mode == "P":
            return np.asarray(thing)[None]
        return pixels_of(thing, set() if remarks is None else remarks).transpose(2, 0, 1)
    if is_instance(thing, "torch", "Tensor"):
        thing = _from_torch(thing)
    elif is_instance(thing, "numpy.ma", "MaskedArray") and thing.mask.any():
        raise BadSample("expected plain numbers, found a masked array. Fill it first")
    elif isinstance(thing, list | tuple) and depth <= DEEPEST:
        return _from_list(thing, depth)
    elif not isinstance(thing, int | float | range | np.generic) and not hasattr(
        thing, "__array__"
    ):
        raise BadSample(f"expected numbers, text or an image, found {describe(thing)}")
    array = np.asarray(thing)
    if array.dtype.kind in "OSU" and array.size == 1 and not isinstance(thing, int):
        return to_value(array.item(), remarks, depth + 1) if depth < DEEPEST else _too_deep()
    if array.dtype.kind == "O" and array.ndim and depth < DEEPEST:
        return _from_list(array.tolist(), depth)
    return storable(array)


def tried_value(thing: Any) -> Value | None:
    try:
        return to_value(thing)
    except BadSample:
        return None


def is_picture(thing: object) -> bool:
    """Whether a thing is a PIL image, or an image file's bytes."""
    data = thing.get("bytes") if isinstance(thing, Mapping) else thing
    return is_pil_image(thing) or (isinstance(data, bytes) and image_format(data) is not None)


def storable(array: Array) -> Array:
    if array.dtype.byteorder == ">":
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype not in _STORABLE:
        raise BadSample(f"expected real numbers of up to 64 bits, found {describe(array)}")
    return array


def _too_deep() -> Value:
    raise BadSample(f"expected at most {DEEPEST} levels of nesting, found more")


def _from_torch(tensor: Any) -> Any:
    torch = sys.modules["torch"]
    try:
        tensor = tensor.detach().cpu().to_dense()
        if tensor.dtype == torch.bfloat16:
            return tensor.view(torch.int16).numpy().view(BFLOAT16)
        return tensor.resolve_neg().numpy()
    except (TypeError, RuntimeError) as error:
        raise BadSample(f"the tensor can't become an array ({error!s:.100})") from error


def _from_list(items: Any, depth: int) -> Value:
    # A pickle of a few bytes can hold a list that holds another many times, and so on.
    count, first, levels = 1, items, depth
    while isinstance(first, list | tuple) and first:
        count, first, levels = count * len(first), first[0], levels + 1
        if levels > DEEPEST:
            return _too_deep()
    require_memory(
        8 * count * getattr(first, "size", 1) if isinstance(first, np.ndarray) else 8 * count
    )
    if is_array(first) or is_pil_image(first):
        items = [to_value(item, None, depth + 1) for item in items]
    try:
        array = np.array(items)
    except ValueError:
        raise BadSample("expected an array, found a list whose items differ in length") from None
    if array.dtype.kind in "OSU":
        strangers = (
            v for v in np.array(items, object).flat if not isinstance(v, float | np.number)
        )
        found = next((v for v in strangers if not isinstance(v, int) or abs(v) >= 2**63), first)
        raise BadSample(f"expected a list of numbers, found {describe(found)} in it")
    if type(first) is int and array.dtype.kind == "f" and array.max() >= 2**63:
        array = _as_unsigned(items, array)
    return storable(array)


def _as_unsigned(items: Any, floats: Array) -> Array:
    """NumPy makes floats of whole numbers, if some are past int64 and others aren't."""
    exact = np.array(items, object)
    is_unsigned = all(isinstance(value, int) and value >= 0 for value in exact.flat)
    return exact.astype(np.uint64) if is_unsigned else floats


def describe(thing: Any) -> str:
    if is_array(thing):
        dtype = thing.dtype
        name = dtype_name(dtype) if isinstance(dtype, np.dtype) else str(dtype)
        return f"{name} array {show_shape(thing.shape)}"
    if isinstance(thing, str | bytes):
        return f"text {quoted(as_text(thing[:50]))}"
    if thing is None or isinstance(thing, float | np.generic):
        return str(thing)
    if isinstance(thing, int):
        return str(thing) if thing.bit_length() < 100 else "a huge number"
    name = type(thing).__name__
    return f"{name} of {len(thing):,}" if isinstance(thing, list | tuple | dict) else name


def outline(thing: Any, name: str = "", depth: int = 1) -> Iterator[str]:
    """The lines of a tree that shows what a thing holds."""
    yield f"{'  ' * depth}{name}{describe(thing)}"
    if depth > 3 or not isinstance(thing, Mapping | list | tuple):
        return
    items = thing.items() if isinstance(thing, Mapping) else enumerate(thing)
    shown = 1 if len(thing) > 12 and not isinstance(thing, Mapping) else 30 // depth**2
    for key, value in islice(items, shown):
        yield from outline(value, f"{as_text(key):.40}: ", depth + 1)
    if len(thing) > shown:
        yield f"{'  ' * (depth + 1)}..."
