import sys
import time

import pytest
from helpers import tab_folder
from tqdm import tqdm

import dataconv
from dataconv.converter import progress


@pytest.fixture(autouse=True)
def quick_ticks(monkeypatch):
    monkeypatch.setattr(progress, "_TICK_SECONDS", 0.01)
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0.02)


def shown_within(capsys, text, seconds=10):
    seen, end = "", time.monotonic() + seconds
    while text not in seen and time.monotonic() < end:
        time.sleep(0.01)
        seen += capsys.readouterr().err
    return text in seen


def test_a_long_step_shows_a_clock(capsys):
    with progress.clock("Listing", True):
        assert shown_within(capsys, "Listing: 00:0")


def test_a_short_step_shows_nothing(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_LOG_SECONDS", 60)
    with progress.clock("Listing", True):
        tqdm.write("a note", sys.stderr)
    assert capsys.readouterr().err == "a note\n"


def test_a_bar_ticks_through_a_long_step(capsys):
    with progress.progress_bar("Writing", True) as advance:
        advance(0.4, 10)
        capsys.readouterr()
        assert shown_within(capsys, "Writing  40%")
    assert "Writing 100%" in capsys.readouterr().err


def test_python_converts_in_silence_unless_asked(capsys):
    tab_folder()
    dataconv.convert("src", "quiet")
    assert "Reading" not in capsys.readouterr().err
    dataconv.convert("src", "loud", progress=True)
    assert "Writing 100%" in capsys.readouterr().err
