"""dataconv with its Loader. Its conversion is timed as a whole process, imports included."""

import subprocess
import sys

from sources import BATCH, WORKERS, stored_as


def convert(workload, source, out):
    command = ["dataconv", "convert", source, "-o", out, "--workers", WORKERS]
    if workload not in ("tab", "gray"):
        side, quality = stored_as(workload)
        command += ["--resize", side, "--store"]
        command += ["raw"] if "raw" in workload else ["jpeg", "--quality", quality]
    subprocess.run([sys.executable, "-m", *map(str, command)], check=True)


def opened(workload, out, fast_decode=False):
    import dataconv

    if "recipe" in workload:
        from torchvision.transforms import v2

        recipe = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()])
        return dataconv.open(out, transform=recipe, fast_decode=fast_decode)
    return dataconv.open(
        out, **({"crop": 224, "fast_decode": True} if "photos" in workload else {})
    )


def loaders(workload, source, out):
    import dataconv

    yield dataconv.Loader(opened(workload, out), BATCH[workload], shuffle=True)
