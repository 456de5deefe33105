"""One image: decoding it upright, resizing and cropping it as torchvision does, and encoding it.

Pixels are arrays of (height, width, bands), and only TIFFs have other than 1 or 3 bands. Pillow and
the resizer want four bytes for a colour pixel, so JPEGs are decoded with a spare byte and travel as
a view of the other three.
"""

from __future__ import annotations

import io
import re
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import cache, lru_cache
from importlib.metadata import version
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np
import simplejpeg

from dataconv.dtypes import Array, dtype_name
from dataconv.errors import BadSample, DataconvError
from dataconv.geometry import Size, centre_corner
from dataconv.messages import counted

if TYPE_CHECKING:
    from PIL.Image import Image

IMAGE_ENDINGS = tuple("jpg jpeg jpe jfif mpo png bmp gif tif tiff webp pnm ppm pgm pbm".split())
MOST_PIXELS = 175_000_000
ALPHA = "images whose transparency (alpha) was left out, keeping the colours beneath: {}"
CMYK = "CMYK images turned into RGB: {}"
FRAMES = "images with several frames or pages, of which the first was taken: {}"
BANDS = (
    "TIFF images whose further bands (such as infrared) were left out: {} "
    "(PIL drops them: convert the files, or give their bytes in place of PIL images)"
)
BANDS_FOR_MODE = (
    "images whose further bands (such as infrared) were left out for --mode: {} "
    "(without it, all bands are kept)"
)
PALETTE = (
    "palette images turned into their colours: {} (if they are masks, the palette's indices are "
    "the class numbers: give their field the kind mask, as in --field y:mask=masks)"
)

_SIGNATURES = re.compile(
    rb"(?P<JPEG>\xff\xd8\xff)|(?P<PNG>\x89PNG\r\n\x1a\n)|(?P<GIF>GIF8[79]a)"
    rb"|(?P<BMP>BM.{12}[\x0c-\x7c]\0\0\0)"
    rb"|(?P<TIFF>II[*+]\0|MM\0[*+])|(?P<WEBP>RIFF....WEBP)|(?P<PPM>P[1-6f]\s+[#0-9])",
    re.DOTALL,
)
IMAGE_FORMATS = tuple(_SIGNATURES.groupindex)
_ORIENTATION = 0x0112
_PNG_TAGS = b"eXIf", b"type exif", b"Orientation"
_BITS, _COLOURS, _DESCRIPTION, _BAND_COUNT, _PLANAR = 258, 262, 270, 277, 284
_EXTRA_BANDS, _NUMBER_KIND, _DEPTH, _PICTURES = 338, 339, 32997, 0xB002
_GRAY_OR_RGB = (0, 1, 2)
_MOST_BANDS = 6
_UPRIGHT: dict[object, Callable[[Array], Array]] = {
    2: lambda pixels: pixels[:, ::-1],
    3: lambda pixels: pixels[::-1, ::-1],
    4: lambda pixels: pixels[::-1],
    5: lambda pixels: pixels.swapaxes(0, 1),
    6: lambda pixels: pixels.swapaxes(0, 1)[:, ::-1],
    7: lambda pixels: pixels.swapaxes(0, 1)[::-1, ::-1],
    8: lambda pixels: pixels.swapaxes(0, 1)[::-1],
}
# Pillow fills such an image up with gray, and says nothing.
_LOST_PIXELS = re.compile(r"premature end|bad \w+ code|instead of RST", re.IGNORECASE)

QUALITY = 95
_TOO_SMALL_TO_CUT = 64


def image_format(data: bytes) -> str | None:
    """Pillow's name for the file's format, if it is one of those that we decode."""
    match = _SIGNATURES.match(data[:32])
    return match.lastgroup if match else None


