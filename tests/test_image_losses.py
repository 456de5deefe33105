"""What an image loses in conversion is named, and what can't be decoded is called what it is."""

import io
import itertools
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import converted, noise, read_all, run, write
from PIL import Image

import dataconv
from dataconv import DataconvError
from dataconv.codecs.image import BANDS, decode_image
from dataconv.errors import BadSample


def bands(count, dtype):
    return np.random.default_rng(0).integers(-100, 60_000, (9, 7, count)).astype(dtype)


def tiff(pixels, photometric="minisblack", planar=False, **options):
    further = pixels.shape[2] - (3 if photometric == "rgb" else 1)
    options = {"photometric": photometric, "extrasamples": [0] * further or None} | options
    if pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    else:
        options["planarconfig"] = "separate" if planar else "contig"
        pixels = pixels.transpose(2, 0, 1) if planar else pixels
    tifffile.imwrite(file := io.BytesIO(), pixels, **options)
    return file.getvalue()


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def notices(source):
    source = write({"a.img": source}) if isinstance(source, bytes) else source
    return "\n".join(dataconv.convert(source, "out", overwrite=True).notices)


@pytest.mark.parametrize("dtype", "uint8 int8 uint16 int16 int32 float16 float32 float64".split())
def test_a_whole_tiff_gives_its_values_and_names_its_losses_or_says_what_it_is(dtype):
    layouts = [(n, "minisblack") for n in (1, 2, 3, 13)] + [(n, "rgb") for n in (3, 4, 5, 13)]
    for (count, colours), planar, compression, order, tile in itertools.product(
        layouts, (False, True), (None, "zlib"), "<>", (None, (16, 16))
    ):
        pixels, remarks = bands(count, dtype), set()
        file = tiff(pixels, colours, planar, compression=compression, byteorder=order, tile=tile)
        try:
            decoded = decode_image(file, remarks)
        except BadSample as bad:
            assert f"found {count} band{'s' * (count > 1)} of {dtype}" in bad.problem
            assert (count, colours, dtype) not in [(1, "minisblack", "uint16"), (3, "rgb", "uint8")]
        else:
            assert np.array_equal(decoded, pixels[..., : decoded.shape[2]])
            assert remarks == ({BANDS} if decoded.shape[2] < count else set())


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_a_fourth_band_is_named(dtype):
    pixels = bands(4, dtype)
    assert "further bands (such as infrared) were left out: 1" in notices(tiff(pixels, "rgb"))
    assert read_all("out") == [[pixels[..., :3].transpose(2, 0, 1).tolist()]]
    with_alpha = notices(tiff(pixels, "rgb", extrasamples=["unassalpha"]))
    assert "alpha" in with_alpha and "bands" not in with_alpha


def test_the_way_out_for_thirteen_bands_works():
    pixels = bands(13, "uint16")
    write({"a.tif": tiff(pixels)})
    result = run("convert", "src")
    assert result.returncode == 1
    assert "a.tif" in result.stderr and "found 13 bands of uint16. Read" in result.stderr
    assert "damaged" not in result.stderr and "More samples" not in result.stderr
    arrays = (tifffile.imread(path) for path in Path("src").iterdir())
    assert converted(arrays) == [[pixels.tolist()]]


@pytest.mark.parametrize("count", [1, 13])
@pytest.mark.parametrize("end", [6, 30, -20])
def test_a_cut_tiff_is_still_called_damaged(count, end):
    with pytest.raises(DataconvError, match="truncated or damaged"):
        notices(tiff(bands(count, "uint16"))[:end])


def test_signed_bytes_that_are_not_negative_are_read():
    assert converted(write({"a.tif": tiff(np.int8([[[0], [127]]]))})) == [[[[[0, 127]]]]]


@pytest.mark.parametrize("kind", ["TIFF", "GIF", "PNG", "WEBP", "MPO"])
def test_further_frames_are_named(kind):
    first, second = (Image.fromarray(noise(16, 16, seed=seed)) for seed in (0, 1))
    file = saved(first, kind, save_all=True, append_images=[second])
    assert "several frames" in notices(file)
    assert "several frames" not in notices(saved(first, kind))


def test_pages_that_share_a_header_are_named():
    pages = bands(5, "uint8")
    tifffile.imwrite(file := io.BytesIO(), pages, imagej=True, truncate=True)
    assert "several frames" in notices(file.getvalue())
    assert read_all("out") == [[[pages[0].tolist()]]]
    tifffile.imwrite(file := io.BytesIO(), pages, photometric="minisblack", volumetric=True)
    with pytest.raises(DataconvError, match="a volume of 9 layers"):
        notices(file.getvalue())


@pytest.mark.parametrize(
    ("palette", "values", "is_named"),
    [
        ([0, 0, 0, 128, 0, 0], [[[0, 128]], [[0, 0]], [[0, 0]]], True),
        ([0, 0, 0, 255, 255, 255], [[[0, 255]]], True),
        ([0, 0, 0, 1, 1, 1], [[[0, 1]]], False),
    ],
)
@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_a_palette_that_replaces_the_indices_is_named(kind, palette, values, is_named):
    mask = Image.fromarray(np.uint8([[0, 1]]))
    mask.putpalette(palette)
    assert ("class numbers" in notices(saved(mask, kind))) == is_named
    assert read_all("out") == [[values]]
