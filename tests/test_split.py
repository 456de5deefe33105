"""`dataconv.split`, and what a dataset tells of its fields."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import noise, picture, write
from hypothesis import given
from hypothesis import strategies as st
from numbered import numbered
from torch.utils.data import Subset
from torchvision.datasets import ImageFolder

import dataconv
from dataconv import DataconvError, split

LENGTHS = st.sampled_from([[0.8, 0.2], [0.6, 0.2, 0.2], [0.5, 0, 0.5], [1]])


def test_targets_and_class_numbers_are_image_folders(to):
    write({f"{'ab'[n % 3 > 0]}/{n}.png": picture(noise(8, 8 + n), "PNG") for n in range(9)})
    data, theirs = dataconv.open(dataconv.convert("src", "out", to=to), crop=4), ImageFolder("src")
    assert (data.targets, data.class_to_idx) == (theirs.targets, theirs.class_to_idx)
    assert data.field("key")[0] == "a/0.png" and data.field("y").dtype == torch.int64
    assert [x.shape[2] for x in data.field("x")] == data.field("x_length").tolist()
    x, y = data.schema["x"], data.schema["y"]
    assert (x.kind, x.dtype, x.shape, y.categories) == ("image", "uint8", (3, 8, None), ["a", "b"])


def test_labels_that_are_numbers_or_missing_and_a_subclasss_own():
    class Own(dataconv.ShardDataset):
        def __init__(self, path):
            super().__init__(path)
            self.targets = self.schema = self.class_to_idx = self.field = "mine"

    assert numbered(count=4).class_to_idx == {"0": 0, "1": 1} and Own("out").targets == "mine"
    unlabelled = dataconv.open(dataconv.convert(np.zeros((3, 2)), "bare"))
    assert not hasattr(unlabelled, "targets") and unlabelled.class_to_idx is None


def patients(name="t", towns=("Bern", "Oslo")):
    rows = (f"{n / 2},{n // 10},{towns[n % 2]},{int(n % 5 == 0)}\n" for n in range(200))
    Path(f"{name}.csv").write_text("size,subject,town,label\n" + "".join(rows))
    return dataconv.open(dataconv.convert(f"{name}.csv", name))


def test_a_tables_columns():
    data = patients()
    x = data.schema["x"]
    assert (x.columns, x.categories) == (["size", "subject", "town"], {"town": ["Bern", "Oslo"]})
    subjects = data.field("subject")
    assert subjects.tolist() == [n // 10 for n in range(200)]
    train, val = split(data, [0.8, 0.2], group="subject")
    assert len(val) == 40 and not {*subjects[train.indices].tolist()} & {
        *subjects[val.indices].tolist()
    }
    with pytest.raises(DataconvError, match=r"a field \(x, y, key\) or a column \(size, .*'age'"):
        data.field("age")
    # Bern is 0 in one table and 1 in the other, and must still be one group.
    parts = split(data + patients("u", ("Athens", "Bern")), [0.3, 0.3, 0.4], group="town")
    assert sorted(map(len, parts)) == [100, 100, 200]


def test_splits_of_splits_and_in_order():
    data = patients()
    rest, test = split(data, [150, 50], stratify="y", seed=1)
    train, val = split(rest, [0.8, 0.2], stratify="y")
    assert [sum(int(y) for _, y in own) for own in (train, val, test)] == [24, 6, 10]
    assert (
        type(test) is Subset
        and test.indices == split(data, [150, 50], stratify="y", seed=1)[1].indices
    )
    assert test.indices != split(data, [150, 50], stratify="y")[1].indices
    assert split(data, [0.9, 0.1], shuffle=False)[1].indices == list(range(180, 200))
    assert split(data, [0.88, 0.12], group="subject", shuffle=False)[1].indices[0] == 180


@given(st.lists(st.integers(0, 5), min_size=20, max_size=200), LENGTHS, st.booleans())
def test_each_class_is_divided_in_proportion(classes, lengths, shuffle):
    parts = split(classes, lengths, stratify=classes, shuffle=shuffle)
    assert sorted(n for part in parts for n in part.indices) == list(range(len(classes)))
    for part, share in zip(parts, lengths, strict=True):
        assert abs(len(part) - share * len(classes)) < 1
        found = Counter(part)
        assert all(abs(found[c] - share * total) < 2 for c, total in Counter(classes).items())


@given(st.lists(st.integers(1, 30), min_size=3, max_size=60), LENGTHS, st.booleans())
def test_no_group_is_in_two_subsets(sizes, lengths, stratifies):
    groups = np.random.default_rng(0).permutation(np.arange(len(sizes)).repeat(sizes).repeat(2))
    parts = split(groups, lengths, group=groups, stratify=groups % 2 if stratifies else None)
    assert sum(len(set(part)) for part in parts) == len(sizes)
    assert sum(map(len, parts)) == len(groups)
    for part, share in zip(parts, lengths, strict=True):
        assert bool(part) == bool(share) and abs(len(part) - share * len(groups)) <= 4 * max(sizes)


def test_groups_can_be_stratified():
    groups = np.arange(1000) // 10
    for seed in range(5):
        _, val = split(groups < 10, [0.8, 0.2], group=groups, stratify=groups < 10, seed=seed)
        assert (len(val), sum(val)) == (200, 20)


@pytest.mark.parametrize(
    ("lengths", "options", "message"),
    [
        ([80, 20], {}, "add up to the 200 samples"),
        (0.2, {}, "fractions that add up to 1"),
        ([0.999, 0.001], {}, "leaves a Subset empty"),
        ([0.5, 0.5], {"stratify": "size"}, "expected classes, found 200"),
        ([0.5, 0.5], {"stratify": "x"}, r"one value for each .* \(200, 3\)"),
        ([0.5, 0.3, 0.2], {"group": "town"}, "each of the 3 Subsets, found 2"),
    ],
)
def test_a_wrong_split_is_refused(lengths, options, message):
    with pytest.raises(DataconvError, match=message):
        split(patients(), lengths, **options)
