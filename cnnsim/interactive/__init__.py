"""Sliders over a network, in Jupyter. Only `widget` and `server` need the ``notebooks`` extra."""
