"""Graphs as sparse matrices: reading, checking, normalising, preparing and caching them."""

from pyg_spectral.graph.cache import GraphCache
from pyg_spectral.graph.matrix import SparseMatrix
from pyg_spectral.graph.operator import Graph, GraphOperator

__all__ = ["Graph", "GraphCache", "GraphOperator", "SparseMatrix"]
