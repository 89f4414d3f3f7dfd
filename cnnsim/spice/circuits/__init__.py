"""Cells made of transistors: four that are sized from the network, and the user's own subcircuit."""
