"""Reading, LightGCN's training step and ranking, against pandas, PyG and tuned plain PyTorch."""

import itertools
import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch import Tensor, nn

from benchmarks import inputs
from benchmarks.harness import Race, Work, agree_in_bfloat16, assert_close
from benchmarks.lightgcn_conv import normalised_matrices
from pyg_spectral.nn import LightGCN
from pyg_spectral.recommend import Interactions, TripleSampler, fit, read_interactions, top_k
from pyg_spectral.recommend.training import Trainer


class Setting:
    """A graph, a starting table and the first triples that `fit`'s sampler draws."""

    def __init__(self, data: Path | None, source=inputs.gowalla, device: str = "cpu") -> None:
        self.name, pairs = source(data)
        self.train = Interactions(pairs)
        self.edge_index, self.num_nodes = inputs.mirrored(pairs.to(device))
        self.table = 0.1 * torch.randn(self.num_nodes, 64, device=device)
        users, items, unseen = TripleSampler(self.train, device=device).sample(2048, ordered=True)
        offset = self.train.num_users
        self.triples = torch.stack([users, items + offset, unseen[:, 0] + offset])

    def model(self, kind: type, **options: bool) -> nn.Module:
        model = kind(self.num_nodes, 64, 3, **options).to(self.table.device)
        model.embedding.weight.data.copy_(self.table)
        return model

    def pyg_loop(self, model: nn.Module, adjacency: object, l2: float = 1e-4) -> Work:
        """The step that PyG's users write. Its triples are drawn beforehand."""
        optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
        labels = torch.cat([self.triples[[0, 1]], self.triples[[0, 2]]], dim=1)

        def work() -> list[Tensor]:
            optimizer.zero_grad()
            positive, negative = model(adjacency, labels).chunk(2)
            loss = model.recommendation_loss(positive, negative, labels.unique(), l2)
            loss.backward()
            optimizer.step()
            return [loss.detach(), model.embedding.weight.grad]

        return work

    def step_of_fit(self) -> Work:
        trainer = Trainer(self.model(LightGCN), self.train, lr=1e-3, l2=1e-4)
        return lambda: [trainer.step(2048), trainer.model.embedding.weight.grad]

    def pyg_on_matrices(self, target: float | None, l2: float = 1e-4) -> dict:
        return {
            f"PyG, normalised {kind}": (
                self.pyg_loop(self.model(pyg.LightGCN, normalize=False), matrix, l2),
                target,
            )
            for kind, matrix in normalised_matrices(self.edge_index, self.num_nodes).items()
        }

    def tuned_pytorch(self, on_csr: bool = False) -> Work:
        """The fastest plain step that we found: `embedding_bag`, Horner's rule and fused Adam.

        `on_csr` takes torch's sparse product instead, which on a GPU is cuSPARSE's.
        """
        csr = normalised_matrices(self.edge_index, self.num_nodes)["torch CSR"]
        offsets, columns, values = csr.crow_indices().int(), csr.col_indices().int(), csr.values()
        csr = torch.sparse_csr_tensor(offsets, columns, values, csr.shape)

        def spread(_: object, x: Tensor) -> Tensor:
            if on_csr:
                return csr @ x
            options = {"mode": "sum", "per_sample_weights": values, "include_last_offset": True}
            return F.embedding_bag(columns, x.detach().contiguous(), offsets, **options)

        class Spread(torch.autograd.Function):
            forward = backward = staticmethod(spread)  # The matrix is symmetric.

        table = nn.Parameter(self.table.clone())
        optimizer = torch.optim.Adam([table], 1e-3, fused=True)

        def work() -> list[Tensor]:
            optimizer.zero_grad()
            total = table
            for _ in range(3):
                total = Spread.apply(total) + table
            user, liked, unseen = total[self.triples] / 4
            loss = F.softplus((user * (unseen - liked)).sum(-1)).mean()
            loss = loss + 0.5e-4 * table[self.triples].square().sum() / 2048
            loss.backward()
            optimizer.step()
            return [loss.detach(), table.grad]

        return work


def drop_in(data: Path | None) -> Race:
    setting = Setting(data)
    plain = setting.pyg_loop(setting.model(pyg.LightGCN), setting.edge_index)
    rivals = {"PyG": (plain, 50), **setting.pyg_on_matrices(6)}
    ours = setting.pyg_loop(setting.model(LightGCN), setting.edge_index)
    return Race(f"PyG's LightGCN loop with our import, {setting.name}", ours, rivals)


