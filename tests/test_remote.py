import gc
import itertools
import json
import logging
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import distributed
import numpy as np
import psutil
import pytest
import s3
import s3fs
import test_one_pass as one_pass
from helpers import (
    COMMAND,
    cli,
    converted,
    noise,
    picture,
    read_all,
    run,
    said,
    snapshot,
    tab_folder,
    tab_text,
    unused_port,
    write,
)
from torch.utils.data import DataLoader

import dataconv
from dataconv import DataconvError, Loader
from dataconv.converter.workspace import Busy, workspace_for
from dataconv.storage.locations import locate

NAMES = itertools.count()


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's weed on the PATH")
    folder = tmp_path_factory.mktemp("s3")
    with s3.serving(folder) as proxy, pytest.MonkeyPatch.context() as patch:
        settings = s3.KEYS | {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{proxy.server_port}",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": "127.0.0.1",
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        proxy.files = s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False)
        proxy.files.mkdir("bucket")
        yield proxy


@pytest.fixture
def url(proxy):
    proxy.faults = itertools.repeat(None)
    # A scratch folder is named after its URL, and tests run in several processes.
    return f"s3://bucket/{os.getpid()}-{next(NAMES)}"


def contents(proxy, url):
    return {p.removeprefix(url[5:] + "/"): proxy.files.cat_file(p) for p in proxy.files.find(url)}


def test_masks_and_boxes_pair_in_a_bucket(proxy, url):
    photo, mask = picture(noise(8, 12), "JPEG"), picture(np.ones((8, 12, 1), "u1"), "PNG")
    for n in range(3):
        write({f"images/{n}.jpg": photo, f"masks/{n}.png": mask, f"yolo/{n}.txt": f"{n} .5 .5 1 1"})
    proxy.files.put("src/", f"{url}/src", recursive=True)
    dataconv.convert(f"{url}/src", f"{url}/out", field=["x=images", "y:mask=masks", "boxes=yolo"])
    masks, boxes, labels = read_all(f"{url}/out", "y", "boxes", "labels")
    assert masks == [[[1] * 12] * 8] * 3
    assert (boxes, labels) == ([[[0, 0, 12, 8]]] * 3, [[0], [1], [2]])


def test_a_source_of_more_than_one_page_with_spoiled_requests(proxy, url):
    write({f"{n % 2}/{n}.txt": f"{n} 0.5\n1 2\n" for n in range(1005)})
    proxy.files.put("src/", f"{url}/src", recursive=True, batch_size=8)
    proxy.faults = itertools.cycle(["drop", "cut", "short", *[None] * 200])
    assert converted(f"{url}/src", "x", "y", "key") == converted("src", "x", "y", "key")
    assert any("continuation-token" in path for _, path, *_ in proxy.log)


@pytest.mark.parametrize("name", ["t.csv", "t.npz"])
def test_one_file_as_the_source(proxy, url, name):
    Path("t.csv").write_text("a,label\n0.5,1\n1.5,0\n")
    np.savez("t.npz", x=[[0.5], [1.5]], y=[1, 0])
    proxy.files.put_file(name, f"{url}/{name}")
    assert read_all(dataconv.convert(f"{url}/{name}")) == [[[0.5], [1.5]], [1, 0]]
    assert Path("t.shards").is_dir()


@pytest.mark.parametrize("to", ["shards", "webdataset"])
def test_an_output_has_a_local_runs_bytes_and_can_grow_or_be_replaced(proxy, url, to):
    tab_folder(ragged=True)
    options = {"to": to, "shard_size": "1kB" if to == "shards" else "40kB"}
    report = dataconv.convert("src", f"{url}/out", **options)
    local = snapshot(dataconv.convert("src", "out", **options))
    assert contents(proxy, url) == {f"out/{name}": data for name, data in local.items()}
    assert read_all(report) == converted(f"{url}/out") == read_all("out")
    assert (
        cli("verify", report.path).exit_code == 0
        and "30 samples" in cli("info", report.path).stdout
    )
    assert not dataconv.convert("src", f"{url}/out", **options).written
    write({"30.txt": tab_text([[1, 2, 3]], 0)})
    with pytest.raises(DataconvError, match="--overwrite"):
        dataconv.convert("src", f"{url}/out", **options)
    assert dataconv.convert("src", f"{url}/out", append=True).count == 31
    dataconv.convert(np.ones((2, 1)), f"{url}/out", overwrite=True)
    assert read_all(report) == [[[1], [1]]] and len(contents(proxy, url)) == 2


