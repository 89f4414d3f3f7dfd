"""The formats of template files, with a module for each."""
