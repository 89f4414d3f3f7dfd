"""Cells made of transistors: three that are sized from the network, and the user's own."""
