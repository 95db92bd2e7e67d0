import pytest
import torch
from hypothesis import HealthCheck, settings

from pyg_spectral import kernels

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


@pytest.fixture(params=["tuned", "portable"])
def backend(request, monkeypatch):
    """Run a test on the CPU's kernels, then on the path that other devices take."""
    if request.param == "portable":
        monkeypatch.setattr(kernels, "backend", lambda tensor: kernels.portable)
