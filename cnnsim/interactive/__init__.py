"""The explorer. A `setting` is plain data; only the modules with widgets need the ``notebooks`` extra."""
