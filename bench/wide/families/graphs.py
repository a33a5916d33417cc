"""PyTorch Geometric's networks, on a graph with as many nodes and edges as PubMed's."""

from torch import nn
from torch_geometric.nn import GAT, GCN, GraphSAGE

from bench.models import Model
from bench.wide.families.common import graph, lifelike

FEATURES, CLASSES = 128, 16


def on_graph(module: nn.Module) -> Model:
    return lifelike(module, *graph(19_717, 88_648, FEATURES))


def gcn() -> Model:
    return on_graph(GCN(FEATURES, 64, 2, CLASSES, add_self_loops=False))


def gat() -> Model:
    return on_graph(GAT(FEATURES, 64, 2, CLASSES, heads=4, add_self_loops=False))


def graphsage() -> Model:
    return on_graph(GraphSAGE(FEATURES, 64, 2, CLASSES))
