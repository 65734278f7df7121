"""Graphs of states and of cells, the counts of the steps between their nodes, and routes in them."""
