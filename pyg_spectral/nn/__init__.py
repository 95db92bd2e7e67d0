"""Layers and models."""

from pyg_spectral.nn.conv import (
    ChebConv,
    FourierConv,
    LanczosConv,
    LGConv,
    LightGCNConv,
    NGCFConv,
    PolyConv,
    SplineFilterConv,
)
from pyg_spectral.nn.models import NGCF, ChebNet, LightGCN, ShardedLightGCN
from pyg_spectral.nn.pool import CoarsenedPool, CoarsenedUnpool

__all__ = [
    "NGCF",
    "ChebConv",
    "ChebNet",
    "CoarsenedPool",
    "CoarsenedUnpool",
    "FourierConv",
    "LGConv",
    "LanczosConv",
    "LightGCN",
    "LightGCNConv",
    "NGCFConv",
    "PolyConv",
    "ShardedLightGCN",
    "SplineFilterConv",
]
