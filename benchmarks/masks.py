"""Photos with masks through a random resized crop and a flip, beside a stock v2 Dataset."""

import harness
import workloads
from PIL import Image
from torch.utils.data import DataLoader, Dataset
from torchvision import tv_tensors
from torchvision.transforms import v2

import dataconv

BATCH = 64
STEPS = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()]
STOCK = "a stock Dataset, cropping PIL images"


class Pairs(Dataset):
    def __init__(self, folder, transforms):
        self.photos, self.transforms = sorted(folder.glob("images/*.jpg")), transforms

    def __len__(self):
        return len(self.photos)

    def __getitem__(self, index):
        photo = self.photos[index]
        mask = Image.open(photo.parents[1] / "masks" / f"{photo.stem}.png")
        return self.transforms(Image.open(photo).convert("RGB"), tv_tensors.Mask(mask))


def loaders(source, folder, workers):
    """Each contestant's name and loader. All give uint8 images and masks of 224x224."""
    stock = {"num_workers": workers, "persistent_workers": True}
    on_pil, on_tensors = v2.Compose([*STEPS, v2.ToImage()]), v2.Compose([v2.ToImage(), *STEPS])
    yield STOCK, DataLoader(Pairs(source, on_pil), BATCH, True, **stock)
    yield "the same, cropping tensors", DataLoader(Pairs(source, on_tensors), BATCH, True, **stock)
    unchanged = dataconv.convert(source, folder / "masks")
    data = dataconv.open(unchanged, transforms=on_tensors)
    yield "dataconv in a DataLoader", DataLoader(data, BATCH, True, **stock)
    yield "dataconv in the Loader", dataconv.Loader(data, BATCH, True)
    marked = dataconv.convert(source, folder / "masks-90", store="jpeg", quality=90)
    data = dataconv.open(marked, transforms=on_tensors)
    yield "the same, converted with --quality 90", dataconv.Loader(data, BATCH, True)


def main():
    args = harness.arguments(__doc__, workers=2, repeats=5)
    source = workloads.photos_with_masks(args.folder)
    contestants = {
        name: lambda loader=loader: harness.samples_per_second(loader)
        for name, loader in loaders(source, args.folder, args.workers)
    }
    harness.in_turn(contestants, 1)
    rates = harness.in_turn(contestants, args.repeats)
    # The better of the two ways to write the stock Dataset is the one to beat.
    harness.show(f"{args.workers} workers", rates, max(list(rates)[:2], key=rates.get))


if __name__ == "__main__":
    main()
