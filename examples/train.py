"""Train a small net on a converted folder: python examples/train.py DATASET"""

import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, random_split

from dataconv import ShardDataset

torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
train, test = random_split(ShardDataset(sys.argv[1]), [0.8, 0.2])
model = nn.Sequential(nn.Flatten(), nn.LazyLinear(32), nn.ReLU(), nn.Linear(32, 2)).to(device)
model(train[0][0].unsqueeze(0).to(device))
optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)

for epoch in range(1, 6):
    for x, y in DataLoader(train, batch_size=64, shuffle=True):
        loss = nn.functional.cross_entropy(model(x.to(device)), y.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    x, y = next(iter(DataLoader(test, batch_size=len(test))))
    accuracy = (model(x.to(device)).argmax(1).cpu() == y).float().mean()
    print(f"epoch {epoch}: loss {loss.item():.3f}, test accuracy {accuracy:.1%}")
