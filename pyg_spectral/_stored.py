"""Where the modules, classes and functions that stored pickles name have moved to."""

import importlib
import sys

from pyg_spectral import _distributed

_MOVED = {
    "ranks": "_distributed",
    "recommend.graph_filter": "recommend.filtering.graph_filter",
    "recommend.ids": "recommend.data.ids",
    "recommend.interactions": "recommend.data.interactions",
    "recommend.item_filter": "recommend.filtering.item_filter",
    "recommend.item_lists": "recommend.data.item_lists",
    "recommend.recommender": "recommend.serving",
    "recommend.sampling": "recommend.training.sampling",
    "recommend.tables": "recommend.data.files",
    "spectral.bound": "spectral.lambda_max",
    "utils.bipartite": "builders.bipartite",
    "utils.knn": "builders.knn",
    "utils.ranking": "recommend.ranking",
    "utils.rewiring": "builders.rewiring",
}

for _old, _new in _MOVED.items():
    sys.modules[f"pyg_spectral.{_old}"] = importlib.import_module(f"pyg_spectral.{_new}")

_distributed.Ranks = _distributed.Processes  # type: ignore[attr-defined]
