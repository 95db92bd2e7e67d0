"""Graphs as sparse matrices: reading, checking, preparing and caching them, and their products."""

from pyg_spectral.graph.cache import GraphCache
from pyg_spectral.graph.matrix import SparseMatrix
from pyg_spectral.graph.operator import Graph, GraphOperator
from pyg_spectral.graph.traced import Matrix, Operator

__all__ = ["Graph", "GraphCache", "GraphOperator", "Matrix", "Operator", "SparseMatrix"]
