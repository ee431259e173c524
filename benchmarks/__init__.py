"""Measures accuracy and speed. Each module is a command: see docs/accuracy.md and docs/speed.md."""
