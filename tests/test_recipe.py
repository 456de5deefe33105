"""A dataset's torchvision transform gives what torchvision gives, wherever its steps run."""

import pickle

import numpy as np
import pytest
import torch
from helpers import noise, picture, write
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.models import ResNet18_Weights
from torchvision.transforms import v2

import dataconv
from dataconv import Loader, transforms

FIGURES = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
LEVEL = 1 / 255 / min(FIGURES[1])
SIZES = [(150, 190), (201, 97), (96, 96), (130, 171), (83, 240), (160, 120)]
STORES = {
    "JPEG": ("JPEG", {}),
    "JPEG with markers": ("JPEG", {"quality": 90}),
    "PNG": ("PNG", {}),
    "raw": ("PNG", {"store": "raw"}),
}


def photos(folder, store="JPEG with markers", to="shards"):
    """Mixed sizes, and one gray among them."""
    kind, options = STORES[store]
    pixels = [noise(*size, 1 if n == 3 else 3, seed=n) for n, size in enumerate(SIZES)]
    files = {f"{'ab'[n // 3]}/{n}.{kind}": picture(own, kind) for n, own in enumerate(pixels)}
    return dataconv.convert(write(files, folder / "src"), folder / "out", to=to, **options).path


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    return {store: photos(tmp_path_factory.mktemp("photos"), store) for store in STORES}


@pytest.fixture
def path(stored):
    return stored["JPEG with markers"]


def by_torchvision(path, transform, pil=False):
    whole = dataconv.open(path, pil=pil)
    return [transform(whole[n][0]) for n in range(len(whole))]


def gap(one, other):
    assert one.shape == other.shape and one.dtype == other.dtype
    return (one.cpu().double() - other.double()).abs().max().item()


def inputs(loader):
    return torch.cat([x for x, _ in loader])


@pytest.mark.parametrize("store", STORES)
def test_validation_in_each_format_and_loader(tmp_path, to, store):
    steps = [v1.Resize(64), v1.CenterCrop(56), v1.ToTensor(), v1.Normalize(*FIGURES)]
    path = photos(tmp_path, store, to)
    expected = torch.stack(by_torchvision(path, v1.Compose(steps), pil=True))
    data = dataconv.open(path, transform=v1.Compose(steps))
    assert "fused: Resize, CenterCrop; on the batch: ToTensor, Normalize" in repr(data)
    singly = torch.stack([data[n][0] for n in range(len(data))])
    for found in (singly, inputs(Loader(data, 4)), inputs(DataLoader(data, 4))):
        assert gap(found, expected) <= 2.01 * LEVEL


def test_the_recipe_gives_image_folders_pixels(stored):
    steps = [v1.RandomResizedCrop(48), v1.RandomHorizontalFlip(), v1.PILToTensor()]
    ours = dataconv.open(stored["JPEG"], transform=v1.Compose(steps))
    theirs = ImageFolder(stored["JPEG"].with_name("src"), v1.Compose(steps))
    for seed in range(30):
        torch.manual_seed(seed)
        found, label = ours[seed % 6]
        torch.manual_seed(seed)
        expected, same = theirs[seed % 6]
        assert gap(found, expected) <= 2 and label == same


def steps_of(module):
    side = st.integers(20, 140)
    size = side | st.tuples(side, side)
    padding = st.integers(0, 9) | st.tuples(*[st.integers(0, 9)] * 4)
    fill = st.sampled_from([0, 200])
    return st.one_of(
        st.builds(module.Resize, size, antialias=st.booleans()),
        st.builds(module.Resize, st.integers(20, 90), max_size=st.integers(91, 120)),
        st.builds(module.CenterCrop, size),
        st.builds(module.Pad, padding, fill),
        st.builds(module.RandomCrop, size, st.none() | padding, st.just(True), fill),
        st.builds(module.RandomResizedCrop, size),
        st.builds(module.RandomHorizontalFlip, st.sampled_from([0.5, 1])),
        st.builds(module.RandomVerticalFlip, st.sampled_from([0.5, 1])),
    )


