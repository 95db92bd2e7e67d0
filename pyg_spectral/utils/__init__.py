"""The functional API. Graphs come back as `(edge_index, edge_weight)`."""

from pyg_spectral.coarsening import coarsen, graclus, normalized_cut
from pyg_spectral.spectral.bound import lambda_max
from pyg_spectral.spectral.laplacian import laplacian, rescale_laplacian
from pyg_spectral.utils.bipartite import bipartite_adjacency
from pyg_spectral.utils.knn import grid_graph, knn_graph

__all__ = [
    "bipartite_adjacency",
    "coarsen",
    "graclus",
    "grid_graph",
    "knn_graph",
    "lambda_max",
    "laplacian",
    "normalized_cut",
    "rescale_laplacian",
]
