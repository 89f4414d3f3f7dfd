"""Study files: a network, its input and its run settings, written in TOML."""
