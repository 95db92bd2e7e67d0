"""Layers and models."""

from pyg_spectral.nn.conv.cheb_conv import ChebConv
from pyg_spectral.nn.conv.lightgcn_conv import LightGCNConv
from pyg_spectral.nn.conv.ngcf_conv import NGCFConv
from pyg_spectral.nn.models.lightgcn import LightGCN
from pyg_spectral.nn.models.ngcf import NGCF
from pyg_spectral.nn.pool.coarsened_pool import CoarsenedPool
from pyg_spectral.nn.pool.coarsened_unpool import CoarsenedUnpool

LGConv = LightGCNConv  # PyG's name, so that only the import changes

__all__ = [
    "NGCF",
    "ChebConv",
    "CoarsenedPool",
    "CoarsenedUnpool",
    "LGConv",
    "LightGCN",
    "LightGCNConv",
    "NGCFConv",
]
