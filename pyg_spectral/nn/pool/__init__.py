"""Pooling over a hierarchy."""
