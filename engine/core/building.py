"""The record that the extractors produce, and that scoring and the file formats consume."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import shapely
from shapely import Geometry


@dataclass
class Building:
    """A footprint and its height in meters. `attributes` holds the layer's other fields."""

    geometry: Geometry
    height: float | None = None
    attributes: dict[str, Any] = field(default_factory=dict)
    # Closed shells with one outward-facing 3D polygon per face, in the footprint's CRS. Z is in meters.
    solid: shapely.MultiPolygon | None = None


def get_geometries(buildings: Sequence[Building]) -> np.ndarray:
    """Return an object array of shape (buildings,)."""
    return np.array([building.geometry for building in buildings], dtype=object)


def get_solids(buildings: Sequence[Building]) -> np.ndarray:
    """Return an object array of shape (buildings,), None where a building has no solid."""
    return np.array([building.solid for building in buildings], dtype=object)


def get_heights(buildings: Sequence[Building]) -> np.ndarray:
    """Return float64 heights in meters, shape (buildings,), NaN where a height is None."""
    return np.array([building.height for building in buildings], dtype=float)


def replace_geometries(buildings: Sequence[Building], geometries: np.ndarray) -> list[Building]:
    """Return the buildings with new geometries, omitting those whose geometry is empty or None. Shares `attributes`."""
    empty_mask = shapely.is_empty(geometries) | shapely.is_missing(geometries)
    return [
        Building(geometry, building.height, building.attributes)
        for building, geometry, is_empty in zip(buildings, geometries, empty_mask, strict=True)
        if not is_empty
    ]