@pytest.mark.filterwarnings("ignore:Anti-alias")
@settings(max_examples=250)
@given(
    st.sampled_from([v1, v2]).flatmap(lambda own: st.lists(steps_of(own), min_size=1, max_size=4)),
    st.sampled_from(list(STORES)),
    st.booleans(),
    st.integers(0, 1000),
)
def test_any_chain_gives_torchvisions_pixels(stored, steps, store, pil, seed):
    steps = steps + [v1.PILToTensor()] * pil
    data = dataconv.open(stored[store], transform=v1.Compose(steps))
    assert "as written" not in repr(data) or repr(data).count("Resize") > 2
    whole = dataconv.open(stored[store], pil=pil)[seed % 6][0]
    torch.manual_seed(seed)
    found = data[seed % 6][0]
    torch.manual_seed(seed)
    assert gap(found, v1.Compose(steps)(whole)) <= 2


@pytest.mark.parametrize("store", ["JPEG with markers", "raw"])
def test_the_transforms_of_pretrained_weights(stored, store):
    preset = ResNet18_Weights.DEFAULT.transforms()
    data = dataconv.open(stored[store], transform=preset)
    assert "fused: Resize, CenterCrop" in repr(data)
    expected = torch.stack(by_torchvision(stored[store], preset, pil=True))
    assert gap(inputs(Loader(data, 6)), expected) <= 2.01 * LEVEL


def boxes(images):
    """What crops of `ramps` show: the top, left, bottom and right, mirrored if they are."""
    corners = images[:, :2, 0, 0], images[:, :2, -1, -1]
    return torch.cat(corners, 1).float().numpy()


def ramps(height, width):
    rows, cells = np.mgrid[:height, :width]
    return torch.from_numpy(np.stack([rows, cells, rows]).astype(np.uint8))


def largest_cdf_gap(one, other):
    places = np.concatenate([one, other])
    one, other = (np.sort(own).searchsorted(places, "right") / len(own) for own in (one, other))
    return np.abs(one - other).max()


