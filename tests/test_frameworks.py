"""Training with the Loader in Lightning, Fabric, Accelerate and Hugging Face's Trainer."""

import json
import os
import subprocess
import sys
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from numbered import COUNT, numbered, numbers, same
from torch.nn.functional import cross_entropy

import dataconv
from dataconv import DataconvError, Loader

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

QUIET = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)


def lightning_model():
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.seen = torch.nn.Linear(8, 2), {}

        def training_step(self, batch):
            self.seen.setdefault(self.current_epoch, []).extend(numbers([batch]))
            return cross_entropy(self.layer(batch[0][:, 0]), batch[1])

        def validation_step(self, batch):
            self.seen.setdefault("validation", set()).update(numbers([batch]))

        def predict_step(self, batch):
            return batch

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.001)

    return Model(), lightning


def negating(data, **options):
    """A Loader whose batches show whether its own arguments were kept."""
    return Loader(data, batch_size=10, batch_transform=torch.neg, memory="8kB", **options)


def test_lightning_trains_validates_and_predicts():
    (model, lightning), data = lightning_model(), numbered(count=100)
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=2, **QUIET)
    trainer.fit(model, negating(data, shuffle=True), negating(data))
    twin = negating(data, shuffle=True)
    assert [model.seen[0], model.seen[1]] == [numbers(twin), numbers(twin)]
    assert model.seen["validation"] == set(range(-99, 1))
    assert same(trainer.predict(model, negating(data)), negating(data))


@pytest.mark.parametrize("in_a_hook", [False, True])
def test_lightning_overfits_the_same_batches(in_a_hook):
    (model, lightning), data = lightning_model(), numbered(count=100)
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=2, overfit_batches=2, **QUIET)

    class Module(lightning.LightningDataModule):
        def train_dataloader(self):
            return negating(data, shuffle=True)

        def val_dataloader(self):
            return negating(data)

    trainer.fit(model, Module() if in_a_hook else negating(data, shuffle=True))
    assert model.seen[0] == model.seen[1] == list(range(0, -20, -1))


def test_lightning_resumes_in_mid_epoch():
    (model, lightning), data = lightning_model(), numbered(count=100)
    saving = lightning.pytorch.callbacks.ModelCheckpoint(".", "saved", every_n_train_steps=13)
    options = QUIET | {"accelerator": "cpu", "max_epochs": 2}
    first = lightning.Trainer(callbacks=saving, **options | {"enable_checkpointing": True})
    first.fit(model, negating(data, shuffle=True))
    resumed, _ = lightning_model()
    lightning.Trainer(**options).fit(resumed, negating(data, shuffle=True), ckpt_path="saved.ckpt")
    assert resumed.seen == {1: model.seen[1][30:]}


def test_fabric():
    from lightning.fabric import Fabric

    fabric, data, model = Fabric(accelerator="cpu"), numbered(count=100), torch.nn.Linear(8, 2)
    model, optimizer = fabric.setup(model, torch.optim.SGD(model.parameters(), 0.001))
    loader, twin = negating(data, shuffle=True), negating(data, shuffle=True)
    wrapped, before = fabric.setup_dataloaders(loader), model.weight.clone()
    for _ in range(2):
        for (x, y), expected in zip(wrapped, twin, strict=True):
            fabric.backward(cross_entropy(model(x[:, 0]), y))
            optimizer.step()
            assert torch.equal(x, expected[0])
    assert not torch.equal(before, model.weight)
    loader.load_state_dict(twin.state_dict())
    with pytest.warns(UserWarning, match="loop over the Loader itself"):
        next(iter(fabric.setup_dataloaders(loader)))


def test_accelerate_prepares_accumulates_and_skips():
    from accelerate import Accelerator

    accelerator, model = Accelerator(cpu=True, gradient_accumulation_steps=4), torch.nn.Linear(8, 2)
    data = numbered(count=100)
    given, twin = negating(data, shuffle=True), negating(data, shuffle=True)
    model, optimizer, loader = accelerator.prepare(
        model, torch.optim.SGD(model.parameters()), given
    )
    stepped = []
    for number, ((x, y), expected) in enumerate(zip(loader, twin, strict=True)):
        with accelerator.accumulate(model):
            accelerator.backward(cross_entropy(model(x[:, 0]), y))
            optimizer.step()
        stepped += [number] * accelerator.sync_gradients
        assert torch.equal(x, expected[0])
    assert loader is given and stepped == [3, 7, 9]
    accelerator.load_state(accelerator.save_state("saved"))
    assert same(accelerator.skip_first_batches(loader, 3), islice(twin, 3, None))
    assert same(loader, twin)


def test_skipping_with_workers_and_a_device_gives_the_line_that_works():
    from accelerate import skip_first_batches

    loader = Loader(numbered(count=100), 10, device="meta", num_workers=1)
    with pytest.raises(DataconvError, match="load_state_dict"):
        next(iter(skip_first_batches(loader, 3)))
    loader.load_state_dict(loader.state_dict() | {"batch": 3})
    assert len(list(loader)) == 7