def decode_image(data: bytes, remarks: set[str] | None = None, reduction: int = 1) -> Array:
    """Decode to upright pixels, adding what is lost (as alpha) to `remarks`. Raises BadSample.

    A JPEG may come out smaller by the factor `reduction`, which is 1, 2, 4 or 8.
    """
    if (kind := image_format(data)) is None:
        raise BadSample(
            "expected a JPEG, PNG, BMP, GIF, TIFF, WebP or PNM image, "
            f"found a file that begins with {data[:16]!r}"
        )
    if kind == "JPEG" and (pixels := _plain_jpeg(data, reduction)) is not None:
        if remarks is not None and any(data[n : n + 4] == b"MPF\0" for n, _ in _segments(data)):
            with suppress(Exception), warnings.catch_warnings(action="ignore"):
                remarks |= {FRAMES} if _has_further_frames(open_image(data, kind)) else set()
        return turned(pixels, jpeg_orientation(data))
    try:
        # Only a conversion asks for remarks. Training decodes on threads, where this isn't safe.
        with nullcontext() if remarks is None else warnings.catch_warnings(action="ignore"):
            return _with_pillow(data, kind, set() if remarks is None else remarks)
    except (BadSample, MemoryError):
        raise
    except ImportError as error:
        raise BadSample(f"this build of Pillow can't decode it ({error})") from error
    except Exception as error:  # Pillow's decoders raise errors of a dozen kinds.
        cause = re.sub(r" <_io.BytesIO.*", "", str(error)) or type(error).__name__
        raise BadSample(f"the {kind} image is truncated or damaged ({cause})") from error


def _check_size(height: int, width: int) -> None:
    if not 0 < height * width <= MOST_PIXELS:
        raise BadSample(
            f"expected an image of at most {MOST_PIXELS:,} pixels, found {width} x {height}. "
            "Scale it down with another program"
        )


def jpeg_size(data: bytes) -> Size | None:
    """The upright size of a JPEG; None for any other file."""
    with suppress(ValueError, KeyError):
        height, width, _, _ = simplejpeg.decode_jpeg_header(data)
        return (width, height) if jpeg_orientation(data) in (5, 6, 7, 8) else (height, width)
    return None


def _plain_jpeg(data: bytes, reduction: int) -> Array | None:
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
        _check_size(height, width)
        if colours not in ("Gray", "YCbCr", "RGB"):
            return None
        pixels: Array = simplejpeg.decode_jpeg(
            data,
            "GRAY" if colours == "Gray" else "RGBX",
            min_height=height // reduction if reduction > 1 else 0,
        )
    except (ValueError, KeyError) as error:
        if _LOST_PIXELS.search(str(error)):
            raise BadSample(f"the JPEG image is truncated or damaged ({error})") from None
        return None
    return pixels[..., :3]


def _segments(data: bytes | memoryview) -> Iterator[tuple[int, int]]:
    """Where the content of each of a JPEG's leading application segments begins and ends."""
    start = 2
    while start + 4 < len(data) and data[start] == 0xFF and data[start + 1] >= 0xE0:
        yield start + 4, (start := start + 2 + int.from_bytes(data[start + 2 : start + 4]))


def jpeg_orientation(data: bytes | memoryview) -> object:
    for start, end in _segments(data):
        if data[start : start + 6] == b"Exif\0\0":
            return _orientation_in(bytes(data[start + 6 : end]))
    return None


def _orientation_in(exif: bytes) -> int | None:
    # Pillow would take a tenth as long for this as the decoding takes.
    order: Any = "little" if exif.startswith(b"II") else "big"
    first = int.from_bytes(exif[4:8], order) + 2
    count = int.from_bytes(exif[first - 2 : first], order)
    for start in range(first, min(len(exif), first + 12 * count), 12):
        if int.from_bytes(exif[start : start + 2], order) == _ORIENTATION:
            size = 4 if int.from_bytes(exif[start + 2 : start + 4], order) == 4 else 2
            return int.from_bytes(exif[start + 8 : start + 8 + size], order)
    return None


