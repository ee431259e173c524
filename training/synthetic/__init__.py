"""Synthetic towns with exact labels, and images and scans of them, for training, tests and the demo.

Rasters are square. Coordinates are in metres, with y downwards. A seed's output depends on the order of random draws.
"""
