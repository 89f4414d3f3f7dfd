"""Equilibria, basins of attraction and bifurcations of networks with at most 32 states."""
