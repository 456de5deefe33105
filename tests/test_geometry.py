"""Masks, boxes and further images stay with their image, whatever cuts, resizes or flips it."""

import io
import pickle
import warnings
import weakref

import numpy as np
import pytest
import torch
from helpers import picture
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from torch.nn.functional import cross_entropy
from torch.utils.data import ConcatDataset, DataLoader
from torchvision import models, tv_tensors
from torchvision import transforms as v1
from torchvision.transforms import v2

import dataconv
from dataconv import DataconvError, Loader, transforms

SIZES = [(48, 64), (64, 48), (56, 56), (48, 72)]
FIELDS = ("x", "seg", "large", "boxes", "labels")
KINDS = ["x=x", "seg:mask=seg", "large:image=large", "boxes=boxes", "labels=labels"]


def scene(number, size):
    """Two objects, 1 in the red channel and 2 in the green, with all that describes them."""
    random, (height, width) = np.random.default_rng(number), size
    x, seg, boxes = np.zeros((3, *size), "u1"), np.zeros(size, "u1"), []
    for channel in (0, 1):
        top, left = random.integers(0, height - 20), channel * width // 2 + random.integers(0, 6)
        bottom, right = top + random.integers(12, 20), left + random.integers(12, 18)
        x[channel, top:bottom, left:right], seg[top:bottom, left:right] = 255, channel + 1
        boxes.append([left, top, right, bottom])
    large = x.repeat(2, 1).repeat(2, 2)
    return dict(zip(FIELDS, (x, seg, large, np.float32(boxes), np.array([1, 2])), strict=True))


def scenes(sizes=SIZES, **options):
    samples = [scene(n, size) for n, size in enumerate(sizes)]
    return dataconv.convert(samples, "out", field=KINDS, overwrite=True, ragged=True, **options)


def grown(region, pixels):
    return torch.nn.functional.max_pool2d(region[None].float(), 2 * pixels + 1, 1, pixels)[0] > 0


def require_together(x, seg, large, boxes, labels, slack):
    """Resizing blurs an edge, so `slack` pixels around one may differ."""
    assert seg.shape == x.shape[1:] and large.shape[1:] == (2 * seg.shape[0], 2 * seg.shape[1])
    assert len(boxes) == len(labels) and (boxes[:, 2:] > boxes[:, :2]).all()
    for number in (1, 2):
        boxed = torch.zeros_like(seg, dtype=torch.bool)
        for left, top, right, bottom in boxes[labels == number].round().int().tolist():
            boxed[top:bottom, left:right] = True
        certain, touched = x[number - 1] > 200, x[number - 1] > 0
        for region in (seg == number, boxed, large[number - 1, ::2, ::2] > 127):
            assert not (certain & ~grown(region, slack)).any()
            assert not (~grown(~region, slack) & ~touched).any()


def steps_of(module):
    side = st.integers(24, 44)
    flips = [module.RandomHorizontalFlip(), module.RandomHorizontalFlip(1)]
    return st.one_of(
        st.builds(module.Resize, side | st.tuples(side, side)),
        st.builds(module.CenterCrop, st.integers(24, 60)),
        st.builds(module.Pad, st.tuples(*[st.integers(0, 5)] * 4)),
        st.builds(module.RandomCrop, st.just(24), padding=st.integers(1, 4)),
        st.builds(module.RandomResizedCrop, side, scale=st.just((0.6, 1.0))),
        st.sampled_from(flips + [v2.RandomVerticalFlip()] * (module is v2)),
    )


FLAGS = st.fixed_dictionaries(
    {"to": st.sampled_from(["shards", "memmap", "webdataset"])},
    optional={
        "resize": st.integers(30, 60),
        "crop": st.integers(30, 50),
        "shuffle": st.just(True),
    },
) | st.fixed_dictionaries({"max_side": st.integers(44, 70)})