def orientation_of(data: bytes) -> int:
    """The EXIF orientation by which `decode_image` turns a file; 1 if it doesn't."""
    found, kind = None, image_format(data)
    if kind == "JPEG":
        found = jpeg_orientation(data)
    # To look for a PNG's tag, Pillow decodes all of it.
    elif kind and (kind != "PNG" or any(mark in data for mark in _PNG_TAGS)):
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            found = open_image(data, kind).getexif().get(_ORIENTATION)
    return found if isinstance(found, int) and found in _UPRIGHT else 1


def turned(pixels: Array, orientation: object) -> Array:
    """Upright, from the first two axes as a file with this EXIF orientation has them."""
    return (
        np.ascontiguousarray(_UPRIGHT[orientation](pixels)) if orientation in _UPRIGHT else pixels
    )


def open_image(data: bytes, kind: str) -> Any:
    from PIL import Image

    try:
        image = Image.open(io.BytesIO(data), formats=[kind])
    except Image.DecompressionBombError as error:
        limit = f"expected an image of at most {MOST_PIXELS:,} pixels"
        raise BadSample(f"{limit}, found more: {str(error).partition(' exceeds')[0]}") from None
    _check_size(image.height, image.width)
    return image


def _open_tiff(data: bytes) -> Any:
    """None for a TIFF that Pillow can't open, would get wrong, or would drop bands of."""
    from PIL import TiffImagePlugin, UnidentifiedImageError

    tags: Any = TiffImagePlugin.ImageFileDirectory_v2(data[: 16 if data[2] == ord("+") else 8])
    (file := io.BytesIO(data)).seek(tags.next)
    tags.load(file)
    bands, bits = tags.get(_BAND_COUNT, 1), tags.get(_BITS, [1])[0]
    is_planar = bands > 1 and tags.get(_PLANAR) == 2
    numbers = {2: "int", 3: "float", 5: "complex int", 6: "complex"}
    dtype = f"{numbers.get(tags.get(_NUMBER_KIND, [1])[0], 'uint')}{bits}"
    # Pillow logs an error for more bands, and takes the last layer of a volume.
    with suppress(UnidentifiedImageError):
        if (is_planar or bands <= _MOST_BANDS) and tags.get(_DEPTH, 1) == 1:
            image = open_image(data, "TIFF")
            loses_bands = _has_further_bands(image) and tags.get(_COLOURS) in _GRAY_OR_RGB
            if not (loses_bands or _is_misread(image, dtype, is_planar)):
                return image
    return None


def _with_tifffile(data: bytes, remarks: set[str]) -> Array:
    from dataconv.codecs.tiff import read_first_page

    pixels, has_alpha, orientation, has_further_pages = read_first_page(data, MOST_PIXELS)
    _check_size(*pixels.shape[:2])
    if has_further_pages:
        remarks.add(FRAMES)
    if has_alpha:
        opaque = 1 if pixels.dtype.kind == "f" else np.iinfo(pixels.dtype).max
        remarks |= {ALPHA} if (pixels[..., -1] != opaque).any() else set()
        pixels = pixels[..., :-1]
    return turned(np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("=")), orientation)


def _is_misread(image: Any, dtype: str, is_planar: bool) -> bool:
    codec, _, _, (packing, *_) = image.tile[0]
    if dtype == "int8":  # It takes them for unsigned.
        return bool(np.asarray(image).max() > 127)
    if codec == "libtiff" and packing in ("I;16BS", "I;32BS", "F;32BF"):  # It swaps bytes twice.
        return True
    if not is_planar:
        return False
    # It reads planes as bytes, and without libtiff fails at a plane that it has no band for.
    if codec == "libtiff":
        return dtype != "uint8" and len(image.getbands()) > 1
    return dtype != "uint8" or image.tag_v2[_BAND_COUNT] > len(image.getbands())


