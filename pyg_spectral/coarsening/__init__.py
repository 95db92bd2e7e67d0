"""Multi-level Graclus coarsening, and the objects that hold its result."""

from pyg_spectral.coarsening.data import CoarsenedData
from pyg_spectral.coarsening.graclus import coarsen, graclus, normalized_cut
from pyg_spectral.coarsening.hierarchy import Hierarchy

__all__ = ["CoarsenedData", "Hierarchy", "coarsen", "graclus", "normalized_cut"]
