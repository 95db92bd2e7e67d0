"""Polynomials of a sparse matrix, and what is known of its spectrum."""
