"""The Loader with a DataLoader's samplers, and resuming on another number of ranks."""

import json
import random
import sys
from collections import Counter
from itertools import count, islice

import numpy as np
import psutil
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numbered import COUNT, MEMORIES, numbered, numbers, same
from torch.utils.data import (
    BatchSampler,
    ConcatDataset,
    DataLoader,
    DistributedSampler,
    RandomSampler,
    SequentialSampler,
    Subset,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

import dataconv
from dataconv import DataconvError, Loader

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="counts bytes as Linux does")


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@MEMORIES
def test_a_weighted_sampler_keeps_its_distribution(memory):
    weights = np.select([np.arange(COUNT) < 50, np.arange(COUNT) < 900], [17.0, 1.0])
    sampler = WeightedRandomSampler(weights, 2000, generator=seeded())
    loader = Loader(numbered(), 100, sampler=sampler, memory=memory)
    assert loader.sampler is sampler and len(loader) == 20
    first, second = list(loader), numbers(loader)
    assert len(second) == 2000 and Counter(numbers(first)) != Counter(second)
    assert max(second) < 900 and 900 < sum(n < 50 for n in second) < 1100
    assert all(30 < (x[:, 0, 0] < 50).sum() < 70 for x, _ in first)
    # Drawn independently, 1,000 of 850 samples leave out about three in ten.
    assert 540 < len({n for n in second if n >= 50}) < 640
    sampler.weights = torch.arange(COUNT) >= 990
    assert set(numbers(loader)) == set(range(990, COUNT))


@MEMORIES
def test_samplers_without_replacement_repeat_nothing(memory):
    data = Subset(numbered(), range(COUNT)[::-1])

    def drawn(sampler):
        return [COUNT - 1 - n for n in numbers(Loader(data, 64, sampler=sampler, memory=memory))]

    heavy = drawn(WeightedRandomSampler([1e6] * 100 + [1] * 900, 300, False, seeded()))
    assert len(set(heavy)) == len(heavy) == 300 and set(heavy) > set(range(100))
    assert memory != "1GB" or max(heavy[:90]) < 100
    assert sorted(drawn(RandomSampler(data))) == list(range(COUNT))
    assert len(set(drawn(RandomSampler(data, num_samples=400)))) == 400
    assert set(Counter(drawn(RandomSampler(range(10), num_samples=25))).values()) == {2, 3}
    assert 580 < len(set(drawn(RandomSampler(data, True, generator=seeded())))) < 680
    some = list(range(5, 700, 3))
    assert (found := drawn(SubsetRandomSampler(some))) != sorted(found) == some


def test_a_subset_sampler_may_grow_between_epochs():
    sampler = SubsetRandomSampler([1, 2])
    loader = Loader(numbered(count=10), 2, sampler=sampler)
    assert sorted(numbers(loader)) == [1, 2]
    sampler.indices.append(7)
    assert len(loader) == 2 and sorted(numbers(loader)) == [1, 2, 7]


def test_generators_and_torchs_seed_choose_the_draws():
    data = numbered(count=100)

    def shuffled(seed):
        return numbers(Loader(data, 50, True, generator=seeded(seed)))

    def drawn():
        return numbers(Loader(data, 50, sampler=RandomSampler(data, num_samples=20)))

    assert shuffled(1) == shuffled(1) != shuffled(2)
    torch.manual_seed(0)
    first, second = drawn(), drawn()
    torch.manual_seed(0)
    assert drawn() == first and set(first) != set(second)


@MEMORIES
def test_given_ranks_share_out_a_samplers_draws(memory):
    data = numbered()

    def share(rank):
        sampler = RandomSampler(data, num_samples=600, generator=seeded(rank))
        return numbers(Loader(data, 32, sampler=sampler, rank=rank, world_size=2, memory=memory))

    assert len(share(0)) == 300 and len({*share(0), *share(1)}) == 600


