"""The audio reader: a WAV or FLAC file is a sample. As with images, its bytes are decoded later."""

from __future__ import annotations

from collections.abc import Iterator
from typing import IO

from dataconv.codecs.audio import is_audio_file
from dataconv.errors import BadSample
from dataconv.readers.plugin import FileReader


class AudioReader(FileReader):
    suffixes = (".wav", ".wave", ".flac")

    def samples(self, file: IO[bytes]) -> Iterator[bytes]:
        if not is_audio_file(data := file.read()):
            raise BadSample(
                f"expected a WAV or FLAC file, found one that begins with {data[:12]!r}"
            )
        yield data
