import io
import os
import struct
import subprocess
import sys
import tarfile
import zlib
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
import webdataset
from helpers import cli, converted, noise, picture, said, write
from PIL import Image, ImageOps
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.transforms import v2

import dataconv
from dataconv import DataconvError
from dataconv.codecs.jpeg_crop import excerpts
from dataconv.formats.open_dataset import OpenDataset
from dataconv.recycler import Scratch


def planes(data, mode="RGB"):
    return np.atleast_3d(Image.open(io.BytesIO(data)).convert(mode)).transpose(2, 0, 1)


def photos(kind="JPEG", count=6):
    files = {
        f"{'ab'[n % 2]}/{n}.{kind.lower()}": picture(noise(150 + 7 * n, 190 - 9 * n, seed=n), kind)
        for n in range(count)
    }
    write(files)
    return [files[name] for name in sorted(files)]


def opened(source="src", reading=None, **options):
    report = dataconv.convert(source, "out", overwrite=True, **options)
    return dataconv.open(report, **(reading or {}))


@pytest.mark.parametrize("store", [None, "raw", "original", "jpeg"])
def test_unchanged_photos_decode_as_pillow_does(to, store):
    files = photos()
    data = opened(to=to, store=store)
    assert data.classes == ["a", "b"]
    for n, file in enumerate(files):
        assert np.abs(data[n][0].numpy().astype(int) - planes(file)).max() <= 1
    pixels = np.concatenate([data[n][0].flatten(1) for n in range(6)], axis=1)
    channels = data.statistics["x"]["channels"]
    assert [c["mean"] for c in channels] == pytest.approx(pixels.mean(axis=1))
    assert [c["std"] for c in channels] == pytest.approx(pixels.std(axis=1))


def test_tars_hold_ordinary_images():
    files = photos()
    write({"b/9.bmp": picture(noise(140, 140), "BMP")})
    opened(to="webdataset")
    with tarfile.open("out/shard-00000.tar") as tar:
        assert tar.extractfile("0000000000.x.jpg").read() == files[0]
    stream = webdataset.WebDataset("out/shard-00000.tar", shardshuffle=False).decode("rgb8")
    assert np.array_equal(list(stream)[-1]["x.png"], noise(140, 140))


@pytest.mark.parametrize("kind", ["PNG", "BMP", "TIFF", "WEBP", "PPM"])
@pytest.mark.parametrize("store", ["raw", "original"])
def test_formats_are_known_by_content(kind, store):
    write({"wrong.jpg": picture(noise(9, 7), kind, lossless=True)})
    assert np.array_equal(opened(store=store)[0][0].permute(1, 2, 0), noise(9, 7))


@pytest.mark.parametrize("kind", ["TGA", "PCX", "ICO", "EPS"])
def test_no_other_decoder_is_reachable(kind):
    write({"a.png": picture(noise(16, 16), kind)})
    with pytest.raises(DataconvError, match="expected a JPEG, PNG"):
        opened()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
@pytest.mark.parametrize("store", ["raw", "original"])
def test_exif_rotation_happens_once(kind, store):
    expected = []
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        write({f"{orientation}.img": (file := picture(noise(16, 24), kind, exif=exif))})
        expected.append(np.asarray(ImageOps.exif_transpose(Image.open(io.BytesIO(file)))))
    data = opened(store=store)
    for n, pixels in enumerate(expected):
        assert np.abs(data[n][0].permute(1, 2, 0).numpy().astype(int) - pixels).max() <= 1


@pytest.mark.parametrize(("mode", "kind"), [("CMYK", "JPEG"), ("P", "GIF"), ("RGBA", "PNG")])
@pytest.mark.parametrize("store", ["raw", "original"])
def test_other_colour_modes(mode, kind, store):
    Image.fromarray(noise(16, 16)).convert(mode).save(file := io.BytesIO(), kind)
    write({"a.png": file.getvalue()})
    assert np.array_equal(opened(store=store)[0][0], planes(file.getvalue()))


def png(width, height, depth, colour, rows):
    def chunk(name, data):
        return (
            struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0))
    body = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows)))
    return b"\x89PNG\r\n\x1a\n" + header + body + chunk(b"IEND", b"")


@pytest.mark.parametrize(("colour", "stored", "kept"), [(0, 1, 1), (4, 2, 1), (2, 3, 3), (6, 4, 3)])
def test_sixteen_bits_are_kept_or_scaled(colour, stored, kept):
    values = np.random.default_rng(0).integers(0, 65536, (4, 5, stored)).astype(">u2")
    write({"a.png": png(5, 4, 16, colour, [row.tobytes() for row in values])})
    x = opened()[0][0]
    assert x.dtype == torch.uint16 and np.array_equal(x.permute(1, 2, 0), values[..., :kept])
    scaled = opened(mode="rgb")[0][0]
    assert scaled.shape == (3, 4, 5) and np.array_equal(scaled[0], (values[..., 0] / 257).round())
    write({"b.png": picture(noise(4, 5), "PNG")})
    with pytest.raises(DataconvError, match="--mode"):
        opened()


