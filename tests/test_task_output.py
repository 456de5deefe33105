"""What the command line shows of masks, boxes, tags, pairs, captions and bands."""

import math
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from helpers import cli, noise, picture, write
from matplotlib.figure import Figure
from PIL import Image

import dataconv
from dataconv.cli.overlays import colour_of
from dataconv.cli.snippet import training_snippet

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SIZES = [(24, 32), (32, 24), (28, 28), (24, 40)]
BCE = "binary_cross_entropy_with_logits"


def photo(height, width):
    return noise(height, width).transpose(2, 0, 1)


def stripes(values, height, width, dtype="u1"):
    return np.resize(np.array(values, dtype), (width, height)).T.copy()


def with_masks(make, sizes=SIZES):
    return dataconv.convert([(photo(*size), make(*size)) for size in sizes], "out")


def pasted(report):
    exec(code := training_snippet(report.path, report.manifests), names := {})
    assert math.isfinite(names["loss"].item())
    assert next(names["model"].parameters()).grad.any()
    return code, names


def mask_folder(values, names=None):
    for n, size in enumerate(SIZES):
        black = np.zeros((*size, 3), "u1")
        mask = np.sort(stripes(values, *size), axis=0)[..., None]
        write({f"images/{n}.png": picture(black, "PNG"), f"masks/{n}.png": picture(mask, "PNG")})
    write({"class_names.txt": names} if names else {})
    return "convert", "src", "-o", "out", "--field", "x=images", "--field", "y:mask=masks"


def yolo_folder():
    write({f"images/{n}.png": picture(noise(*size), "PNG") for n, size in enumerate(SIZES[:3])})
    boxes = {"labels/0.txt": "0 .5 .5 .5 .5\n1 .25 .25 .5 .5\n", "labels/1.txt": "1 .5 .5 1 1\n"}
    write({**boxes, "classes.txt": "$cat_$\ndog\n"})
    return "convert", "src", "-o", "out"


@pytest.fixture
def preview(monkeypatch):
    """Runs the command, and gives the figure that it saved."""
    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda *a, **k: (figures.append(a[0]), save(*a, **k)))

    def run():
        result = cli("preview", "out")
        assert result.exit_code == 0 and Path("out.png").stat().st_size, result.output
        return figures[-1]

    return run


def bars(figure):
    axes = figure.axes[-1]
    names = [label.get_text() for label in axes.get_xticklabels()]
    return axes.get_ylabel(), dict(zip(names, (b.get_height() for b in axes.patches), strict=True))


@pytest.mark.parametrize(
    ("values", "dtype", "outputs", "void"),
    [
        ([0, 1, 4], "u1", 5, None),
        ([0, 2, 255], "u1", 3, 255),
        ([0, 1, -1], "i8", 2, -1),
        ([0, 255], "u1", 2, None),
        ([0, 128, 255], "u1", 3, None),
        ([0, 0, 0, 3, 254, 255] * 4 + [90, 200], "u1", 2, None),
        ([100, 7100, 10000], "u2", 3, None),
        ([0, 1], "?", 2, None),
    ],
)
def test_masks_train_with_an_output_for_each_class(values, dtype, outputs, void):
    code, names = pasted(with_masks(lambda *size: stripes(values, *size, dtype)))
    assert "functional.cross_entropy(" in code and names["model"][-1].out_channels == outputs
    assert set(names["y"].unique().tolist()) <= {*range(outputs), void}
    assert ("ignore_index" in code) == ("pad_value" in code) == (void is not None)
    assert void is None or (f"ignore_index={void}" in code and f'{{"y": {void}}}' in code)


@pytest.mark.parametrize(
    ("make", "loss"),
    [
        (lambda *size: Image.fromarray(stripes([0, 1, 2], *size)), "cross_entropy"),
        (lambda *size: stripes([0, 1, 2], *size)[None], "cross_entropy"),
        (lambda *size: stripes([0.5, 70, np.nan], *size, "f4"), "l1_loss"),
        (lambda *size: stripes(range(0, 5000, 50), *size, "u2"), "l1_loss"),
        (lambda *size: stripes([0, 1], *size, "f4")[None], BCE),
        (lambda *size: np.stack([stripes([0, 1], *size), stripes([1, 0], *size)]), BCE),
    ],
)
def test_other_planes_train_with_their_own_loss(make, loss):
    assert f"functional.{loss}(" in pasted(with_masks(make))[0]


