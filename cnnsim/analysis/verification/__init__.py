"""Checks the simulated circuit equations against the discrete-time iteration and against ngspice."""
