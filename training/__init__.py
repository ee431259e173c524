"""Trains the models in `models/`. Every module that imports torch is here, and runs outside QGIS."""
