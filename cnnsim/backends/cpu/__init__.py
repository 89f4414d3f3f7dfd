"""The compiled path.

One *sweep* carries an array through up to six stages. Stage ``s`` mixes earlier values into a state
``Y[s]`` and evaluates the cell's function there, ``K[s] = F(Y[s])``. A Runge-Kutta step, a batch of
discrete iterations and a single evaluation are all sweeps; they differ in their mixes and in ``F``.

Only ``F`` is generated (`kernels`). `pipeline` runs sweeps from a `plan` that a `sweeper` lays out.
"""
