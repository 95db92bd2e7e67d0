"""Graphs from points, pixels and user-item pairs."""