@settings(max_examples=60)
@given(
    flags=FLAGS,
    crop=st.none() | st.integers(26, 50),
    fused=st.lists(steps_of(v2) | steps_of(transforms), max_size=3),
    # After a step that dataconv doesn't know, the others run as written.
    written=st.lists(steps_of(v1) | steps_of(v2) | steps_of(transforms), max_size=2),
    on_batch=st.lists(steps_of(transforms), max_size=2),
    argument=st.sampled_from(["transform", "transforms"]),
)
def test_masks_and_boxes_cover_their_objects(flags, crop, fused, written, on_batch, argument):
    steps = [*fused, *([v2.Identity(), *written] if written else [])]
    options = {argument: v2.Compose(steps)} if steps else {}
    with warnings.catch_warnings(action="error"):
        data = dataconv.open(
            scenes(**flags), fields=FIELDS, crop=crop, random_crop=bool(crop), **options
        )
        (batch,) = Loader(data, 4, batch_transform=transforms.Compose(on_batch))
    resizes = sum("Resize" in type(step).__name__ for step in (*steps, *on_batch))
    slack = 2 * resizes + bool({"resize", "max_side"} & flags.keys())
    for sample in zip(*batch, strict=True):
        require_together(*sample, slack)


def as_torchvisions(sample):
    boxes = tv_tensors.BoundingBoxes(
        sample["boxes"], format="XYXY", canvas_size=sample["seg"].shape
    )
    masks = tv_tensors.Mask(np.stack([sample["seg"] == 1, sample["seg"] == 2]))
    return tv_tensors.Image(sample["x"]), {
        "boxes": boxes,
        "labels": torch.tensor([1, 2]),
        "masks": masks,
    }


@pytest.fixture
def detection():
    samples = [as_torchvisions(scene(n, size)) for n, size in enumerate(SIZES)]
    return samples, dataconv.convert(samples, "out")


@pytest.mark.parametrize(
    ("steps", "places"),
    [
        (
            [v2.RandomHorizontalFlip(1), v2.Resize(37), v2.Pad(3)],
            "fused: RandomHorizontalFlip, Resize, Pad)",
        ),
        (
            [v2.ToImage(), v2.Resize((31, 90)), v2.ToDtype(torch.float32, scale=True)],
            "fused: Resize; on the batch",
        ),
        (
            [
                v2.Resize(40),
                v2.ToDtype(
                    {tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64, "others": None},
                    scale=True,
                ),
            ],
            "on the batch: ToDtype",
        ),
        ([v2.RandomRotation((10, 10)), v2.SanitizeBoundingBoxes()], "as written: RandomRotation"),
        (
            [
                v2.Pad(2, fill={tv_tensors.Mask: 1, "others": 9}),
                v2.ConvertBoundingBoxFormat("CXCYWH"),
            ],
            "as written: Pad",
        ),
    ],
)
def test_transforms_give_what_torchvision_gives(detection, steps, places):
    samples, path = detection
    data = dataconv.open(path, transforms=(recipe := v2.Compose(steps)))
    assert places in repr(data)
    for (x, y), sample in zip(data, samples, strict=True):
        image, target = recipe(*sample)
        torch.testing.assert_close(x, image, atol=2 if x.dtype == torch.uint8 else 0.01, rtol=0)
        torch.testing.assert_close(y, target)


def test_a_function_gets_tv_tensors_and_may_remake_the_target(detection):
    def remake(x, y):
        types = [type(own) for own in (x, y["boxes"], y["masks"])]
        assert types == [tv_tensors.Image, tv_tensors.BoundingBoxes, tv_tensors.Mask]
        assert y["boxes"].canvas_size == x.shape[1:]
        return x, {"count": len(y["boxes"])}

    assert dataconv.open(detection[1], transforms=remake)[0][1] == {"count": 2}
    with pytest.raises(DataconvError, match="return the 2 values"):
        dataconv.open(detection[1], transforms=lambda x, y: x)[0]
    with pytest.raises(DataconvError, match="excludes transform"):
        dataconv.open(detection[1], transforms=remake, transform=abs)


@pytest.mark.parametrize("before", [[], [v2.Identity()]])
def test_a_box_that_leaves_the_picture_takes_its_label_and_mask_along(before):
    sample = scene(0, (48, 64)) | {"boxes": np.float32([[0, 0, 8, 8], [28, 20, 50, 30]])}
    path = dataconv.convert([as_torchvisions(sample)], "out")
    _, y = dataconv.open(path, transform=v2.Compose([*before, v2.CenterCrop(16)]))[0]
    assert y["boxes"].tolist() == [[4, 4, 16, 14]] and y["labels"].tolist() == [2]
    assert y["masks"].shape == (1, 16, 16)
    assert dataconv.open(path, crop=16, fields=("x", "labels"))[0][1].tolist() == [2]


