"""Conversions between QGIS layers and the engine's types."""
