"""Ranking and retrieval."""

import torch
from torch import nn

from bench.models import Model
from bench.wide.families.common import lifelike, perceptron


class Dlrm(nn.Module):
    def __init__(self, tables: int, rows: int, width: int) -> None:
        super().__init__()
        self.bags = nn.ModuleList(nn.EmbeddingBag(rows, width, mode="sum") for _ in range(tables))
        for table in self.bags.parameters():
            nn.init.normal_(table, std=0.05)
        self.bottom = perceptron(13, 512, 256, width)
        self.pairs = nn.Buffer(torch.tril_indices(tables + 1, tables + 1, -1))
        self.top = perceptron(width + self.pairs.shape[1], 512, 256, 1)

    def forward(
        self, dense: torch.Tensor, indices: torch.Tensor, offsets: torch.Tensor
    ) -> torch.Tensor:
        dense = self.bottom(dense).relu()
        pooled = [bag(indices[i], offsets) for i, bag in enumerate(self.bags)]
        features = torch.stack([dense, *pooled], 1)
        products = (features @ features.transpose(1, 2))[:, self.pairs[0], self.pairs[1]]
        return self.top(torch.cat([dense, products], 1)).sigmoid()


class Retrieval(nn.Module):
    def __init__(self, items: int, width: int) -> None:
        super().__init__()
        self.tower = perceptron(256, 256, width)
        self.items = nn.Buffer(nn.functional.normalize(torch.randn(items, width)))

    def forward(self, user: torch.Tensor) -> tuple[torch.Tensor, ...]:
        query = nn.functional.normalize(self.tower(user))
        return tuple((query @ self.items.T).topk(100))


def dlrm() -> Model:
    """A batch of 256, each with bags of about 20 rows from 8 tables."""
    tables, rows, batch = 8, 50_000, 256
    lengths = torch.randint(1, 40, (batch,))
    indices = torch.randint(rows, (tables, int(lengths.sum())))
    offsets = lengths.cumsum(0) - lengths
    return lifelike(Dlrm(tables, rows, 64), torch.randn(batch, 13), indices, offsets)


def retrieval() -> Model:
    """The top 100 of 200,000."""
    return lifelike(Retrieval(200_000, 64), torch.randn(1, 256))