def _has_further_frames(image: Any) -> bool:
    if image.format == "MPO":
        further = image.mpinfo[_PICTURES][1:]
        return any("Thumbnail" not in entry["Attribute"]["MPType"] for entry in further)
    if image.format == "TIFF":
        # A large stack of ImageJ's has one header for all its pages.
        stack = re.search(r"(?s)^ImageJ=.*\nimages=(\d+)", str(image.tag_v2.get(_DESCRIPTION)))
        if stack and stack[1] != "1":
            return True
    return getattr(image, "is_animated", False)


def _has_further_bands(image: Any) -> bool:
    if not hasattr(image, "tag_v2"):
        return False
    # Pillow takes a fourth band for alpha even where the file doesn't call it so.
    alpha = sum(kind != 0 for kind in image.tag_v2.get(_EXTRA_BANDS, ()))
    kept = len(image.getbands()) - (image.mode in ("LA", "La", "PA", "RGBA"))
    return bool(image.tag_v2.get(_BAND_COUNT, 1) - alpha > kept)


def _with_pillow(data: bytes, kind: str, remarks: set[str]) -> Array:
    image = _open_tiff(data) if kind == "TIFF" else open_image(data, kind)
    if image is None:
        return _with_tifffile(data, remarks)
    if _has_further_frames(image):
        remarks.add(FRAMES)
    deep = _deep_colour(image, data, kind)
    # Loading turns a TIFF upright, and then takes its orientation away.
    image.load()
    pixels = pixels_of(image, remarks)
    if deep is not None:
        pixels = deep(pixels)
    elif kind in ("PPM", "PNG") and pixels.dtype == np.int32:
        pixels = pixels.astype(np.uint16)
    orientation = jpeg_orientation(data) if kind == "JPEG" else image.getexif().get(_ORIENTATION)
    return turned(pixels, orientation)


def _deep_colour(image: Any, data: bytes, kind: str) -> Callable[[Array], Array] | None:
    """For 16-bit colour, a function that restores the low bytes that Pillow drops; else None."""
    if not image.tile or image.mode not in ("RGB", "RGBA"):
        return None
    codec, _, offset, arguments = image.tile[0]
    if kind == "PPM":
        if codec == "raw" or (top := arguments[-1]) < 256:
            return None
        count = image.height * image.width * 3
        plain = codec == "ppm_plain"
        values = np.array(data[offset:].split()[:count], float) if plain else None
        values = np.frombuffer(data, ">u2", count, offset) if values is None else values
        return lambda high: (values * (65535 / top)).round().astype(np.uint16).reshape(high.shape)
    packing = arguments if isinstance(arguments, str) else arguments and arguments[0]
    if kind not in ("PNG", "TIFF") or not re.fullmatch(r"(RGB[AX]?|LA);16[BLN]", str(packing)):
        return None
    other = "RGBA" if packing == "LA;16B" else packing[:-1] + ("L" if packing[-1] == "B" else "B")
    again = open_image(data, kind)
    replaced = [other if isinstance(t[3], str) else (other, *t[3][1:]) for t in again.tile]
    again.tile = [
        tile._replace(args=new) if hasattr(tile, "_replace") else (*tile[:3], new)
        for tile, new in zip(again.tile, replaced, strict=True)
    ]
    low = np.asarray(again)
    if packing == "LA;16B":
        return lambda high: high[..., :1].astype(np.uint16) << 8 | low[..., 1:2]
    return lambda high: high.astype(np.uint16) << 8 | low[..., :3]