@pytest.mark.parametrize(
    "loader",
    [
        lambda data: DataLoader(data, 4),
        lambda data: Loader(data, 4),
        lambda data: Loader(ConcatDataset([data, pickle.loads(pickle.dumps(data))]), 4),
    ],
)
@pytest.mark.parametrize("crop", [None, 48])
def test_a_batch_has_a_list_of_targets(detection, loader, crop):
    data = dataconv.open(detection[1], crop=crop)
    x, targets = next(iter(loader(data)))
    assert x.shape == ((4, 3, 48, 48) if crop else (4, 3, 64, 72))
    torch.testing.assert_close(targets, [y for _, y in data])


def test_targets_follow_on_the_device(detection, device):
    steps = transforms.Compose([transforms.Resize((30, 40)), transforms.RandomHorizontalFlip(1)])
    ((_, targets),) = Loader(dataconv.open(detection[1]), 4, device=device, batch_transform=steps)
    assert targets[0]["boxes"].device.type == targets[0]["masks"].device.type == device
    expected = [y for _, y in dataconv.open(detection[1], transform=steps)]
    torch.testing.assert_close(targets, expected, check_device=False)


def losses_of(model, loader, loss_of):
    optimizer, losses = torch.optim.Adam(model.parameters(), 1e-3), []
    for _ in range(4):
        for x, y in loader:
            optimizer.zero_grad()
            (loss := loss_of(x, y)).backward()
            optimizer.step()
            losses.append(loss.item())
    return losses


AUGMENTED = v2.Compose(
    [v2.RandomCrop(48), v2.RandomHorizontalFlip(), v2.ToDtype(torch.float32, scale=True)]
)


def test_torchvisions_segmentation_model_learns():
    torch.manual_seed(0)
    model = models.segmentation.lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=3)
    loader = Loader(dataconv.open(segmentation(), transforms=AUGMENTED), 4)
    losses = losses_of(model, loader, lambda x, y: cross_entropy(model(x)["out"], y.long()))
    assert losses[-1] < losses[0]


def test_torchvisions_detection_model_learns(detection):
    torch.manual_seed(0)
    backbone = torch.nn.Conv2d(3, 8, 4, 4)
    backbone.out_channels = 8
    anchors = models.detection.anchor_utils.AnchorGenerator(((16,),), ((1.0,),))
    sizes = {"min_size": 48, "max_size": 48, "box_batch_size_per_image": 4}
    model = models.detection.MaskRCNN(backbone, 3, rpn_anchor_generator=anchors, **sizes)
    loader = Loader(dataconv.open(detection[1], transforms=AUGMENTED), 4)
    losses = losses_of(model, loader, lambda x, y: sum(model(x, y).values()))
    assert losses[-1] < losses[0]


def segmentation(sizes=SIZES):
    samples = (scene(n, size) for n, size in enumerate(sizes))
    return dataconv.convert([(own["x"], own["seg"]) for own in samples], "out", ragged=True)


@pytest.mark.parametrize(
    "how",
    [
        {"crop": 80},
        {"transform": v2.Pad(16, fill=7)},
        {"transforms": v2.Compose([v2.Identity(), v2.Pad(16)])},
        {"transforms": v2.Compose([v2.Identity(), v2.CenterCrop(80)])},
        {"transform": v2.Compose([v2.Identity(), v2.RandomApply([v2.Pad(16, fill=7)], 1)])},
    ],
)
def test_a_border_in_a_mask_is_its_pad_value(how):
    _, y = dataconv.open(segmentation(), pad_value={"y": 255}, **how)[0]
    assert y.unique().tolist() == [0, 1, 2, 255] and (y[0] == 255).all()
    assert dataconv.open("out", **how)[0][1].unique().tolist() == [0, 1, 2]


def test_a_dataset_lets_go_of_its_files_without_the_garbage_collector():
    """On Windows a mapped file can't be replaced."""
    data = dataconv.open(segmentation(), transforms=v2.RandomRotation(5))
    assert data[0][1].shape == SIZES[0]
    opened = weakref.ref(data._stored.opened)
    del data
    assert opened() is None


def test_a_border_that_a_mask_cannot_hold_is_refused():
    with pytest.raises(DataconvError, match="pad_value=-100 does not fit"):
        dataconv.open(segmentation(), crop=80, pad_value={"y": -100})[0]


