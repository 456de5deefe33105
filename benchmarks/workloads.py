"""The seeded workloads. Each is made once, and then reused."""

import pickle

import numpy as np
from PIL import Image, ImageDraw

TAB_SHAPE = (38, 6)


def made_once(folder, make):
    done = folder.with_name(f"{folder.name}.done")
    if not done.exists():
        folder.mkdir(parents=True, exist_ok=True)
        make(folder)
        done.touch()
    return folder


def tab(parent, count=100_000, scattered=False):
    """Text files of a label line and 38 named rows of 6 numbers, sorted by label.

    `scattered` creates them in a random order, so that name order is not disk order.
    """
    rows = "".join(f"r{n}\t" + "%.6f\t" * TAB_SHAPE[1] + "\n" for n in range(TAB_SHAPE[0]))

    def make(folder):
        random = np.random.default_rng(0)
        for number in random.permutation(count) if scattered else range(count):
            values = tuple(random.standard_normal(TAB_SHAPE).ravel().tolist())
            text = f"label\t{number * 2 // count}\n" + rows % values
            (folder / f"{number}.txt").write_bytes(text.encode())

    return made_once(parent / f"tab-{count}{'-scattered' * scattered}", make)


def _photo(random, height, width, channels):
    """Noise of every scale, which costs a JPEG codec about what a photo does."""
    pixels = np.full((height, width, channels), 128, np.float32)
    for scale, strength in ((64, 40), (16, 18), (4, 11), (1, 4)):
        coarse = height // scale + 1, width // scale + 1
        layers = random.standard_normal((channels if scale > 4 else 1, *coarse), np.float32)
        grown = [Image.fromarray(layer).resize((width, height)) for layer in layers]
        pixels += strength * np.dstack(grown)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8).squeeze())


def photos(parent, count=4000):
    """JPEGs of about 500x375 and 80 kB in ten class folders, a quarter of them upright."""

    def make(folder):
        random = np.random.default_rng(0)
        scenes = [_photo(random, 800, 800, 3) for _ in range(16)]
        for number in range(count):
            size = (500, int(random.integers(333, 418)))[:: 1 if number % 4 else -1]
            left, top = random.integers(0, 300, 2).tolist()
            path = folder / f"class{number * 10 // count}" / f"{number}.jpg"
            path.parent.mkdir(exist_ok=True)
            scenes[number % 16].crop((left, top, left + size[0], top + size[1])).save(
                path, quality=96
            )

    return made_once(parent / f"photos-{count}", make)


def large_photos(parent, count=200):
    """JPEGs of 12 megapixels and about 4 MB, as a phone takes them, in ten class folders."""

    def make(folder):
        random = np.random.default_rng(0)
        scenes = [_photo(random, 3300, 4300, 3) for _ in range(2)]
        for number in range(count):
            left, top = random.integers(0, 300, 2).tolist()
            path = folder / f"class{number * 10 // count}" / f"{number}.jpg"
            path.parent.mkdir(exist_ok=True)
            scenes[number % 2].crop((left, top, left + 4000, top + 3000)).save(path, quality=92)

    return made_once(parent / f"large-photos-{count}", make)


def photos_with_masks(parent):
    """The photos in images/, and in masks/ palette PNGs of a few outlined objects, like VOC's."""

    def make(folder):
        random = np.random.default_rng(0)
        for name in ("images", "masks"):
            (folder / name).mkdir()
        for photo in sorted(photos(parent).glob("*/*.jpg")):
            (folder / "images" / photo.name).hardlink_to(photo)
            with Image.open(photo) as image:
                mask = Image.new("P", image.size)
            mask.putpalette(random.integers(0, 256, 768).tolist())
            for label in random.integers(1, 21, 3).tolist():
                angles = np.linspace(0, 2 * np.pi, 40)
                reach = random.uniform(40, 120) * random.uniform(0.8, 1.2, 40)
                outline = (
                    random.uniform(0, mask.size) + (reach * [np.cos(angles), np.sin(angles)]).T
                )
                ImageDraw.Draw(mask).polygon(outline.ravel().tolist(), label, 255, 4)
            mask.save(folder / "masks" / f"{photo.stem}.png")

    return made_once(parent / "photos-with-masks", make)


def photos_repeated(parent, times=6):
    """Links to each photo several times, for a dataset that is larger than the Loader's memory."""

    def make(folder):
        for photo in photos(parent).glob("*/*.jpg"):
            (folder / photo.parent.name).mkdir(exist_ok=True)
            for copy in range(times):
                (folder / photo.parent.name / f"{copy}-{photo.name}").hardlink_to(photo)

    return made_once(parent / f"photos-repeated-{times}", make)


def gray(parent, count=25_000):
    """Gray 32x32 JPEGs in cat/ and dog/, with a CSV of name and label."""

    def make(folder):
        random = np.random.default_rng(0)
        scene, rows = _photo(random, 2000, 2000, 1), []
        for number in range(count):
            name = ("cat", "dog")[number * 2 // count]
            left, top = random.integers(0, 1968, 2).tolist()
            (folder / name).mkdir(exist_ok=True)
            scene.crop((left, top, left + 32, top + 32)).save(folder / name / f"{number}.jpg")
            rows.append(f"{number}.jpg,{name}\n")
        (folder / "labels.csv").write_text("name,label\n" + "".join(rows))

    return made_once(parent / f"gray-{count}", make)


def table(parent, size):
    """A CSV of 50 columns of numbers and a label. A gigabyte has 2,100,000 rows."""

    def make(folder):
        values = np.random.default_rng(0).standard_normal((10_000, 50))
        rows = "".join(("%.6f," * 50 + f"{n % 10}\n") % tuple(row) for n, row in enumerate(values))
        with (folder / "table.csv").open("w") as file:
            file.write("".join(f"c{n}," for n in range(50)) + "label\n")
            file.writelines([rows] * round(size / len(rows)))

    return made_once(parent / f"table-50-{size}", make) / "table.csv"


def dumps(parent, size):
    """A file of appended pickles, each one tab sample and its label."""

    def make(folder):
        values = np.random.default_rng(0).standard_normal((10_000, *TAB_SHAPE))
        data = b"".join(pickle.dumps((x, n % 2)) for n, x in enumerate(values))
        with (folder / "dumps.pkl").open("wb") as file:
            file.writelines([data] * round(size / len(data)))

    return made_once(parent / f"dumps-{size}", make) / "dumps.pkl"


def tab_arrays(parent, count=1_500_000):
    """The values of `count` tab samples as x.npy, and their sorted labels as y.npy."""

    def make(folder):
        x = np.lib.format.open_memmap(folder / "x.npy", "w+", np.float32, (count, *TAB_SHAPE))
        random = np.random.default_rng(0)
        for start in range(0, count, 50_000):
            random.standard_normal(dtype=np.float32, out=x[start : start + 50_000])
        np.save(folder / "y.npy", np.arange(count) * 2 // count)

    return made_once(parent / f"tab-arrays-{count}", make)
