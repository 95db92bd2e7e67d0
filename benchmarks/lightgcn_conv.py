"""`LightGCNConv` against PyG's `LGConv`."""

from pathlib import Path

import torch
import torch_geometric.nn as pyg
from torch import Tensor
from torch_geometric import typing
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_torch_csr_tensor

from benchmarks import inputs
from benchmarks.harness import Race, agree_in_bfloat16, forward_backward
from pyg_spectral.nn import LightGCNConv


def normalised_matrices(edge_index: Tensor, num_nodes: int) -> dict[str, object]:
    """Return PyG's fast inputs, for `normalize=False`."""
    normalised = gcn_norm(edge_index, None, num_nodes, add_self_loops=False)
    matrices = {"torch CSR": to_torch_csr_tensor(*normalised, size=num_nodes)}
    if typing.WITH_TORCH_SPARSE:
        matrices["SparseTensor"] = typing.SparseTensor.from_torch_sparse_csr_tensor(
            matrices["torch CSR"]
        )
    return matrices


def layer(data: Path | None) -> Race:
    name, pairs = inputs.gowalla(data)
    edge_index, num_nodes = inputs.mirrored(pairs)
    x, grad = torch.randn(num_nodes, 64, requires_grad=True), torch.randn(num_nodes, 64)
    rivals = {"LGConv": (forward_backward(pyg.LGConv(), x, grad, edge_index), 40)}
    for kind, matrix in normalised_matrices(edge_index, num_nodes).items():
        work = forward_backward(pyg.LGConv(normalize=False), x, grad, matrix)
        rivals[f"LGConv, normalised {kind}"] = work, 4
    ours = forward_backward(LightGCNConv(), x, grad, edge_index)
    return Race(f"LightGCNConv, {name}, 64 wide", ours, rivals)


def in_bfloat16(data: Path | None) -> Race:
    name, pairs = inputs.gowalla(data)
    edge_index, num_nodes = inputs.mirrored(pairs)
    x, grad = torch.randn(2, num_nodes, 64)
    half, full = (
        forward_backward(LightGCNConv(), x.to(dtype).requires_grad_(), grad.to(dtype), edge_index)
        for dtype in (torch.bfloat16, torch.float32)
    )
    rivals = {"ours in float32": (full, 1.5)}
    return Race(f"LightGCNConv in bfloat16, {name}", half, rivals, agree_in_bfloat16, rounds=21)


RACES = {"lightgcn-conv": layer, "lightgcn-conv-bfloat16": in_bfloat16}
