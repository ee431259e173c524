import numpy as np
import pytest
import shapely
from shapely import affinity

from massing.engine.roofs.parcels import split_by_parcels
from massing.engine.roofs.splitting import split_block
from support.roofs import FACE_COUNTS, create_random_house
from support.rows import RowHouse, check_matches, check_partition, create_outlines, scan_row

ROWS = {
    "valleys": [RowHouse(width) for width in (5, 7, 4.5, 6)],
    "steps": [RowHouse(6, eaves_z, "flat") for eaves_z in (7, 9, 8.4, 11)],
    "ridge changes": [RowHouse(6, 6, roof) for roof in ("ridge", "gable", "ridge", "gable")],
    "extensions": [RowHouse(6, extension_depth=depth) for depth in (5, 0, 6, 6)],
    "chimneys": [RowHouse(5.5, 6, "ridge", has_chimney=True)] * 6,
}


def rotate_points(points, degrees):
    rotated = (points[:, 0] + 1j * points[:, 1]) * np.exp(1j * np.radians(degrees))
    return np.column_stack([rotated.real, rotated.imag, points[:, 2:]])


def rotate_geometries(geometries, degrees):
    return shapely.transform(geometries, lambda points: rotate_points(points, degrees))


@pytest.mark.parametrize("degrees", [0, 37])
@pytest.mark.parametrize("name", ROWS)
def test_row_is_split_at_party_walls(name, degrees):
    outlines = create_outlines(ROWS[name])
    block = rotate_geometries(shapely.union_all(outlines), degrees)
    parts = split_block(block, rotate_points(scan_row(ROWS[name], np.random.default_rng(0)), degrees))
    check_partition(parts, block)
    check_matches(parts, rotate_geometries(outlines, degrees))


def test_sparse_row_is_split_into_quadrilaterals():
    outlines = create_outlines(ROWS["valleys"])
    parts = split_block(shapely.union_all(outlines), scan_row(ROWS["valleys"], np.random.default_rng(0), density=3))
    check_matches(parts, outlines, min_iou=0.8)
    assert shapely.get_num_coordinates(parts).tolist() == [5] * 4


def test_ring_around_courtyard_is_split():
    boxes = [shapely.box(x, y, x + 9, y + 9) for x in (0, 9, 18) for y in (0, 9, 18) if (x, y) != (9, 9)]
    x, y = np.random.default_rng(0).uniform(0, 27, (2, 7000))
    z = sum(shapely.contains_xy(box, x, y) * (7 + index) for index, box in enumerate(boxes))
    block = shapely.union_all(boxes)
    parts = split_block(block, np.column_stack([x, y, z])[z > 0])
    check_partition(parts, block)
    check_matches(parts, boxes)


@pytest.mark.parametrize("roof_type", FACE_COUNTS)
def test_detached_house_is_not_split(roof_type):
    rng = np.random.default_rng(0)
    for _ in range(5):
        house = create_random_house(rng, roof_type)
        assert split_block(house.footprint, house.scan(rng, 10, has_clutter=True)) == [house.footprint]


@pytest.mark.parametrize(
    "houses",
    [[RowHouse(12, 5, "ridge"), RowHouse(6, 3, "flat")], [RowHouse(48, 6, "ridge")], [RowHouse(48, 12, "flat")]],
    ids=["garage", "barn", "slab"],
)
def test_single_building_is_not_split(houses):
    block = shapely.union_all(create_outlines(houses))
    assert split_block(block, scan_row(houses, np.random.default_rng(0))) == [block]


@pytest.mark.parametrize("point_count", [0, 1, 11, 2000])
def test_block_without_roof_planes_is_not_split(point_count):
    block = shapely.box(0, 0, 40, 12)
    assert split_block(block, np.random.default_rng(0).uniform(0, [40, 12, 20], (point_count, 3))) == [block]


@pytest.mark.parametrize("seed", range(10))
def test_random_row_is_covered_without_slivers(seed):
    rng = np.random.default_rng(seed)
    houses = [
        RowHouse(rng.uniform(2, 9), rng.uniform(4, 9), rng.choice(["flat", "gable", "ridge"]), rng.uniform(0, 6))
        for _ in range(8)
    ]
    block = shapely.union_all(create_outlines(houses)).buffer(0.3, quad_segs=2)
    parts = split_block(block, scan_row(houses, rng))
    check_partition(parts, block)
    assert shapely.area(parts).min() > 15


@pytest.mark.parametrize("gap", [0, 1e-6, 0.02, -0.02])
@pytest.mark.parametrize("degrees", [0, 37])
@pytest.mark.parametrize("has_street", [False, True])
def test_parcels_ignore_overhanging_eaves(gap, degrees, has_street):
    parcels = [shapely.box(6 * index, 0, 6 * index + 6 - gap, 30) for index in range(-1, 4)]
    parcels += [shapely.box(-50, -10, 50, 0)] * has_street
    block = rotate_geometries(shapely.box(-0.6, -0.6, 18.6, 10), degrees)
    parts = split_by_parcels(block, rotate_geometries(parcels, degrees))
    check_partition(parts, block)
    expected = shapely.box([-0.6, 6, 12], -0.6, [6, 12, 18.6], 10)
    check_matches(parts, rotate_geometries(expected, degrees), min_iou=0.99)


def test_duplicate_and_missing_parcels():
    block = shapely.box(0, 0, 18, 10)
    parcels = np.array([shapely.box(6, -5, 12, 20)] * 2)
    check_matches(split_by_parcels(block, parcels), shapely.box([0, 6, 12], 0, [6, 12, 18], 10), min_iou=0.999)
    assert split_by_parcels(block, parcels[:0]) == [block]


@pytest.mark.parametrize("seed", range(20))
def test_random_parcels_cover_block_without_slivers(seed):
    rng = np.random.default_rng(seed)
    block = affinity.rotate(shapely.box(0, 0, 40, 30) - shapely.box(10, 10, 30, 20), rng.uniform(0, 90))
    parcels = shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(rng.uniform(-5, 45, (25, 2)))))
    parts = split_by_parcels(block, parcels)
    check_partition(parts, block)
    assert len(parts) > 8
    assert shapely.area(parts).min() > 7.9
