"""Every PyG layer that `accelerate` covers, with arguments for it and a way to call it."""

import copy

import torch
import torch_geometric.nn as pyg

from pyg_spectral import accelerate, nn

N = 12


def weighted(conv, x, graph, weight):
    return conv(x, graph, weight)


def unweighted(conv, x, graph, weight):
    return conv(x, graph)


def with_start(conv, x, graph, weight):
    return conv(x, x, graph, weight)


def signed(conv, x, graph, weight):
    return conv(x, graph, graph)


def with_edge_features(conv, x, graph, weight):
    return conv(x, graph, torch.linspace(0, 1, graph.size(1), dtype=x.dtype)[:, None])


def labels(conv, x, graph, weight):
    return conv(x, graph, torch.arange(5), weight)


def corrected(model, x, graph, weight):
    return model(x.softmax(1), torch.arange(5) % 4, torch.arange(5), graph, weight)


def scored(model, x, graph, weight):
    pairs = torch.tensor([[0, 1], [1, 0]])
    return torch.cat([model(graph, pairs, weight), model.get_embedding(graph, weight).flatten()])


# A class's name, its arguments and options, and how to call it on four channels.
LAYERS = {
    "GCNConv": ("GCNConv", (4, 3), {}, weighted),
    "GCNConv-widening": ("GCNConv", (4, 6), {"improved": True, "bias": False}, weighted),
    "GCNConv-no-loops": ("GCNConv", (4, 3), {"add_self_loops": False}, weighted),
    "GCNConv-plain": ("GCNConv", (4, 3), {"normalize": False}, weighted),
    "GCNConv-cached": ("GCNConv", (4, 3), {"cached": True}, weighted),
    "SGConv": ("SGConv", (4, 3), {"K": 3}, weighted),
    "SGConv-cached": ("SGConv", (4, 6), {"K": 2, "cached": True}, weighted),
    "SSGConv": ("SSGConv", (4, 6, 0.2), {"K": 3}, weighted),
    "APPNP": ("APPNP", (4, 0.2), {}, weighted),
    "APPNP-cached": ("APPNP", (1, 0.2), {"cached": True, "add_self_loops": False}, weighted),
    "TAGConv": ("TAGConv", (4, 3), {}, weighted),
    "TAGConv-widening": ("TAGConv", (4, 6), {"K": 2, "normalize": False}, weighted),
    "MixHopConv": ("MixHopConv", (4, 2), {}, weighted),
    "MixHopConv-widening": ("MixHopConv", (4, 6), {"powers": [3, 1]}, weighted),
    "GCN2Conv": ("GCN2Conv", (4, 0.2, 0.5, 2), {"shared_weights": False}, with_start),
    "ARMAConv": ("ARMAConv", (4, 3, 2, 2), {}, weighted),
    "LabelPropagation": ("LabelPropagation", (3, 0.8), {}, labels),
    "CorrectAndSmooth": ("CorrectAndSmooth", (3, 0.8, 2, 0.7), {}, corrected),
    "ChebConv": ("ChebConv", (4, 3, 4), {}, weighted),
    "ChebConv-widening": ("ChebConv", (4, 6, 3, None), {}, weighted),
    "LGConv": ("LGConv", (), {}, weighted),
    "LightGCN": ("LightGCN", (N, 4, 2), {}, scored),
    "SAGEConv": ("SAGEConv", (4, 3), {}, unweighted),
    "SAGEConv-options": ("SAGEConv", (4, 1, "sum", True, False), {"bias": False}, unweighted),
    "SAGEConv-projecting": ("SAGEConv", (4, 3), {"project": True}, unweighted),
    "GraphConv-widening": ("GraphConv", (4, 6), {}, weighted),
    "GraphConv": ("GraphConv", (4, 3), {}, weighted),
    "GraphConv-mean": ("GraphConv", (4, 3), {"aggr": "mean"}, weighted),
    "GINConv": ("GINConv", (pyg.MLP([4, 3], norm=None),), {"train_eps": True}, unweighted),
    "SimpleConv": ("SimpleConv", (), {"combine_root": "self_loop"}, weighted),
    "GatedGraphConv": ("GatedGraphConv", (4, 2), {}, weighted),
    "MFConv": ("MFConv", (4, 3), {}, unweighted),
    "SignedConv": ("SignedConv", (4, 3, True), {}, signed),
    "ClusterGCNConv": ("ClusterGCNConv", (4, 3), {"diag_lambda": 0.3}, unweighted),
    "WLConvContinuous": ("WLConvContinuous", (), {}, weighted),
    "PDNConv": ("PDNConv", (4, 3, 1, 2), {}, with_edge_features),
}
FAMILY = [name for name, (kind, *_) in LAYERS.items() if kind in nn.__all__ and "LG" not in kind]
FAMILY = [name for name in FAMILY if not name.startswith(("Cheb", "Light"))]


def twins(name, dtype=torch.float64, **more):
    """Return the accelerated layer, PyG's own with equal parameters, and how to call them."""
    kind, args, options, call = LAYERS[name]
    theirs = getattr(pyg, kind)(*copy.deepcopy(args), **{**options, **more}).to(dtype)
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    return accelerate(copy.deepcopy(theirs)), theirs, call
