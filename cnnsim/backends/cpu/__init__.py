"""The compiled back end for the CPU. Nothing outside `cnnsim.backends` may import it.

Only the cell's function is generated (`kernels`). An `engine` allocates the memory that a `layout` asks for
and describes it in a `plan`. The `pipeline` then runs the `stages` of each sweep on all threads.
"""
