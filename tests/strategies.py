"""Inputs for property-based tests."""

from hypothesis import strategies as st

from tests.reference import messy_graph


@st.composite
def graphs(draw, max_nodes=14):
    num_nodes = draw(st.integers(1, max_nodes))
    seed, num_edges = draw(st.integers(0, 999)), draw(st.integers(0, 4 * num_nodes))
    return *messy_graph(num_nodes, num_edges, seed), num_nodes
