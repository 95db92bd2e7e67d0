"""Each rank's memory in sharded training: `torchrun --nproc-per-node R -m benchmarks.sharded`."""

import torch.distributed as dist

from benchmarks import inputs
from benchmarks.harness import peak_bytes
from pyg_spectral.nn import ShardedLightGCN
from pyg_spectral.recommend import Interactions
from pyg_spectral.recommend.training import Trainer

USERS, ITEMS, WIDTH = 800_000, 200_000, 128

if __name__ == "__main__":
    dist.init_process_group("gloo")
    pairs, ranks = inputs.generated_pairs(USERS, ITEMS, 8_000_000), dist.get_world_size()

    def train() -> None:
        data = Interactions(pairs, USERS, ITEMS)
        trainer = Trainer(ShardedLightGCN(data.num_nodes, WIDTH, 3), data, lr=1e-3, l2=1e-4)
        for _ in range(3):
            trainer.step(2048)

    measured = peak_bytes(train, calls=1)
    formula = 20 * (USERS + ITEMS) * WIDTH / ranks + 100 * pairs.size(1)
    print(
        f"rank {dist.get_rank()} of {ranks}: {measured / 1e6:,.0f} MB, formula "
        f"{formula / 1e6:,.0f} MB"
    )
    dist.destroy_process_group()
