"""Transients, steady states and the discrete-time equivalent."""
