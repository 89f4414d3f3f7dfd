"""Measures each part of a design once in ngspice, and turns the tables into an ordinary network.

`window` cuts a few cells out of the design. `nodes` runs them to find the states and their ranges. `sweeps`
measures each part on a `bench`, and `tables` and `weights` compress the measurements. `measuring` calls these
in turn. `equations` writes the equation, `table_cell` makes it a cell, and `network` makes each chip.
`checked` compares the result with ngspice.
"""
