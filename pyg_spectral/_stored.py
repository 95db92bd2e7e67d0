"""Where the modules that stored pickles name have moved to."""

import importlib
import sys

_MOVED = {
    "recommend.graph_filter": "recommend.filtering.graph_filter",
    "recommend.ids": "recommend.data.ids",
    "recommend.interactions": "recommend.data.interactions",
    "recommend.item_filter": "recommend.filtering.item_filter",
    "recommend.recommender": "recommend.serving",
}

for _old, _new in _MOVED.items():
    sys.modules[f"pyg_spectral.{_old}"] = importlib.import_module(f"pyg_spectral.{_new}")
