"""Measures each part of a design once in ngspice, and turns the tables into an ordinary network.

`window` cuts a few cells out of the design. `nodes` runs them to find the states and their ranges. `sweeps`
measures each part on a `bench`, and `tables` compresses the measurements. `measuring` calls these in turn.
`network` writes the equation, and `checked` compares it with ngspice.
"""
