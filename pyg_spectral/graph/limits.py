"""Refusing a size before any of its memory is taken."""

import math

import psutil
import torch

from pyg_spectral.graph.checks import check_count

_ALWAYS_FITS = 1 << 28  # bytes
_NODE_BYTES = 32  # what preparing a graph takes for a node without edges


def check_memory(num_bytes: int, cause: str, device: torch.device | None = None) -> None:
    """Refuse what the host could not hold even when idle. `device` defaults to torch's own."""
    if num_bytes <= _ALWAYS_FITS or (device or torch.get_default_device()).type != "cpu":
        return
    limit = psutil.virtual_memory().total + psutil.swap_memory().total
    if hasattr(psutil, "RLIMIT_AS") and (cap := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) >= 0:
        limit = min(limit, cap)
    if num_bytes > limit:
        raise ValueError(
            f"{cause} would take {num_bytes / 1e9:,.1f} GB, but there are {limit / 1e9:,.1f} GB"
        )


def check_weights(*sizes: int) -> None:
    """Refuse a layer whose weights, the product of these sizes, could not be held."""
    check_memory(4 * math.prod(sizes), f"{' x '.join(f'{size:,}' for size in sizes)} weights")


def check_nodes(count: int, device: torch.device) -> None:
    if _NODE_BYTES * count > _ALWAYS_FITS:
        check_memory(_NODE_BYTES * count, f"{count:,} nodes", device)


def inferred_count(index: torch.Tensor, name: str) -> int:
    """Return the largest index plus one, unless that is plainly a raw id and no count."""
    count = max(int(index.max()) + 1, 0) if index.numel() > 0 else 0
    if count > max(100 * index.numel(), 1 << 27):
        raise ValueError(
            f"Index {count - 1:,} among only {index.numel():,} looks like a raw id. Number from 0, "
            f"as torch.unique or Interactions.from_ids do, or pass '{name}', up to 2,147,483,646"
        )
    return check_count(count, name)
