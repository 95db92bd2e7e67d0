"""The primitives in Triton. `portable` documents them, and serves where torch is as good."""

from pyg_spectral.kernels.gpu.pooling import route_to_winners, row_max
from pyg_spectral.kernels.gpu.products import entry_products, product
from pyg_spectral.kernels.gpu.runtime import IS_INTERPRETED
from pyg_spectral.kernels.portable import (
    compress,
    dense_product,
    equal,
    keep_best,
    mirrored_pairs,
    pair_keys,
    select_rows,
)

__all__ = [
    "IS_INTERPRETED",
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
