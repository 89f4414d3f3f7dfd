"""The back ends that evaluate a network for the solvers."""
