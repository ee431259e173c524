"""Geometries in degrees that cross longitude 180."""

import numpy as np
import shapely

from .polygons import get_polygon_parts

WORLD = shapely.box(-180, -90, 180, 90)


def cut_at_antimeridian(geometries: np.ndarray) -> np.ndarray:
    """Split each geometry that spans more than 180 degrees of longitude into parts on either side of longitude 180."""
    geometries = geometries.copy()
    west, _, east, _ = shapely.bounds(geometries).T
    for index in np.flatnonzero(east - west > 180):
        eastern = shapely.transform(geometries[index], lambda points: np.c_[points[:, 0] % 360, points[:, 1]])
        eastern = shapely.union_all(shapely.make_valid(get_polygon_parts(eastern)))
        western = shapely.transform(eastern, lambda points: points - (360, 0))
        geometries[index] = shapely.MultiPolygon(
            [part for half in (eastern, western) for part in get_polygon_parts(half.intersection(WORLD))]
        )
    return geometries


def center_longitudes(geometries: np.ndarray) -> np.ndarray:
    """Shift all longitudes so that the first vertex is near 0, which moves the discontinuity away from the data."""

    def shift_points(points: np.ndarray) -> np.ndarray:
        # A whole number of degrees maps 180 and -180 to the same value, so that parts cut there are adjacent again.
        return np.c_[(points[:, 0] - np.rint(points[:1, 0]) + 180) % 360 - 180, points[:, 1]]

    return shapely.transform(geometries, shift_points)
