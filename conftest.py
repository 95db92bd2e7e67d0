import pytest
import torch


@pytest.fixture(autouse=True)
def _torch_in_docstring_examples(doctest_namespace):
    doctest_namespace["torch"] = torch
