"""Draw the README's chart from the tables in docs/benchmarks.md."""

from pathlib import Path

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
# A bar's label, and how its row of the tables starts.
BARS = {
    "accelerate: GCN step, Cora": "GCN step, Cora | PyG |",
    "accelerate: GCN step, 169,000 nodes": "GCN step, generated, ogbn-arxiv's size | PyG |",
    "accelerate: APPNP step, 169,000 nodes": "APPNP step, generated, ogbn-arxiv's size | PyG |",
    "LightGCNConv, Gowalla": "LightGCNConv, Gowalla, 64 wide | LGConv |",
    "LightGCN training step, Gowalla": "PyG's LightGCN loop with our import, Gowalla | PyG |",
    "ChebConv, 200,000 nodes": "ChebConv 32 to 32, K = 6, 8-NN graph of 200,000 points | PyG |",
    "ChebConv, traffic signals": "ChebConv 32 to 32, K = 3, [32, 12, 325, 32] on PEMS-BAY | PyG |",
    "ChebConv, Cora": "ChebConv 1,433 to 16, K = 3, Cora | PyG |",
    "ChebNet training step, MNIST": "a ChebNet step, MNIST's grid, batch 100 | PyG |",
    "ChebConv, a new small batch each call": "ChebConv 64 to 64, K = 3, a new 1,600-node batch",
}


def ratios() -> dict[str, float]:
    lines, found = (DOCS / "benchmarks.md").read_text().splitlines(), {}
    for label, start in BARS.items():
        row = next(line for line in lines if line.startswith(f"| {start}"))
        found[label] = float(row.split(" | ")[4].rstrip("x"))
    return dict(sorted(found.items(), key=lambda bar: bar[1]))


if __name__ == "__main__":
    bars = ratios()
    figure, ax = plt.subplots(figsize=(7.5, 3.0), layout="constrained")
    labels = [f"{ratio:.0f}x" if ratio >= 10 else f"{ratio:.1f}x" for ratio in bars.values()]
    ax.bar_label(ax.barh(list(bars), list(bars.values()), color="#3b6ea5"), labels, padding=3)
    ax.set_title(
        "Speed-up over PyG on edge_index, two CPU cores, heap kept", loc="left", fontsize=10
    )
    ax.spines[["top", "right", "bottom"]].set_visible(False)
    ax.set_xticks([])
    figure.savefig(DOCS / "speedups.png", dpi=110)
