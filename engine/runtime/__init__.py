"""Errors, schema, units, progress, file I/O and package installation. Standard library only."""
