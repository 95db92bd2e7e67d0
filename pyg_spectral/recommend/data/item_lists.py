"""The LightGCN authors' format: each line is a user, then that user's items."""

import os
import re
from pathlib import Path

import numpy as np
import torch

from pyg_spectral._checks import inferred_count
from pyg_spectral.recommend.data.interactions import Interactions

_STRAY = re.compile(r"[^\s0-9]|[0-9]{11}", re.ASCII)


def read_item_lists(
    path: str | os.PathLike, num_users: int | None = None, num_items: int | None = None
) -> Interactions:
    """Read lines of `user item item ...`, all whole numbers from 0, which stay as they are.

    Blank lines and users without items are fine. A user has one line, unless each line is one pair.
    """
    text = Path(path).read_text("utf-8-sig", errors="replace")
    if stray := _STRAY.search(text):
        line = text.count("\n", 0, stray.start()) + 1
        raise ValueError(
            f"{path}, line {line}: expected whole numbers below 2^31 and spaces, in UTF-8, but "
            f"found {stray[0]!r}. For a table, use read_interactions"
        )
    lines = [np.fromstring(line, np.int64, sep=" ") for line in text.splitlines() if line.strip()]
    if not lines:
        raise ValueError(f"{path} is empty")
    users = np.array([line[0] for line in lines])
    items = np.concatenate([line[1:] for line in lines])
    distinct, counts = np.unique(users, return_counts=True)
    if counts.max() > 1 and max(map(len, lines)) > 2:
        raise ValueError(
            f"{path} has user {distinct[counts.argmax()]} on {counts.max():,} lines, as a table of "
            "user, item and rating would. Use read_interactions, or give each user one line"
        )
    if num_items is None and items.max(initial=0) > 100 * len(items) + 10**6:
        raise ValueError(
            f"{path} names item {items.max():,} in only {len(items):,} pairs. If it is a table, "
            "use read_interactions; otherwise pass 'num_items'"
        )
    pairs = np.stack([users.repeat([len(line) - 1 for line in lines]), items])
    try:
        if num_users is None:
            num_users = inferred_count(torch.from_numpy(users), "num_users")
        return Interactions(pairs, num_users, num_items)
    except (ValueError, IndexError) as error:
        raise type(error)(f"{path}: {error}") from error