def test_a_class_of_the_validation_split_alone_has_an_output():
    for split, value in (("train", 1), ("val", 4)):
        mask = picture(stripes([0, value], 16, 16)[..., None], "PNG")
        write({"images/0.png": picture(noise(16, 16), "PNG"), "masks/0.png": mask}, f"src/{split}")
    _, names = pasted(dataconv.convert("src", "out", field=["x=images", "y:mask=masks"]))
    assert names["model"][-1].out_channels == 5


@pytest.mark.parametrize("shape", [(12, 16), (5, 12, 16)])
def test_arrays_train_on_their_masks(shape):
    samples = [(np.random.default_rng(n).random(shape), stripes([0, 2], 12, 16)) for n in range(3)]
    code, _ = pasted(dataconv.convert(samples, "out", field=["y:mask=1"]))
    assert "cross_entropy" in code and "Linear" not in code


@pytest.mark.parametrize(
    ("sizes", "factor"), [([(48, 48)] * 4, 4), (SIZES, 2), (SIZES, 1), (SIZES, 0.5)]
)
def test_pairs_train_a_small_model_in_their_ratio(sizes, factor):
    report = with_masks(lambda *size: photo(*(int(n * factor) for n in size)), sizes)
    code, names = pasted(report)
    assert "l1_loss" in code and (f"scale_factor={factor}," in code) == (factor > 1)
    assert names["y"].shape[-1] == factor * names["x"].shape[-1] and names["y"].max() <= 1
    assert sum(weights.numel() for weights in names["model"].parameters()) < 10_000


def test_pairs_whose_sizes_were_rounded_down_keep_their_ratio():
    pairs = [(photo(h, w), photo(3 * h + 2, 3 * w + 1)) for h, w in SIZES]
    code, names = pasted(dataconv.convert(pairs, "out", field=["y:image=1"]))
    assert "scale_factor=3," in code and names["y"].shape[1:] == (3, 72, 72)


def test_boxes_train_a_detector_that_keeps_0_for_the_background():
    printed = cli(*yolo_folder()).stdout
    assert "3 boxes, 1.0 a sample" in printed and "2 classes: 0 = $cat_$, 1 = dog" in printed
    exec(printed[printed.index("# Paste") :], names := {})
    assert math.isfinite(names["loss"].item())
    assert sorted(target["labels"].tolist() for target in names["y"]) == [[], [1, 2], [2]]
    assert names["model"].roi_heads.box_predictor.cls_score.out_features == 3


def test_labels_from_1_stay_as_they_are():
    target = {"boxes": torch.tensor([[2.0, 2, 20, 20]]), "labels": torch.tensor([3])}
    report = dataconv.convert([(photo(*size), target) for size in SIZES], "out")
    code = training_snippet(report.path, report.manifests)
    assert "num_classes=4," in code and '"labels"' not in code


def test_tags_are_named_counted_and_trained_on(preview):
    write({f"{n}.png": picture(noise(16, 16), "PNG") for n in range(4)})
    write({"labels.csv": "file,tags\n0.png,rust scab\n1.png,rust\n2.png,rot\n3.png,rust\n"})
    code, names = pasted(dataconv.convert("src", "out", field=["y:tags=tags"]))
    assert BCE in code and names["model"][-1].out_features == 3
    assert "3 tags, 1.2 a sample: rot, rust, scab" in cli("info", "out").stdout
    figure = preview()
    assert figure.axes[0].get_title() == "rust, scab\n0.png"
    assert bars(figure) == ("samples", {"0 = rot": 1, "1 = rust": 3, "2 = scab": 1})


def test_captions_are_shown_and_get_no_loss(preview, capsys):
    caption = "A $cat_$ sits on a very old mat beside the door of a house"
    for n in range(6):
        write({f"{n}.png": picture(noise(20 + n, 30), "PNG"), f"{n}.txt": f"{caption} {n}"})
    report = dataconv.convert("src", "out")
    exec(code := training_snippet(report.path, report.manifests), {})
    assert "target_transform" in code and "loss" not in code
    assert caption in capsys.readouterr().out
    title = preview().axes[0].get_title()
    assert title.count("\n") > 1 and title.replace("\n", " ") == f"{caption} 0 0.png"


