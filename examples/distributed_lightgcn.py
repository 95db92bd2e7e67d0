"""Train LightGCN with its columns shared out among processes, on generated interactions.

python examples/distributed_lightgcn.py                  # starts two processes
torchrun --nproc-per-node 4 --max-restarts 3 examples/distributed_lightgcn.py --checkpoint run
"""

import argparse
import os
import sys

import torch
import torch.distributed as dist
from torch.distributed.run import main as torchrun

from pyg_spectral.datasets import generated_interactions
from pyg_spectral.nn import ShardedLightGCN
from pyg_spectral.recommend import evaluate, fit


def train_on_all_ranks(epochs: int, checkpoint: str | None, cuda: bool) -> None:
    if cuda:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    # After a restart, torchrun's store still holds the dead workers' addresses.
    store, rank, size = next(dist.rendezvous("env://"))
    store = dist.PrefixStore(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0"), store)
    dist.init_process_group("nccl" if cuda else "gloo", store=store, rank=rank, world_size=size)
    torch.manual_seed(0)
    train, test = generated_interactions().split_by_user(0.2)  # the same on every rank
    model = ShardedLightGCN(train.num_nodes, embedding_dim=64, num_layers=3)
    fit(model.to("cuda" if cuda else "cpu"), train, epochs, lr=0.01, checkpoint=checkpoint)
    recall = evaluate(model, train, test)["recall@20"]
    if dist.get_rank() == 0:
        columns = model.embedding.weight.size(1)
        print(f"{dist.get_world_size()} ranks, {columns} columns each: Recall@20 {recall:.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--checkpoint", help="a folder to save to and resume from")
    parser.add_argument("--cuda", action="store_true", help="one GPU for each process")
    args = parser.parse_args()
    if "RANK" in os.environ:
        train_on_all_ranks(args.epochs, args.checkpoint, args.cuda)
    else:
        here = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        torchrun([*here, "--nproc-per-node=2", __file__, *sys.argv[1:]])
