"""Transforms. Each wraps a function of `pyg_spectral.utils` and leaves its input unchanged."""

from pyg_spectral.transforms.bipartite_adjacency import BipartiteAdjacency
from pyg_spectral.transforms.coarsen import Coarsen
from pyg_spectral.transforms.gaussian_knn import GaussianKNN
from pyg_spectral.transforms.grid_knn import GridKNN
from pyg_spectral.transforms.laplacian_lambda_max import LaplacianLambdaMax
from pyg_spectral.transforms.replace_random_edges import ReplaceRandomEdges

__all__ = [
    "BipartiteAdjacency",
    "Coarsen",
    "GaussianKNN",
    "GridKNN",
    "LaplacianLambdaMax",
    "ReplaceRandomEdges",
]
