"""Polynomial bases, each as a fixed matrix onto the Chebyshev recurrence."""

import numpy as np
import torch
from scipy.special import binom, eval_jacobi
from torch import Tensor

from pyg_spectral.spectral.chebyshev import chebyshev_nodes, fit_series

BASES = ("chebyshev", "interpolation", "monomial", "bernstein", "jacobi")


def basis_matrix(basis: str, K: int, a: float, b: float) -> Tensor:
    """Return M, in float64, such that basis polynomial j is `sum_k M[j, k] T_k(eigenvalue - 1)`."""
    if basis not in BASES:
        raise ValueError(f"'basis' must be one of {BASES} (got {basis!r})")
    if not (a > -1 and b > -1):
        raise ValueError(f"Jacobi's 'a' and 'b' must be above -1 (got {a} and {b})")
    if basis == "chebyshev":
        return torch.eye(K, dtype=torch.float64, device="cpu")
    # K values fix a polynomial of K terms, so each basis is only evaluated.
    eigenvalues, j = chebyshev_nodes(K).numpy() + 1, np.arange(K)[:, None]
    if basis == "interpolation":
        values = np.eye(K)
    elif basis == "monomial":
        values = (1 - eigenvalues) ** j
    elif basis == "bernstein":
        values = binom(K - 1, j) * (eigenvalues / 2) ** j * (1 - eigenvalues / 2) ** (K - 1 - j)
    else:
        values = eval_jacobi(j, a, b, 1 - eigenvalues)
    return fit_series(torch.from_numpy(values), K)
