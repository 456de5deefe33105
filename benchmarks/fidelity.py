"""How far the fused steps' pixels are from torchvision's on the same crops, in levels of 255.

--photos is a folder of real photos in class folders. The default is the generated ones.
"""

import harness
import torch
import workloads
from torchvision import transforms

import dataconv

CROPS = 300
RECIPES = {
    "RandomResizedCrop(224)": [transforms.RandomResizedCrop(224)],
    "RandomResizedCrop(64)": [transforms.RandomResizedCrop(64)],
    "Resize(256), CenterCrop(224)": [transforms.Resize(256), transforms.CenterCrop(224)],
    "RandomCrop(224)": [transforms.RandomCrop(224, pad_if_needed=True)],
}


def gaps(data, whole, transform):
    for seed in range(CROPS):
        torch.manual_seed(seed)
        ours = data[seed % len(data)][0]
        torch.manual_seed(seed)
        yield (ours.short() - transform(whole[seed % len(data)][0])).abs().byte().flatten()


if __name__ == "__main__":
    args = harness.arguments(__doc__, photos="")
    source = args.photos or workloads.photos(args.folder)
    stored = dataconv.convert(source, args.folder / "fidelity", quality=90, overwrite=True)
    whole = dataconv.open(stored, pil=True)
    for name, steps in RECIPES.items():
        transform = transforms.Compose([*steps, transforms.PILToTensor()])
        for fast_decode in (False, True):
            data = dataconv.open(stored, transform=transform, fast_decode=fast_decode)
            counts = torch.cat(list(gaps(data, whole, transform))).bincount()
            shares, levels = counts / counts.sum(), torch.arange(len(counts))
            print(
                f"{name:30} {fast_decode=!s:5}  mean {(shares * levels).sum():.2f}, 99% within "
                f"{(shares.cumsum(0) < 0.99).sum()}, at most {levels[-1]}"
            )
