import os

import pytest
import torch

os.environ.setdefault("MPLBACKEND", "agg")  # Tests open no window.
if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")


@pytest.fixture(autouse=True)
def _torch_in_docstring_examples(doctest_namespace):
    doctest_namespace["torch"] = torch
