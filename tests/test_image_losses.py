"""What an image loses in conversion is named, and what can't be decoded is called what it is."""

import io

import numpy as np
import pytest
import tifffile
from helpers import converted, noise, read_all, write
from PIL import Image

import dataconv
from dataconv import DataconvError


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


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "float32"])
def test_a_fourth_band_that_is_called_alpha_is_named(dtype):
    pixels = bands(4, dtype)
    with_alpha = notices(tiff(pixels, "rgb", extrasamples=["unassalpha"]))
    assert "alpha" in with_alpha and "bands" not in with_alpha
    assert read_all("out") == [[pixels[..., :3].transpose(2, 0, 1).tolist()]]


def test_a_fourth_band_that_pil_drops_is_named():
    image = Image.open(io.BytesIO(tiff(bands(4, "uint8"), "rgb")))
    assert "further bands (such as infrared) were left out: 2" in notices([(image, 0)] * 2)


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
