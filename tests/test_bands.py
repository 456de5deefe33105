"""TIFFs of any number of bands keep every one."""

import io
import itertools
from importlib.util import find_spec

import numpy as np
import pytest
import tifffile
from helpers import read_all, write
from PIL import Image
from test_image_losses import bands, saved, tiff

import dataconv
from dataconv import DataconvError
from dataconv.codecs import image as codec
from dataconv.codecs.image import decode_image
from dataconv.errors import BadSample, UsageError
from dataconv.messages import Notes
from dataconv.options import ArrayOptions, ImageOptions
from dataconv.readers.image_store import choose_store


def with_tags(file, **values):
    with tifffile.TiffFile(copy := io.BytesIO(file)) as opened:
        for name, value in values.items():
            opened.pages.first.tags[name].overwrite(value)
    return copy.getvalue()


@pytest.mark.parametrize("dtype", "uint8 int8 uint16 int16 float16 float32 float64".split())
def test_a_tiff_gives_every_band_however_it_is_laid_out(dtype):
    layouts = [(n, "minisblack") for n in (1, 2, 3, 4, 13)] + [(n, "rgb") for n in (3, 4, 5, 13)]
    for (count, colours), planar, compression, order, tile in itertools.product(
        layouts, (False, True), (None, "zlib"), "<>", (None, (16, 16))
    ):
        pixels, remarks = bands(count, dtype), set()
        file = tiff(pixels, colours, planar, compression=compression, byteorder=order, tile=tile)
        assert np.array_equal(decode_image(file, remarks), pixels)
        assert not remarks


@pytest.mark.parametrize(("mode", "count"), [("RGBA", 4), ("LA", 2)])
def test_pillow_decompresses_the_bands_that_it_can(mode, count):
    pixels = bands(count, "uint8")
    file = saved(Image.fromarray(pixels), "TIFF", compression="tiff_lzw", tiffinfo={274: 6})
    assert Image.open(io.BytesIO(file)).mode == mode
    assert np.array_equal(decode_image(with_tags(file, ExtraSamples=0)), np.rot90(pixels, -1))


@pytest.mark.skipif(bool(find_spec("imagecodecs")), reason="imagecodecs is installed")
def test_a_compression_without_its_library_says_what_to_install():
    file = with_tags(tiff(bands(13, "uint16")), Compression=5)
    with pytest.raises(BadSample, match=r"13 bands of uint16 with LZW .*pip install imagecodecs"):
        decode_image(file)


def test_a_tiff_that_claims_too_much_is_refused_before_it_is_read():
    file = tiff(bands(13, "uint16"), compression="zlib")
    large = with_tags(file, ImageWidth=10_000, ImageLength=10_000, RowsPerStrip=10_000)
    with pytest.raises(BadSample, match=r"700,000,000 values, found 10000 x 10000 in 13 bands"):
        decode_image(large)
    with pytest.raises(BadSample, match="truncated or damaged"):
        decode_image(with_tags(file, ImageLength=90))


@pytest.mark.parametrize(("kind", "remarks"), [(0, {codec.FRAMES}), (1, set())])
def test_further_pages_are_named_unless_they_are_smaller_copies(kind, remarks):
    pixels, layout = bands(5, "uint16"), {"photometric": "minisblack", "planarconfig": "contig"}
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(pixels, **layout)
        writer.write(pixels[::2, ::2], subfiletype=kind, **layout)
    assert np.array_equal(decode_image(file.getvalue(), found := set()), pixels)
    assert found == remarks


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("count", [2, 4, 13])
def test_each_band_is_resized_and_cropped_as_it_would_be_alone(count, dtype):
    pixels = bands(count, dtype)
    for edit in (codec.resized, codec.centre_cropped):
        alone = np.dstack([edit(pixels[..., [n]], (5, 12)) for n in range(count)])
        np.testing.assert_allclose(edit(pixels, (5, 12)), alone.astype(int), atol=1)


def test_what_has_no_room_for_the_bands_says_so():
    pixels = bands(4, "uint8")
    for lossy in (codec.as_png, lambda own: codec.as_jpeg(own, 90)):
        with pytest.raises(BadSample, match=r"expected 1 or 3 bands for .* found 4"):
            lossy(pixels)
    with pytest.raises(DataconvError, match="PIL has no images of 3 bands of uint16"):
        codec.to_pil(bands(3, "uint16"))
    assert np.array_equal(codec.in_mode(pixels, "rgb", remarks := set()), pixels[..., :3])
    assert remarks == {codec.BANDS_FOR_MODE}


@pytest.mark.parametrize(
    ("count", "colours", "dtype"), [(4, "rgb", "uint8"), (13, "minisblack", "uint16")]
)
def test_a_folder_of_tiffs_is_stored_with_all_bands(count, colours, dtype):
    pixels = bands(count, dtype)
    assert not dataconv.convert(write({"a.tif": tiff(pixels, colours)}), "out", workers=1).notices
    assert read_all("out") == [[pixels.transpose(2, 0, 1).tolist()]]


def test_bands_are_stored_raw():
    files = [tiff(np.zeros((200, 200, 4), "uint8"), "rgb")]
    assert choose_store(files, ImageOptions(), ArrayOptions(), Notes()) == "raw"
    with pytest.raises(UsageError, match="other than 1 or 3 bands"):
        choose_store(files, ImageOptions(store="jpeg"), ArrayOptions(), Notes())