def test_sixteen_bit_colour_ppm():
    values = np.arange(0, 60000, 5000).reshape(2, 2, 3).astype(">u2")
    write({"a.ppm": b"P6 2 2 65535\n" + values.tobytes()})
    assert np.array_equal(opened()[0][0].permute(1, 2, 0), values)


@pytest.mark.parametrize("store", ["raw", "original"])
def test_a_late_colour_image_stays_in_colour(to, store):
    write({f"{n}.png": picture(noise(8, 8, 1, n), "PNG") for n in range(100)})
    assert opened(store=store)[0][0].shape == (1, 8, 8)
    write({"98.png": picture(noise(8, 8), "PNG")})
    data = opened(to=to, store=store)
    assert np.array_equal(data[98][0].permute(1, 2, 0), noise(8, 8))
    assert np.array_equal(data[0][0].permute(1, 2, 0), noise(8, 8, 1).repeat(3, axis=2))
    del data  # Windows renames no folder that has a mapped file.
    assert opened(mode="gray", store=store)[98][0].shape == (1, 8, 8)


@pytest.mark.parametrize(
    ("resize", "crop"), [(64, None), (64, 51), ((40, 70), None), (None, (31, 200)), (300, 224)]
)
def test_resize_and_crop_agree_with_torchvision(resize, crop):
    files = photos("PNG")
    data = opened(resize=resize, crop=crop)
    steps = [transforms.Resize(resize)] if resize else []
    steps += [transforms.CenterCrop(crop)] if crop else []
    for n, file in enumerate(files):
        expected = np.asarray(transforms.Compose(steps)(Image.open(io.BytesIO(file))))
        assert np.abs(data[n][0].permute(1, 2, 0).numpy().astype(int) - expected).max() <= 2


def test_resized_photos_become_jpeg_with_a_notice():
    photos()
    report = dataconv.convert("src", "out", resize=140)
    assert "quality 95" in said(report) and "differ in size" in said(report)
    small = dataconv.convert("src", "small", resize=140, quality=30)
    assert small.manifests[""].size < report.manifests[""].size / 2


@pytest.mark.parametrize("store", ["raw", "original"])
def test_crops_on_reading(to, store):
    files = photos(count=16)
    data = opened(to=to, store=store, reading={"crop": 100})
    x, _ = next(iter(DataLoader(data, 16)))
    whole = dataconv.open("out")
    assert x.is_contiguous() and x.shape == (len(files), 3, 100, 100)
    assert all(torch.equal(x[n], v2.CenterCrop(100)(whole[n][0])) for n in range(16))
    fast = dataconv.open("out", crop=100, fast_decode=True)[0][0]
    assert (fast.int() - x[0]).abs().float().mean() < 3

    random = dataconv.open("out", crop=140, random_crop=True)
    torch.manual_seed(0)
    crops = [random[0][0] for _ in range(5)]
    windows = whole[0][0].unfold(1, 140, 1).unfold(2, 140, 1)[0, :, :, :4, :4]
    assert all((windows == crop[0, :4, :4]).flatten(2).all(2).any() for crop in crops)
    assert not all(torch.equal(crop, crops[0]) for crop in crops)


def test_torchvision_transforms_keep_working():
    photos()
    old = transforms.Compose([transforms.Resize((20, 20)), transforms.ToTensor()])
    x, _ = next(iter(DataLoader(opened(reading={"pil": True, "transform": old}), 4)))
    new = v2.Compose([v2.Resize((20, 20)), v2.ToDtype(torch.float32, scale=True)])
    same, _ = next(iter(DataLoader(dataconv.open("out", transform=new), 4)))
    assert x.shape == (4, 3, 20, 20) and torch.allclose(x, same, atol=0.01)
    with pytest.raises(TypeError, match="pil=True"):
        dataconv.open("out", transform=lambda x: old(x))[0]


