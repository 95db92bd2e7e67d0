"""The primitives in Numba. `portable` documents them."""

from pyg_spectral.kernels.cpu.bipartite import mirrored_pairs, pair_keys
from pyg_spectral.kernels.cpu.dense import dense_product
from pyg_spectral.kernels.cpu.indexing import compress, equal, select_rows
from pyg_spectral.kernels.cpu.pooling import route_to_winners, row_max
from pyg_spectral.kernels.cpu.products import entry_products, product
from pyg_spectral.kernels.cpu.ranking import keep_best

__all__ = [
    "compress",
    "dense_product",
    "entry_products",
    "equal",
    "keep_best",
    "mirrored_pairs",
    "pair_keys",
    "product",
    "route_to_winners",
    "row_max",
    "select_rows",
]
