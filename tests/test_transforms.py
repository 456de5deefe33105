import shutil

import numpy as np
import pytest
import torch
from torchvision.transforms import v2

import dataconv
from dataconv import Loader, transforms

IMAGES = torch.randint(0, 256, (16, 3, 20, 25), generator=torch.Generator().manual_seed(0)).byte()
SAME = IMAGES[:1].repeat(16, 1, 1, 1)


@pytest.mark.parametrize(
    ("name", "argument"),
    [
        ("Pad", 2),
        ("Pad", (1, 2)),
        ("Pad", (1, 2, 3, 4)),
        ("CenterCrop", 11),
        ("CenterCrop", (23, 8)),
    ],
)
def test_fixed_transforms_are_torchvisions(device, name, argument):
    ours = getattr(transforms, name)(argument)(IMAGES.to(device))
    assert torch.equal(ours.cpu(), getattr(v2, name)(argument)(IMAGES))


def test_normalize(device):
    figures = [0.4, 0.5, 0.6], [0.2, 0.3, 0.1]
    ours = transforms.Normalize(*figures)(IMAGES.to(device))
    assert torch.allclose(ours.cpu(), v2.Normalize(*figures)(IMAGES / 255), atol=1e-5)


@pytest.mark.parametrize(
    "x", [IMAGES // torch.tensor([1, 2, 4]).byte().view(3, 1, 1), IMAGES[:, 0] + 7.0]
)
def test_normalize_takes_the_stored_statistics(device, x):
    data = dataconv.open(dataconv.convert(x, "out"))
    (batch,) = next(iter(Loader(data, 16, device=device, batch_transform=transforms.Normalize())))
    axes = (0, 2, 3) if x.ndim == 4 else None
    assert batch.mean(axes).abs().max() < 1e-4 and (batch.std(axes) - 1).abs().max() < 1e-3


def test_random_crop_and_flip_differ_by_sample(device):
    crops = transforms.RandomCrop((18, 20), padding=2)(SAME.to(device)).cpu()
    padded = v2.Pad(2)(SAME[0])
    possible = [
        padded[:, top : top + 18, left : left + 20] for top in range(7) for left in range(10)
    ]
    places = [[torch.equal(crop, other) for other in possible].index(True) for crop in crops]
    assert len(set(places)) > 8 and crops.is_contiguous()
    flips = transforms.RandomHorizontalFlip()(SAME.to(device)).cpu()
    mirrored = [torch.equal(image, SAME[0].flip(-1)) for image in flips]
    assert 2 < sum(mirrored) < 14 and sum(mirrored) + (flips == SAME).flatten(1).all(1).sum() == 16


def test_random_resized_crop_has_the_asked_area_and_proportions(device):
    grid = torch.stack(torch.meshgrid(torch.arange(100.0), torch.arange(200.0), indexing="ij"))
    crop = transforms.RandomResizedCrop(50, scale=(0.1, 0.3), ratio=(1, 2))
    crops = crop(grid.repeat(64, 1, 1, 1).to(device)).cpu()
    height, width = ((crops[:, :, -1, -1] - crops[:, :, 0, 0]) * 50 / 49).T
    area, ratio = height * width / 20_000, width / height
    assert 0.098 < area.min() < 0.15 < 0.25 < area.max() < 0.302
    assert 0.98 < ratio.min() < ratio.max() < 2.02
    assert crop(IMAGES.to(device)).dtype == torch.uint8


def test_randomness_follows_the_seed_epoch_rank_and_batch():
    data = dataconv.open(dataconv.convert(SAME, "out"))
    change = transforms.Compose([transforms.RandomCrop(10), transforms.RandomHorizontalFlip()])

    def batches(seed=0, epoch=0, rank=0):
        loader = Loader(data, 4, seed=seed, batch_transform=change, rank=rank, world_size=2)
        loader.set_epoch(epoch)
        return [np.asarray(x).tobytes() for (x,) in loader]

    assert batches() == batches()
    assert len({*batches(), *batches(seed=1), *batches(epoch=1), *batches(rank=1)}) == 8


def warned(recwarn, y, transform):
    data = dataconv.open(dataconv.convert((IMAGES, y), "out", field="y:array=1"))
    loader = Loader(data, 4, batch_transform=transform)
    for _ in range(2):
        assert torch.equal(torch.cat([own for _, own in loader]), y)
    return [str(warning.message) for warning in recwarn if warning.filename == __file__]


@pytest.mark.parametrize(
    "transform",
    [
        transforms.Pad(1),
        transforms.CenterCrop(8),
        transforms.RandomCrop((20, 25), padding=2),
        transforms.RandomResizedCrop((20, 25)),
        transforms.RandomHorizontalFlip(),
    ],
)
@pytest.mark.parametrize("mask", [IMAGES[:, 0], IMAGES[:, :2], IMAGES[:, 0, ..., None]])
def test_a_mask_that_stays_behind_gets_one_warning(recwarn, transform, mask):
    (message,) = warned(recwarn, mask.float(), lambda x: transform(x).float())
    assert f"{type(transform).__name__} in batch_transform changes only x, and leaves y" in message


@pytest.mark.parametrize(
    ("y", "transform"),
    [
        (IMAGES[:, 0], transforms.Normalize()),
        (IMAGES[:, 0], transforms.CenterCrop((20, 25))),
        (IMAGES[:, 0], transforms.RandomHorizontalFlip(0)),
        (IMAGES[:, 0, 0], transforms.RandomHorizontalFlip()),
        (IMAGES[:, 0, :8, :8], transforms.CenterCrop(8)),
    ],
)
def test_no_warning_where_no_mask_stays_behind(recwarn, y, transform):
    assert not warned(recwarn, y.float(), transform)


def mixed_sizes(**reading):
    sizes = [(30, 41), (41, 30), (36, 36), (30, 50)]
    images = [torch.full((3, *size), 50 + 40 * n).byte() for n, size in enumerate(sizes)]
    return images, dataconv.open(
        dataconv.convert([(image, 0) for image in images], "out"), **reading
    )


def first_batch(data, transform=None, device="cpu"):
    return next(iter(Loader(data, 16, batch_transform=transform, device=device)))[0].cpu()


@pytest.mark.parametrize("size", [12, 33, (9, 40)])
def test_resize_is_torchvisions(device, size):
    ours = transforms.Resize(size)(IMAGES.to(device)).cpu()
    assert (ours.int() - v2.Resize(size)(IMAGES)).abs().max() <= 1 and ours.dtype == torch.uint8


@pytest.mark.parametrize(
    "steps",
    [
        [transforms.CenterCrop(28)],
        [transforms.RandomHorizontalFlip(), transforms.RandomCrop(28)],
        [transforms.RandomResizedCrop(28)],
        [transforms.Resize(32), transforms.CenterCrop(28)],
    ],
)
def test_no_transform_cuts_from_padding(device, steps):
    images, data = mixed_sizes()
    expected = torch.stack([image[:, :28, :28] for image in images])
    assert torch.equal(first_batch(data, transforms.Compose(steps), device), expected)
    data.transform = transforms.Compose(steps)
    assert "fused" in repr(data) and torch.equal(first_batch(data, None, device), expected)


def test_normalize_leaves_padding_alone(device):
    images, data = mixed_sizes()
    batch = first_batch(data, transforms.Normalize(0.5, 0.5), device)
    for found, image in zip(batch, images, strict=True):
        _, height, width = image.shape
        assert torch.allclose(found[:, :height, :width], image / 127.5 - 1, atol=1e-6)
        assert not found[:, height:].any() and not found[:, :, width:].any()


@pytest.mark.parametrize(
    "reading", [{"dtype": torch.float32}, {"transform": v2.ToDtype(torch.float32, scale=True)}]
)
@pytest.mark.parametrize("figures", [(), ([0.4, 0.5, 0.6], [0.2, 0.3, 0.1])])
def test_normalize_gives_the_same_for_bytes_and_floats(reading, figures):
    report, normalize = dataconv.convert(IMAGES, "out"), transforms.Normalize(*figures)
    expected = first_batch(dataconv.open(report), normalize)
    found = first_batch(dataconv.open(report, **reading), normalize)
    assert torch.allclose(found, expected, atol=1e-5) and found.mean().abs() < 1


@pytest.mark.parametrize("images", [IMAGES // 16, torch.cat([IMAGES[:1] // 128, IMAGES[1:]])])
@pytest.mark.parametrize("scales", [False, True])
@pytest.mark.parametrize("figures", [(), (0.5, 0.5)])
def test_normalize_does_not_take_dark_images_for_scaled_ones(images, scales, figures):
    report, normalize = dataconv.convert(images, "out"), transforms.Normalize(*figures)
    expected = first_batch(dataconv.open(report), normalize)
    steps = v2.Compose([v2.ToDtype(torch.float32, scales), v2.Identity(), normalize])
    assert torch.allclose(first_batch(dataconv.open(report, transform=steps)), expected, atol=1e-5)
    alone = next(iter(Loader(dataconv.open(report), 1, batch_transform=steps)))[0]
    assert torch.allclose(alone, expected[:1], atol=1e-5)


def test_small_figures_of_small_counts_are_taken_as_they_are():
    counts = (IMAGES.flatten(1) > 250).byte() * 3
    data = dataconv.open(dataconv.convert(counts, "out"), dtype=torch.float32)
    found = first_batch(data, transforms.Normalize(*map(data.statistics["x"].get, ("mean", "std"))))
    assert found.std().item() == pytest.approx(1, abs=0.01)


def test_padding_that_a_users_step_has_moved_hides_no_pixels():
    steps = transforms.Compose([lambda x: x.flip(-1), transforms.Normalize(0.5, 0.5)])
    assert first_batch(mixed_sizes()[1], steps).max() <= 1


def test_no_view_of_a_batch_is_cut_from_padding():
    crop = transforms.RandomResizedCrop(16)
    both = first_batch(mixed_sizes()[1], lambda x: torch.cat([crop(x), crop(x)]))
    assert both.min() == 50


def test_figures_on_another_scale_get_a_warning():
    steps = transforms.Compose([lambda x: x / 255, transforms.Normalize()])
    with pytest.warns(UserWarning, match="gets values of at most 1"):
        first_batch(dataconv.open(dataconv.convert(IMAGES, "out")), steps)
    with pytest.warns(UserWarning, match=r"a mean of \d{3}, not 0"):
        transforms.Normalize(0.45, 0.22)(IMAGES.float())


def test_every_split_takes_the_training_statistics():
    dark, bright = IMAGES // 4, torch.cat([IMAGES[:1] // 4, IMAGES // 4 + 180])
    dataconv.convert({"train": dark, "val": bright}, "out")

    def same_image(path):
        return dataconv.open(path, transform=transforms.Normalize())[0][0]

    expected = same_image("out/train")
    assert torch.equal(same_image("out/val"), expected)
    assert torch.equal(same_image(dataconv.convert("out/val", "again", to="memmap")), expected)
    assert torch.equal(same_image(shutil.move("out/val", "moved")), expected)
    dataconv.convert(dark, "train.shards")
    assert torch.equal(same_image(dataconv.convert(bright, "test.shards")), expected)
    with pytest.warns(UserWarning, match="no training split"):
        assert not torch.equal(same_image(dataconv.convert(bright, "other-val")), expected)


@pytest.mark.parametrize(
    ("transform", "fault"),
    [
        (v2.Compose([v2.ToImage(), v2.RandomHorizontalFlip()]), "one random choice"),
        (v2.ColorJitter(0.5), "one random choice"),
        (v2.CenterCrop(8), "takes the padding"),
    ],
)
def test_torchvision_on_a_whole_batch_gets_a_warning(transform, fault):
    with pytest.warns(UserWarning, match=fault) as caught:
        list(Loader(mixed_sizes()[1], 2, batch_transform=transform))
    assert [warning.filename for warning in caught] == [__file__]


def test_each_of_several_views_is_transformed():
    data = dataconv.open(dataconv.convert(IMAGES, "out"), transform=lambda x: [x, 255 - x])
    ((one, other),) = next(iter(Loader(data, 16, batch_transform=transforms.Normalize(0.5, 0.5))))
    assert torch.allclose(one, IMAGES / 127.5 - 1, atol=1e-5) and torch.allclose(
        one, -other, 0, 1e-5
    )
