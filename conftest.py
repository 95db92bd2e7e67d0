import os

import pytest
import torch

os.environ.setdefault("MPLBACKEND", "agg")  # Tests open no window.


@pytest.fixture(autouse=True)
def _torch_in_docstring_examples(doctest_namespace):
    doctest_namespace["torch"] = torch
