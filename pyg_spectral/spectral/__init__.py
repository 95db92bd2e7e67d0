"""Laplacians, their eigenvalues and eigenvectors, and filters of the spectrum."""