def pixels_of(image: Image, remarks: set[str]) -> Array:
    if _has_further_bands(image):
        remarks.add(BANDS)
    if image.mode in ("P", "PA"):
        palette = np.array(image.getpalette() or [0, 0, 0]).reshape(-1, 3)
        indices = np.atleast_3d(np.asarray(image))[..., :1]
        image = image.convert("LA" if (palette == palette[:, :1]).all() else "RGBA")
        if not np.array_equal(np.asarray(image)[..., :-1], indices):
            remarks.add(PALETTE)
    elif image.mode == "1":
        image = image.convert("L")
    elif image.mode not in ("L", "LA", "RGB", "RGBA", "I", "F") and image.mode[:2] != "I;":
        remarks |= {CMYK} if image.mode == "CMYK" else set()
        image = image.convert("RGB")
    pixels = np.atleast_3d(np.asarray(image))
    if pixels.shape[2] in (2, 4):
        if pixels[..., -1].min() < 255:
            remarks.add(ALPHA)
        pixels = pixels[..., :-1]
    return np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("="))


def to_pil(pixels: Array) -> Image:
    """From (height, width, channels) or (height, width)."""
    from PIL import Image

    try:
        return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    except TypeError:
        bands = counted(np.atleast_3d(pixels).shape[2], "band")
        raise DataconvError(
            f"PIL has no images of {bands} of {dtype_name(pixels.dtype)}: its colours have 8 bits "
            "and at most 4 bands. Leave pil=True out and use transforms that take tensors, or "
            "convert again with --mode rgb."
        ) from None


def with_spare_byte(pixels: Array) -> Array:
    """The four-channel array that these RGB pixels are a view of, if any; else the pixels."""
    base = pixels.base
    if not isinstance(base, np.ndarray) or base.shape != (*pixels.shape[:2], 4):
        return pixels
    is_view = pixels.__array_interface__ == base[..., :3].__array_interface__
    return base if is_view and base.dtype == np.uint8 and base.flags.c_contiguous else pixels


def as_shared_pil(pixels: Array, mode: str = "RGBX") -> Image:
    """A read-only PIL image. It has the four-channel `mode` where that avoids a copy."""
    from PIL import Image

    if (padded := with_spare_byte(pixels)) is pixels:
        return to_pil(pixels)
    return Image.frombuffer(mode, padded.shape[1::-1], padded, "raw", mode, 0, 1)


