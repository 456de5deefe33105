"""What worked with a release still works, and gives the same results.

The cases are in `released_cases`, and what the release made of them is in `released/0.1.0`. The
records never change: where a test fails, mend the code.
"""

from functools import cache, partial

import pytest
from released_cases import GROUPS, conversions, records, stored

record = cache(records.read)

# What the release refused, and now works.
LIFTED = {
    ("loading", "refusals"): ["num_workers", "ConcatDataset"],
    ("datasets", "refusals"): ["crop"],
}


def check(recorded, case):
    differences = list(records.differences(recorded, records.result_of(case)))
    assert not differences, "\n".join(differences)


def require_the_same_random_numbers():
    if records.random_numbers() != record("libraries")["random numbers"]:
        pytest.skip("this NumPy or torch makes other random numbers from a seed")


@pytest.mark.parametrize(("group", "name"), [(g, name) for g in GROUPS for name in GROUPS[g]])
def test_a_case_gives_what_the_release_gave(group, name):
    if "seeded" in name:
        require_the_same_random_numbers()
    recorded = record(group)[name]
    if lifted := LIFTED.get((group, name)):
        recorded = recorded | dict.fromkeys(lifted, "accepted")
    check(recorded, GROUPS[group][name])


def first_cases_by_flag():
    first = {}
    for name, conversion in conversions.FLAGS.items():
        for word in conversion.flags():
            if word.startswith("--"):
                first.setdefault(word, name)
    return first


@pytest.mark.parametrize("name", dict.fromkeys(first_cases_by_flag().values()))
def test_a_flag_gives_what_its_keyword_gave(name):
    if "seeded" in name:
        require_the_same_random_numbers()
    recorded = {key: record("flags")[name][key] for key in ("guesses", "notices", "output")}
    check(recorded, conversions.FLAGS[name].as_command)


@pytest.mark.parametrize("name", stored.LOADERS)
def test_a_saved_state_continues_with_the_same_batches(name):
    require_the_same_random_numbers()
    saved = record("states")[name]
    check(saved["following"], partial(stored.resumed, name, saved["state"]))


def test_every_flag_of_convert_has_a_case():
    released = set(record("interface")["flags of convert"]["at least"])
    # Every command has --out, and the cases of the interface have the others.
    elsewhere = {"--out", "-o", "--debug", "--help", "-h"}
    assert released - first_cases_by_flag().keys() - elsewhere == {"--scheduler"}


def test_every_record_has_a_case():
    cases = GROUPS | {"states": stored.LOADERS, "libraries": ["random numbers"]}
    recorded = {path.stem: set(record(path.stem)) for path in records.FOLDER.glob("*.json")}
    assert recorded == {group: set(names) for group, names in cases.items()}


@pytest.mark.parametrize(
    ("recorded", "allowed", "refused"),
    [
        ({"a": 1}, {"a": 1, "b": 2}, {"b": 1}),
        ([1, [2]], [1, [2]], [1, [2, 3]]),
        (0.5, 0.5000001, 0.501),
        (records.about([10], 2), records.about([12], 2), records.about([13], 9)),
        (records.at_least("ab"), records.at_least("abc"), records.at_least("ac")),
    ],
)
def test_what_counts_as_a_difference(recorded, allowed, refused):
    assert not list(records.differences(recorded, allowed))
    assert list(records.differences(recorded, refused))
