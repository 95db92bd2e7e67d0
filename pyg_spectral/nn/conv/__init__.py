"""Convolutions."""

from pyg_spectral.nn.conv.cheb_conv import ChebConv
from pyg_spectral.nn.conv.fourier_conv import FourierConv
from pyg_spectral.nn.conv.gcn_family import (
    APPNP,
    ARMAConv,
    GCN2Conv,
    GCNConv,
    MixHopConv,
    SGConv,
    SSGConv,
    TAGConv,
)
from pyg_spectral.nn.conv.lanczos_conv import LanczosConv
from pyg_spectral.nn.conv.lg_conv import LGConv
from pyg_spectral.nn.conv.lightgcn_conv import LightGCNConv
from pyg_spectral.nn.conv.ngcf_conv import NGCFConv
from pyg_spectral.nn.conv.poly_conv import PolyConv
from pyg_spectral.nn.conv.spline_filter_conv import SplineFilterConv

__all__ = [
    "APPNP",
    "ARMAConv",
    "ChebConv",
    "FourierConv",
    "GCN2Conv",
    "GCNConv",
    "LGConv",
    "LanczosConv",
    "LightGCNConv",
    "MixHopConv",
    "NGCFConv",
    "PolyConv",
    "SGConv",
    "SSGConv",
    "SplineFilterConv",
    "TAGConv",
]