def test_the_loader_streams_ranges_and_survives_spoiled_ones(proxy, url):
    x = np.arange(2000, dtype=np.float32).repeat(500).reshape(2000, -1)
    data = dataconv.open(dataconv.convert((x, np.arange(2000)), f"{url}/out", shard_size="1MB"))
    local = dataconv.open(dataconv.convert((x, np.arange(2000)), "out"))
    proxy.log.clear()
    proxy.faults = itertools.cycle(["drop", "cut", "short", *[None] * 30])
    for (x, y), (_, expected) in zip(
        *(Loader(d, 100, True, memory="2MB") for d in (data, local)), strict=True
    ):
        assert y.tolist() == expected.tolist() == x[:, -1].tolist()
    assert all(is_range and size < 200_000 for _, _, is_range, size in proxy.log)
    assert next(iter(DataLoader(data, 4, num_workers=1, timeout=20)))[1].tolist() == [0, 1, 2, 3]
    proxy.files.rm(f"{url}/out/shard-00001.safetensors")
    with pytest.raises(DataconvError, match=r"shard-00001\.safetensors"):
        list(Loader(data, 100))


def test_a_living_conversions_lock_holds_and_a_dead_ones_does_not(proxy, url):
    def lock(process):
        holder = {"host": socket.gethostname(), "process": process, "time": time.time()}
        proxy.files.pipe_file(f"{url}/out.partial/dataconv.lock", json.dumps(holder).encode())

    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other:
        lock(other.pid)
        with pytest.raises(DataconvError, match="Another conversion"):
            dataconv.convert(np.ones((2, 1)), f"{url}/out")
        other.kill()
    assert dataconv.convert(np.ones((2, 1)), f"{url}/out").count == 2
    proxy.files.pipe_file(f"{url}/out/notes.md", b"mine")
    with pytest.raises(DataconvError, match=r"notes\.md"):
        dataconv.convert(np.ones((2, 1)), f"{url}/out", overwrite=True)


def stale_lock(proxy, url):
    holder = json.dumps({"host": "elsewhere", "process": 1, "time": 0}).encode()
    proxy.files.pipe_file(f"{url}/out.partial/dataconv.lock", holder)
    return workspace_for(locate(f"{url}/out"), False)


def during_read(number, act):
    reads = itertools.count()
    return iter(lambda: act() if next(reads) == number else None, "never")


@pytest.mark.parametrize("late_read", [0, 1])
def test_a_stale_lock_is_won_once(proxy, url, late_read):
    """The rival tries while the answer to one of our reads of the lock is under way."""
    workspace, winners = stale_lock(proxy, url), []

    def take(name):
        with suppress(Busy):
            held.enter_context(workspace.locked())
            winners.append(name)

    with ExitStack() as held:
        proxy.faults = during_read(late_read, lambda: take("rival"))
        take("we")
        assert len(winners) == 1
    assert not any(contents(proxy, url).values())


def test_dying_while_taking_over_a_lock_blocks_nobody(proxy, url):
    stale_lock(proxy, url)
    command = [*COMMAND, "convert", write({"t.csv": "a,label\n0.5,1\n1.5,0\n"}), "-o", f"{url}/out"]
    with subprocess.Popen(command) as process:
        proxy.faults = during_read(1, lambda: process.kill() or "drop")
    assert len(contents(proxy, url)) == 2
    assert dataconv.convert("src", f"{url}/out").count == 2
    assert not any(contents(proxy, f"{url}/out.partial").values())


def test_a_file_is_created_only_once(proxy, url):
    locate(url).write_bytes(b"first", "create")
    with pytest.raises(FileExistsError):
        locate(url).write_bytes(b"second", "create")


@pytest.fixture
def cluster(tmp_path):
    port = unused_port()
    address, dask = f"tcp://127.0.0.1:{port}", [sys.executable, "-m", "dask"]
    loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", address, "--nthreads", "1", "--no-nanny", "--local-directory", tmp_path]
    with ExitStack() as stack:
        processes = []
        for command in (["scheduler", "--port", str(port)], worker, worker):
            process = subprocess.Popen(
                [*dask, *command, *loopback], cwd=Path.home(), stderr=subprocess.DEVNULL
            )
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        s3.wait_for(port, processes[0])
        yield address, processes[1]


