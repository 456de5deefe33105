"""Draw a small segmentation set: python examples/make_scenes.py FOLDER"""

import argparse
import random
from pathlib import Path

from PIL import Image, ImageDraw

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
folder, chance = parser.parse_args().folder, random.Random(0)
for name in ("images", "masks"):
    (folder / name).mkdir(parents=True, exist_ok=True)
(folder / "class_names.txt").write_text("background\nhouse\ntree\nsun\n")
for number in range(200):
    image = Image.new("RGB", (160, 120), (170, chance.randint(190, 220), 240))
    mask = Image.new("L", image.size)
    picture, classes = ImageDraw.Draw(image), ImageDraw.Draw(mask)
    picture.rectangle((0, 85, 160, 120), (chance.randint(110, 170), 170, 100))
    for label, colour in ((3, "gold"), (1, "firebrick"), (2, "darkgreen"), (2, "forestgreen")):
        x, y, size = chance.randint(15, 145), chance.randint(90, 112), chance.randint(11, 20)
        for draw, fill in ((picture, colour), (classes, label)):
            if label == 3:
                draw.circle((x, y - 75), size * 0.7, fill)
            else:
                walls = size * 1.3 * (label == 1)
                roof = (x - size, y - walls), (x, y - 2.6 * size), (x + size, y - walls)
                draw.polygon([(x - size, y), *roof, (x + size, y)], fill)
    image.save(folder / "images" / f"{number}.jpg", quality=95)
    mask.save(folder / "masks" / f"{number}.png")
print(f"Wrote 200 images and their masks to {folder}")
