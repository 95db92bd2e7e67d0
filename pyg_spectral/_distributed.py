"""Work that is shared out among the processes of a `torch.distributed` group."""

from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor


class Processes:
    """A process group, or without one this process alone.

    Every rank must call the same methods in the same order. Gradients assume that all ranks go on
    to compute the same loss.
    """

    def __init__(self, group: Any = None) -> None:
        self.group = group
        self.size: int = 1 if group is None else group.size()
        self.rank: int = 0 if group is None else group.rank()

    @classmethod
    def of(cls, model: Any) -> "Processes":
        """Return those over which a model is sharded."""
        return getattr(model, "processes", None) or cls()

    def __deepcopy__(self, memo: object) -> "Processes":
        return self  # A group cannot be copied.

    def share(self, total: int, rank: int | None = None) -> slice:
        """Return a rank's part of `total` things, cut as `torch.chunk` and `DTensor` cut."""
        step, rank = -(-total // self.size), self.rank if rank is None else rank
        return slice(min(rank * step, total), min((rank + 1) * step, total))

    def summed(self, part: Tensor) -> Tensor:
        return part if self.size == 1 else _Sum.apply(part, self.group)

    def replicated(self, tensor: Tensor) -> Tensor:
        """Mark a tensor that all ranks hold, so that its gradient sums their parts."""
        is_learned = self.size > 1 and tensor.requires_grad
        return _Copy.apply(tensor, self.group) if is_learned else tensor

    def joined(self, part: Tensor, total: int, dim: int) -> Tensor:
        """Join all ranks' shares of a matrix's `total` rows or columns."""
        if self.size == 1:
            return part
        parts = self._gathered(part.detach(), total, dim, None)
        parts[self.rank] = part
        return torch.cat(parts, dim)

    def rows_of(self, columns: Tensor, rows: Tensor, width: int) -> Tensor:
        """Return the whole rows that this rank asks for, of a matrix shared out by columns."""
        if self.size == 1:
            return columns[rows]
        for rank, wanted in enumerate(self.from_all(rows.cpu())):
            parts = self._gathered(columns[wanted], width, 1, rank)
            if rank == self.rank:
                whole = torch.cat(parts, 1)
        return whole

    def _gathered(self, part: Tensor, total: int, dim: int, at: int | None) -> list[Tensor]:
        padding = self.share(total, 0).stop - part.size(dim)  # Collectives want equal sizes.
        part = F.pad(part, (0, padding) if dim else (0, 0, 0, padding)).contiguous()
        parts = [torch.empty_like(part) for _ in range(self.size) if at in (None, self.rank)]
        if at is None:
            dist.all_gather(parts, part, self.group)
        else:
            dist.gather(part, parts or None, group=self.group, group_dst=at)
        shares = (self.share(total, rank) for rank in range(self.size))
        return [p.narrow(dim, 0, s.stop - s.start) for p, s in zip(parts, shares, strict=False)]

    def from_all(self, value: Any) -> list[Any]:
        """Return each rank's value. It also waits until all ranks are here."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self.group)
        return values

    def check_same(self, values: dict[str, Any]) -> None:
        everyone = self.from_all(values)
        if differing := [key for key in values if any(v[key] != values[key] for v in everyone)]:
            raise ValueError(f"All ranks must pass the same {' and '.join(differing)}")

    @torch.compiler.disable
    def check_same_tensor(self, tensor: Tensor, name: str) -> None:
        """Compare a checksum of some integers, at the cost of one small collective."""
        if self.size > 1:
            places = torch.arange(1, tensor.numel() + 1, device=tensor.device)
            checksum = ((tensor.flatten() + 1) * (places * places % 1_000_003)).sum()
            extremes = torch.stack([checksum, -checksum])
            dist.all_reduce(extremes, dist.ReduceOp.MAX, self.group)
            if extremes.sum() != 0:
                raise ValueError(f"All ranks must use the same {name}")


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, part: Tensor, group: Any) -> Tensor:
        ctx.group, total = group, part.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total, group=group)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _Copy.apply(grad, ctx.group), None


class _Copy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, group: Any) -> Tensor:
        ctx.group = group
        return tensor.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _Sum.apply(grad, ctx.group), None