@pytest.mark.parametrize("place", ["fused", "as written", "on the batch"])
def test_a_smaller_image_follows_pixel_for_pixel(place):
    small = np.random.default_rng(0).integers(0, 255, (8, 3, 10, 12), "u1")
    path = dataconv.convert([(own.repeat(4, 1).repeat(4, 2), own) for own in small], "out")
    if place == "on the batch":
        ((x, y),) = Loader(dataconv.open(path), 8, batch_transform=transforms.RandomCrop(24))
    else:
        steps = [v2.Identity()] * (place != "fused") + [
            v2.RandomHorizontalFlip(),
            v2.RandomCrop(24),
        ]
        ((x, y),) = Loader(dataconv.open(path, transform=v2.Compose(steps)), 8)
    assert torch.equal(x, y.repeat_interleave(4, 2).repeat_interleave(4, 3))


def pairs(*sizes):
    source = [(np.ones((3, 24, 24), "u1"), np.ones((3, size, size), "u1")) for size in sizes * 4]
    return dataconv.convert(source, "out", field="y:image=1")


def test_images_in_several_proportions_are_padded():
    ((_, y),) = Loader(dataconv.open(pairs(24, 48), crop=12), 8)
    assert y.sum((1, 2, 3)).tolist() == [3 * 12 * 12, 3 * 24 * 24] * 4


def test_a_step_that_cannot_keep_the_proportion_is_refused():
    with pytest.raises(DataconvError, match="RandomApply can't keep images of two sizes"):
        dataconv.open(pairs(48), transforms=v2.RandomApply([v2.CenterCrop(8)], 1))[0]


def test_a_transform_can_make_a_small_input_from_its_target():
    with pytest.warns(UserWarning, match="leaves y behind"):
        x, y = dataconv.open(pairs(24), transform=v2.Resize(6))[0]
    assert (x.shape, y.shape) == ((3, 6, 6), (3, 24, 24))


@pytest.mark.parametrize("argument", ["transform", "transforms"])
def test_targets_follow_an_input_of_floats(argument):
    image, target = as_torchvisions(scene(0, SIZES[0]))
    path = dataconv.convert([(image.numpy() / 255, target)], "out")
    _, y = dataconv.open(path, **{argument: (flip := v2.RandomHorizontalFlip(1))})[0]
    torch.testing.assert_close(y, flip(image, target)[1])


def test_sanitizing_drops_all_the_entries_of_a_box():
    image, target = as_torchvisions(
        scene(0, SIZES[0]) | {"boxes": np.float32([[0, 0, 2, 2], [0, 0, 9, 9]])}
    )
    data = dataconv.open(
        dataconv.convert([(image, target | {"iscrowd": torch.tensor([0, 1])})], "out")
    )
    data.transforms = v2.SanitizeBoundingBoxes(5)
    assert [data[0][1][name].tolist() for name in ("labels", "iscrowd")] == [[2], [1]]


def test_a_mask_follows_before_its_own_transform_reshapes_it():
    def one_hot(y):
        return torch.nn.functional.one_hot(y.long(), 3)

    data = dataconv.open(segmentation(), crop=32, target_transform=one_hot)
    assert data[0][1].shape == (32, 32, 3)
    with pytest.warns(UserWarning, match="leaves y behind"):
        ((_, y),) = Loader(data, 4, batch_transform=transforms.RandomHorizontalFlip(1))
    assert torch.equal(y[0], data[0][1])


@pytest.mark.parametrize("own", [lambda y: y.flip(-1), lambda y: 2 - y])
def test_a_mask_that_the_user_flips_is_not_flipped_back(own):
    with warnings.catch_warnings(action="ignore"):
        data = dataconv.open(
            segmentation(), transform=v2.RandomHorizontalFlip(1), target_transform=own
        )
    x, y = data[0]
    assert torch.equal(x[0] > 0, y == 1)


def test_joined_targets_must_number_their_classes_alike():
    def part(name):
        target = {"boxes": np.float32([[0, 0, 4, 4]]), "labels": [name]}
        return dataconv.open(dataconv.convert([(np.ones((3, 8, 8), "u1"), target)], name))

    with pytest.raises(DataconvError, match="class 0 is 'cat'"):
        Loader(ConcatDataset([part("cat"), part("ant")]), 2)


