"""Readers as a third party writes them. `plugins.install` copies this file into a package."""

import json
from functools import cached_property

import numpy as np

import dataconv


class CountsReader(dataconv.FileReader):
    """The least that a reader needs: a file is one array."""

    suffixes = (".counts", ".cnt")

    def samples(self, file):
        if (mark := file.read(2)) != b"C1":
            raise dataconv.BadSample(f"expected the mark C1, found {mark.decode()}")
        yield np.frombuffer(file.read(), "<i2").reshape(-1, 2)


class LogReader(dataconv.FileReader):
    """A dict for each line, made by helpers and state with everyday names."""

    suffixes = (".events",)
    name = "events"
    scale = 0.5

    def __init__(self, *arguments, **keywords):
        self.cache = {}
        self.labels = ("rest", "walk")
        super().__init__(*arguments, **keywords)

    @cached_property
    def settings(self):
        return {"offset": 1}

    def open(self, file):
        return file.read().decode().splitlines()

    def parse(self, line):
        return self.cache.setdefault(line, json.loads(line))

    def _convert(self, values):
        return np.float32(values) * self.scale + self.settings["offset"]

    def samples(self, file):
        for event in map(self.parse, self.open(file)):
            label = self.labels[event["moving"]]
            yield {"signal": self._convert(event["values"]), "label": label, "gain": event["gain"]}


class PairsReader(dataconv.FileReader):
    """A list of pairs, for a suffix that a built-in reader knows too."""

    suffixes = (".tsv",)

    def samples(self, file):
        rows = np.loadtxt(file, np.float32, ndmin=2)
        return [(row[:0:-1], int(row[0])) for row in rows]
