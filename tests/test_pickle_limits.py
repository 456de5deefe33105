"""Tiny files that claim huge sizes, and pickles whose line ends were changed."""

import io
import json
import pickle
import pickletools
import struct
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import torch
from helpers import converted, write
from hypothesis import given
from hypothesis import strategies as st

from dataconv import DataconvError
from dataconv.errors import BadSample
from dataconv.readers.objects.load import load_objects

MEMO = b"]r" + struct.pack("<I", 100_000_000) + b"."
NUMBERED = "numbers an object as 100,000,000"
CUT = "cut off"


def npy(shape):
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    return file.getvalue() + bytes(16)


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def torch_file(is_zip, shape, claim):
    """The tensor has 70,001 values, and each mention of that number becomes `claim`."""
    tensor = torch.zeros(70_001)[: shape or None]
    torch.save(tensor, file := io.BytesIO(), _use_new_zipfile_serialization=is_zip)
    true, false = (b"J" + struct.pack("<i", count) for count in (70_001, claim))
    if not is_zip:
        return file.getvalue().replace(true, false)
    with zipfile.ZipFile(file) as archive:
        return zipped({n: archive.read(n).replace(true, false) for n in archive.namelist()})


class Nested:
    def __reduce__(self):
        return torch.storage._load_from_bytes, (MEMO,)


def claims():
    yield "memo.pkl", b"\x80\x04" + MEMO, NUMBERED
    yield "text.pkl", b"(lp100000000\n.", NUMBERED
    yield "later.pkl", pickle.dumps([np.ones(500), "r" * 99, 0.5], 4)[:-1] + MEMO, NUMBERED
    yield "nested.pkl", pickle.dumps(Nested(), 2), NUMBERED
    yield "memo.pt", zipped({"a/data.pkl": MEMO}), NUMBERED
    for size in (10**8, 2 * 10**9):
        for op in b"TXB\x8b":
            yield f"{op}-{size}.pkl", b"\x80\x04%c%sab." % (op, struct.pack("<I", size)), CUT
    for size in (10**8, 2 * 10**9, 2**64 - 1):
        for op in b"\x8d\x8e\x95\x96":
            yield f"{op}-{size}.pkl", b"\x80\x05%c%s]." % (op, struct.pack("<Q", size)), CUT
    for n, shape in enumerate([(10**9,), (10**12, 3), (2, 10**10), (10**30, 10**30)]):
        yield f"{n}.npy", npy(shape), CUT
        yield f"{n}.npz", zipped({"x.npy": npy(shape), "y.npy": npy(shape[:1])}), CUT
    yield "header.npy", b"\x93NUMPY\2\0\xff\xff\xff\xff{", "claims 4,294,967,295 bytes"
    for start, count, cause in [(0, 10**12, CUT), (10**30, 1, "offsets")]:
        entry = {"dtype": "U8", "shape": [count], "data_offsets": [start, start + count]}
        header = json.dumps({"x": entry}).encode()
        yield f"{count}.safetensors", struct.pack("<Q", len(header)) + header, cause
    yield "idx.idx", b"\0\0\x08\x02" + b"\x7f\0\0\0" * 2, CUT
    for is_zip in (False, True):
        for shape in (0, 3):
            yield f"{is_zip}-{shape}.pt", torch_file(is_zip, shape, 2 * 10**9), CUT


LIMITED = """
import json, os, resource, psutil, dataconv
dataconv.convert([[0.5], [1.5]], "first", workers=1)
most = psutil.Process().memory_info().vms + 500_000_000
resource.setrlimit(resource.RLIMIT_AS, (most, most))
peak = lambda: int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024
before, errors = peak(), {}
for name in os.listdir("src"):
    try:
        dataconv.convert(f"src/{name}", "out", workers=1)
    except dataconv.DataconvError as error:
        errors[name] = str(error)
print(json.dumps([errors, peak() - before]))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space as Linux does")
def test_false_sizes_are_called_damage_in_little_memory():
    cases = list(claims())
    write({name: data for name, data, _ in cases})
    result = subprocess.run([sys.executable, "-c", LIMITED], capture_output=True, timeout=100)
    assert result.returncode == 0, result.stderr.decode()
    errors, growth = json.loads(result.stdout)
    wrong = {
        name: errors.get(name) for name, _, cause in cases if cause not in errors.get(name, "")
    }
    assert not wrong and all(name in error for name, error in errors.items())
    assert growth < 100_000_000


def test_trust_does_not_admit_a_false_size():
    with pytest.raises(DataconvError, match=NUMBERED):
        converted(write({"d.pkl": MEMO}), trust=True)


def loaded(data):
    return list(load_objects(io.BytesIO(data), False))


LOOKALIKES = st.sampled_from([MEMO, MEMO * 50, "p100000000\n", "a\r\n", "a\r", 2**2100])
THINGS = st.recursive(
    LOOKALIKES | st.integers() | st.floats(allow_nan=False) | st.text() | st.binary() | st.none(),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
)


@given(THINGS, st.integers(0, 5))
def test_values_are_told_from_instructions(thing, protocol):
    data = pickle.dumps([thing], protocol)
    assert loaded(data * 2) == [[thing]] * 2
    with pytest.raises(BadSample, match=NUMBERED):
        loaded(data[:-1] + MEMO)


@given(THINGS)
def test_a_text_pickle_keeps_its_values_with_crlf(thing):
    assert loaded(pickle.dumps([thing], 0).replace(b"\n", b"\r\n") * 2) == [[thing]] * 2


@pytest.mark.parametrize("name", ["d.pkl", "data"])
@pytest.mark.parametrize("trust", [False, True])
def test_a_source_with_crlf(name, trust):
    x = np.uint8([[13, 10], [10, 13]])
    data = pickle.dumps({"x": x, "y": ["b", "a"]}, 0).replace(b"\n", b"\r\n")
    assert converted(write({name: data}), trust=trust) == [x.tolist(), [1, 0]]


def test_crlf_is_the_cause_where_a_cr_may_be_a_value():
    text = pickle.dumps(["a", "b"], 0)
    binary = [pickletools.optimize(pickle.dumps(np.ones(2), protocol)) for protocol in (1, 2)]
    for data in (text.replace(b"\n", b"\r\n", 2), *(b.replace(b"\n", b"\r\n") for b in binary)):
        with pytest.raises(DataconvError, match=r"d\.pkl.*found CRLF.*'wb'"):
            converted(write({"d.pkl": data}))