def test_hugging_faces_trainer():
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, x, y):
            seen.extend(x[:, 0, 0].int().tolist())
            return {"loss": cross_entropy(logits := super().forward(x[:, 0]), y), "logits": logits}

    def trainer(dataset, loader=None):
        seen.clear()
        options = {"save_steps": 14, "use_cpu": True, "disable_tqdm": True, "label_names": ["y"]}
        arguments = TrainingArguments("run", num_train_epochs=2, report_to="none", **options)
        trainer = Trainer(Model(8, 2), arguments, train_dataset=dataset)
        if loader is not None:
            trainer.get_train_dataloader = lambda: trainer.accelerator.prepare(loader)
        return trainer

    data, seen = numbered(count=100, as_dict=True), []
    trainer(data).train()
    assert sorted(seen) == sorted([*range(100)] * 2)
    with pytest.raises(DataconvError, match="get_train_dataloader = lambda"):
        trainer(Loader(data, 10)).train()
    trainer(data, negating(data, shuffle=True)).train()
    twin, whole = negating(dataconv.open("out"), shuffle=True), [*seen]
    assert whole == numbers(twin) + numbers(twin)
    trainer(data, negating(data, shuffle=True)).train(resume_from_checkpoint="run/checkpoint-14")
    assert seen == whole[140:]
    assert np.array_equal(trainer(data).predict(data).label_ids, data.targets)


RANKS = """
import json, torch, dataconv, lightning, accelerate
from torch import distributed
from torch.utils.data import *

data, seen = dataconv.open("out"), {}
early = dataconv.Loader(data, 32, True, memory="20kB")
distributed.init_process_group("gloo")
rank = distributed.get_rank()
torch.manual_seed(rank)

def each_once():
    return dataconv.Loader(data, 32, sampler=WeightedRandomSampler([1] * 1001, 1001, False))

class Buckets(BatchSampler):
    pass

accelerator = accelerate.Accelerator(cpu=True)
fabric = lightning.Fabric(accelerator="cpu", strategy="ddp", devices=2)
fabric.launch()
loaders = {
    "streamed": early,
    "resident": dataconv.Loader(data, 32, True),
    "exact": dataconv.Loader(data, 32, exact=True, memory="20kB"),
    "one sample": dataconv.Loader(Subset(data, [7]), 32, True),
    "its own": dataconv.Loader(data, 32, sampler=SubsetRandomSampler(range(rank, 1000, 2))),
    "fabric": fabric.setup_dataloaders(dataconv.Loader(data, 32, True, memory="20kB")),
    "fabric, drawn": fabric.setup_dataloaders(each_once()),
    "fabric, batches": fabric.setup_dataloaders(
        dataconv.Loader(data, batch_sampler=Buckets(RandomSampler(data), 32, False))
    ),
    "accelerate": accelerator.prepare(dataconv.Loader(data, 32, True, memory="20kB")),
    "accelerate, drawn": accelerator.prepare(each_once()),
}
for name, loader in loaders.items():
    seen[name] = []
    for x, _ in loader:
        seen[name] += x[:, 0, 0].int().tolist()
        if name != "exact":
            distributed.barrier()

def numbers(batches):
    return [int(n) for x, _ in batches for n in x[:, 0, 0]]

loader, resumed = (dataconv.Loader(data, 32, sampler=RandomSampler(data)) for _ in range(2))
next(running := iter(loader))
distributed.broadcast_object_list(states := [loader.state_dict()])
resumed.load_state_dict(states[0])
assert numbers(resumed) == numbers(running)

# A state from a Loader that Accelerate has not prepared finishes its epoch as it began.
for is_loaded_first in False, True:
    before, loader = (dataconv.Loader(data, 32, memory="20kB") for _ in range(2))
    next(running := iter(before))
    state = before.state_dict()
    steps = [lambda: accelerator.prepare(loader), lambda: loader.load_state_dict(state)]
    for step in steps[:: -1 if is_loaded_first else 1]:
        step()
    assert numbers(loader) == numbers(running)
seen["gathered"] = [int(n) for x, _ in loader for n in accelerator.gather_for_metrics(x[:, 0, 0])]

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)
    def training_step(self, batch):
        seen.setdefault(f"epoch {self.current_epoch}", []).extend(batch[0][:, 0, 0].int().tolist())
        return self.layer(batch[0]).mean()
    def predict_step(self, batch):
        seen.setdefault("predicted", []).extend(batch[0][:, 0, 0].int().tolist())
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.001)

quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar"], False)
trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=2, **quiet)
trainer.fit(Model(), dataconv.Loader(data, 32, True, memory="20kB"))
trainer.predict(Model(), dataconv.Loader(data, 32, exact=True))
json.dump(seen, open(f"{rank}.json", "w"))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
def test_real_ranks_under_torchrun(free_port):
    numbered(count=COUNT + 1)
    Path("ranks.py").write_text(RANKS)
    launch = "torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    command = [sys.executable, "-m", *launch.split(), str(free_port), "ranks.py"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=200, env=environment)
    assert result.returncode == 0, result.stderr
    one, two = (json.loads(Path(f"{rank}.json").read_text()) for rank in range(2))
    drawn = ["fabric", "fabric, drawn", "fabric, batches", "accelerate", "accelerate, drawn"]
    for name in ("streamed", "resident", "epoch 0", "epoch 1", *drawn):
        assert len(one[name]) == len(two[name]) == 501, name
        assert set(one[name] + two[name]) == set(range(COUNT + 1)), name
    for name in ("exact", "predicted"):
        assert one[name] + two[name] == list(range(COUNT + 1))
    assert sorted(one["its own"] + two["its own"]) == list(range(COUNT))
    assert one["gathered"] == list(range(COUNT + 1))
    assert one["one sample"] == two["one sample"] == [7]
    assert set(one["epoch 0"]) != set(one["epoch 1"])