@MEMORIES
@pytest.mark.parametrize("drops", [(False, False), (False, True), (True, False)])
def test_a_distributed_sampler(memory, drops):
    data = numbered(count=299)

    def loaders(shuffle, kind=Loader, **more):
        samplers = (DistributedSampler(data, 3, r, shuffle, 5, drops[0]) for r in range(3))
        return [kind(data, 25, sampler=s, drop_last=drops[1], **more) for s in samplers]

    theirs = loaders(False, DataLoader)
    assert all(map(same, loaders(False, memory=memory), theirs))
    ours = loaders(True, memory=memory)
    first = list(map(numbers, ours))
    assert list(map(len, first)) == [len(numbers(own)) for own in theirs]
    assert len(set().union(*first)) == (297 if drops[0] else 299) and len(ours[0]) == len(theirs[0])
    assert numbers(ours[0]) == first[0]
    ours[0].sampler.set_epoch(1)
    assert set(numbers(ours[0])) != set(first[0])


@pytest.mark.filterwarnings("ignore:The sampler's order")
@MEMORIES
def test_any_other_samplers_order_is_kept(to, memory):
    data, choices = numbered(to, ragged=True, count=300), random.Random(0)
    order = choices.choices(range(-300, 300), k=400)
    batches = [choices.sample(range(300), choices.randint(1, 90)) for _ in range(12)]
    for options in (
        {"batch_size": 32, "sampler": order},
        {"batch_size": 32, "sampler": torch.tensor(order), "drop_last": True},
        {"batch_sampler": batches},
        {"batch_sampler": BatchSampler(SequentialSampler(data), 7, True)},
    ):
        loader = Loader(data, memory=memory, **options)
        assert same(loader, DataLoader(data, **options))
        assert len(loader) == len(DataLoader(data, **options))


def test_batches_of_differing_sizes_resume():
    batches = [[3], [1, 2, 0], [9, 9], [4]]
    loader, resumed = (Loader(numbered(count=10, out=n), batch_sampler=batches) for n in "ab")
    next(running := iter(loader))
    resumed.load_state_dict(loader.state_dict())
    assert [x[:, 0, 0].tolist() for x, _ in resumed] == batches[1:]
    assert len(list(running)) == 3 and loader.state_dict()["epoch"] == 1


def test_a_sampler_may_never_end():
    class Endless:
        def __iter__(self):
            return (n % 7 for n in count())

    loader = Loader(numbered(count=10), 10_000, sampler=Endless())
    assert numbers(islice(loader, 15)) == [n % 7 for n in range(150_000)]
    assert loader.state_dict()["batch"] == 15


@pytest.mark.filterwarnings("error")
def test_a_slow_order_is_warned_of_once():
    data, order = numbered(), np.random.default_rng(0).permutation(COUNT)
    loader = Loader(data, 100, sampler=order, memory="40kB")
    with pytest.warns(UserWarning, match="sampler's order .* 8 passes") as caught:
        next(iter(loader)), next(iter(loader))
    assert len(caught) == 1
    next(iter(Loader(data, 100, sampler=order)))
    next(iter(Loader(data, 100, sampler=np.sort(order), memory="40kB")))


@on_linux
@pytest.mark.filterwarnings("error")
def test_samplers_and_unsorted_subsets_read_the_dataset_about_once():
    x = np.arange(4000, dtype=np.float32).repeat(2500).reshape(4000, 1, -1)
    data = dataconv.open(dataconv.convert((x, np.arange(4000) % 2), "out"))

    def passes(loader):
        before = psutil.Process().io_counters().read_chars
        found = numbers(loader)
        return found, (psutil.Process().io_counters().read_chars - before) / x.nbytes

    for sampler in WeightedRandomSampler(range(4000), 4000), SubsetRandomSampler(range(4000)):
        assert passes(Loader(data, 50, sampler=sampler, memory="4MB"))[1] < 1.2
    order = np.random.default_rng(0).permutation(4000)[:3000].tolist()
    loader = Loader(Subset(data, order), 50, memory="4MB")
    (first, cost), (second, later) = passes(loader), passes(loader)
    assert first == second == order and cost < 2 and later < 0.9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": [0, 10]}, "sampler's indices .* below 10, found 10"),
        ({"sampler": [[0, 1]]}, r"found \[0, 1\].* batch_sampler"),
        ({"batch_sampler": [0, 1]}, "lists of indices, found 0"),
        ({"sampler": [0], "shuffle": True}, "excludes shuffle"),
        ({"sampler": [0], "rank": 0, "world_size": 2}, "each rank its own"),
        ({"sampler": WeightedRandomSampler([1] * 11, 5)}, "10 samples, found one for 11"),
        ({"sampler": WeightedRandomSampler([1, np.inf], 5)}, "found inf at 1"),
        ({"sampler": WeightedRandomSampler([1, 0], 2, False)}, "2 weights above 0, found 1"),
        ({"batch_sampler": [[0]], "batch_size": 2}, "mutually exclusive"),
    ],
)
def test_a_wrong_sampler_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        list(Loader(numbered(count=10), **options))


