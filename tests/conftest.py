import os
import signal
from pathlib import Path

import pytest
from helpers import unused_port
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# The idle threads of torch spin, and slow the tests that run beside them.
os.environ.setdefault("OMP_NUM_THREADS", "1")

# A background job ignores SIGINT, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"


@pytest.fixture(params=["shards", "memmap", "webdataset"])
def to(request):
    return request.param


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    import torch

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    torch.manual_seed(0)
    return request.param


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def corpus():
    if not CORPUS.is_dir():
        pytest.skip("the public corpus is not beside this checkout")
    return CORPUS


@pytest.fixture
def free_port():
    return unused_port()
