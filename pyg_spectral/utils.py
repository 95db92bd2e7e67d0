"""The functional API. Graphs come back as `(edge_index, edge_weight)`."""

from pyg_spectral.builders.bipartite import bipartite_adjacency
from pyg_spectral.builders.knn import grid_graph, knn_graph
from pyg_spectral.builders.rewiring import replace_random_edges
from pyg_spectral.coarsening import coarsen, graclus, normalized_cut
from pyg_spectral.ops.dropout import dropout
from pyg_spectral.ops.product import spmm
from pyg_spectral.spectral.chebyshev import chebyshev_basis
from pyg_spectral.spectral.filtering import inverse_spectral_filter, spectral_filter
from pyg_spectral.spectral.fourier import (
    fourier_basis,
    fourier_transform,
    inverse_fourier_transform,
)
from pyg_spectral.spectral.lambda_max import lambda_max
from pyg_spectral.spectral.lanczos import lanczos_basis
from pyg_spectral.spectral.laplacian import laplacian, rescale_laplacian

__all__ = [
    "bipartite_adjacency",
    "chebyshev_basis",
    "coarsen",
    "dropout",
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
    "spmm",
]
