"""Train a ChebNet on scikit-learn's digits and a LightGCN on generated interactions."""

import torch
from gowalla import train_lightgcn
from mnist import train_chebnet
from sklearn.datasets import load_digits


def generated_pairs(num_users: int = 2000, num_items: int = 1000) -> torch.Tensor:
    """Each user picks 30 items, mostly ones that suit a hidden taste."""
    appeal = torch.randn(num_users, 8) @ torch.randn(8, num_items)
    items = torch.multinomial(appeal.softmax(1), 30)
    return torch.stack([torch.arange(num_users).repeat_interleave(30), items.flatten()])


if __name__ == "__main__":
    torch.manual_seed(0)
    print("ChebNet on scikit-learn's 1,797 handwritten digits")
    digits = load_digits()
    images, labels = torch.tensor(digits.images).float() / 16, torch.tensor(digits.target)
    train, test = torch.randperm(len(labels)).split(1400)
    train_chebnet((images[train], labels[train]), (images[test], labels[test]), epochs=10, K=5)

    print("\nLightGCN on generated interactions (guessing gives a Recall@20 of 0.02)")
    pairs = generated_pairs()
    held_out = torch.rand(pairs.size(1)) < 0.2
    train_lightgcn(pairs[:, ~held_out], pairs[:, held_out], epochs=10, lr=0.01)
