"""--max-side, what a conversion says of large images, and the Python that it prints for them."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import cli, noise, picture, said, write
from PIL import Image
from torchvision.transforms import v2

import dataconv
from dataconv import DataconvError
from dataconv.cli.snippet import training_snippet
from dataconv.formats.open_dataset import OpenDataset
from dataconv.manifest import read_manifest


def folder(sizes, kind="JPEG", name="src", channels=3):
    files = {
        f"{'ab'[n % 2]}/{n}.{kind}": picture(noise(*size, channels, n) // 2 + 120, kind)
        for n, size in enumerate(sizes)
    }
    write(files, name)
    return [files[name] for name in sorted(files)]


def sizes_in(path):
    return sorted(tuple(sample[0].shape[1:]) for sample in dataconv.open(path))


def test_max_side_shrinks_and_never_enlarges(to):
    files = folder([(150, 140), (300, 450), (401, 100), (1, 900)])
    assert cli("convert", "src", "--max-side", 200, "--to", to, "-o", "out").exit_code == 0
    assert sizes_in("out") == [(1, 200), (133, 200), (150, 140), (200, 49)]
    stored, _ = OpenDataset(Path("out")).views("x", np.arange(4))
    assert stored[0].tobytes() == files[0]
    assert all(file[:2].tobytes() == b"\xff\xd8" for file in stored)


def test_max_side_resizes_as_torchvision_does():
    folder([(300, 450)], "PNG")
    whole = dataconv.open(dataconv.convert("src", "whole"))[0][0]
    for resize in (None, 150):
        report = dataconv.convert("src", "out", resize=resize, max_side=200, overwrite=True)
        expected = v2.Resize(resize, max_size=200)(whole)
        assert (dataconv.open(report)[0][0].int() - expected).abs().max() <= 1


def test_a_rare_large_photo_stays_a_jpeg_and_appending_keeps_the_limit():
    folder([(140, 150)] * 40)
    folder([(140, 160), (400, 600)], name="more")
    write({"a/1.jpg": picture(noise(600, 400), "JPEG")})
    assert "PNG" not in said(dataconv.convert("src", "out", max_side=300))
    dataconv.convert("more", "out", append=True)
    assert set(sizes_in("out")) == {(140, 150), (140, 160), (200, 300), (300, 200)}


@pytest.mark.parametrize("other", [{"store": "original"}, {"resize": "9x9"}, {"max_side": 0}])
def test_max_side_refuses_what_contradicts_it(other):
    with pytest.raises(DataconvError, match="--max-side"):
        dataconv.convert("src", "out", **{"max_side": 100, **other})


def test_max_side_leaves_no_mask_behind():
    samples = [(picture(noise(40, 60), "PNG"), np.zeros((40, 60), "u1"))] * 2
    assert dataconv.convert(samples, "kept", max_side=60).count == 2
    x, y = dataconv.open(dataconv.convert(samples, "out", max_side=30))[0]
    assert x.shape[1:] == y.shape == (20, 30)


def test_large_photos_get_the_gain_of_a_smaller_size():
    folder([(1536, 2048)] * 2)
    large = dataconv.convert("src", "large")
    (notice,) = large.notices
    assert "2048 x 1536" in notice and "--max-side 512" in notice and "16 times" in notice
    small = dataconv.convert("src", "small", max_side=512)
    share = small.manifests[""].size / large.manifests[""].size
    assert f"about {share:.0%} of the space" in notice and "are large" not in said(small)
    folder([(375, 500)] * 2, name="usual")
    assert not dataconv.convert("usual", "out").notices


def test_pil_images_are_not_stored_decoded_without_a_word():
    samples = [(Image.fromarray(noise(200, 200)), 0)] * 2
    assert "many times the space" in dataconv.convert(samples, "raw").notices[0]
    assert "decoded" in said(dataconv.convert(samples, "small", resize=32))
    assert "decoded" not in said(dataconv.convert(samples, "jpeg", store="jpeg"))


def pasted(report):
    exec(code := training_snippet(report.path, report.manifests), names := {})
    assert math.isfinite(names["loss"].item()) and names["model"][0].weight.grad.any()
    return code, names


@pytest.mark.parametrize(("resize", "side"), [(64, 64), (None, 224)])
@pytest.mark.filterwarnings("error")
def test_the_printed_crop_suits_the_stored_size(resize, side, capsys):
    folder([(240, 320), (300, 260)] * 5)
    _, names = pasted(dataconv.convert("src", "out", resize=resize))
    assert "val accuracy" in capsys.readouterr().out
    assert sorted([*names["train"].indices, *names["val"].indices]) == list(range(10))
    figures = dataconv.open("out").statistics["x"]
    for loader in (names["loader"], names["val_loader"]):
        x = torch.cat([x for x, _ in loader])
        assert x.shape[1:] == (3, side, side) and x.mean().abs() < 0.3
        assert x.min() > -0.9 * figures["mean"] / figures["std"], "a crop has a black border"


def test_the_printed_python_validates_on_the_split_for_it():
    for split in ("test", "train", "valid"):
        folder([(20, 20)] * 4, "PNG", f"src/{split}", channels=1)
    code, _ = pasted(dataconv.convert("src", "out"))
    assert 'train = ShardDataset("out/train"' in code and 'val = ShardDataset("out/valid"' in code
    assert "Random" not in code


@pytest.mark.parametrize(
    ("y", "dtype", "loss"),
    [
        (np.arange(6) / 7, "u1", "mse_loss"),
        (np.eye(6, 3), "u1", "binary_cross_entropy_with_logits"),
        (np.arange(6) % 2 * 2 - 1, "u2", "cross_entropy"),
        (np.arange(12).reshape(6, 2) % 5, "f4", "cross_entropy"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_the_printed_python_has_the_right_loss(y, dtype, loss):
    x = [noise(20 + n, 30, seed=n).transpose(2, 0, 1).astype(dtype) for n in range(6)]
    code, _ = pasted(dataconv.convert(list(zip(x, y, strict=True)), "out", store="raw"))
    assert f"functional.{loss}(" in code


def test_unlabelled_images_are_printed_as_whole_batches(capsys):
    write({f"{n}.png": picture(noise(40 + n, 60 - n), "PNG") for n in range(3)})
    report = dataconv.convert("src", "out", label_from="none")
    exec(training_snippet(report.path, report.manifests), {})
    assert capsys.readouterr().out == "torch.Size([3, 3, 41, 41])\n"


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_photo_that_shrinks_a_lot_is_decoded_smaller_with_a_notice(orientation):
    photo = Image.fromarray(noise(12, 16)).resize((640, 480), Image.Resampling.BICUBIC)
    (exif := Image.Exif())[0x0112] = orientation
    write({"masks/0.png": picture(np.eye(480, 640, dtype="u1")[..., None], "PNG")})
    Path("src/images").mkdir()
    photo.save("src/images/0.jpg", quality=95, exif=exif)
    options = {"resize": 48, "field": ["x=images", "y:mask=masks"]}
    whole = dataconv.convert("src", "whole", store="raw", **options)
    reduced = dataconv.convert("src", "reduced", quality=100, **options)
    assert "a fraction of their size" in said(reduced) and "fraction" not in said(whole)
    (x, y), (exact, mask) = dataconv.open(reduced)[0], dataconv.open(whole)[0]
    assert x.shape == exact.shape and torch.equal(y, mask)
    assert (x.float().mean(0) - exact.float().mean(0)).abs().mean() < 3


def test_the_photos_of_a_released_dataset_are_recognised_when_appended():
    folder([(160, 240)] * 2)
    dataconv.convert("src", "whole", resize=16, store="raw")
    dataconv.convert("whole", "out", store="jpeg")
    manifest = replace(read_manifest(Path("out")), provenance=None)
    Path("out/manifest.json").write_bytes(manifest.to_bytes())
    assert dataconv.convert("src", "out", resize=16, store="jpeg", append=True).count == 2