JPEG = picture(noise(64, 64), "JPEG")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty file"),
        (JPEG[: len(JPEG) // 2], "truncated"),
        (JPEG[: len(JPEG) // 2] + b"\xff\xd9", "truncated"),
        (picture(noise(64, 64), "PNG")[:500], "truncated"),
        (b"<html>Not found</html>", "<html>"),
        (png(20_000, 20_000, 8, 0, [b""]), "at most 175,000,000 pixels"),
    ],
    ids=["empty", "cut jpeg", "closed cut jpeg", "cut png", "html", "huge"],
)
def test_a_bad_image_is_named_and_the_labels_stay_aligned(content, cause):
    write(
        {
            f"{c}/{n}.png": picture(np.full((4, 4, 1), c, "u1"), "PNG")
            for c in range(3)
            for n in (1, 3)
        }
    )
    write({"1/2.jpg": content})
    result = cli("convert", "src")
    assert result.exit_code == 1 and "2.jpg" in result.stderr and cause in result.stderr
    x, y = converted("src", skip_bad=True)
    assert y == [0, 0, 1, 1, 2, 2] == [image[0][0][0] for image in x]


def test_clutter_and_a_class_that_one_split_lacks_change_no_number():
    good = ["train/cat/a b.c.jpg", "train/dög/猫.JPG", "train/eel/1.jpg", "val/eel/1.jpg"]
    clutter = ["train/.ipynb_checkpoints/1.jpg", "train/cat/._x.jpg", "train/.DS_Store"]
    write(dict.fromkeys(good + clutter, JPEG) | {"train/aa/notes.ini": "x"})
    os.symlink(Path("src/train").absolute(), "src/train/cat/loop")
    dataconv.convert("src", "out")
    assert dataconv.open("out/val").classes == ["cat", "dög", "eel"]
    assert dataconv.open("out/val")[0][1] == 2
    train = dataconv.open("out/train", fields=["key"])
    assert [train[n][0] for n in range(len(train))] == good[:3]


def test_a_notice_says_where_the_order_differs_from_image_folder():
    write({f"{name}/1.jpg": JPEG for name in ("2", "10")})
    assert "ImageFolder" in said(dataconv.convert("src", "out"))
    write({"classes.txt": "10\n2\n"}, ".")
    assert opened(classes="classes.txt").classes == ["10", "2"]


def test_labels_from_names_or_from_a_table():
    write({f"{name}.{n}.jpg": JPEG for name in ("cat", "dog") for n in (1, 2)}, "named")
    assert converted("named", "y") == [[0, 0, 1, 1]]
    write(dict.fromkeys(("007.jpg", "7.jpg", "8.jpg"), JPEG))
    write({"list.csv": "b,C:\\data\\007\na,C:\\data\\7\nb,C:\\data\\8\na,C:\\data\\9\n"}, ".")
    assert converted("src", "key", "y", label_file="list.csv") == [
        ["007.jpg", "7.jpg", "8.jpg"],
        [1, 0, 1],
    ]


def test_masks_beside_images_are_not_classes():
    write({f"{folder}/{n}.png": JPEG for folder in ("images", "masks") for n in range(2)})
    with pytest.raises(DataconvError, match="--field x=images --field y:mask=masks"):
        opened()


def test_an_odd_size_among_equal_ones_is_damage():
    write({f"{n}.png": picture(noise(8, 8 + (n == 5)), "PNG") for n in range(20)})
    with pytest.raises(DataconvError, match=r"5\.png.*--resize"):
        opened()
    for options in ({"resize": 8}, {"ragged": True}):
        assert dataconv.convert("src", "out", overwrite=True, **options).count == 20


def test_arrays_count_as_images_and_encoded_ones_change_format(to):
    arrays = np.stack([noise(20, 20, seed=n).transpose(2, 0, 1) for n in range(3)])
    assert opened(arrays.reshape(3, -1), shape="3,20,20", resize=10)[0][0].shape == (3, 10, 10)
    photos()
    first = dataconv.convert("src", "first", resize=140)
    again = dataconv.convert("first", "again", to=to)
    assert again.manifests[""].fields["x"].encoding == "image"
    assert torch.equal(dataconv.open(again)[5][0], dataconv.open(first)[5][0])


@pytest.mark.parametrize("shape", [(3, 9, 9), (30,), (30, 3), (20, 20), ()])
def test_preview_draws_every_kind_of_sample(shape):
    x = np.random.default_rng(0).integers(0, 255, (12, *shape), np.uint8)
    dataconv.convert((x, np.arange(12) % 3), "out")
    assert cli("preview", "out", "-o", "sheet.png").exit_code == 0
    assert np.asarray(Image.open("sheet.png")).std() > 5


def test_the_version_names_the_resizer():
    name = "cykooz" if find_spec("cykooz_resizer") else "Pillow"
    name = "Pillow-SIMD" if ".post" in Image.__version__ else name
    assert f"resizing with {name}" in cli("--version").stdout


@pytest.mark.skipif(sys.platform == "win32", reason="makes symbolic links")
def test_pillow_resizes_where_the_resizer_is_not_installed():
    os.mkdir("site")
    for package in Path(np.__file__).parents[1].iterdir():
        if not package.name.startswith("cykooz"):
            Path("site", package.name).symlink_to(package)
    paths = f"{Path.cwd()}/site:{Path(dataconv.__file__).parents[1]}"
    command, env = [sys.executable, "-S", "-m", "dataconv"], os.environ | {"PYTHONPATH": paths}
    assert b"resizing with Pillow" in subprocess.check_output([*command, "--version"], env=env)
    files = photos(count=2)
    flags = ["-o", "out", "--resize", "40x50", "--store", "raw"]
    subprocess.run([*command, "convert", "src", *flags], env=env, check=True)
    for file, (x, _) in zip(files, dataconv.open("out"), strict=True):
        expected = Image.open(io.BytesIO(file)).resize((50, 40), Image.Resampling.BILINEAR)
        assert np.array_equal(x.permute(1, 2, 0), expected)


def test_a_part_of_a_batch_that_is_kept_is_never_overwritten():
    x = np.arange(40, dtype=np.uint8).repeat(3 * 310 * 310).reshape(40, 3, 310, 310)
    loader = dataconv.Loader(opened(x, {"crop": 300}), 4)
    kept = [batch[1:, 0, 0, 0].numpy() for (batch,) in loader]
    list(loader)
    assert np.ravel(kept).tolist() == [n for n in range(40) if n % 4]


def random_crops(path, **reading):
    torch.manual_seed(0)
    data = dataconv.open(path, random_crop=True, **reading)
    return next(iter(DataLoader(data, len(data))))[0]


@pytest.mark.parametrize(
    "settings",
    [
        {"restart_marker_blocks": 1},
        {"restart_marker_blocks": 1, "optimize": True, "quality": 100},
        {"restart_marker_blocks": 1, "subsampling": "4:4:4"},
        {"restart_marker_blocks": 1, "subsampling": "4:2:2"},
        {"restart_marker_blocks": 1, "progressive": True},
        {"restart_marker_blocks": 3},
        {"restart_marker_rows": 1},
        {},
    ],
    ids=str,
)
def test_a_crop_has_the_pixels_of_the_whole_jpeg(settings):
    random = np.random.default_rng(0)
    sizes = [*random.integers(1, 120, (60, 2)).tolist(), *((n, n) for n in range(14, 36))]
    colours = [random.integers(0, 256, (*size, 3), "u1") for size in sizes]
    write({f"{n}.jpg": picture(own, "JPEG", **settings) for n, own in enumerate(colours)})
    for store in ("original", "raw"):
        dataconv.convert("src", store, store=store, ragged=True)
    for crop in (1, 2, 15, 16, (33, 7), (9, 64), 130):
        assert torch.equal(*(random_crops(store, crop=crop) for store in ("original", "raw")))


def test_only_the_tiles_of_a_crop_are_decoded():
    write({"0.png": picture(noise(300, 400), "PNG")})
    dataset = OpenDataset(dataconv.convert("src", "out", resize=240, store="jpeg").path)
    (file,), _ = dataset.views("x", np.array([0]))
    ((part, box, _),) = excerpts(
        [file], np.array([[240, 320]]), np.array([[40, 70, 100, 150]]), Scratch()
    )
    assert box == [32, 64, 112, 160] and len(part) < len(file) / 6
    whole, cut = (np.asarray(Image.open(io.BytesIO(data))) for data in (file, part))
    assert np.array_equal(cut[2:-2, 2:-2], whole[34:110, 66:158])


@pytest.mark.parametrize(
    "options",
    [{"resize": 40}, {"crop": 80}, {"resize": 40, "crop": 30, "mode": "gray"}, {"quality": 90}],
    ids=str,
)
def test_a_jpeg_and_a_png_of_its_pixels_convert_alike(options):
    jpeg = picture(noise(90, 70), "JPEG")
    write({"0.jpg": jpeg}, "jpeg")
    write({"0.png": picture(np.asarray(Image.open(io.BytesIO(jpeg))), "PNG")}, "png")
    for store in ("jpeg",) if "quality" in options else ("jpeg", "raw"):
        one, other = (
            dataconv.open(dataconv.convert(name, f"{name}.{store}", store=store, **options))
            for name in ("jpeg", "png")
        )
        assert torch.equal(one[0][0], other[0][0]) and one.statistics == other.statistics


@pytest.mark.parametrize("to", ["shards", "memmap", "webdataset"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_raw_crops_are_the_images_own_values(to, dtype):
    random = np.random.default_rng(0)
    sizes = [(5, 7), (9, 11), (13, 7), (5, 21)]
    images = [Image.fromarray((random.random(size) * 250).astype(dtype)) for size in sizes]
    data = dataconv.open(dataconv.convert(images, "out", to=to, store="raw"), crop=(5, 7))
    expected = [
        np.asarray(image)[(height - 5) // 2 :, (width - 7) // 2 :][None, :5, :7]
        for image, (height, width) in zip(images, sizes, strict=True)
    ]
    for x in (next(iter(dataconv.Loader(data, 4)))[0], torch.stack([x for (x,) in data])):
        assert np.array_equal(x.numpy(), expected)
