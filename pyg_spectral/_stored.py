"""Where the modules and classes that stored pickles name have moved to."""

import importlib
import sys

from pyg_spectral import _distributed

_MOVED = {
    "ranks": "_distributed",
    "recommend.graph_filter": "recommend.filtering.graph_filter",
    "recommend.ids": "recommend.data.ids",
    "recommend.interactions": "recommend.data.interactions",
    "recommend.item_filter": "recommend.filtering.item_filter",
    "recommend.recommender": "recommend.serving",
}

for _old, _new in _MOVED.items():
    sys.modules[f"pyg_spectral.{_old}"] = importlib.import_module(f"pyg_spectral.{_new}")

_distributed.Ranks = _distributed.Processes  # type: ignore[attr-defined]
