"""Layers and models."""

from pyg_spectral.nn.conv.cheb_conv import ChebConv
from pyg_spectral.nn.conv.fourier_conv import FourierConv
from pyg_spectral.nn.conv.lanczos_conv import LanczosConv
from pyg_spectral.nn.conv.lightgcn_conv import LightGCNConv
from pyg_spectral.nn.conv.ngcf_conv import NGCFConv
from pyg_spectral.nn.conv.poly_conv import PolyConv
from pyg_spectral.nn.conv.spline_filter_conv import SplineFilterConv
from pyg_spectral.nn.models.chebnet import ChebNet
from pyg_spectral.nn.models.lightgcn import LightGCN
from pyg_spectral.nn.models.ngcf import NGCF
from pyg_spectral.nn.models.sharded_lightgcn import ShardedLightGCN
from pyg_spectral.nn.pool.coarsened_pool import CoarsenedPool
from pyg_spectral.nn.pool.coarsened_unpool import CoarsenedUnpool

LGConv = LightGCNConv  # PyG's name, so that only the import changes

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
