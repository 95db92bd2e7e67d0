"""Transforms. Each leaves its input unchanged."""

from pyg_spectral.transforms.add_positional_encoding import (
    AddLaplacianEigenvectorPE,
    AddRandomWalkPE,
)
from pyg_spectral.transforms.bipartite_adjacency import BipartiteAdjacency
from pyg_spectral.transforms.coarsen import Coarsen
from pyg_spectral.transforms.feature_propagation import FeaturePropagation
from pyg_spectral.transforms.gaussian_knn import GaussianKNN
from pyg_spectral.transforms.grid_knn import GridKNN
from pyg_spectral.transforms.laplacian_lambda_max import LaplacianLambdaMax
from pyg_spectral.transforms.replace_random_edges import ReplaceRandomEdges
from pyg_spectral.transforms.sign import SIGN

__all__ = [
    "SIGN",
    "AddLaplacianEigenvectorPE",
    "AddRandomWalkPE",
    "BipartiteAdjacency",
    "Coarsen",
    "FeaturePropagation",
    "GaussianKNN",
    "GridKNN",
    "LaplacianLambdaMax",
    "ReplaceRandomEdges",
]
