import numpy as np
import pytest
import shapely
from shapely import affinity

from massing.engine.core.building import get_geometries
from massing.engine.formats.geojson import read_geojson
from massing.engine.vectorization.displacement import limit_displacement
from massing.engine.vectorization.regularization import regularize_polygons
from support.buildings import generate_buildings


def generate_irregular_polygons(seed):
    """Return footprints with chamfers, narrow wings and noisy vertices."""
    random = np.random.default_rng(seed)
    polygons = []
    for footprint in get_geometries(generate_buildings(seed)):
        x, y = footprint.exterior.coords[0]
        wing = affinity.rotate(shapely.box(x - 2, y - 0.3, x + 2, y + 0.3), random.uniform(0, 180))
        polygons.append(footprint.buffer(random.uniform(0.1, 2), join_style="bevel") | wing)
    return shapely.buffer(shapely.simplify(np.array(polygons), 0.05), 0)


@pytest.mark.parametrize("tolerance", [0.25, 0.5, 2])
@pytest.mark.parametrize("seed", range(3))
def test_no_vertex_moves_further_than_tolerance(seed, tolerance):
    polygons = generate_irregular_polygons(seed)
    result = regularize_polygons(polygons, None, tolerance)
    assert shapely.hausdorff_distance(result, polygons).max() <= tolerance
    assert shapely.is_valid(result).all()
    assert shapely.get_num_coordinates(result).sum() < shapely.get_num_coordinates(polygons).sum()


@pytest.mark.parametrize("seed", range(4))
def test_adjacent_polygons_stay_within_tolerance_without_gaps(seed):
    random = np.random.default_rng(seed)
    south = np.c_[np.arange(6) * 8 + random.uniform(-0.9, 0.9, 6), random.uniform(-0.7, 0.7, 6)]
    north = south + random.uniform(-0.9, 0.9, (6, 2)) + (0, 12)
    polygons = shapely.polygons(np.stack([south[:-1], south[1:], north[1:], north[:-1]], axis=1))
    result = regularize_polygons(polygons, None, 0.5)
    assert shapely.hausdorff_distance(result, polygons).max() <= 0.5
    union = shapely.union_all(result)
    assert (union.geom_type, len(union.interiors)) == ("Polygon", 0)
    assert shapely.area(result).sum() == pytest.approx(union.area)


def test_limit_displacement_preserves_right_angles():
    chamfered = shapely.Polygon([(0, 0), (20, 0), (20, 8.3), (18.3, 10), (0, 10)])
    (result,) = limit_displacement(np.array([shapely.box(0, 0, 20, 10)]), np.array([chamfered]), 1)
    assert result.hausdorff_distance(chamfered) <= 1
    assert result.area == pytest.approx(result.envelope.area)


def test_z_is_interpolated_from_the_input():
    corners = [(0, 0), (10, 0.2), (20, 0), (20, 10), (0, 10)]
    sloped = shapely.Polygon([(x, y, 100 + x) for x, y in corners])
    result, flat_result = regularize_polygons(np.array([sloped, shapely.box(50, 0, 70, 10)]), None, 0.5)
    x, _, z = shapely.get_coordinates(result, include_z=True).T
    assert len(z) == 5
    assert z == pytest.approx(100 + x, abs=0.1)
    assert not flat_result.has_z


def test_cadastre_stays_within_tolerance(data_directory):
    buildings, crs = read_geojson(data_directory / "lidar/check/nl-delft.cadastre.geojson")
    polygons = get_geometries(buildings)
    assert shapely.hausdorff_distance(regularize_polygons(polygons, crs, 0.5), polygons).max() <= 0.5
