"""Pooling over a hierarchy."""

from pyg_spectral.nn.pool.coarsened_pool import CoarsenedPool
from pyg_spectral.nn.pool.coarsened_unpool import CoarsenedUnpool

__all__ = ["CoarsenedPool", "CoarsenedUnpool"]