def resized_size(size: Size, resize: tuple[int, ...] | None, max_side: int | None) -> Size:
    """One number in `resize` is the short side's length. `max_side` then limits the long one."""
    if resize and len(resize) == 2:
        return resize[0], resize[1]
    short, long = sorted(size)
    if resize:
        short, long = resize[0], int(resize[0] * long / short)
    if max_side and long > max_side:
        short, long = max(1, max_side * short // long), max_side
    return (short, long) if size[0] <= size[1] else (long, short)


def height_and_width(size: tuple[int, ...]) -> Size:
    return size[0], size[-1]


def _overlap(start: int, length: int, wanted: int) -> tuple[slice, slice]:
    """Along one axis, the (source, target) slices of a crop that may reach past the image."""
    first, last = max(start, 0), min(start + wanted, length)
    return slice(first, last), slice(first - start, last - start)


def centre_cropped(pixels: Array, size: Size) -> Array:
    """An image that is too small gets a black border."""
    corner = centre_corner(pixels.shape[:2], size).tolist()
    (rows, to_rows), (cells, to_cells) = map(_overlap, corner, pixels.shape, size)
    padded = with_spare_byte(pixels)
    cropped = np.zeros((*size, padded.shape[2]), pixels.dtype)
    cropped[to_rows, to_cells] = padded[rows, cells]
    return cropped[..., : pixels.shape[2]]


def resizer_name() -> str:
    if _has_pillow_simd():
        return f"Pillow-SIMD {version('pillow-simd')}"
    if _resizes_with_pillow():
        return f"Pillow {version('pillow')}"
    return f"cykooz.resizer {version('cykooz.resizer')} (Pillow {version('pillow')} decodes)"


@cache
def _resizes_with_pillow() -> bool:
    return _has_pillow_simd() or find_spec("cykooz_resizer") is None


def _has_pillow_simd() -> bool:
    import PIL

    return ".post" in PIL.__version__


def resized(pixels: Array, size: Size) -> Array:
    """Bilinear, with antialiasing."""
    if size == pixels.shape[:2]:
        return pixels
    from PIL import Image

    bilinear = Image.Resampling.BILINEAR
    if pixels.dtype != np.uint8 or has_other_bands(pixels):
        planes = (to_pil(plane.astype(np.float32)) for plane in pixels.transpose(2, 0, 1))
        result = np.dstack([np.asarray(plane.resize(size[::-1], bilinear)) for plane in planes])
        return (result if pixels.dtype.kind == "f" else result.round()).astype(pixels.dtype)
    # Of the modes with four bytes, the resizer takes only this one without regard to alpha.
    image = as_shared_pil(pixels, "CMYK")
    if _resizes_with_pillow():
        target = image.resize(size[::-1], bilinear)
    else:
        resizer, options = _resizer(threading.get_ident())
        resizer.resize_pil(image, target := Image.new(image.mode, size[::-1], None), options)
    return np.atleast_3d(np.asarray(target))[..., :3]


@lru_cache(maxsize=64)
def _resizer(thread: int) -> tuple[Any, Any]:
    """Each thread has its own, as a resizer keeps its working memory."""
    from cykooz_resizer import FilterType, ResizeAlg, ResizeOptions, Resizer

    return Resizer(), ResizeOptions(ResizeAlg.convolution(FilterType.bilinear))


def has_other_bands(pixels: Array) -> bool:
    """Whether it is neither gray nor in colour."""
    return pixels.shape[2] not in (1, 3)


def _require_gray_or_colour(pixels: Array, purpose: str, advice: str) -> None:
    if has_other_bands(pixels):
        raise BadSample(f"expected 1 or 3 bands for {purpose}, found {pixels.shape[2]}. {advice}")


def in_mode(pixels: Array, mode: str, remarks: set[str]) -> Array:
    """What --mode makes of an image: 8 bits, and of further bands only the first one or three."""
    if has_other_bands(pixels):
        remarks.add(BANDS_FOR_MODE)
        pixels = np.ascontiguousarray(pixels[..., : 1 if pixels.shape[2] == 2 else 3])
    pixels = in_eight_bits(pixels)
    return in_gray(pixels) if mode == "gray" else pixels


def in_eight_bits(pixels: Array) -> Array:
    if pixels.dtype == np.uint8:
        return pixels
    top = 65535 if pixels.dtype.kind in "iu" else 1
    if not 0 <= pixels.min() <= pixels.max() <= top:
        raise BadSample(
            f"expected values from 0 to {top} to scale to 8 bits, found {pixels.min():.6g} to "
            f"{pixels.max():.6g}. Leave --mode out to keep them as they are"
        )
    scaled: Array = (pixels * (255 / top)).round().astype(np.uint8)
    return scaled


def in_gray(pixels: Array) -> Array:
    if pixels.shape[2] == 1:
        return pixels
    return np.atleast_3d(np.asarray(as_shared_pil(pixels).convert("L")))


def as_jpeg(pixels: Array, quality: int) -> bytes:
    _require_gray_or_colour(pixels, "a JPEG", "Give --store raw to keep them all")
    if max(pixels.shape) > 65_500:
        raise BadSample("a JPEG has at most 65,500 pixels a side. Give --store raw or --resize")
    # Markers let a reader decode only the tiles of a crop, and cost three bytes each.
    is_photo = pixels.shape[2] == 3 and min(pixels.shape[:2]) > _TOO_SMALL_TO_CUT
    return _encoded(
        as_shared_pil(pixels), "JPEG", quality=quality, restart_marker_blocks=int(is_photo)
    )


def as_png(pixels: Array) -> bytes:
    _require_gray_or_colour(pixels, "a PNG", "Give --store raw to keep them all")
    return _encoded(to_pil(pixels), "PNG", compress_level=3)


def _encoded(image: Any, kind: str, **settings: int) -> bytes:
    image.save(file := io.BytesIO(), kind, **settings)
    return file.getvalue()