@MEMORIES
@pytest.mark.parametrize("kind", ["weighted", "subset", "distributed"])
def test_a_sampler_resumes_exactly(memory, kind):
    data = numbered(count=400)

    def loader():
        sampler = {
            "weighted": WeightedRandomSampler(range(400), 500),
            "subset": SubsetRandomSampler(range(300)),
            "distributed": DistributedSampler(data, 2, 1),
        }
        return Loader(data, 32, sampler=sampler[kind], memory=memory)

    first, resumed = loader(), loader()
    first.set_epoch(3)
    list(islice(running := iter(first), 2))
    resumed.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert same(resumed, running) and same(resumed, first)
    with pytest.raises(DataconvError, match="another"):
        Loader(data, 32, True, memory=memory).load_state_dict(first.state_dict())


@pytest.fixture(scope="module")
def two_datasets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two")
    return numbered(count=90, out=folder / "a"), numbered(count=31, out=folder / "b", first=90)


@settings(max_examples=40)
@given(
    legs=st.lists(
        st.tuples(st.integers(1, 9), st.sampled_from(["1GB", "6kB"]), st.integers(1, 2)),
        min_size=2,
        max_size=3,
    ),
    worlds=st.permutations(range(1, 5)),
    way=st.sampled_from(["in order", "shuffled", "distributed", "in turn", "drawn", "exact"]),
    shape=st.sampled_from(["joined", "subset"]),
)
def test_a_state_resumes_on_other_numbers_of_ranks(two_datasets, legs, worlds, way, shape):
    data = ConcatDataset(two_datasets)
    data = data if shape == "joined" else Subset(data, [n * 7 % 121 for n in range(121)])

    def loader(size, memory, rank, world):
        options = {"rank": rank, "world_size": world, "memory": memory, "exact": way == "exact"}
        if way in ("distributed", "in turn"):
            options["sampler"] = DistributedSampler(data, world, rank, way == "distributed")
        if way == "drawn":
            options["sampler"] = WeightedRandomSampler(range(1, 122), 121, False)
        return Loader(data, size, way in ("shuffled", "exact"), **options)

    seen, state = [], None
    for number, ((size, memory, steps), world) in enumerate(zip(legs, worlds, strict=False)):
        ranks = [loader(size, memory, rank, world) for rank in range(world)]
        is_last = number == len(legs) - 1
        for own in ranks:
            if state:
                own.load_state_dict(state)
            else:
                own.set_epoch(2)
        shares = [
            numbers(islice(own, None if is_last else min(steps, 1 + number))) for own in ranks
        ]
        assert way == "exact" or len(set(map(len, shares))) == 1
        seen += [n for share in shares for n in share]
        state = json.loads(json.dumps(ranks[0].state_dict()))
    assert set(seen) == set(range(121)) and len(seen) < 121 + (1 if way == "exact" else world)
    fresh = loader(size, memory, 0, world)
    for own in fresh, ranks[0]:
        own.set_epoch(3)
    assert state["epoch"] == 3 and (world == 1 or same(ranks[0], fresh))


@MEMORIES
def test_a_state_from_after_a_change_of_ranks_resumes_exactly(memory):
    data = numbered()
    before = Loader(data, 10, True, rank=0, world_size=4, memory=memory)
    list(islice(before, 5))
    one, other = (Loader(data, 20, True, rank=1, world_size=2, memory=memory) for _ in range(2))
    one.load_state_dict(before.state_dict())
    assert one.state_dict() == before.state_dict()
    peeked = next(iter(one))
    assert same([next(running := iter(one))], [peeked])
    other.load_state_dict(one.state_dict())
    assert same(other, running) and same(other, one)


def test_a_distributed_samplers_epoch_is_saved():
    data = numbered(count=100)
    loader, resumed = (Loader(data, 10, sampler=DistributedSampler(data, 2, 0)) for _ in range(2))
    loader.sampler.set_epoch(3)
    resumed.load_state_dict(loader.state_dict() | {"batch": 2})
    assert same(resumed, islice(loader, 2, None))
