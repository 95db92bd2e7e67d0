"""The functional API. Graphs come back as `(edge_index, edge_weight)`."""

from pyg_spectral.coarsening import coarsen, graclus, normalized_cut
from pyg_spectral.spectral.bound import lambda_max
from pyg_spectral.spectral.chebyshev import chebyshev_basis
from pyg_spectral.spectral.filtering import inverse_spectral_filter, spectral_filter
from pyg_spectral.spectral.fourier import (
    fourier_basis,
    fourier_transform,
    inverse_fourier_transform,
)
from pyg_spectral.spectral.lanczos import lanczos_basis
from pyg_spectral.spectral.laplacian import laplacian, rescale_laplacian
from pyg_spectral.utils.bipartite import bipartite_adjacency
from pyg_spectral.utils.knn import grid_graph, knn_graph
from pyg_spectral.utils.rewiring import replace_random_edges

__all__ = [
    "bipartite_adjacency",
    "chebyshev_basis",
    "coarsen",
    "fourier_basis",
    "fourier_transform",
    "graclus",
    "grid_graph",
    "inverse_fourier_transform",
    "inverse_spectral_filter",
    "knn_graph",
    "lambda_max",
    "lanczos_basis",
    "laplacian",
    "normalized_cut",
    "replace_random_edges",
    "rescale_laplacian",
    "spectral_filter",
]