@pytest.mark.parametrize(
    "step",
    [
        v1.RandomRotation(10),
        v2.RandAugment(),
        v2.FiveCrop(8),
        lambda x: x[:, :8],
        v2.RandomApply([v2.Lambda(abs), v2.RandomHorizontalFlip()]),
    ],
)
def test_a_step_that_moves_only_the_image_gets_one_warning(step):
    with pytest.warns(UserWarning, match="changes only x, and leaves y behind") as caught:
        list(dataconv.open(segmentation(), transform=step))
    assert len(caught) == 1


@pytest.mark.parametrize(
    "step", [v2.CenterCrop(8), lambda x: [transforms.RandomCrop(8)(x) for _ in range(2)]]
)
def test_a_batch_transform_that_masks_cannot_follow_gets_a_warning(step):
    data = dataconv.open(segmentation(SIZES[:1] * 4))
    with pytest.warns(UserWarning, match="in batch_transform changes only x") as caught:
        assert [y.shape for _, y in Loader(data, 2, batch_transform=step)] == [(2, 48, 64)] * 2
    assert len(caught) == 1


@pytest.mark.parametrize("cut", [v1.CenterCrop(16), lambda y: y[16:32, 24:40], lambda y: y.long()])
def test_a_mask_that_the_user_cuts_is_not_cut_twice(cut, recwarn):
    data = dataconv.open(segmentation(), transform=v1.CenterCrop(16), target_transform=cut)
    assert data[0][1].tolist() == scene(0, SIZES[0])["seg"][16:32, 24:40].tolist() and not recwarn


def test_a_subclass_moves_its_masks_itself_unless_it_gives_transforms():
    class Numbered(dataconv.ShardDataset):
        def __getitem__(self, index):
            return *super().__getitem__(index), index

    with pytest.warns(UserWarning, match="leaves y behind"):
        assert Numbered(segmentation(), transform=v2.RandomCrop(8))[0][1].shape == SIZES[0]
    assert Numbered("out", transforms=v2.RandomCrop(8))[0][1].shape == (8, 8)


def test_transforms_take_an_array_of_the_images_size_for_a_mask():
    sample = scene(0, SIZES[0])
    path = dataconv.convert([{"x": sample["x"], "y": sample["seg"]}], "out", field="y:array=y")
    _, y = dataconv.open(path, transforms=v2.RandomVerticalFlip(1))[0]
    assert y.tolist() == sample["seg"][::-1].tolist()


# Only where a tag swaps height and width can a mask show that it was drawn on the upright image.
@pytest.mark.parametrize(
    ("orientation", "is_upright"),
    [(n, False) for n in range(1, 9)] + [(n, True) for n in range(5, 9)],
)
def test_exif_never_parts_an_image_from_its_mask_and_boxes(orientation, is_upright):
    sample, exif = scene(0, (48, 64)), Image.Exif()
    exif[274] = orientation
    files = {name: sample[name].transpose(1, 2, 0) for name in ("x", "large")}
    if is_upright:
        undo = {5: lambda a: a, 6: np.flipud, 7: np.flip, 8: np.fliplr}[orientation]
        files["x"] = np.dstack([undo(plane.T) for plane in sample["x"]])
    sample |= {
        "x": picture(files["x"], "PNG", exif=exif),
        "large": picture(files["large"], "PNG"),
        "seg": picture(sample["seg"][..., None], "PNG"),
    }
    report = dataconv.convert([sample], "out", field=KINDS)
    for path in (report, dataconv.convert("out", "again", to="memmap")):
        found = dataconv.open(path, fields=FIELDS)[0]
        upright = ImageOps.exif_transpose(Image.open(io.BytesIO(sample["x"])))
        assert found[0].permute(1, 2, 0).tolist() == np.asarray(upright).tolist()
        require_together(*found, slack=0)
    assert any("EXIF" in text for text in report.notices) == (orientation in (2, 3, 4))


def test_a_v1_recipe_takes_the_mask_along_after_a_step_that_runs_as_written(recwarn):
    steps = [v1.ColorJitter(0.1), v1.RandomCrop(40), v1.RandomHorizontalFlip(), v1.ToTensor()]
    ((x, y),) = Loader(dataconv.open(segmentation(), transform=v1.Compose(steps)), 4)
    assert torch.equal(x[:, 0] > 0, y == 1) and not recwarn
