"""Threads, executors and Dask chunks. No result depends on how the work is shared."""
