from collections import Counter

import numpy as np
import pytest
import shapely
from scipy import ndimage

from massing.engine.core.shells import RingTable
from massing.engine.core.triangulation import triangulate_polygons


def triangulate(polygons):
    table = RingTable(shapely.reverse(shapely.normalize(np.array(polygons, dtype=object))))
    points = table.points[table.edge_starts, :2]
    ring_of_point = table.ring_of_point[table.edge_starts]
    triangles = triangulate_polygons(points, ring_of_point, table.face_of_ring)
    return points[triangles], table.geometry_of_ring[ring_of_point[triangles[:, 0]]]


def assert_exact_cover(polygons):
    corners, polygon_indices = triangulate(polygons)
    triangles = shapely.polygons(corners)
    assert shapely.is_ccw(shapely.get_exterior_ring(triangles)).all()
    assert shapely.area(triangles).min() > 1e-9
    # With the rings' edges all used, equal unsigned areas exclude any overlap.
    assert np.bincount(polygon_indices, shapely.area(triangles)) == pytest.approx(shapely.area(polygons))
    assert len(triangles) >= shapely.get_num_coordinates(polygons).sum() - 3 * len(polygons)


def create_raster_polygons(rng, fill_fraction):
    """Return unions of unit cells: they have collinear vertices, and holes that touch each other and the exterior."""
    mask = rng.random((14, 14)) < fill_fraction
    rows, columns = np.nonzero(ndimage.binary_closing(mask, [[1, 1]]))
    return list(shapely.get_parts(shapely.union_all(shapely.box(columns, rows, columns + 1, rows + 1))))


@pytest.mark.parametrize("angle_degrees", [0, 31])
def test_raster_polygons_with_touching_holes_are_covered_exactly(angle_degrees):
    rng = np.random.default_rng(0)
    polygons = [polygon for _ in range(60) for polygon in create_raster_polygons(rng, rng.uniform(0.4, 0.8))]
    assert shapely.get_num_interior_rings(polygons).max() > 5
    assert_exact_cover([shapely.affinity.rotate(polygon, angle_degrees, (0, 0)) for polygon in polygons])


def test_random_polygons_with_holes_are_covered_exactly():
    rng = np.random.default_rng(1)
    polygons = []
    for _ in range(150):
        cutouts = shapely.convex_hull(
            shapely.multipoints(rng.uniform(0, 50, (15, 1, 2)) + rng.normal(0, 4, (15, 4, 2)))
        )
        polygons += list(shapely.get_parts(shapely.box(0, 0, 50, 50) - shapely.union_all(cutouts)))
    assert_exact_cover(polygons)


def test_self_intersecting_ring_keeps_each_edge_once():
    points = np.random.default_rng(2).uniform(0, 10, (30, 2))
    triangles = triangulate_polygons(points, np.zeros(30, int), np.zeros(1, int))
    edges = Counter((triangle[index - 1], triangle[index]) for triangle in triangles.tolist() for index in range(3))
    boundary = edges - Counter({(end, start): count for (start, end), count in edges.items()})
    assert boundary == Counter((index, (index + 1) % 30) for index in range(30))


@pytest.mark.parametrize("offset", [-0.002, 0.002])
@pytest.mark.parametrize("start_index", range(5))
def test_nearly_collinear_vertex_makes_no_sliver(offset, start_index):
    points = np.roll([(0, 0), (5, offset), (10, 0), (10, 4), (0, 4)], start_index, axis=0)
    triangles = triangulate_polygons(points, np.zeros(5, int), np.zeros(1, int))
    assert shapely.area(shapely.polygons(points[triangles])).min() > 9


def test_densely_sampled_circle_is_covered_exactly():
    assert_exact_cover([shapely.Point(0, 0).buffer(10, quad_segs=100)])