def test_bands_are_normalised_and_drawn_each_on_its_own_scale(preview):
    scales = 4 ** np.arange(6)[:, None, None]
    for n, size in enumerate(SIZES):
        Path(f"src/{'ab'[n % 2]}").mkdir(parents=True, exist_ok=True)
        bands = (np.random.default_rng(n).integers(0, 60, (6, *size)) * scales).astype("u2")
        path = f"src/{'ab'[n % 2]}/{n}.tif"
        tifffile.imwrite(path, bands, photometric="minisblack", planarconfig="separate")
    _, names = pasted(dataconv.convert("src", "out"))
    assert names["x"].mean((0, 2, 3)).abs().max() < 0.3
    assert "6 bands: mean" in cli("info", "out").stdout
    figure = preview()
    assert "bands 4, 3, 1 as red, green, blue" in figure.texts[0].get_text()
    assert np.allclose(figure.axes[0].images[0].get_array().mean((0, 1)), 0.5, atol=0.1)


def test_the_summary_has_a_masks_classes_and_their_shares():
    command = mask_folder([0, 0, 2, 255], "ground\nsky\nro\x1bad\n")
    shares = "mask of 2 classes: 0 = ground (50%), 2 = ro\\x1bad (25%), 255 = ignore (25%)"
    trial = cli(*command, "--dry-run").stdout
    assert "y = a mask of shape (24, 32) with the values 0, 2, 255" in trial and shares in trial
    assert shares in cli(*command).stdout and shares in cli("info", "out").stdout


def test_a_dry_run_names_the_boxes():
    printed = cli(*yolo_folder(), "--dry-run").stdout
    assert "labels = [0 1]  $cat_$, dog" in printed and "boxes = [[ 8.  6. 24. 18.]" in printed


def test_a_class_has_one_colour_in_all_pictures_and_in_the_legend(preview):
    cli(*mask_folder([0, 0, 2, 255], "ground\nsky\n$road_$\n"))
    figure = preview()
    (legend,) = figure.subfigs[0].legends
    assert [text.get_text() for text in legend.texts] == [
        "0 = ground (clear)",
        "2 = $road_$",
        "255 = ignore",
    ]
    for axes, (height, _) in zip(figure.axes, SIZES, strict=False):
        layer = axes.images[1].get_array()
        ground, road = layer[0, 0], layer[height // 2, 0]
        assert ground[3] == 0 < road[3] < 1
        assert np.allclose(road[:3], legend.legend_handles[1].get_facecolor()[:3])
    unit, counts = bars(figure)
    assert unit == "pixels" and sum(counts.values()) == sum(map(math.prod, SIZES))


def test_boxes_are_drawn_in_place_with_their_names(preview):
    cli(*yolo_folder())
    figure = preview()
    first = figure.axes[0]
    assert first.images[0].get_extent() == [0, 32, 24, 0]
    assert first.patches[0].get_xy()[[0, 2]].tolist() == [[8, 6], [24, 18]]
    assert [text.get_text() for text in first.texts] == ["$cat_$", "dog"]
    assert bars(figure) == ("boxes", {"0 = $cat_$": 1, "1 = dog": 2})


def test_each_instance_has_a_colour(preview):
    masks = torch.zeros(2, 24, 32, dtype=torch.uint8)
    masks[0, :8, :8] = masks[1, 10:20, 10:20] = 1
    boxes = torch.tensor([[0.0, 0, 8, 8], [10, 10, 20, 20]])
    targets = [
        {"boxes": boxes[:n], "labels": torch.ones(n).long(), "masks": masks[:n]} for n in (2, 0)
    ]
    dataconv.convert([(photo(24, 32), target) for target in targets], "out")
    layer = preview().axes[0].images[1].get_array()
    assert np.allclose(layer[[0, 10], [0, 10], :3], [colour_of(0)[:3], colour_of(1)[:3]])


def test_a_second_image_stands_beside_the_first(preview):
    with_masks(lambda height, width: photo(2 * height, 2 * width), SIZES)
    shapes = [axes.images[0].get_array().shape for axes in preview().axes[:2]]
    assert shapes == [(24, 32, 3), (48, 64, 3)]