@pytest.mark.parametrize(
    ("size", "steps"),
    [
        ((60, 80), [v2.RandomResizedCrop(16), v2.RandomHorizontalFlip()]),
        ((20, 200), [v1.RandomResizedCrop(16), v1.RandomVerticalFlip(0.2)]),
        ((60, 80), [v2.RandomResizedCrop(16, (0.5, 0.9), (0.3, 3))]),
        ((20, 24), [v2.RandomCrop(18, padding=3, fill=99)]),
        ((10, 24), [v1.RandomCrop(16, pad_if_needed=True, fill=99)]),
    ],
)
@pytest.mark.parametrize("loader", [Loader, DataLoader])
def test_random_steps_have_torchvisions_distributions(size, steps, loader):
    count, image, transform = 1500, ramps(*size), v2.Compose(steps)
    data = dataconv.open(dataconv.convert([(image, 0)] * 250, "out"), transform=transform)
    torch.manual_seed(0)
    batches = loader(data, 125)
    found = boxes(torch.cat([inputs(batches) for _ in range(count // 250)]))
    expected = boxes(torch.stack([transform(image) for _ in range(count)]))

    def measures(box):
        height, width = (box[:, 2:] - box[:, :2]).T
        return [*box.T, height, width, height * width, height / (np.abs(width) + 1)]

    # Kolmogorov and Smirnov's bound, which chance passes once in 10,000 times.
    assert (
        max(map(largest_cdf_gap, measures(found), measures(expected))) < 2.23 * (2 / count) ** 0.5
    )


RECIPES = {
    "fused": [v2.RandomResizedCrop(32), v2.RandomHorizontalFlip()],
    "partly": [v2.RandomCrop(64), v2.RandAugment(), v2.ColorJitter(0.4), v2.RandomErasing(1)],
    "ours": [transforms.Normalize(), transforms.RandomResizedCrop(32)],
}


@pytest.mark.parametrize("name", RECIPES)
def test_randomness_follows_the_loader_alone_and_resumes(path, name):
    data = dataconv.open(path, transform=v2.Compose(RECIPES[name]))

    def batches(loader):
        torch.seed()
        return [x.numpy().tobytes() for x, _ in loader]

    first, second = batches(loader := Loader(data, 2)), batches(loader)
    assert first == batches(Loader(data, 2))
    assert len({*first, *second, *batches(Loader(data, 2, seed=1))}) == 9
    next(iter(loader := Loader(data, 2)))
    (resumed := Loader(data, 2)).load_state_dict(loader.state_dict())
    assert batches(resumed) == first[1:] and batches(resumed) == second


def test_workers_draw_different_crops():
    source = [(ramps(60, 80), 0)] * 8
    data = dataconv.open(dataconv.convert(source, "out"), transform=v2.RandomResizedCrop(16))
    loader = DataLoader(pickle.loads(pickle.dumps(data)), 2, num_workers=2)
    assert len(np.unique(boxes(torch.cat([inputs(loader), inputs(loader)])), axis=0)) == 16


class OwnCrop(v2.CenterCrop):
    def forward(self, x):
        return 255 - super().forward(x)


@pytest.mark.parametrize(
    ("steps", "described"),
    [
        ([OwnCrop(40)], "as written: OwnCrop"),
        ([v2.Resize((9, 9), v2.InterpolationMode.NEAREST)], "as written: Resize"),
        ([v2.CenterCrop(40), v2.Pad(3, padding_mode="edge")], "fused: CenterCrop; as written: Pad"),
        ([v2.Grayscale(), v2.CenterCrop(40)], "as written: Grayscale, CenterCrop"),
        (
            [v2.ToImage(), v2.CenterCrop(40), v2.RandomInvert(1), v2.ToDtype(torch.half, True)],
            "fused: CenterCrop; as written: ToImage, RandomInvert; on the batch: ToDtype",
        ),
    ],
)
def test_other_steps_run_as_written(path, steps, described):
    data = dataconv.open(path, transform=v2.Compose(steps))
    assert repr(data).endswith(f"; {described})")
    assert gap(inputs(Loader(data, 4)), torch.stack(by_torchvision(path, data.transform))) == 0


def test_steps_before_to_tensor_get_the_small_pil_image(path):
    seen = set()

    def look(image):
        seen.add((type(image), image.size))
        return image

    steps = [v1.RandomResizedCrop(24), look, v1.ToTensor()]
    assert inputs(Loader(dataconv.open(path, transform=v1.Compose(steps)), 4)).max() <= 1
    assert seen == {(Image.Image, (24, 24))}


@pytest.mark.filterwarnings("ignore:__array__")
@pytest.mark.parametrize("conversion", [v1.ToTensor(), v2.ToImage()])
@pytest.mark.parametrize(
    ("own", "pil"),
    [
        (lambda x: x.permute(1, 2, 0).numpy(), False),
        (lambda x: np.asarray(x).transpose(1, 2, 0), False),
        (lambda x: x.convert("L"), True),
        (np.array, True),
    ],
)
def test_a_users_step_gets_what_it_was_written_for(path, own, pil, conversion):
    transform = v1.Compose([own, conversion, v1.CenterCrop(8)])
    found = inputs(Loader(dataconv.open(path, transform=transform), 4))
    assert gap(found, torch.stack(by_torchvision(path, transform, pil))) == 0


@pytest.mark.filterwarnings("ignore:The transform `ToTensor")
def test_own_scaling_after_v2s_to_tensor_is_not_done_twice(path):
    with pytest.warns(UserWarning, match="open the dataset with pil=True"):
        data = dataconv.open(path, transform=v2.Compose([v2.ToTensor(), lambda x: x / 255]))
    assert 0.9 < data[0][0].max() <= 1


def test_a_transform_for_image_folder_that_fails_gets_the_way_out(path):
    with pytest.raises(AttributeError, match="pil=True"):
        dataconv.open(path, transform=lambda x: x.convert("L"))[0]
    gray = dataconv.convert(path, "gray", mode="gray")
    with pytest.raises(RuntimeError, match="--mode rgb"):
        dataconv.open(gray, transform=ResNet18_Weights.DEFAULT.transforms())[0]


@pytest.mark.parametrize("pil", [False, True])
@pytest.mark.parametrize("size", [30, (224, 224), (100, 300)])
def test_bicubic_is_torchvisions_at_sharp_edges(pil, size):
    edges = [(picture(noise(*own) // 128 * 255, "PNG"), 0) for own in SIZES]
    resize = v2.Resize(size, v2.InterpolationMode.BICUBIC)
    transform = v2.Compose([resize, v2.CenterCrop(30), v2.ToImage()])
    data = dataconv.open(out := dataconv.convert(edges, "out"), transform=transform, pil=pil)
    assert "fused: Resize" in repr(data)
    assert gap(inputs(Loader(data, 6)), torch.stack(by_torchvision(out, transform, pil))) == 0


def test_training_after_validating_in_inference_mode(path):
    data = dataconv.open(path, transform=v2.Resize((16, 16)))
    with torch.inference_mode():
        expected = inputs(DataLoader(data, 6))
    assert torch.equal(inputs(DataLoader(data, 6)), expected)


def test_a_target_transform_leaves_the_draws_repeatable(path):
    steps = v2.Compose([v2.CenterCrop(8), v2.ColorJitter(0.5), lambda x: x])
    data = dataconv.open(path, transform=steps, target_transform=int)
    assert torch.equal(inputs(Loader(data, 4)), inputs(Loader(data, 4)))


def test_our_own_crops_take_pil_images(path):
    def cut(crop):
        steps = v1.Compose([v1.RandomInvert(1), crop(20), v1.ToTensor()])
        return inputs(Loader(dataconv.open(path, transform=steps), 4))

    assert torch.equal(cut(transforms.CenterCrop), cut(v1.CenterCrop))


def test_trailing_steps_run_on_the_device(path, device):
    steps = [v2.CenterCrop(40), v2.ToDtype(torch.float32, scale=True), v2.Normalize(*FIGURES)]
    found = inputs(Loader(dataconv.open(path, transform=v2.Compose(steps)), 4, device=device))
    assert found.device.type == device and found.is_contiguous()
    assert gap(found, torch.stack(by_torchvision(path, v2.Compose(steps)))) < 1e-5


def test_a_transform_may_change_between_epochs(path):
    data = dataconv.open(path, transform=v2.Compose([crop := v2.RandomResizedCrop(16)]))
    assert inputs(loader := Loader(data, 4)).shape[2:] == (16, 16)
    crop.size = (24, 32)
    assert inputs(loader).shape[2:] == (24, 32)
    data.transform.transforms.append(v2.Grayscale())
    assert inputs(loader).shape[1:] == (1, 24, 32)


def test_batches_that_are_kept_stay_as_they_came(path):
    steps = [v2.RandomResizedCrop(448), v2.ToDtype(torch.float32)]
    loader = Loader(dataconv.open(path, transform=v2.Compose(steps)), 2)
    kept = [(x[1:], x[1:].clone()) for _ in range(5) for x, _ in loader]
    assert all(torch.equal(*pair) for pair in kept)


@pytest.mark.parametrize("side", [20, 40, 80])
def test_fast_decode_changes_pixels_a_little(side):
    smooth = Image.fromarray(noise(24, 32)).resize((320, 240), Image.Resampling.BICUBIC)
    report = dataconv.convert([(picture(np.asarray(smooth), "PNG"), 0)] * 8, "out", quality=90)
    exact, fast = (
        inputs(Loader(dataconv.open(report, transform=v2.RandomResizedCrop(side), **how), 8))
        for how in ({}, {"fast_decode": True})
    )
    assert 0 < (exact.float() - fast).abs().mean() < 200 / side


def test_a_random_crop_that_cannot_fit_names_the_size(path):
    with pytest.raises(dataconv.DataconvError, match=r"at least 90 x 90, found one of 83 x 240"):
        inputs(Loader(dataconv.open(path, transform=v2.RandomCrop(90)), 6))


@pytest.mark.parametrize("before", [[], [v2.ColorJitter(0.5)]])
def test_a_crop_warns_of_a_mask_that_stays_behind(before):
    report = dataconv.convert([(image := ramps(20, 24), image[0])] * 2, "out", field="y:array=1")
    with pytest.warns(UserWarning, match="changes only x, and leaves y behind"):
        dataconv.open(report, transform=v2.Compose([*before, v2.RandomCrop(8)]))


@pytest.mark.parametrize("step", [v2.Normalize(*FIGURES), v1.RandomApply([v1.ColorJitter(0.5)])])
def test_a_step_for_scaled_floats_warns_of_unscaled_ones(path, step):
    with pytest.warns(UserWarning, match="gets values from 0 to 255"):
        next(iter(Loader(dataconv.open(path, dtype=torch.float32), 1, batch_transform=step)))
    with pytest.warns(UserWarning, match="gets values from 0 to 255") as caught:
        dataconv.open(path, dtype=torch.float32, transform=step)
    assert caught[0].filename == __file__
