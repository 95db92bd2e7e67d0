"""From the graph that a caller passes to a prepared sparse matrix. Nothing here is traced."""

from pyg_spectral.graph.cache import GraphCache
from pyg_spectral.graph.matrix import SparseMatrix
from pyg_spectral.graph.operator import Graph, GraphOperator

__all__ = ["Graph", "GraphCache", "GraphOperator", "SparseMatrix"]
