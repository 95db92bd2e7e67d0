import importlib.util
import os

import pytest
import torch

os.environ.setdefault("MPLBACKEND", "agg")  # Tests open no window.
if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")
collect_ignore = ["tests/gpu/simulated.py"]  # Importing it registers a device with torch.
if importlib.util.find_spec("triton") is None:  # It exists for Linux only.
    collect_ignore += ["pyg_spectral/kernels/gpu", "tests/gpu/ahead_of_time.py"]


@pytest.fixture(autouse=True)
def _torch_in_docstring_examples(doctest_namespace):
    doctest_namespace["torch"] = torch


def pytest_collection_modifyitems(items):
    """Start with the files that take up to a minute, so that no worker ends alone."""
    slow = "test_knn.py", "test_ranks.py", "test_malformed.py", "test_graph_filter.py"
    items.sort(key=lambda item: item.path.name not in slow)
