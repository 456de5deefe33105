import wave

import numpy as np

import dataconv


class WavReader(dataconv.FileReader):
    suffixes = (".wav",)

    def samples(self, file):
        with wave.open(file) as sound:
            if sound.getsampwidth() != 2:
                raise dataconv.BadSample(f"expected 16 bits, found {8 * sound.getsampwidth()}")
            values = np.frombuffer(sound.readframes(sound.getnframes()), "<i2")
            yield values.reshape(-1, sound.getnchannels())