def in_bfloat16(data: Path | None) -> Race:
    setting = Setting(data)
    half, full = (
        setting.pyg_loop(setting.model(LightGCN).to(dtype), setting.edge_index)
        for dtype in (torch.bfloat16, torch.float32)
    )
    title, rivals = f"that loop in bfloat16, {setting.name}", {"ours in float32": (full, 1.25)}
    return Race(title, half, rivals, agree_in_bfloat16, rounds=21)


def nearly_agree(ours: list[Tensor], theirs: list[Tensor]) -> None:
    """PyG's penalty has no half and counts a node once, so it agrees with `fit`'s only nearly."""
    for mine, other in zip(ours, theirs, strict=True):
        assert (mine - other).norm() <= 2e-3 * other.norm()


def fit_step(data: Path | None, source=inputs.gowalla) -> Race:
    setting = Setting(data, source)
    rivals = setting.pyg_on_matrices(9, l2=0.5e-4) | {"tuned PyTorch": (setting.tuned_pytorch(), 2)}
    return Race(f"a step of fit, {setting.name}", setting.step_of_fit(), rivals, nearly_agree, 11)


def training_memory(data: Path | None) -> Race:
    """Both sides build their model and graph inside the measured work."""
    name, pairs = inputs.gowalla(data)

    def ours() -> None:
        train = Interactions(pairs)
        trainer = Trainer(LightGCN(train.num_nodes, 64, 3), train, lr=1e-3, l2=1e-4)
        for _ in range(3):
            trainer.step(2048)

    def theirs() -> None:
        setting = Setting(data, lambda _: (name, pairs))
        step = setting.pyg_loop(setting.model(pyg.LightGCN), setting.edge_index)
        del setting.table, setting.train
        for _ in range(3):
            step()

    title = f"LightGCN training, set-up included, {name}"
    return Race(title, ours, {"PyG": (theirs, None)}, rounds=0, memory_targets={"PyG": 4})


def ranking(data: Path | None, epochs: int) -> Race:
    setting = Setting(data)
    train, model = setting.train, setting.model(LightGCN)
    fit(model, train, epochs, batch_size=32_768, lr=0.01, progress=False)
    table = model.get_embedding(setting.edge_index).detach() if epochs else setting.table
    users, items = table.split([train.num_users, train.num_items])
    starts = torch.arange(0, len(users) + 1024, 1024)
    bounds = itertools.pairwise(torch.searchsorted(train.pairs[0], starts).tolist())
    seen = [train.pairs[:, low:high] for low, high in bounds]

    def blocked() -> list[Tensor]:
        best = []
        for start, (user, item) in zip(starts, seen, strict=False):
            scores = users[start : start + 1024] @ items.t()
            scores[user - start, item] = -torch.inf
            best.append(scores.topk(20).values)
        return [torch.cat(best)]

    title = f"top 20 for all users, {setting.name}, {'trained' if epochs else 'random'} embeddings"
    rivals = {"blocked mm and topk": (blocked, 2)}
    return Race(title, lambda: top_k(users, items, 20, train.pairs)[:1], rivals, assert_close, 3)


def read_table(data: Path | None) -> Race:
    """A million ratings. pandas numbers the ids as they come, and keeps repeated pairs."""
    import pandas as pd

    folder = tempfile.TemporaryDirectory()
    ranges = {"userId": 30_000, "movieId": 40_000, "rating": 5, "timestamp": 10**9}
    table = pd.DataFrame({name: 1 + torch.randint(n, (10**6,)) for name, n in ranges.items()})
    table.to_csv(Path(folder.name, "ratings.csv"), index=False)

    def ours() -> list[int]:
        read = read_interactions(Path(folder.name, "ratings.csv"))
        return [read.num_users, read.num_items]

    def theirs() -> list[int]:
        read = pd.read_csv(Path(folder.name, "ratings.csv"), usecols=[0, 1], dtype=str)
        return [len(pd.factorize(read[name])[1]) for name in read]

    rivals = {"pandas": (theirs, 1)}
    return Race("reading a million rows of CSV", ours, rivals, torch.testing.assert_close)


RACES = {
    "lightgcn-bfloat16": in_bfloat16,
    "read-table": read_table,
    "lightgcn-loop": drop_in,
    "fit-step": fit_step,
    "fit-step-other": lambda data: fit_step(data, inputs.yelp_sized),
    "fit-memory": training_memory,
    "top-k": lambda data: ranking(data, epochs=5),
    "top-k-random": lambda data: ranking(data, epochs=0),
}
