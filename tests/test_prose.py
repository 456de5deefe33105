"""Folders of texts."""

import pytest
from helpers import converted, said, write

import dataconv
from dataconv import DataconvError

TEXTS = [
    "The film was long, I think. It was number {} today.",
    "From: me\nLines: 12\nSubject: film {}\n\nIt was long, and loud, too.\nSee it if you can.\n",
    "Well, it was fine, really.\nNo, it was not, part {}.\n",
    "这部电影很好看{}",
    "great{}",
    "# Day {}\n\nA café, and “quotes”.\n",
]


def folders(text, name="{}.txt", encoding="utf-8"):
    return write(
        {
            f"{'neg' if n < 3 else 'pos'}/{name.format(n)}": text.format(n).encode(encoding)
            for n in range(6)
        }
    )


@pytest.mark.parametrize("text", TEXTS, ids=range(len(TEXTS)))
@pytest.mark.parametrize("name", ["{}.txt", "{}", "{}.md"])
def test_each_file_is_a_string(text, name):
    assert converted(folders(text, name)) == [
        [text.format(n) for n in range(6)],
        [0, 0, 0, 1, 1, 1],
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_as_windows_saves_it(encoding):
    folders(TEXTS[-1].replace("\n", "\r\n"), encoding=encoding)
    assert ("code page" in said(dataconv.convert("src", "out"))) == (encoding == "cp1252")
    assert dataconv.open("out")[0][0] == TEXTS[-1].format(0)


def test_a_named_encoding_and_an_empty_file():
    folders("Это был хороший фильм {}.", encoding="cp1251")
    assert converted("src", encoding="cp1251")[0][0] == "Это был хороший фильм 0."
    with pytest.raises(DataconvError, match=r"9.txt: .*empty file"):
        converted(write({"pos/9.txt": " \n"}))


def test_labels_from_a_table():
    write({f"t{n}.txt": TEXTS[0].format(n) for n in range(4)})
    write({"labels.csv": "file,label\n" + "".join(f"t{n}.txt,{n % 2}\n" for n in range(4))})
    assert converted("src")[1] == converted("src", label="label")[1] == [0, 1, 0, 1]


def test_one_book_becomes_blocks_of_tokens():
    book = "First Citizen:\nBefore we go any further, hear me.\n\nAll:\nSpeak, speak.\n" * 9
    dataconv.convert(write({"input.txt": book}), "out", transform=lambda text: list(text.encode()))
    assert (
        bytes(dataconv.SlidingWindows(dataconv.open("out"), 8, stride=8)[1][0].tolist())
        == book[8:16].encode()
    )


def test_numbers_below_a_long_title_stay_numbers():
    folders("This is a long title about the sensor and the day {}\n1 2\n3 4\n")
    assert converted("src")[0][0] == [[1, 2], [3, 4]]
