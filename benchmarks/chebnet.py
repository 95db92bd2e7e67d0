"""A training step of GC32-P4-GC64-P4-FC512 at batch 100, on MNIST's grid."""

from pathlib import Path

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor, nn
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_torch_csr_tensor

from benchmarks.harness import Race, Work, assert_close
from pyg_spectral.nn import ChebNet
from pyg_spectral.utils import coarsen, grid_graph


def head(num_nodes: int) -> nn.Module:
    layers = nn.Linear(num_nodes * 64, 512), nn.ReLU(), nn.Dropout(0.5), nn.Linear(512, 10)
    return nn.Sequential(nn.Flatten(), *layers)


def classical_cnn() -> nn.Module:
    """The paper's C32-P4-C64-P4-FC512."""
    layers = []
    for widths in ((1, 32), (32, 64)):
        layers += [nn.Conv2d(*widths, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*layers, head(49))


class OnPyG(nn.Module):
    """The network on PyG's `ChebConv`, pooling in the paper's padded order."""

    def __init__(self, ours: ChebNet) -> None:
        super().__init__()
        self.graphs = [ours.hierarchy.tree_graph(level) for level in (0, 2)]
        self.convs = nn.ModuleList([pyg.ChebConv(1, 32, 25), pyg.ChebConv(32, 64, 25)])
        self.head = head(ours.hierarchy.sizes[4])
        for conv, own in zip(self.convs, ours.convs, strict=True):
            conv.lins.load_state_dict(own.lins.state_dict())
        for lin, own in zip(self.head[1::3], ours.dense, strict=True):
            lin.load_state_dict(own.state_dict())

    def forward(self, x: Tensor) -> Tensor:
        for conv, graph in zip(self.convs, self.graphs, strict=True):
            x = conv(x, *graph).unflatten(1, (-1, 4)).max(2).values.relu()
        return self.head(x)


class Tuned(nn.Module):
    """The same in plain PyTorch: a CSR recurrence, with the batch folded into the columns."""

    def __init__(self, ours: ChebNet) -> None:
        super().__init__()
        twin, self.laplacians = OnPyG(ours), []
        for level, graph in zip((0, 2), twin.graphs, strict=True):
            size = len(ours.hierarchy.tree_order(level))
            normalised = gcn_norm(*graph, size, add_self_loops=False)
            self.laplacians.append(-to_torch_csr_tensor(*normalised, size=size))
        stacks = (torch.stack([lin.weight.detach().t() for lin in c.lins]) for c in twin.convs)
        self.weights, self.head = nn.ParameterList(stacks), twin.head

    def forward(self, x: Tensor) -> Tensor:
        x = x.transpose(0, 1).contiguous()
        for laplacian, weight in zip(self.laplacians, self.weights, strict=True):
            num_nodes, batch_size, channels = x.shape
            terms = [x.flatten(1), laplacian @ x.flatten(1)]
            while len(terms) < len(weight):
                terms.append(torch.addmm(terms[-2], laplacian, terms[-1], beta=-1, alpha=2))
            if channels == 1:
                x = torch.stack(terms).flatten(1).t() @ weight.squeeze(1)
            else:
                x = terms[0].view(-1, channels) @ weight[0]
                for term, matrix in zip(terms[1:], weight[1:], strict=True):
                    x = torch.addmm(x, term.view(-1, channels), matrix)
            x = x.view(num_nodes // 4, 4, batch_size, -1).max(1).values.relu()
        return self.head(x.transpose(0, 1))


def training_step(model: nn.Module, x: Tensor) -> Work:
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9, fused=True)
    labels = torch.randint(10, (len(x),), device=x.device)

    def work() -> None:
        optimizer.zero_grad()
        F.cross_entropy(model(x), labels).backward()
        optimizer.step()

    return work


def step(data: Path | None, device: str = "cpu", batch_size: int = 100, side: int = 28) -> Race:
    ours = ChebNet(coarsen(*grid_graph(side), levels=4)).to(device)
    x = torch.rand(batch_size, side**2, 1, device=device)
    padded = ours.hierarchy.to_tree_order(x)
    # Without biases a fake node's 0 is what ReLU gives anyway, so the three networks are equal.
    for bias in ours.biases:
        nn.init.zeros_(bias)
    on_pyg, tuned = OnPyG(ours).to(device), Tuned(ours).to(device)
    with torch.no_grad():
        assert_close([ours.eval()(x)] * 2, [on_pyg.eval()(padded), tuned.eval()(padded)])
    rivals = {
        "PyG": (training_step(on_pyg.train(), padded), 22),
        "tuned PyTorch": (training_step(tuned.train(), padded), 4),
        "classical CNN": (
            training_step(classical_cnn().to(device), x.view(-1, 1, side, side)),
            1.5,
        ),
    }
    title = f"a ChebNet step, MNIST's grid, batch {batch_size}"
    return Race(title, training_step(ours.train(), x), rivals, lambda *_: None, rounds=9)


RACES = {"chebnet-step": step}
