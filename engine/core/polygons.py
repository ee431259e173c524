"""Small operations on arrays of shapely geometries."""

import numpy as np
import shapely
from shapely import Geometry, GeometryType, Polygon


def get_polygon_parts(geometry: Geometry) -> list[Polygon]:
    """Return the non-empty polygons in `geometry`, without its lines and points."""
    parts = shapely.get_parts(shapely.get_parts(geometry))
    return [part for part in parts if isinstance(part, Polygon) and not part.is_empty]


def get_largest_part(geometry: Geometry) -> Polygon:
    """Return an empty polygon if `geometry` contains none."""
    return max(get_polygon_parts(geometry), key=lambda part: part.area, default=Polygon())


def repair_polygons(geometries: np.ndarray) -> np.ndarray:
    """Return valid polygons or multipolygons, empty where a geometry encloses no area."""
    geometries = geometries.copy()
    is_polygonal = np.isin(shapely.get_type_id(geometries), (GeometryType.POLYGON, GeometryType.MULTIPOLYGON))
    for index in np.flatnonzero(~(is_polygonal & shapely.is_valid(geometries))):
        # Each part is repaired separately: the overlap of two parts would otherwise become a hole.
        parts = shapely.make_valid(get_polygon_parts(geometries[index]))
        polygons = [polygon for part in parts for polygon in get_polygon_parts(part)]
        geometries[index] = shapely.union_all(polygons) if polygons else Polygon()
    return geometries


def find_intersecting_pairs(geometries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two index arrays with one entry per pair of intersecting geometries, the lower index in the first."""
    first, second = shapely.STRtree(geometries).query(geometries)
    is_ordered = first < second
    first, second = first[is_ordered], second[is_ordered]
    intersects = shapely.intersects(geometries[first], geometries[second])
    return first[intersects], second[intersects]