def test_a_cluster_gives_a_local_runs_bytes_though_a_worker_dies(cluster):
    address, worker = cluster
    text = tab_text([[0.5, 1.25, n] for n in range(200, 0, -1)], "{}")
    write({f"{n}.txt": text.format(n % 7) for n in range(10_000)})
    flags = ["--shard-size", "4MB", "--shuffle"]
    assert cli("convert", "src", "-o", "local", *flags).exit_code == 0
    command = [*COMMAND, "convert", "src", "-o", "out", "--scheduler", address, *flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as client:
        while not list(Path("out.partial").glob("staged/*.json")):
            assert client.poll() is None, client.stderr.read()
            time.sleep(0.01)
        assert not psutil.Process(client.pid).children()
        worker.kill()
        assert client.wait(100) == 0, client.stderr.read()
    assert snapshot("out") == snapshot("local")


def test_a_cluster_over_a_bucket(proxy, url, cluster):
    address = cluster[0]
    tab_folder(folder="small")
    proxy.files.put("small/", f"{url}/src", recursive=True)
    report = dataconv.convert(f"{url}/src", f"{url}/out", scheduler=address)
    assert read_all(report) == converted("small")
    assert not any(contents(proxy, f"{url}/out.partial").values())


def test_a_key_may_have_two_colons(proxy, url):
    """fsspec takes them for a chain of file systems."""
    proxy.files.pipe({f"{url}/{name}": b"1 2\n3 4\n" for name in ("a::b.txt", "c.txt")})
    proxy.files.pipe(f"{url}/a", b"9 9\n9 9\n")
    assert converted(url, include="*.txt") == [[[[1, 2], [3, 4]]] * 2]


def test_a_refused_request_is_not_taken_for_a_missing_file(proxy, url):
    tab_folder(3)
    dataconv.convert("src", url)
    result = run("info", url, env=os.environ | {"AWS_SECRET_ACCESS_KEY": "wrong-and-made-up"})
    assert result.returncode == 1 and f"{url}/manifest.json" in result.stderr
    assert "Forbidden" in result.stderr and "does not exist" not in result.stderr


@pytest.mark.parametrize("name", ["run[1]", "run?", "r*"])
def test_a_name_is_not_a_pattern(proxy, url, name):
    dataconv.convert(np.zeros((2, 1)), f"{url}/run1")
    neighbour = contents(proxy, f"{url}/run1")
    for value in (1, 2):
        dataconv.convert(np.full((1, 1), value), f"{url}/{name}", overwrite=True)
    assert contents(proxy, f"{url}/run1") == neighbour
    assert read_all(f"{url}/{name}") == converted(f"{url}/{name}") == [[[2]]]
    assert len(contents(proxy, url)) == 4


def test_a_name_is_not_a_pattern_outside_buckets():
    for name, value in (("run1", 0), ("run[1]", 1), ("run[1]", 2)):
        dataconv.convert(np.full((1, 1), value), f"file://{Path.cwd()}/{name}", overwrite=True)
    assert read_all("run1") == [[[0]]] and read_all("run[1]") == [[[2]]]
    assert len(snapshot("run[1]")) == 2


def test_a_bucket_that_may_be_read_but_not_listed(proxy, url):
    dataconv.convert({"train": np.ones((2, 1)), "test": np.ones((1, 1))}, url)
    reader = os.environ | s3.KEYS_WITHOUT_LISTING
    assert run("verify", f"{url}/train", env=reader).returncode == 0
    result = run("info", url, env=reader)
    assert result.returncode == 1 and "Access Denied" in result.stderr
    assert "Traceback" not in result.stderr


@pytest.fixture
def web():
    dataconv.convert({"train": np.array([[1], [2]]), "test": np.array([[3]])}, "data")
    with s3.serving_web() as server:
        yield server


@pytest.mark.parametrize("refused", [{}, {"/": 403}, {"/": 404}])
def test_a_dataset_on_a_web_server_needs_no_listing(web, refused):
    web.refused = refused
    assert read_all(f"{web.url}/data/train") == [[[1], [2]]]
    assert cli("verify", f"{web.url}/data/train").exit_code == 0
    cause = rf"doesn't list the folder \({refused['/']} .*split" if refused else "train, test"
    with pytest.raises(DataconvError, match=cause):
        dataconv.open(f"{web.url}/data")
    result = cli("info", f"{web.url}/data")
    assert ("doesn't list the folder" in result.stderr) == bool(refused) == bool(result.exit_code)


def test_workers_read_from_a_server_that_their_parent_has_used(web):
    loader = DataLoader(dataconv.open(f"{web.url}/data/train"), 2, num_workers=1, timeout=20)
    assert [x.tolist() for (x,) in loader] == [[[1], [2]]]


def test_a_web_servers_refusal_is_told_from_a_missing_shard(web):
    web.refused = {".safetensors": 403}
    with pytest.raises(DataconvError, match=r"00\.safetensors can't be read: 403 Forbidden"):
        dataconv.open(f"{web.url}/data/train")
    web.refused = {".safetensors": 404}
    with pytest.raises(DataconvError, match=r"00\.safetensors is missing"):
        dataconv.open(f"{web.url}/data/train")


def test_a_web_server_that_ignores_ranges(web):
    web.has_ranges = False
    dataconv.convert(np.ones((1000, 100)), "large")
    with pytest.raises(DataconvError, match=r"00\.safetensors.*ignores Range requests.*Download"):
        read_all(f"{web.url}/large")


def test_a_source_on_a_web_server(web):
    write({"t.csv": "a,label\n0.5,1\n1.5,0\n"})
    assert converted(f"{web.url}/src/t.csv") == [[[0.5], [1.5]], [1, 0]]
    with pytest.raises(DataconvError, match=r"/src: a web server can't list.*Download"):
        converted(f"{web.url}/src")
    web.refused = {".csv": 403}
    with pytest.raises(DataconvError, match=r"t\.csv.*403 Forbidden"):
        converted(f"{web.url}/src/t.csv")


def test_an_unknown_protocol_is_explained():
    with pytest.raises(DataconvError, match=r"a URL such as s3://\.\.\., found nope://"):
        dataconv.open("nope://bucket/data")


@pytest.mark.parametrize("surprise", ["none", "a class that sorts first", "another dtype"])
def test_a_bucket_gets_the_bytes_of_a_disk_after_a_late_surprise(proxy, url, surprise):
    one_pass.source(surprise)
    dataconv.convert("src", "local", shard_size="1MB", workers=1)
    dataconv.convert("src", url, shard_size="1MB", workers=1)
    assert contents(proxy, url) == snapshot("local")


def test_a_resumed_run_uploads_no_shard_again(proxy, url):
    one_pass.source()
    intact = Path("src/20.pkl").read_bytes()
    write({"20.pkl": intact.replace(b"numpy", b"mumpy")})
    with pytest.raises(DataconvError, match=r"20\.pkl"):
        dataconv.convert("src", url, shard_size="1MB", workers=1)
    write({"20.pkl": intact})
    assert "20 of 24 parts were reused" in said(dataconv.convert("src", url, shard_size="1MB"))
    uploads = [path for method, path, *_ in proxy.log if method == "PUT" and url[5:] in path]
    assert sum("shard-00001" in path for path in uploads) == 1
    assert contents(proxy, url) == snapshot(dataconv.convert("src", shard_size="1MB").path)


def test_a_clusters_workers_write_shards_without_scratch_files(cluster):
    address, worker = cluster
    for number in range(24):
        rows = (f"{row}.5,{number},{'a' if number == 21 else 'b'}\n" for row in range(1500))
        write({f"{number:02}.csv": "u,v,label\n" + "".join(rows)}, "tables")
    one_pass.source(folder="pickles")
    for number, (source, to) in enumerate(
        [
            ("tables", "shards"),
            ("tables", "memmap"),
            ("pickles", "shards"),
            ("tables", "webdataset"),
        ]
    ):
        flags = ["--shard-size", "9MB" if to == "webdataset" else "300kB", "--to", to]
        assert cli("convert", source, "-o", f"local{number}", *flags, "--workers", 1).exit_code == 0
        command = [
            *COMMAND,
            "convert",
            source,
            "-o",
            f"out{number}",
            "--scheduler",
            address,
            *flags,
        ]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as client:
            names = set()
            while client.poll() is None:
                with suppress(FileNotFoundError):
                    names |= set(os.listdir(f"out{number}.partial/staged"))
                if to == "webdataset" and "3.json" in names:
                    worker.kill()
                time.sleep(0.005)
            assert client.returncode == 0, client.stderr.read()
        assert snapshot(f"out{number}") == snapshot(f"local{number}")
        assert "3-0.npz" not in names or to == "webdataset"


def test_a_cluster_forgets_finished_drafts(cluster):
    """It would run them again if their worker died, over the shards that were mended since."""
    for number in range(12):
        write({f"{number:02}.csv": "u,label\n" + f"0.5,{'a' if number == 11 else 'b'}\n" * 900})
    remembered = []

    class AtTheEnd(logging.Handler):
        def emit(self, record):
            if "Skipped" in record.getMessage():
                time.sleep(0.5)  # For the scheduler to hear of it.
                remembered.extend(client.who_has())

    write({"11.csv": Path("src/11.csv").read_text() + "1,2,3\n"})
    logger = logging.getLogger("dataconv")
    with distributed.Client(cluster[0], set_as_default=False) as client, ExitStack() as stack:
        logger.addHandler(handler := AtTheEnd())
        stack.callback(logger.removeHandler, handler)
        gc.disable()
        stack.callback(gc.enable)
        dataconv.convert("src", "out", scheduler=cluster[0], shard_size="20kB", skip_bad=True)
    # Only the last part is still held.
    assert len(remembered) == 1
