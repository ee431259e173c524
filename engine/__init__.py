"""All computation. It imports neither QGIS nor torch, and this module imports nothing."""
