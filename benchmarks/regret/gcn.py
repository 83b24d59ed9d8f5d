"""The Cora citation graph, and a two-layer graph convolutional network (Kipf and Welling 2017)."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor, nn

from datamodules.core.errors import InputError

WORDS, CLASSES, HIDDEN = 1433, 7, 64
IGNORED = -100
_SIZES = {"nodes": 2708, "edges": 5278, "train": 140, "validation": 500, "test": 1000}


@dataclass(frozen=True)
class Graph:
    words: Tensor
    """The indices of all papers' words, one paper after the other."""
    offsets: Tensor
    """Where each paper's words begin."""
    adjacency: Tensor
    """The sparse adjacency matrix, with self-loops, normalised by the roots of both degrees."""
    labels: dict[str, Tensor]
    """For each part of the split, every node's label, or `IGNORED` outside that part."""

    @property
    def x(self) -> Tensor:
        """The network's input, which is a 1 for each entry of `words`."""
        return torch.ones(len(self.words))


def read_cora(data_dir: Path) -> Graph:
    """Read the Planetoid split. It is published as pickles, which are not safe to download."""
    folder = data_dir / "cora"
    advice = "docs/regret.md says how to write nodes.csv and edges.csv there."
    try:
        nodes, edges = pd.read_csv(folder / "nodes.csv"), pd.read_csv(folder / "edges.csv")
    except FileNotFoundError as error:
        raise InputError(f"Cora is not in {folder}. {advice}") from error
    sizes = {"nodes": len(nodes), "edges": len(edges), **nodes.split.value_counts().to_dict()}
    for name, size in _SIZES.items():
        if sizes.get(name) != size:
            raise InputError(f"{folder} has {sizes.get(name, 0)} for {name}, not {size}. {advice}")

    words = [torch.tensor(list(map(int, listed.split()))) for listed in nodes.words]
    offsets = torch.tensor([0, *map(len, words[:-1])]).cumsum(0)
    pairs = torch.tensor(edges[["source", "target"]].to_numpy()).T
    pairs = torch.cat([pairs, pairs.flip(0), torch.arange(len(nodes)).expand(2, -1)], dim=1)
    weights = pairs[0].bincount()[pairs].prod(0).float().rsqrt()
    adjacency = torch.sparse_coo_tensor(pairs, weights, check_invariants=True).coalesce()
    labels = {
        part: torch.tensor(nodes.label.where(nodes.split == part, IGNORED).to_numpy())
        for part in ("train", "validation", "test")
    }
    return Graph(torch.cat(words), offsets, adjacency, labels)


class Gcn(nn.Module):
    """Maps `graph.x` to every node's logits. Dropping only the words that occur saves time."""

    def __init__(self, graph: Graph, p: float) -> None:
        super().__init__()
        self.graph = graph
        self.input = nn.Dropout(p)
        self.first = nn.EmbeddingBag(WORDS, HIDDEN, mode="sum")
        self.hidden = nn.Dropout(p)
        self.second = nn.Linear(HIDDEN, CLASSES, bias=False)
        nn.init.xavier_uniform_(self.first.weight)
        nn.init.xavier_uniform_(self.second.weight)

    def forward(self, x: Tensor) -> Tensor:
        graph = self.graph
        states = self.first(graph.words, graph.offsets, self.input(x))
        states = torch.sparse.mm(graph.adjacency, states).relu()
        logits: Tensor = torch.sparse.mm(graph.adjacency, self.second(self.hidden(states)))
        return logits
