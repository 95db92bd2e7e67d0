"""Interactions, their ids, and the tables that they are read from."""
