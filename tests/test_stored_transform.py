"""convert(transform=f): a feature is computed once, and stored."""

import os

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import converted, noise, picture, read_all, snapshot, sound, tab_folder, write
from torchvision import transforms

import dataconv
from dataconv import DataconvError


def test_each_input_is_transformed_once_and_keeps_its_key(to):
    xs, ys = tab_folder(ragged=True)
    calls = []
    x, y, keys = converted(
        "src", "x", "y", "key", to=to, transform=lambda x: calls.append(x) or x.sum(0)
    )
    assert (x, y, keys) == (
        [own.sum(0).tolist() for own in xs],
        ys,
        [f"{n}.txt" for n in range(30)],
    )
    assert len(calls) == 30 and dataconv.open("out").statistics["x"]["count"] == 90


def test_workers_run_it_and_give_the_same_bytes():
    x, weights = np.arange(600, dtype="f4").reshape(200, 3), torch.nn.Linear(3, 2)

    def embed(row):
        open(f"{os.getpid()}.pid", "w").close()
        return weights(row)

    dataconv.convert(x, "one", transform=embed, workers=1)
    dataconv.convert(x, "two", transform=embed, workers=2)
    assert snapshot("one") == snapshot("two")
    assert sum(name.endswith(".pid") for name in os.listdir()) > 1


def test_it_gets_what_the_dataset_gives():
    photos = write(
        {f"{n % 2}/{n}.png": picture(noise(8, 8, 1 + n % 2 * 2), "PNG") for n in range(4)}, "photos"
    )
    x = converted(photos, resize=4)[0]
    assert (
        converted(photos, resize=4, transform=lambda x: x[:, 0])[0] == np.array(x)[:, :, 0].tolist()
    )
    assert converted(photos, resize=4, transform=transforms.ToTensor())[0] == pytest.approx(
        np.divide(x, 255)
    )
    clips = write(
        {"a/1.wav": sound(np.int16([16384, 0])), "b/1.wav": sound([0.25], subtype="FLOAT")}, "clips"
    )
    assert converted(clips, transform=torch.amax)[0] == [0.5, 0.25]
    frame = pd.DataFrame({"unit": [1, 1, 2], "city": list("bab"), "v": [1.0, 2, 3], "label": 0})
    assert converted(frame, group_by="unit", transform=lambda x: x.sum(0))[0] == [[1, 3], [1, 3]]


def test_tokens_keep_splits_and_classes():
    source = {"train": [("a bb", "no"), ("", "yes")], "test": [("ccc", "yes")]}
    dataconv.convert(source, "out", transform=lambda text: [len(word) for word in text.split()])
    assert (read_all("out/train"), read_all("out/test")) == ([[[1, 2], []], [0, 1]], [[[3]], [1]])
    data = dataconv.open("out/test")
    assert (data.classes, data.schema["x"].dtype) == (["no", "yes"], "int64")


def test_another_function_is_never_taken_for_the_last():
    tab_folder()
    dataconv.convert("src", "out", transform=lambda x: x + 1)
    assert dataconv.convert("src", "out", transform=lambda x: x + 1).count == 30
    for other in (lambda x: x + 2, None):
        with pytest.raises(DataconvError, match="--overwrite"):
            dataconv.convert("src", "out", transform=other)


def test_a_failure_names_its_sample_and_leaves_nothing_stale():
    xs, _ = tab_folder()

    def fails_late(x):
        return torch.zeros(1) if x.tolist() != xs[20].tolist() else x[99]

    with pytest.raises(DataconvError, match=r"20.txt: the transform raised IndexError"):
        dataconv.convert("src", "out", transform=fails_late)
    dataconv.convert("src", "out", transform=lambda x: torch.ones(1))
    assert read_all("out")[0] == [[1]] * 30
    assert dataconv.convert("src", "less", transform=fails_late, skip_bad=True).skipped == 1


def test_appending_needs_the_transform_again():
    dataconv.convert([("aa", "yes"), ("b", "no")], "out", transform=len)
    with pytest.raises(DataconvError, match="made with a transform"):
        dataconv.convert([("c", "no")], "out", append=True)
    dataconv.convert([("ccc", "maybe"), ("dddd", "yes")], "out", append=True, transform=len)
    assert read_all("out") == [[2, 1, 3, 4], [1, 0, 2, 1]]


def test_what_is_refused():
    with pytest.raises(DataconvError, match=r"f\(x\)\['input_ids'\]"):
        converted([("a", 0)], transform=lambda text: {"input_ids": [1]})
    with pytest.raises(DataconvError, match="leave y behind"):
        converted([(picture(noise(8, 9), "PNG"), np.zeros((8, 9), "u1"))] * 5, transform=abs)
