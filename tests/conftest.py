import contextlib
import importlib.util

import pytest
import torch

from pyg_spectral import set_backend

with contextlib.suppress(ImportError):  # The GPU tests run without it.
    from hypothesis import HealthCheck, settings

    settings.register_profile(
        "quick",
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=40,
        suppress_health_check=list(HealthCheck),
    )
    settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture(params=["auto", "portable", "triton"])
def backend(request):
    """Run a test on each set of kernels. Without a GPU, Triton's run in its interpreter."""
    if request.param == "triton" and importlib.util.find_spec("triton") is None:
        pytest.skip("Triton is not installed")
    set_backend(request.param)
    yield request.param
    set_backend("auto")
