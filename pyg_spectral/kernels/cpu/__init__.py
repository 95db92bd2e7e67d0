"""The primitives in Numba. `portable` documents them."""

from pyg_spectral.kernels.cpu.dense import dense_product
from pyg_spectral.kernels.cpu.indexing import compress, equal
from pyg_spectral.kernels.cpu.pooling import route_to_winners, row_max
from pyg_spectral.kernels.cpu.products import entry_products, product

__all__ = [
    "compress",
    "dense_product",
    "entry_products",
    "equal",
    "product",
    "route_to_winners",
    "row_max",
]
