"""Audio files: telling one by its bytes, and decoding it with soundfile."""

from __future__ import annotations

import io
import re
from typing import Any

import numpy as np

from dataconv.dtypes import Array, DType, is_whole
from dataconv.errors import BadSample, import_extra
from dataconv.messages import show_size

_MOST_BYTES = 4_000_000_000
_LOSSLESS = re.compile(rb"(RIFF|RIFX|RF64).{4}WAVE|fLaC[\0\x80]", re.DOTALL)
_OTHERS = re.compile(rb"OggS\0|ID3[\2-\4]\0|FORM.{4}AIF[FC]|.{4}ftypM4A |NIST_1A\n", re.DOTALL)
_MP3_FRAME = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb][\x10-\xeb]")
# The dtype that holds each encoding exactly. Any other is decoded to float32.
_DTYPES = dict.fromkeys(("PCM_S8", "PCM_U8", "PCM_16", "ULAW", "ALAW"), "int16")
_DTYPES |= {"PCM_24": "int32", "PCM_32": "int32", "DOUBLE": "float64"}
# A program that writes to a pipe can't know the size, and gives a huge one.
_UNKNOWN_SIZE = 0x7FFF0000


def import_soundfile() -> Any:
    return import_extra("soundfile", "audio", "Reading audio")


def is_wav_or_flac(data: bytes) -> bool:
    return _LOSSLESS.match(data) is not None


def is_audio_file(data: bytes) -> bool:
    return is_wav_or_flac(data) or _OTHERS.match(data) is not None or _is_bare_mp3(data)


def _is_bare_mp3(data: bytes) -> bool:
    """Raw pixels may begin like a frame, so a second must follow where the first says it ends."""
    if not _MP3_FRAME.match(data) or (rate := data[2] >> 2 & 3) == 3:
        return False
    version = data[1] >> 3 & 3
    if version == 3:
        samples, kilobits = 1152, (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
    else:
        samples, kilobits = 576, (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
    hertz = (44100, 48000, 32000)[rate] >> {3: 0, 2: 1, 0: 2}[version]
    end = samples * 125 * kilobits[(data[2] >> 4) - 1] // hertz + (data[2] >> 1 & 1)
    return data[end : end + 2] == data[:2]


def decode_audio(data: bytes) -> tuple[Array, int]:
    """The values as (channels, T), and the sample rate. Raises BadSample."""
    soundfile = import_soundfile()
    _require_whole_wav(data)
    try:
        with soundfile.SoundFile(io.BytesIO(data)) as sound:
            dtype = np.dtype(_DTYPES.get(sound.subtype, "float32"))
            if sound.frames * sound.channels * dtype.itemsize > _MOST_BYTES:
                raise BadSample(
                    f"expected at most {show_size(_MOST_BYTES)} of sound, found a header that "
                    "gives more, or no length. Cut it into clips, or save it again"
                )
            values = sound.read(dtype=dtype.name, always_2d=True)
    except soundfile.LibsndfileError as error:
        raise BadSample(
            f"expected a whole WAV or FLAC file, found one that is cut off, damaged or of another "
            f"kind ({error.error_string.rstrip('.')}). Copy it again, or save it as WAV"
        ) from None
    if is_wav_or_flac(data) and len(values) < sound.frames:
        raise _cut_off(sound.frames, len(values), "frames")
    if not len(values):
        raise BadSample("expected sound, found a header and no frames")
    return values.T, sound.samplerate


def _require_whole_wav(data: bytes) -> None:
    """libsndfile gives what is left of a cut WAV without a word."""
    place, order = 12, {b"RIFF": "little", b"RIFX": "big"}.get(data[:4])
    while order and place + 8 <= len(data):
        size = int.from_bytes(data[place + 4 : place + 8], order)  # type: ignore[arg-type]
        if data[place : place + 4] == b"data":
            if (found := len(data) - place - 8) < size < _UNKNOWN_SIZE:
                raise _cut_off(size, found, "bytes")
            return
        place += 8 + size + size % 2


def _cut_off(expected: int, found: int, unit: str) -> BadSample:
    return BadSample(
        f"it is cut off: expected {expected:,} {unit} of sound as its header says, found "
        f"{found:,}. Download or copy it again"
    )


def full_scale(dtype: DType) -> float:
    """The value that stands for the loudest sound."""
    return 2.0 ** (8 * dtype.itemsize - 1) if dtype.kind == "i" else 1.0


def rescaled(values: Array, dtype: DType) -> Array:
    """The same loudness on the scale of a dtype, and yet to be cast to it."""
    if (factor := full_scale(dtype) / full_scale(values.dtype)) == 1:
        return values
    is_narrow = values.itemsize <= 2 and not is_whole(dtype)
    scaled: Array = np.multiply(values, factor, dtype="float32" if is_narrow else "float64")
    return scaled
