"""The primitives in Numba. `portable` documents them."""

from pyg_spectral.kernels.cpu.dense import dense_product
from pyg_spectral.kernels.cpu.indexing import compress, equal, select_rows
from pyg_spectral.kernels.cpu.ranking import keep_best
from pyg_spectral.kernels.cpu.pooling import route_to_winners, row_max
from pyg_spectral.kernels.cpu.products import entry_products, product

__all__ = [
    "compress",
    "dense_product",
    "entry_products",
    "equal",
    "keep_best",
    "product",
    "select_rows",
    "route_to_winners",
    "row_max",
]
